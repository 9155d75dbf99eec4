"""What the second opinion knows of a model besides its density: the prior, and the values that will be reported."""

import numpy as np

from probgrad.infer.arrays import Array


class Prior:
    """The prior of a bare density: flat in every coordinate. `joint.prior.ModelPrior` is that of a model.

    The *features* of a point are the columns on which two sets of draws are compared: its D coordinates, and then
    the values of any constrained sites.

    Attributes:
        flat: (D,), the coordinates that have no distribution to draw from.
        reported: One for each feature: whether the user sees it, as opposed to a transform of it.
    """

    def __init__(self, dim: int) -> None:
        self.flat = np.ones(dim, bool)
        self.reported = np.ones(dim, bool)

    def complete(self, points: Array) -> Array:
        """Keep the flat coordinates of `points` (n, D), and draw the rest given them. A failed draw is NaN."""
        return points

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """The normalised log density (n,) of what `complete` draws, and the features (n, M). NaN where invalid."""
        return np.zeros(len(points)), points

    def site_of(self, feature: int) -> str:
        """The name of the site that a feature belongs to."""
        return "x"

    def name_of(self, feature: int) -> str:
        """The same, with its index."""
        return f"x[{feature}]"
