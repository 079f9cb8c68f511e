"""From a fit specification and data to a model: checks, pairs, their schedule, and advice."""
