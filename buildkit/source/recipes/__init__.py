"""Finding the recipe for a target, or drafting one."""
