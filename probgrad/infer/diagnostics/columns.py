"""Draws by site as one matrix, and the way back from a column to its site."""

import numpy as np

from probgrad.infer.arrays import Array, Draws, entry_name


def as_columns(draws: Draws) -> Array:
    """(n, M): the entries of each site in turn."""
    return np.column_stack([array.reshape(len(array), array[0].size) for array in draws.values()])


def site_at(draws: Draws, column: int) -> tuple[str, str]:
    """The site of a column of `as_columns(draws)`, and the same with its index. Both are empty past the last."""
    for name, array in draws.items():
        if column < array[0].size:
            return name, entry_name(name, np.unravel_index(column, array.shape[1:]))
        column -= array[0].size
    return "", ""
