"""Fitted models as plain arrays: how they are trained and how they predict."""
