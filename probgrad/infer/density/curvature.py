"""The shape of a large posterior from gradients alone, in memory proportional to its dimension.

Once each coordinate is in its own units, a hierarchical regression has an sd near 1 in all but a few directions:
an intercept against all of its group effects, a slope against the intercept. Those are the extreme eigenvectors of the
Hessian, which the Lanczos iteration finds first.
"""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import LowRankGaussian
from probgrad.infer.density.work import Work

BLOCK = 4  # directions probed in one call
MAX_BASIS = 256  # directions that the Lanczos iteration may explore
MAX_RANK = 64  # directions that the result may keep
MIN_STRETCH = 1.5  # a direction whose sd is within this factor of 1 is not worth correcting
MAX_SWEEPS = 12  # rounds of rescaling the coordinates
MAX_GROWTH = 100.0  # of a scale over its first guess
STEP = 1e-4  # of a finite difference, in units of the present scale


class _Hessian:
    """Minus the Hessian of the log density, averaged over some points, by differences of gradients."""

    def __init__(self, work: Work, points: Array) -> None:
        self.work, self.points = work, points
        self.gradients = work.value_and_grad(points)[1]
        # Steps of alternate sign cancel most of the error of a one-sided difference, at no cost.
        self.steps = STEP * (-1.0) ** np.arange(len(points))

    def times(self, vectors: Array, scale: Array) -> Array:
        """Its product with each row of `vectors`, in coordinates divided by `scale`."""
        moved = self.points + self.steps[:, None] * (vectors * scale)[:, None, :]
        values, gradients = self.work.value_and_grad(moved.reshape(-1, self.work.dim))
        weights = np.isfinite(values).reshape(len(vectors), -1) / (self.steps * len(self.points))
        products = scale * np.einsum("vp,vpi->vi", weights, self.gradients - gradients.reshape(moved.shape))
        return np.nan_to_num(products).clip(-1e50, 1e50)


def local_gaussian(work: Work, rng: np.random.Generator, points: Array, scale: Array) -> LowRankGaussian:
    """A Gaussian about `points` whose precision follows the mean curvature at them. `scale` is a first guess."""
    hessian = _Hessian(work, points)
    scale, slack = _equilibrate(hessian, rng, scale)
    return LowRankGaussian(points.mean(axis=0), scale, *_extreme_directions(hessian, rng, scale, slack))


def corrected_normal(work: Work, rng: np.random.Generator) -> LowRankGaussian:
    """The standard normal, stretched in the few directions in which the curvature at the origin is far from 1."""
    origin, scale, slack = np.zeros(work.dim), np.ones(work.dim), np.zeros(work.dim, bool)
    return LowRankGaussian(origin, scale, *_extreme_directions(_Hessian(work, origin[None]), rng, scale, slack))


def _equilibrate(hessian: _Hessian, rng: np.random.Generator, scale: Array) -> tuple[Array, np.ndarray]:
    """Rescale until the Hessian's rows have about unit length, as measured on random signs.

    Unlike the diagonal, a row's length is never negative, and a few probes give it to a small relative error.
    Also returns which coordinates are slack: they have too little curvature for it to give their scale.
    """
    largest = MAX_GROWTH * scale
    for _ in range(MAX_SWEEPS):
        signs = rng.choice([-1.0, 1.0], (2 * BLOCK, len(scale)))
        lengths = np.sqrt(np.mean(hessian.times(signs, scale) ** 2, axis=0))
        previous, scale = scale, np.minimum(scale / np.sqrt(lengths + 1e-100), largest)
        if np.abs(np.log(scale / previous)).mean() < 0.1 and np.abs(np.log(scale / previous)).max() < 0.7:
            break
    return scale, (scale == largest) & (lengths < 0.25)


def _extreme_directions(
    hessian: _Hessian, rng: np.random.Generator, scale: Array, slack: np.ndarray
) -> tuple[Array, Array]:
    """Block Lanczos with full reorthogonalisation, until more steps stop changing the stretches that it finds."""
    dim = len(scale)
    basis, products = np.empty((2, min(MAX_BASIS, dim), dim))
    block, log_volume = rng.standard_normal((BLOCK, dim)), np.inf
    for start in range(0, len(basis), BLOCK):
        end = min(start + BLOCK, len(basis))
        block = block[: end - start]
        # A little noise keeps the block independent of the basis when the products add no new direction.
        block = block + 1e-10 * (np.abs(block).max() or 1.0) * rng.standard_normal(block.shape)
        for _ in range(2):
            block = np.linalg.qr((block - block @ basis[:start].T @ basis[:start]).T)[0].T
        basis[start:end] = block
        products[start:end] = block = hessian.times(block, scale) + slack * block
        if end % (8 * BLOCK) == 0 or end == len(basis):
            directions, stretches = _ritz_directions(basis[:end], products[:end])
            previous, log_volume = log_volume, np.abs(np.log(stretches)).sum()
            if abs(log_volume - previous) < 0.1:
                break
    return directions, stretches


def _ritz_directions(basis: Array, products: Array) -> tuple[Array, Array]:
    """The directions within the span of `basis` whose standard deviations are farthest from 1, and those deviations."""
    projected = basis @ products.T
    curvatures, mixing = np.linalg.eigh((projected + projected.T) / 2)
    # An estimated eigenvector has an error, which is stretched with it. So its residual bounds its stretch, or the
    # stretched error would curve more sharply than any true direction.
    outside = products - projected.T @ basis
    squared_residuals = np.sum(mixing * (outside @ outside.T @ mixing), axis=0)
    stretches = np.maximum(np.abs(curvatures), squared_residuals.clip(1e-12, 1.0)) ** -0.5
    extremity = np.abs(np.log(stretches))
    chosen = np.argsort(-extremity)[: min(MAX_RANK, np.count_nonzero(extremity > np.log(MIN_STRETCH)))]
    return mixing[:, chosen].T @ basis, stretches[chosen]
