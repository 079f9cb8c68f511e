"""Entries of the Gram matrix, computed on demand from dense, sparse or stored data."""
