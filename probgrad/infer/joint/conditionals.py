"""For each kind of site with a location and a scale: coordinates in which its posterior is nearly a standard normal.

Suppose that the rest of the model pulls on the site's value z with a log density `slope * z - precision * z**2 / 2`.
Given its location and scale, z then has a Gaussian posterior, and the coordinates v are that Gaussian's standard
scores (Kleppe, 2019). With no precision this is the non-centred form, and with much it is the centred one. In between,
a small scale still gets the first and a large scale the second, so there is a funnel at neither end.

Any precision and slope give the same posterior for z. Better ones only make it easier to sample.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from probgrad import distributions as dist
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.infer.arrays import Array
from probgrad.linalg import solve_triangular
from probgrad.replay import scan


class Conditional(ABC):
    """The map between z and v at one run of the model. z is the site's unconstrained value."""

    def __init__(self, family: Any, precision: Any, slope: Any) -> None:
        self.family, self.precision, self.slope = family, precision, slope

    @staticmethod
    def scale_of(family: Any) -> Tensor:
        return family.scale

    @staticmethod
    def pooled(precision: Array, scale_shape: Shape) -> Array:
        """The precision that the map uses, given one for each entry of the site."""
        return precision

    @abstractmethod
    def value(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """z, and terms whose sum is the prior's log density of v."""

    @abstractmethod
    def scores(self, z: Tensor) -> Tensor:
        """v."""


class Entrywise(Conditional):
    """Independent entries. A family other than the normal gets the normal's map, and its own density."""

    def _shift_and_width(self) -> tuple[Tensor, Tensor]:
        """The conditional mean and standard deviation of `(z - loc) / scale`."""
        loc, scale = self.family.loc, self.family.scale
        variance = 1 / (1 + self.precision * (scale * scale))
        return variance * scale * (self.slope - self.precision * loc), np.sqrt(variance)

    def value(self, v: Tensor) -> tuple[Tensor, Tensor]:
        family, (shift, width) = self.family, self._shift_and_width()
        others = {name: getattr(family, name) for name in family.arg_constraints if name not in ("loc", "scale")}
        standard = (dist.Normal if isinstance(family, dist.LogNormal) else type(family))(loc=0.0, scale=1.0, **others)
        deviation = shift + width * v
        return family.loc + family.scale * deviation, standard.log_prob(deviation) + np.log(width)

    def scores(self, z: Tensor) -> Tensor:
        shift, width = self._shift_and_width()
        return ((z - self.family.loc) / self.family.scale - shift) / width


class Correlated(Conditional):
    """A multivariate normal. Groups that share a covariance share a precision too, and so one factorisation."""

    @staticmethod
    def scale_of(family: Any) -> Tensor:
        return family.scale_tril

    @staticmethod
    def pooled(precision: Array, scale_shape: Shape) -> Array:
        shape = (1,) * (precision.ndim + 1 - len(scale_shape)) + scale_shape[:-1]
        shared = tuple(axis for axis, size in enumerate(shape) if size == 1)
        return precision.mean(axis=shared).reshape(scale_shape[:-1])

    def _root_and_shift(self) -> tuple[Tensor, Tensor]:
        """For the standardised value u: the factor R of its conditional precision, and the mean of `Rᵀ u`."""
        factor = self.family.scale_tril
        root: Any = np.linalg.cholesky(np.eye(factor.shape[-1]) + factor.mT @ (self.precision[..., None] * factor))
        pull = _times(factor.mT, self.slope - self.precision * self.family.loc)
        return root, _solve(root, pull)

    def value(self, v: Tensor) -> tuple[Tensor, Tensor]:
        root, shift = self._root_and_shift()
        deviation = _solve(root, shift + v, transposed=True)
        terms = dist.Normal(0.0, 1.0).log_prob(deviation) - np.log(np.diagonal(root, axis1=-2, axis2=-1))
        return self.family.loc + _times(self.family.scale_tril, deviation), terms

    def scores(self, z: Tensor) -> Tensor:
        root, shift = self._root_and_shift()
        return _times(root.mT, _solve(self.family.scale_tril, z - self.family.loc)) - shift


def _times(matrix: Any, vectors: Any) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]


def _solve(lower: Any, vectors: Any, transposed: bool = False) -> Any:
    if lower.ndim == 2:  # all the vectors as the columns of one system
        columns = vectors.reshape(-1, lower.shape[0]).T
        return solve_triangular(lower, columns, lower=True, trans=int(transposed)).T.reshape(vectors.shape)
    return solve_triangular(lower, vectors[..., None], lower=True, trans=int(transposed))[..., 0]


class Walk(Conditional):
    """A Gaussian random walk, by the Kalman smoother in its steady state: one precision serves every step."""

    @staticmethod
    def pooled(precision: Array, scale_shape: Shape) -> Array:
        return precision.mean(axis=-1, keepdims=True)

    def _memory_drift_and_width(self) -> tuple[Tensor, Tensor, Tensor]:
        """Given the step before, a step has mean `memory * before + drift` and standard deviation `width`."""
        scale = self.family.scale[..., None]
        signal = scale * np.sqrt(self.precision) / 2
        root = 1 / (signal + np.sqrt(1 + signal * signal))
        memory = root * root
        pull_of_the_future = _discounted_sums(memory, self.slope[..., ::-1])[..., ::-1]
        return memory, memory * scale * scale * pull_of_the_future, scale * root

    def value(self, v: Tensor) -> tuple[Tensor, Tensor]:
        memory, drift, width = self._memory_drift_and_width()
        z = _discounted_sums(memory, drift + width * v)
        return z, self.family.log_prob(z) + v.shape[-1] * np.log(width[..., 0])

    def scores(self, z: Tensor) -> Tensor:
        memory, drift, width = self._memory_drift_and_width()
        before = np.concatenate([np.zeros((*z.shape[:-1], 1)), z[..., :-1]], axis=-1)
        return (z - memory * before - drift) / width


def _discounted_sums(memory: Any, terms: Any) -> Any:
    """Along the last axis, each term plus `memory` times the sum before it."""
    discount = memory[..., 0]

    def step(before: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
        total = discount * before + term
        return total, total

    return np.moveaxis(scan(step, np.zeros(terms.shape[:-1]), np.moveaxis(terms, -1, 0))[1], 0, -1)


# By exact class, since a subclass may mean anything by `loc` and `scale`.
CONDITIONALS: dict[type, type[Conditional]] = {
    **dict.fromkeys([dist.Normal, dist.LogNormal, dist.StudentT, dist.Cauchy, dist.Laplace], Entrywise),
    **dict.fromkeys([dist.Logistic, dist.Gumbel, dist.AsymmetricLaplace], Entrywise),
    dist.MultivariateNormal: Correlated,
    dist.GaussianRandomWalk: Walk,
}
