"""Neural networks, under PyTorch's names."""

from probgrad.nn import functional

__all__ = ["functional"]
