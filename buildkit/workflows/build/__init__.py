"""The build path. Start with `build` in path.py, which names each stage."""
