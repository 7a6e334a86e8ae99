"""Running the compile jobs: their order, their workers and their objects."""
