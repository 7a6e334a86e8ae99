"""Compiles that a running program starts: the variables that it is given, and the work that it hands over."""
