"""Cross-validated search that reuses work."""
