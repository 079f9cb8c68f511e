"""`compress`: a model with far fewer vectors that gives nearly the same answers."""
