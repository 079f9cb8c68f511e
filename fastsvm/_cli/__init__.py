"""The `fastsvm` command."""
