"""Dependencies: reading requirements files, having uv resolve a whole request, and fetching the wheels."""
