"""What a fitted model looks like from outside: its diagnosis, and pictures of searches."""
