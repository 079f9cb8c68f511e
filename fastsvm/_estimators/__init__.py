"""The public estimator classes."""
