"""Data that is more than one plain array, taken apart into arrays for a program and dressed up again for the model."""

from typing import Any

import numpy as np

from probgrad.autograd.convert import is_frame, is_series
from probgrad.autograd.tensor import as_tensor
from probgrad.inputs.encoded import Encoded, encoded_parts, needs_decoding
from probgrad.inputs.frames import Labels, frame_parts, series_parts
from probgrad.inputs.masked import MaskedTensor, masked_parts
from probgrad.inputs.parts import Parts

__all__ = ["DRESSED", "MaskedTensor", "Parts", "as_data", "take_apart"]

DRESSED = (Encoded, Labels, MaskedTensor)


def take_apart(data: Any) -> Parts | None:
    """The parts of a masked array, a frame, a series or a memory map that needs decoding. None for anything else."""
    if isinstance(data, np.ndarray):
        if hasattr(data, "recordmask"):
            return masked_parts(data)
        return encoded_parts(data) if needs_decoding(data) else None
    if is_frame(data):
        return frame_parts(data)
    return series_parts(data) if is_series(data) else None


def as_data(data: Any) -> Any:
    """`as_tensor`, except that masks and labels are kept, and a memory map is never converted."""
    if isinstance(data, DRESSED):
        return data
    parts = take_apart(data)
    return as_tensor(data) if parts is None else parts.dress(*map(as_tensor, parts.arrays))
