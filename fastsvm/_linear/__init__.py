"""Solvers for linear machines, whose cost grows with the non-zeros and needs no kernel matrix."""
