"""Downloading CUDA toolkits and host compilers."""
