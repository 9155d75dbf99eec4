"""What the stages know of a posterior: a log density on unconstrained space, evaluated in batches."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.replay import Opened


class Metric(NamedTuple):
    """HMC's inverse mass matrix, `diag(diagonal) + basis.T @ diag(gains) @ basis`.

    One form serves every case. A diagonal metric has no rows in `basis`; a dense one has D, and a zero `diagonal`.
    All three arrays are C-contiguous float64.
    """

    diagonal: Array  # (D,)
    basis: Array  # (rank, D)
    gains: Array  # (rank,), of either sign

    def velocity(self, momenta: Array) -> Array:
        """The matrix applied to each row of `momenta`."""
        return self.diagonal * momenta + (momenta @ self.basis.T * self.gains) @ self.basis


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

    def trajectories(
        self, positions: Array, momenta: Array, gradients: Array, step_sizes: Array, num_steps: int, metric: Metric
    ) -> tuple[Array, Array, Array, Array]:
        """Take `num_steps` >= 1 leapfrog steps on every chain; return the last positions, momenta, values, gradients.

        The first three arguments are (chains, D) and `step_sizes` is (chains,). One step of size e is
        `p += e/2 * g;  x += e * metric.velocity(p);  value, g = value_and_grad(x);  p += e/2 * g`.
        A chain that meets a non-finite value or gradient may stop there: its value is -inf, and the rest is ignored.
        """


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

    def trajectories(
        self, positions: Array, momenta: Array, gradients: Array, step_sizes: Array, num_steps: int, metric: Metric
    ) -> tuple[Array, Array, Array, Array]:
        """`Target.trajectories`, by one call of `value_and_grad` per step."""
        steps = np.repeat(step_sizes[:, None], self.dim, axis=1)
        momenta = momenta + 0.5 * steps * gradients
        alive = np.ones(len(positions), dtype=bool)
        for remaining in reversed(range(num_steps)):
            positions = positions + steps * metric.velocity(momenta)
            values, gradients = self.value_and_grad(positions)
            alive &= np.isfinite(values + gradients.sum(axis=1))
            if not alive.all():
                gradients = np.where(alive[:, None], gradients, 0.0)
                momenta[~alive] = 0.0
            momenta += (steps if remaining else 0.5 * steps) * gradients
        return positions, momenta, np.where(alive, values, -np.inf), gradients
