"""The coordinates in which chains move, which need not be those in which they report."""

from probgrad.infer.arrays import Array
from probgrad.infer.density.target import Target


class Form:
    """A posterior in its own coordinates. A subclass writes it in others, which the warm-up can improve.

    Attributes:
        target: The density of the form's coordinates. There are as many as the posterior has.
    """

    def __init__(self, target: Target) -> None:
        self.target = target

    def to_model(self, points: Array) -> Array:
        """The posterior's own coordinates for the rows of `points`."""
        return points

    def from_model(self, points: Array) -> Array:
        """The inverse of `to_model`."""
        return points

    def refitted(self, draws: Array) -> "Form":
        """The form that best suits `draws` (iterations, chains, D), which are in the posterior's own coordinates."""
        return self
