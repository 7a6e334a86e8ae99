"""Programs that write the tables in buildkit/data."""
