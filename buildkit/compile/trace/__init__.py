"""What a build issued and read, by which a later one can tell whether it would make the same."""
