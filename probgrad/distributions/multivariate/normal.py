"""Gaussian vectors, with a full or a low-rank covariance."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, is_taped, wrap
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.distributions.kl import register_kl, unknown_divergence
from probgrad.distributions.matrices import half_log_det, solve_vectors, squared_length, times_vectors
from probgrad.distributions.parameters import invalid_parameter
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY, Normal
from probgrad.ops import random
from probgrad.ops.checks import peek, require
from probgrad.ops.elementary import log, sqrt
from probgrad.ops.factorisations import cholesky, identity_like
from probgrad.ops.linalg import cho_solve, solve_triangular
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def as_square(family: str, name: str, matrix: Any) -> Tensor:
    matrix = as_float(matrix)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"{family}: {name} must be a square matrix or a batch of them, not of shape {matrix.shape}.")
    return matrix


def as_vector(family: str, name: str, vector: Any, size: int) -> Tensor:
    """A vector of this size, for which one number may stand."""
    vector = as_float(vector)
    if vector.shape[-1:] not in [(), (1,), (size,)]:
        raise ValueError(f"{family}: {name} has shape {vector.shape}, but the matrix beside it has {size} rows.")
    return broadcast_to(vector, (*vector.shape[:-1], size))


def unless_infinite(value: Tensor, log_density: Tensor) -> Tensor:
    """-inf for a vector that holds an infinity, where the algebra would give inf - inf."""
    return where(abs(value).sum(-1) == math.inf, -math.inf, log_density)


def _factorised(family: str, name: str, matrix: Tensor, validate: bool, flipped: bool = False) -> Tensor:
    """The Cholesky factor of a parameter, or of it with both axes reversed. Finding it is the test of definiteness."""

    def explain(index: tuple[int, ...]) -> Exception:
        return invalid_parameter(family, name, constraints.positive_definite.description, matrix, index, 2)

    if validate:
        require(constraints.is_symmetric(matrix), explain)
    symmetric = 0.5 * (matrix + matrix.mT)  # so that the gradient is symmetric too
    try:
        return cholesky(symmetric[..., ::-1, ::-1] if flipped else symmetric)
    except np.linalg.LinAlgError:
        definite = peek(constraints.positive_definite.check(wrap(np.asarray(peek(matrix)))))
        raise explain(tuple(map(int, np.unravel_index(np.argmin(definite), matrix.shape[:-2])))) from None


def factor_from(family: str, validate: bool, **alternatives: Any) -> Tensor:
    """A lower Cholesky factor, from whichever is given of a matrix, its inverse and that factor, in this order."""
    given = [name for name, value in alternatives.items() if value is not None]
    direct, inverted, factor = alternatives
    if len(given) != 1:
        raise ValueError(f"{family} takes exactly one of {direct}, {inverted} and {factor}.")
    matrix = as_square(family, given[0], alternatives[given[0]])
    if given == [direct]:
        return _factorised(family, direct, matrix, validate)
    if given == [inverted]:
        # With both axes reversed, the inverse matrix's factor gives the inverse of the factor that is wanted.
        inverse = _factorised(family, inverted, matrix, validate, flipped=True)[..., ::-1, ::-1].mT
        return solve_triangular(inverse, identity_like(inverse), lower=True)
    return matrix


class MultivariateNormal(Distribution):
    """A Gaussian vector, given exactly one of its covariance, its precision and its lower Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, "scale_tril": constraints.lower_cholesky}
    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    scale_tril: Tensor

    def __init__(
        self,
        loc: Any = 0.0,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        family, validate = type(self).__name__, validate_args is not False
        factor = factor_from(
            family,
            validate,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        size = factor.shape[-1]
        loc = as_vector(family, "loc", loc, size)
        validate = validate and scale_tril is not None
        super().__init__(event_shape=(size,), loc=loc, scale_tril=factor, validate_args=validate)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return cho_solve((self.scale_tril, True), identity_like(self.scale_tril))

    def draw(self, sample_shape: Shape) -> Tensor:
        noise = random.standard_normal(self.shape(sample_shape), self.dtype)
        value = self.loc + times_vectors(self.scale_tril, noise)
        return made_from(self, value, noise) if is_taped(value) else value

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        normaliser = half_log_det(self.scale_tril) + self.event_shape[0] * HALF_LOG_TAU
        # A guide scores its own pathwise draw, whose distance is that of its noise at any parameters: no solve needed.
        if intermediates := intermediates_of(self, value):
            return -0.5 * squared_length(*intermediates) - normaliser
        distance = squared_length(solve_vectors(self.scale_tril, value - self.loc))
        return unless_infinite(value, -0.5 * distance - normaliser)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.loc)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(squared_length(self.scale_tril))

    def entropy(self) -> Tensor:
        return self._per_batch(half_log_det(self.scale_tril) + self.event_shape[0] * NORMAL_ENTROPY)


class LowRankMultivariateNormal(Distribution):
    """A Gaussian vector with covariance `cov_factor @ cov_factor.T + diag(cov_diag)`, at a cost linear in its size."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.real_matrix,
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    cov_factor: Tensor
    cov_diag: Tensor

    def __init__(self, loc: Any, cov_factor: Any, cov_diag: Any, *, validate_args: bool | None = None) -> None:
        family, cov_factor = type(self).__name__, as_float(cov_factor)
        if cov_factor.ndim < 2:
            raise ValueError(f"{family}: cov_factor must have shape (..., size, rank), not {cov_factor.shape}.")
        size = cov_factor.shape[-2]
        super().__init__(
            event_shape=(size,),
            loc=as_vector(family, "loc", loc, size),
            cov_factor=cov_factor,
            cov_diag=as_vector(family, "cov_diag", cov_diag, size),
            validate_args=validate_args,
        )

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance, in full."""
        return self.cov_factor @ self.cov_factor.mT + diagonal_matrix(self.cov_diag)

    @property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return cholesky(self.covariance_matrix)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        factor = self.scale_tril
        return cho_solve((factor, True), identity_like(factor))

    def _whitened(self) -> tuple[Tensor, Tensor, Tensor]:
        """The scales s, the loadings W = cov_factor / s, and the Cholesky factor of I + W'W."""
        scales = sqrt(self.cov_diag)
        loadings = self.cov_factor / scales[..., None]
        gram = loadings.mT @ loadings
        return scales, loadings, cholesky(gram + identity_like(gram))

    def draw(self, sample_shape: Shape) -> Tensor:
        factors = random.standard_normal((*sample_shape, *self.batch_shape, self.cov_factor.shape[-1]), self.dtype)
        noise = random.standard_normal(self.shape(sample_shape), self.dtype)
        return self.loc + times_vectors(self.cov_factor, factors) + sqrt(self.cov_diag) * noise

    def log_prob(self, value: Any) -> Tensor:
        scales, loadings, capacitance = self._whitened()
        value = self._as_event(value)
        residual = (value - self.loc) / scales
        # The distance as a sum of squares at the best factors. Woodbury's difference cancels when cov_diag is small.
        factors = cho_solve((capacitance, True), times_vectors(loadings.mT, residual)[..., None])[..., 0]
        distance = squared_length(residual - times_vectors(loadings, factors)) + squared_length(factors)
        normaliser = half_log_det(capacitance) + log(scales).sum(-1) + self.event_shape[0] * HALF_LOG_TAU
        return unless_infinite(value, -0.5 * distance - normaliser)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.loc)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(squared_length(self.cov_factor) + self.cov_diag)

    def entropy(self) -> Tensor:
        scales, _, capacitance = self._whitened()
        return self._per_batch(half_log_det(capacitance) + log(scales).sum(-1) + self.event_shape[0] * NORMAL_ENTROPY)


def covariance_factor(gaussian: Any) -> Tensor | None:
    """The Cholesky factor of a Gaussian vector, not broadcast over its batch; None for any other distribution."""
    core = gaussian
    while isinstance(core, (ExpandedDistribution, Independent)):
        core = core.base_dist
    if not isinstance(core, (Normal, MultivariateNormal, LowRankMultivariateNormal)) or gaussian.event_dim != 1:
        return None
    if isinstance(core, Normal):
        return diagonal_matrix(broadcast_to(core.scale, core.scale.shape[:-1] + gaussian.event_shape))
    return core.scale_tril


def _gaussian_vectors(p: Distribution, q: Distribution) -> Tensor:
    p_factor, q_factor = covariance_factor(p), covariance_factor(q)
    if p_factor is None or q_factor is None:
        raise unknown_divergence(p, q)
    spread = squared_length(solve_triangular(q_factor, p_factor, lower=True)).sum(-1) - float(p.event_shape[0])
    distance = squared_length(solve_vectors(q_factor, p.mean - q.mean))
    return 0.5 * (spread + distance) + half_log_det(q_factor) - half_log_det(p_factor)


for _correlated in (MultivariateNormal, LowRankMultivariateNormal):
    for _other in (MultivariateNormal, LowRankMultivariateNormal, Independent):
        register_kl(_correlated, _other)(_gaussian_vectors)
        register_kl(_other, _correlated)(_gaussian_vectors)
