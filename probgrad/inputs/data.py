"""Data that is more than one plain array, taken apart into arrays for a program and dressed up again for the model."""

from typing import Any

import numpy as np

from probgrad.autograd.convert import BORROW_FROM, to_array
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.inputs.encoded import Encoded, encoded_parts, needs_decoding
from probgrad.inputs.frames import PolarsObject, StandIn, labelled_parts
from probgrad.inputs.libraries import fingerprint, has_labels
from probgrad.inputs.masked import MaskedTensor, masked_parts
from probgrad.inputs.parts import Parts
from probgrad.inputs.questions import Questions
from probgrad.inputs.sparse import Sparse, is_sparse, sparse_parts

__all__ = ["DRESSED", "MaskedTensor", "Parts", "as_data", "take_apart"]

DRESSED = (Encoded, MaskedTensor, PolarsObject, Sparse, StandIn)


def take_apart(questions: Questions, position: int) -> Parts | None:
    """The parts of the leaf at `position`, if it is masked, labelled, sparse, or a memory map that needs decoding."""
    data = questions.leaves[position]
    if isinstance(data, np.ndarray):
        if hasattr(data, "recordmask"):
            return masked_parts(data)
        return encoded_parts(data) if needs_decoding(data) else None
    if is_sparse(data):
        return sparse_parts(data)
    if not has_labels(data):
        return None
    if hasattr(type(data), "npartitions"):  # Dask's frames have pandas' methods, but hold no values yet
        questions, position = Questions([data.compute()]), 0
        parts = labelled_parts(questions, position)
        return parts and parts._replace(key=(parts.key, questions.ask(fingerprint, (position,))))
    return labelled_parts(questions, position)


def as_data(data: Any) -> Any:
    """`as_tensor`, except that masks and labels are kept, and a large array is used where it lies."""
    if isinstance(data, DRESSED):
        return data
    parts = take_apart(Questions([data]), 0)
    return _borrowed(data) if parts is None else parts.dress(*map(_borrowed, parts.arrays))


def _borrowed(data: Any) -> Tensor:
    return wrap(to_array(data)) if isinstance(data, np.ndarray) and data.size >= BORROW_FROM else as_tensor(data)
