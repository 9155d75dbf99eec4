"""Coordinates in which a large posterior is nearly a standard normal."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian, Gaussian
from probgrad.infer.nested.conditional import Nested, Peak, Slopes
from probgrad.infer.nested.sparse import Factor


@dataclass(frozen=True, eq=False)
class Whitening:
    """A map from x = (ξ, z) to the density's coordinates, and the density of x. Methods act on each row of x.

    The globals are `spread.at(ξ)`. The locals are their mode plus z, coloured by their factor. Mode and factor both
    follow the globals linearly from `peak`, so no point needs a factorisation. However poor that is, it is a change of
    variables, and the density of x is exact.
    """

    nested: Nested
    peak: Peak
    slopes: Slopes
    spread: DenseGaussian
    correction: Gaussian | None = None  # colours z first, for what an incomplete factor lacks

    @property
    def dim(self) -> int:
        return self.nested.dim

    @property
    def log_normaliser(self) -> float:
        """What turns a log weight, `log_density(x) + x @ x / 2`, into an estimate of the log evidence."""
        log_volume = self.spread.log_det + (self.correction.log_det if self.correction else 0.0)
        return log_volume - float(self.peak.factor.stiffness.sum()) + self.dim * math.log(2 * math.pi) / 2

    def points(self, x: Array) -> Array:
        """The density's coordinates, in the order of `nested`."""
        return self._mapped(x).points

    def log_density(self, x: Array) -> Array:
        mapped = self._mapped(x)
        return self.nested.log_density(mapped.points) + mapped.log_jacobians

    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        nested, slopes, pattern = self.nested, self.slopes, self.nested.pattern
        points, log_jacobians, factor, z, offsets = self._mapped(x)
        values, gradients = nested.value_and_grad(points)
        solved = factor.forward(gradients[nested.locals])
        by_z = solved * factor.scales
        # The globals act directly, and through the locals' mode, their scales, the Jacobian and the rest of the factor.
        by_globals = gradients[nested.globals] + gradients[nested.locals] @ slopes.mode.T
        by_globals -= (by_z * z) @ slopes.stiffness.T + self._volume_slopes
        by_globals -= (offsets[:, pattern.rows] * solved[:, pattern.columns]) @ slopes.below.T
        gradients[nested.globals] = self.spread.whiten_gradient(by_globals)
        gradients[nested.locals] = self.correction.whiten_gradient(by_z) if self.correction else by_z
        return values + log_jacobians, gradients

    @cached_property
    def _volume_slopes(self) -> Array:
        return self.slopes.stiffness.sum(axis=1)

    def _mapped(self, x: Array) -> _Mapped:
        nested, peak, slopes = self.nested, self.peak, self.slopes
        points = np.empty_like(x)
        points[nested.globals] = self.spread.at(x[nested.globals])
        shifts = points[nested.globals] - peak.point[nested.globals]

        def followed(start: Array, slopes: Array) -> Array:
            moved = shifts @ slopes
            return np.add(moved, start, out=moved)

        factor = Factor(
            nested.pattern, followed(peak.factor.below, slopes.below), followed(peak.factor.stiffness, slopes.stiffness)
        )
        z = self.correction.colour(x[nested.locals]) if self.correction else x[nested.locals]
        offsets = factor.colour(z)
        np.add(followed(peak.point[nested.locals], slopes.mode), offsets, out=points[nested.locals])
        return _Mapped(points, -shifts @ self._volume_slopes, factor, z, offsets)


class _Mapped(NamedTuple):
    points: Array
    log_jacobians: Array  # but for a constant
    factor: Factor  # of each point
    z: Array  # after the correction
    offsets: Array  # of the locals from their mode
