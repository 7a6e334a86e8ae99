"""The extensions that a target has: whether each still fits, and where it came from."""
