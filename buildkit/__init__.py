"""Builds PyTorch C++/CUDA source extensions. The public functions are in `buildkit.api`."""

__version__ = "0.5.1"
