"""Bringing arbitrary starting points near enough to the posterior for a warm-up to take over."""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.lbfgs import Ascent, maximise_each
from probgrad.infer.density.work import Work

MAX_ITERATIONS = 100
NEAR = 1000, 100  # a point is near if its log density is within this of the top, and so much more for each coordinate


def approach(work: Work, starts: Array) -> Array:
    """Replace each of `starts` by the first point uphill of it that is near the posterior, which is often itself.

    Where the log density is -1e10, the smallest relative error in the energy is a divergence, and a chain can stay for
    ever. An optimiser has no such trouble. But the top itself is a bad start: a funnel's lies deep in its neck.
    """

    def climb(points: Array, iterations: int) -> list[Ascent]:
        return maximise_each(work, work.value_and_grad, points, iterations, tolerance=work.dim / 2)

    points = starts.copy()
    for point, ascent in zip(points, climb(starts, MAX_ITERATIONS)):
        is_near = np.array(ascent.values) >= ascent.values[-1] - NEAR[0] - NEAR[1] * work.dim
        if iterations := int(is_near.argmax()):
            point[:] = climb(point[None], iterations)[0].point
    return points
