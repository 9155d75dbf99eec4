"""Independent locals, such as one effect for each group, integrated out by quadrature and not by Laplace's method.

When no two locals interact, the gradient with all of them at one node gives the slope of each one's log density there.
A polynomial through those slopes is integrated to the densities themselves. So a dozen gradients give the exact
marginal of the globals and the moments of every local, where chains would need thousands.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian, mirrored
from probgrad.infer.nested.checks import MAX_TAIL_ERROR, REACH
from probgrad.infer.nested.whitening import Whitening

FEW_NODES, MANY_NODES = 9, 13  # the first rule finds the mode, and the second must agree with it
MOST_GLOBALS = 8  # the cost grows with their square, and passes that of chains
MOST_STEPS = 8
NEAR = 0.5  # standard deviations from the mode, within which the marginal is as good as quadratic
MAX_DISAGREEMENT = 0.1  # between the rules, in standard deviations of the globals or of any local
MAX_SKEWNESS, MAX_KURTOSIS = 1.0, 1.0  # of a local, for three moments to give its quantiles


class _Conditional(NamedTuple):
    """At one value of the globals: their log density, and the moments of each local's z."""

    marginal: float
    mean: Array
    sd: Array
    skewness: Array
    kurtosis: Array  # in excess of a normal's


@dataclass(frozen=True, eq=False)
class Moments:
    """Gaussian globals and, given them, independent locals with known moments. All are in whitened coordinates."""

    whitening: Whitening
    spread: DenseGaussian  # of ξ
    centre: _Conditional  # at ξ = 0
    mean_slopes: Array  # (globals, locals)
    log_sd_slopes: Array

    def colour(self, normals: Array) -> Array:
        """Draws of x, from rows of standard normals. A square gives each local its skewness."""
        nested, centre = self.whitening.nested, self.centre
        shifts, z = self.spread.at(normals[nested.globals]), normals[nested.locals]
        bend = centre.skewness / 6
        skewed = (np.sqrt(1 - 2 * bend**2) + bend * z) * z - bend
        z = centre.mean + shifts @ self.mean_slopes + centre.sd * np.exp(shifts @ self.log_sd_slopes) * skewed
        return np.hstack([shifts, z])


def integrate_locals(whitening: Whitening) -> Moments | None:
    """The posterior by quadrature, or None if its locals interact, or are too far from normal, or its globals are."""
    nested, count = whitening.nested, whitening.nested.num_globals
    is_independent = nested.num_locals and nested.pattern.is_complete and not len(nested.pattern.rows)
    if not is_independent or count > MOST_GLOBALS:
        return None
    axes = mirrored(np.eye(count))
    for _ in range(MOST_STEPS):  # Newton's method, with Laplace's curvature
        marginals = np.array([_integrated(whitening, shift, FEW_NODES).marginal for shift in axes])
        rough_slope = (marginals[:count] - marginals[count:]) / 2
        if not (np.isfinite(rough_slope).all() and nested.work.step()):
            return None
        if np.linalg.norm(rough_slope) < NEAR:
            break
        whitening = replace(whitening, spread=replace(whitening.spread, mean=whitening.spread.at(rough_slope)))
    else:
        return None

    rough, centre = (_integrated(whitening, np.zeros(count), nodes) for nodes in (FEW_NODES, MANY_NODES))
    errors = (rough.mean - centre.mean) / centre.sd, np.log(rough.sd / centre.sd)
    is_near_normal = (np.abs(centre.skewness) <= MAX_SKEWNESS) & (np.abs(centre.kurtosis) <= MAX_KURTOSIS)
    if not (is_near_normal.all() and (np.abs(errors) <= MAX_DISAGREEMENT).all()):
        return None

    around = [_integrated(whitening, shift, MANY_NODES) for shift in axes]
    rises = np.array([each.marginal for each in around]) - centre.marginal
    slope, curvature = (rises[:count] - rises[count:]) / 2, np.diag(-rises[:count] - rises[count:])
    for i, j in itertools.combinations(range(count), 2):
        corner = _integrated(whitening, axes[i] + axes[j], MANY_NODES).marginal - centre.marginal
        curvature[i, j] = curvature[j, i] = rises[i] + rises[j] - corner
    if not np.linalg.norm(slope - rough_slope) <= MAX_DISAGREEMENT or not np.isfinite(curvature).all():
        return None
    precisions, directions = np.linalg.eigh(curvature)
    if not (precisions > 0).all():
        return None
    spread = DenseGaussian(np.linalg.solve(curvature, slope), directions / np.sqrt(precisions))
    top = centre.marginal + slope @ spread.mean / 2
    for shift in spread.at(REACH * axes):
        if not abs(top - REACH**2 / 2 - _integrated(whitening, shift, MANY_NODES).marginal) <= MAX_TAIL_ERROR:
            return None

    def slopes(rows: list[Array]) -> Array:
        return np.subtract(rows[:count], rows[count:]).reshape(count, nested.num_locals) / 2

    mean_slopes, log_sd_slopes = slopes([each.mean for each in around]), slopes([np.log(each.sd) for each in around])
    return Moments(whitening, spread, centre, mean_slopes, log_sd_slopes)


def _integrated(whitening: Whitening, shift: Array, count: int) -> _Conditional:
    """By the Gauss-Hermite rule of `count` nodes, with the globals at ξ = `shift`."""
    nested, (nodes, weights, antiderivative) = whitening.nested, _rule(count)
    x = np.empty((count, nested.dim))
    x[nested.globals], x[nested.locals] = shift, nodes[:, None]
    values, gradients = whitening.value_and_grad(x)
    ratios = np.exp(antiderivative @ (gradients[nested.locals] + nodes[:, None]))  # of each density to the normal's
    mass, *sums = (weights * nodes ** np.arange(5)[:, None]) @ ratios
    mean, second, third, fourth = (each / mass for each in sums)
    squared = mean * mean
    variance = second - squared
    sd = np.sqrt(variance)
    skewness = (third - mean * (3 * second - 2 * squared)) / (variance * sd)
    kurtosis = (fourth - 4 * mean * third + squared * (6 * second - 3 * squared)) / variance**2 - 3
    marginal = values[count // 2] + np.log(mass).sum() if np.isfinite(values).all() else math.nan
    return _Conditional(marginal, mean, sd, skewness, kurtosis)


@cache
def _rule(count: int) -> tuple[Array, Array, Array]:
    """Nodes and weights for a standard normal, and the matrix from a polynomial at the nodes to its integral from 0."""
    nodes, weights = hermite_e.hermegauss(count)
    coefficients = np.linalg.inv(hermite_e.hermevander(nodes, count - 1))
    antiderivative = hermite_e.hermevander(nodes, count) @ hermite_e.hermeint(coefficients)
    return nodes, weights / weights.sum(), antiderivative.astype(np.float64)
