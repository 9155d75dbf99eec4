"""The reparameterisers for `probgrad.handlers.reparam`, where NumPyro keeps them."""

from probgrad.model.reparam import LocScaleReparam, TransformReparam

__all__ = ["LocScaleReparam", "TransformReparam"]
