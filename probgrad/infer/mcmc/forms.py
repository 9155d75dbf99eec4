"""The coordinates in which chains move, which need not be those in which they report."""

from collections.abc import Callable, Sequence

import numpy as np

from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.target import Target

LARGE_SITE = 200  # coordinates


class Form:
    """A posterior in its own coordinates. A subclass writes it in others, which the warm-up can improve.

    Attributes:
        target: The density of the form's coordinates. There are as many as the posterior has.
        constrain: The values of the sites at points of the posterior's own coordinates, if it has a model.
        is_local: For each coordinate, whether it belongs to a large site. The sites have the given `sizes`.
    """

    def __init__(
        self, target: Target, constrain: Callable[[Array], Draws] | None = None, sizes: Sequence[int] = ()
    ) -> None:
        self.target, self.constrain = target, constrain
        self.is_local = np.repeat(np.greater(sizes, LARGE_SITE), sizes) if sizes else np.zeros(target.dim, bool)

    def to_model(self, points: Array) -> Array:
        """The posterior's own coordinates for the rows of `points`."""
        return points

    def from_model(self, points: Array) -> Array:
        """The inverse of `to_model`."""
        return points

    def refitted(self, draws: Array, is_slow: bool = True) -> "Form":
        """The form that best suits `draws` (iterations, chains, D), which are in the posterior's own coordinates.

        One that needs new programs is offered only if this one `is_slow`: its orbits have proved long.
        """
        return self
