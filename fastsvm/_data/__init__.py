"""Input data: checks at the boundary, and the two matrix layouts behind it."""
