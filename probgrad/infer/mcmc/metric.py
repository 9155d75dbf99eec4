"""Learning a sampler's metric from draws and the gradients at them (Seyboldt, Carlson and Carpenter, 2026).

For a Gaussian with covariance S, the gradients have covariance S⁻¹. So S solves `S cov(gradients) S = cov(draws)`, and
does so exactly for any set of points, whether or not they have mixed. For another posterior, that solution gives the
coordinates in which it is nearest to a standard normal by Fisher's divergence.
"""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian, Gaussian, LowRankGaussian

DRAWS_EACH = 3  # for each coordinate: with this many, every direction can be trusted without a test
MAX_FULL_DIM = 600  # beyond this, a full covariance takes too long to find
FEW_DRAWS = 400  # what a larger posterior uses, and the least that a smaller one asks for
MAX_NUMBERS = 2**23  # in the draws
HELD_OUT = 1 / 3  # of the draws, to test the directions that the others suggest
RIDGE = 1e-6

# To weigh a direction's cost against its gain, in the units of `Target.cost`.
STEP_COST = 16  # of a leapfrog step for each coordinate, apart from the gradient
FIXED_COST = 2000  # of a step, however small the posterior
UNKNOWN_COST = 400_000  # of a density in Python
HARMLESS = 1.2  # no orbit is lengthened by a standard deviation up to this


def draws_wanted(dim: int) -> int:
    """How many draws `learn_metric` has use for."""
    wanted = max((DRAWS_EACH + 1) * dim, FEW_DRAWS) if dim <= MAX_FULL_DIM else FEW_DRAWS
    return min(wanted, MAX_NUMBERS // dim)


def step_cost(dim: int, cost: float) -> float:
    """The price of a leapfrog step with a diagonal metric, for a density of this `Target.cost`."""
    return 2 * (cost or UNKNOWN_COST) + FIXED_COST + STEP_COST * dim


def first_metric(gradients: Array) -> LowRankGaussian:
    """A guess from the gradients (chains, D) at the starts alone, which keeps the steepest coordinates in hand."""
    steepness = np.abs(gradients).mean(axis=0).clip(1.0, 1e40)
    return LowRankGaussian.diagonal(np.zeros(len(steepness)), steepness**-0.5)


def as_metric(shape: Gaussian) -> LowRankGaussian:
    """The same covariance, in the form that the sampler applies."""
    if isinstance(shape, LowRankGaussian):
        return shape
    assert isinstance(shape, DenseGaussian)
    conditional_sd = 1 / np.linalg.norm(shape.whiten(np.eye(len(shape.mean))), axis=1)
    scale = np.sqrt(shape.sd * np.where(conditional_sd > 0, conditional_sd, shape.sd))
    directions, stretches, _ = np.linalg.svd(shape.factor / scale[:, None])
    return LowRankGaussian(shape.mean, scale, directions.T, stretches.clip(min=1e-7 * stretches[0]))


def learn_metric(
    draws: Array, gradients: Array, previous: LowRankGaussian, cost: float, dense: bool = False
) -> LowRankGaussian:
    """The metric for `draws` (iterations, chains, D), or the `previous` one if they cannot improve on it.

    It scales each coordinate, and then corrects the directions that are worth their price beside the density's `cost`.
    With `dense`, it corrects all that it finds.
    """
    dim = draws.shape[2]
    # Each chain is measured from its own mean, or chains in different modes would make one wide direction.
    x, g = (_centred(each).reshape(-1, dim) for each in (draws, gradients))
    scale = _spread_ratio(x, g)
    scale = np.where((scale > 0) & (scale < np.inf), scale, previous.scale)
    x_scaled, g_scaled = x / scale, g * scale
    if not np.isfinite(np.sum(x_scaled**2) * np.sum(g_scaled**2)):
        return previous

    # With few draws most directions are noise. They must then prove themselves on draws that did not suggest them.
    plenty = len(x) >= DRAWS_EACH * dim + 10
    cut = len(x) if plenty else int(len(x) * (1 - HELD_OUT))
    test = slice(None) if plenty else slice(cut, None)
    directions = _principal_directions(x_scaled[:cut], g_scaled[:cut])
    stretches = _spread_ratio(x_scaled[test] @ directions.T, g_scaled[test] @ directions.T)
    stretches = np.where(np.isfinite(stretches) & (stretches > 0), stretches, 1.0).clip(1e-4, 1e4)
    order = np.argsort(-np.abs(np.log(stretches)))
    kept = order if dense else order[: _best_rank(stretches[order], dim, cost)]
    learnt = LowRankGaussian(np.zeros(dim), scale, directions[kept], stretches[kept])
    return learnt if plenty else min(learnt, previous, key=lambda metric: _misfit(metric, x[test], g[test]))


def _centred(series: Array) -> Array:
    """Exactly zero for a chain that never moved."""
    offsets = series - series[0]
    return offsets - offsets.mean(axis=0)


def _spread_ratio(x: Array, g: Array) -> Array:
    """The scale at which each column of the draws would spread as widely as that column of the gradients."""
    return (np.einsum("ij,ij->j", x, x) / np.einsum("ij,ij->j", g, g)) ** 0.25


def _misfit(metric: LowRankGaussian, x: Array, g: Array) -> float:
    """Rises with Fisher's divergence from a Gaussian of the metric's shape. Its size is the step size's business."""
    return float(np.sum(metric.whiten(x) ** 2) * np.sum(metric.whiten_gradient(g) ** 2))


def _principal_directions(x: Array, g: Array) -> Array:
    """The eigenvectors, as rows, of the S for which `S cov(g) S = cov(x)` within the span of the rows of x and g."""
    span = np.linalg.qr(np.vstack([x, g]).T)[0] if 2 * len(x) < x.shape[1] else None
    if span is not None:
        x, g = x @ span, g @ span
    ridge = RIDGE * np.eye(x.shape[1])
    values, vectors = _eigen(g.T @ g / len(g) + ridge)
    root, inverse_root = vectors * np.sqrt(values), vectors / np.sqrt(values)
    values, vectors = _eigen(root.T @ (x.T @ x / len(x) + ridge) @ root)
    factor = inverse_root @ (vectors * values**0.25)
    directions = _eigen(factor @ factor.T)[1]
    return (directions if span is None else span @ directions).T


def _eigen(matrix: Array) -> tuple[Array, Array]:
    """Of a matrix that is positive definite but for rounding."""
    values, vectors = np.linalg.eigh(matrix)
    return values.clip(min=1e-15 * values[-1]), vectors


def _best_rank(stretches: Array, dim: int, cost: float) -> int:
    """How many of `stretches`, most extreme first, to correct for the cheapest orbit.

    An orbit must last as long as the widest direction left is wide, and its steps shrink with the narrow ones.
    """
    backwards = np.append(1.0, stretches[::-1])
    widest = np.maximum.accumulate(backwards.clip(min=HARMLESS))[::-1]
    stiffness = (dim + np.cumsum(backwards.clip(max=1.0) ** -4 - 1))[::-1] ** 0.25
    return int(np.argmin(widest * stiffness * (step_cost(dim, cost) + dim * np.arange(len(backwards)))))
