"""What callers pass to a model, as tensors: arrays, numbers, frames and masked arrays, alone or in containers."""

from probgrad.inputs.arguments import Arguments, is_leaf, wrap_arguments
from probgrad.inputs.data import MaskedTensor, as_data
from probgrad.inputs.labels import MISSING, Label, factorise, plain_label
from probgrad.inputs.libraries import digest, take_rows
from probgrad.inputs.parts import is_addressable
from probgrad.inputs.sparse import Sparse

__all__ = [
    "MISSING",
    "Arguments",
    "Label",
    "MaskedTensor",
    "Sparse",
    "as_data",
    "digest",
    "factorise",
    "is_addressable",
    "is_leaf",
    "plain_label",
    "take_rows",
    "wrap_arguments",
]
