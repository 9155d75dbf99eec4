"""Whether a set of draws has a tail so heavy that its sample variance cannot be trusted."""

import math

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.diagnostics.psis import MAX_SPREAD_ERROR, psis, spread_errors

SUSPECT_SPREAD_ERROR = 0.08


def heaviest_tail(draws: Array) -> int | None:
    """The column of `draws` (n, D) whose sample variance is least to be trusted, if any is not."""
    count = len(draws)
    errors = spread_errors(draws, np.full(count, 1 / count))
    for column in np.argsort(-errors)[: min(np.count_nonzero(errors > SUSPECT_SPREAD_ERROR), 20)]:
        # A heavy tail hides its own standard error, so the shape of the largest squares has a say too.
        squares = (draws[:, column] - draws[:, column].mean()) ** 2
        if errors[column] > MAX_SPREAD_ERROR or 1 < psis(np.log(squares + 1e-300)).khat < math.inf:
            return int(column)
    return None
