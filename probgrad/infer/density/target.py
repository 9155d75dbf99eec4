"""What the stages know of a posterior: a log density on unconstrained space, evaluated in batches."""

from abc import ABC, abstractmethod
from typing import Protocol

from probgrad.infer.arrays import Array
from probgrad.replay import Opened


class Target(Protocol):
    """An unnormalised log density on R^dim, with the Jacobians of any constraints included.

    Arguments are C-contiguous float64 and must be left as they are. Results must be new arrays, as the stages keep
    them. An invalid point is never an error: its value is -inf (NaN is read as -inf), and its gradient is ignored.
    """

    @property
    def dim(self) -> int:
        """D, the number of coordinates."""

    @property
    def cost(self) -> float:
        """Roughly how many array entries one value reads; a gradient reads twice as many. Zero if it is not known."""

    def log_density(self, points: Array) -> Array:
        """Values (n,) at `points` (n, D)."""

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        """Values (n,) and gradients (n, D) at `points` (n, D)."""

    def open(self, count: int) -> list[Opened] | None:
        """`count` workspaces in which compiled code can take the value and gradient, or None if it should not."""


class BaseTarget(ABC):
    """A `Target` that needs only `dim` and `value_and_grad`. Override the other methods where there is a faster way."""

    dim: int

    @property
    def cost(self) -> float:
        return 0.0

    def open(self, count: int) -> list[Opened] | None:
        return None

    @abstractmethod
    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        """Values (n,) and gradients (n, D) at `points` (n, D)."""

    def log_density(self, points: Array) -> Array:
        """Values (n,) at `points` (n, D)."""
        return self.value_and_grad(points)[0]
