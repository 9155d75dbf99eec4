"""Activations, losses and layers as plain functions, with PyTorch's names, arguments and defaults."""

from probgrad.nn.functional.activations import softplus

__all__ = ["softplus"]
