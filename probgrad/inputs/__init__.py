"""What callers pass to a model, as tensors: arrays, numbers, frames and masked arrays, alone or in containers."""

from probgrad.inputs.arguments import Arguments, is_leaf, wrap_arguments
from probgrad.inputs.data import MaskedTensor, as_data
from probgrad.inputs.parts import is_addressable

__all__ = ["Arguments", "MaskedTensor", "as_data", "is_addressable", "is_leaf", "wrap_arguments"]
