"""The quadratic programme behind every kernel machine, and its solver."""
