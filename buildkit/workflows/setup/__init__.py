"""`setup`: from a clone or a recipe to an environment in which the code runs. Start at `path.py`."""
