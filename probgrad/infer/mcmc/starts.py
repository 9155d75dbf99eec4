"""Bringing arbitrary starting points near enough to the posterior for a warm-up to take over."""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.lbfgs import maximise_each
from probgrad.infer.density.work import Work

MAX_ITERATIONS = 100
FAR = 100, 5  # a start is far if a climb gains this much log density, and so much more for each coordinate


def approach(work: Work, starts: Array) -> Array:
    """Replace each of `starts` that is far from the posterior by a point uphill of it.

    Where the log density is -1e10, the smallest relative error in the energy is a divergence, and a chain can stay for
    ever. An optimiser has no such trouble. It stops while it still gains as much as draws differ from the mode, since
    the mode itself can lie far from the mass, as a funnel's does.
    """
    climbs = maximise_each(work, work.value_and_grad, starts, MAX_ITERATIONS, tolerance=work.dim / 2)
    far = np.array([climb.values[-1] - climb.values[0] > FAR[0] + FAR[1] * work.dim for climb in climbs])
    return np.where(far[:, None], [climb.point for climb in climbs], starts)
