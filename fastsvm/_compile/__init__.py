"""Compile support: the decorators, their disk cache, SIMD primitives and the thread pool."""
