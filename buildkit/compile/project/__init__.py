"""Running a project's own build backend in a scratch copy."""
