"""Gaussians `mean + L z`, with a dense factor L or a diagonal one corrected in a few directions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probgrad.infer.arrays import Array


class Gaussian(ABC):
    """The distribution of `mean + L z` for standard normal z. Methods act on each row of their argument."""

    mean: Array

    @abstractmethod
    def colour(self, z: Array) -> Array:
        """L z."""

    @abstractmethod
    def whiten(self, offsets: Array) -> Array:
        """The inverse of `colour`."""

    @abstractmethod
    def whiten_gradient(self, gradients: Array) -> Array:
        """Lᵀ g: a gradient with respect to z."""

    @abstractmethod
    def colour_gradient(self, gradients: Array) -> Array:
        """The inverse of `whiten_gradient`."""

    @property
    @abstractmethod
    def log_det(self) -> float:
        """log |det L|."""

    @property
    @abstractmethod
    def sd(self) -> Array:
        """Marginal standard deviations."""

    def covariance_times(self, vectors: Array) -> Array:
        """L Lᵀ v."""
        return self.colour(self.whiten_gradient(vectors))

    @property
    def entropy(self) -> float:
        return self.log_det + 0.5 * len(self.mean) * math.log(2 * math.pi * math.e)

    def at(self, z: Array) -> Array:
        """mean + L z."""
        return self.mean + self.colour(z)

    def squared_distance(self, points: Array) -> Array:
        """Squared Mahalanobis distances from the mean."""
        z = self.whiten(points - self.mean)
        return np.einsum("...i,...i->...", z, z)

    def contains(self, point: Array) -> bool:
        """Whether `point` is as near as a draw might be, and within 6 sds: any farther, it could be another mode."""
        dim = len(self.mean)
        return bool(self.squared_distance(point) < min(dim + 4 * math.sqrt(2 * dim), 36))


@dataclass(frozen=True, eq=False)
class DenseGaussian(Gaussian):
    """L is `factor`, which need not be triangular."""

    mean: Array
    factor: Array

    @cached_property
    def _inverse(self) -> Array:
        # The rows are scaled to equal size first, so that the coordinates' units do not decide the pivots.
        size = np.abs(self.factor).max(axis=1, initial=0.0)
        try:
            return np.linalg.inv(self.factor / size[:, None]) / size
        except np.linalg.LinAlgError:  # a fit to a flat ridge can grow until its factor is singular to rounding
            return np.full_like(self.factor, np.nan)

    def colour(self, z: Array) -> Array:
        return z @ self.factor.T

    def whiten(self, offsets: Array) -> Array:
        return offsets @ self._inverse.T

    def whiten_gradient(self, gradients: Array) -> Array:
        return gradients @ self.factor

    def colour_gradient(self, gradients: Array) -> Array:
        return gradients @ self._inverse

    @cached_property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])

    @cached_property
    def sd(self) -> Array:
        return np.linalg.norm(self.factor, axis=1)


@dataclass(frozen=True, eq=False)
class LowRankGaussian(Gaussian):
    """L stretches z along the orthonormal rows of `directions`, then multiplies each coordinate by its `scale`."""

    mean: Array
    scale: Array  # (D,)
    directions: Array  # (rank, D)
    stretches: Array  # (rank,)

    @classmethod
    def diagonal(cls, mean: Array, scale: Array) -> "LowRankGaussian":
        """Independent coordinates."""
        return cls(mean, scale, np.empty((0, len(mean))), np.empty(0))

    def _stretch(self, z: Array, stretches: Array) -> Array:
        if not len(stretches):
            return z
        return z + (z @ self.directions.T * (stretches - 1)) @ self.directions

    def colour(self, z: Array) -> Array:
        return self.scale * self._stretch(z, self.stretches)

    def whiten(self, offsets: Array) -> Array:
        return self._stretch(offsets / self.scale, 1 / self.stretches)

    def whiten_gradient(self, gradients: Array) -> Array:
        return self._stretch(gradients * self.scale, self.stretches)

    def colour_gradient(self, gradients: Array) -> Array:
        return self._stretch(gradients, 1 / self.stretches) / self.scale

    @cached_property
    def log_det(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretches).sum())

    @cached_property
    def sd(self) -> Array:
        return self.scale * np.sqrt(1 + (self.stretches**2 - 1) @ self.directions**2)


def mirrored(z: Array) -> Array:
    """The rows of `z`, then their negatives, so that every odd moment is exactly zero."""
    return np.concatenate([z, -z])
