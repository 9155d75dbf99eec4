"""Whether a set of draws has a tail so heavy that its sample variance cannot be trusted."""

import math

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.diagnostics.psis import psis, spread_errors
from probgrad.infer.diagnostics.thresholds import MAX_SPREAD_ERROR, MAX_SQUARES_SHAPE, SUSPECT_SPREAD_ERROR

MAX_SUSPECTS = 20  # columns whose Pareto shape is fitted


def heaviest_tail(draws: Array, worth: float = 1.0) -> int | None:
    """The column of `draws` (n, D) whose sample variance is least to be trusted, if any is not.

    If they are only the share `worth` of the usual number, a tail is judged by what the usual number would show.
    """
    count = len(draws)
    with np.errstate(all="ignore"):
        errors = math.sqrt(worth) * spread_errors(draws, np.full(count, 1 / count))
        for column in np.argsort(-errors)[: min(np.count_nonzero(errors > SUSPECT_SPREAD_ERROR), MAX_SUSPECTS)]:
            # The standard error is itself underestimated in a heavy tail, so the shape of the tail is tested too.
            squares = (draws[:, column] - draws[:, column].mean()) ** 2
            if errors[column] > MAX_SPREAD_ERROR or MAX_SQUARES_SHAPE < psis(np.log(squares + 1e-300)).khat < math.inf:
                return int(column)
    return None
