"""The rows of the table for `probgrad.distributions.multivariate`."""

from types import SimpleNamespace

import numpy as np
from scipy import sparse, special, stats

import probgrad.distributions as dist
from probgrad.distributions import constraints
from tests.distributions.counts.cases import WEIGHTS, shares
from tests.distributions.table import SCALE, Case

FACTOR = np.array([[1.2, 0, 0], [-0.7, 0.5, 0], [0.3, 0.9, 2.0]])
FACTORS = np.stack([FACTOR, np.tril(FACTOR.T @ FACTOR)])
LOCS = np.array([[0.5, -1.0, 2.0], [0.0, 0.3, -0.2]])
NOT_SEVEN = [[1, 2, 3], [8, -1, 0], [3.5, 3.5, 0], [np.inf, 0, 0]]
MEANS, SCALES = np.array([[0.5, -1.0, 0.2], [-0.3, 0.4, 0.9]]), np.array([[0.7, 1.3, 1.1], [1.2, 0.8, 1.5]])
LOGITS = {"component_logits": [[0.3, -0.4], [1.0, 2.0], [0.0, 0.0]]}


def gaussian(loc, covariance):
    exact = stats.multivariate_normal(loc, covariance)
    return SimpleNamespace(logpdf=exact.logpdf, rvs=exact.rvs, entropy=exact.entropy, mean=loc, var=np.diag(covariance))


def from_factor(loc, scale_tril):
    return gaussian(loc, scale_tril @ scale_tril.T)


def student(df, loc, scale_tril):
    shape = scale_tril @ scale_tril.T
    exact = stats.multivariate_t(loc, shape, df)
    variance = np.diag(shape) * df / (df - 2)
    return SimpleNamespace(logpdf=exact.logpdf, rvs=exact.rvs, entropy=exact.entropy, mean=loc, var=variance)


def lkj(concentration, dimension):
    """The correlation matrix of a Wishart draw is LKJ, and the normaliser follows from the Wishart's."""
    df = 2 * concentration + dimension - 1
    constant = dimension * special.gammaln(df / 2) - special.multigammaln(df / 2, dimension)

    def rvs(size, random_state):
        covariance = stats.wishart(df, np.eye(dimension)).rvs(size, random_state)
        scales = np.sqrt(np.diagonal(covariance, 0, -2, -1))
        return covariance / scales[..., None] / scales[..., None, :]

    return SimpleNamespace(logpdf=lambda r: constant + (concentration - 1) * np.linalg.slogdet(r)[1], rvs=rvs)


def lkj_factor(concentration, dimension):
    matrices, powers = lkj(concentration, dimension), np.arange(dimension)[::-1]
    return SimpleNamespace(
        logpdf=lambda factor: matrices.logpdf(factor @ factor.T) + powers @ np.log(np.diag(factor)),
        rvs=lambda size, random_state: np.linalg.cholesky(matrices.rvs(size, random_state)),
    )


def multinomial(total_count=1, **weights):
    exact = stats.multinomial(total_count, shares(**weights))
    return SimpleNamespace(logpmf=exact.logpmf, mean=exact.mean, var=np.diag(exact.cov()), entropy=exact.entropy)


def dirichlet(concentration):
    exact = stats.dirichlet(concentration)
    return SimpleNamespace(**{name: getattr(exact, name) for name in ("logpdf", "mean", "var", "entropy", "rvs")})


def normal_mixture(locs, coord_scale, component_logits):
    weights = special.softmax(component_logits)
    locs, scales = np.broadcast_arrays(locs, coord_scale)

    def rvs(size, random_state):
        chosen = random_state.choice(len(weights), size, p=weights)
        return random_state.normal(locs[chosen], scales[chosen])

    return SimpleNamespace(
        logpdf=lambda x: special.logsumexp(stats.norm.logpdf(x, locs, scales).sum(-1), b=weights),
        rvs=rvs,
        mean=weights @ locs,
        var=weights @ (scales**2 + locs**2) - (weights @ locs) ** 2,
    )


ADJACENCY = np.array([[0, 1, 0], [1, 0, 2], [0, 2, 0]])


def of_factors(exact):
    powers = np.arange(exact.dim, 0, -1)
    return SimpleNamespace(
        logpdf=lambda factor: (
            exact.logpdf(factor @ factor.T) + powers @ np.log(np.diag(factor)) + exact.dim * np.log(2)
        ),
        rvs=lambda size, random_state: np.linalg.cholesky(exact.rvs(size, random_state)),
    )


def car(loc, correlation, conditional_precision, adj_matrix):
    return gaussian(loc, np.linalg.inv(conditional_precision * (np.diag(ADJACENCY.sum(1)) - correlation * ADJACENCY)))


def zero_sum(scale, event_shape):
    """A singular Gaussian, whose density SciPy takes over area."""
    exact = stats.multivariate_normal(
        cov=scale**2 * np.kron(*(np.eye(n) - 1 / n for n in event_shape)), allow_singular=True
    )
    return SimpleNamespace(logpdf=lambda x: exact.logpdf(x.ravel()), rvs=exact.rvs, entropy=exact.entropy)


CASES = [
    Case(dist.MultivariateNormal, {"loc": LOCS, "scale_tril": FACTOR}, from_factor),
    Case(
        dist.MultivariateNormal,
        {"loc": LOCS[0], "covariance_matrix": FACTORS @ FACTORS.mT},
        lambda loc, covariance_matrix: gaussian(loc, covariance_matrix),
        domains={"covariance_matrix": constraints.positive_definite},
    ),
    Case(
        dist.MultivariateNormal,
        {"loc": LOCS, "precision_matrix": FACTORS @ FACTORS.mT},
        lambda loc, precision_matrix: gaussian(loc, np.linalg.inv(precision_matrix)),
        domains={"precision_matrix": constraints.positive_definite},
    ),
    Case(
        dist.LowRankMultivariateNormal,
        {"loc": LOCS[0], "cov_factor": FACTOR[:, :2], "cov_diag": np.exp(LOCS)},
        lambda loc, cov_factor, cov_diag: gaussian(loc, cov_factor @ cov_factor.T + np.diag(cov_diag)),
    ),
    Case(dist.MultivariateStudentT, {"df": [7.0, 30.0], "loc": LOCS[0], "scale_tril": FACTOR}, student),
    Case(
        dist.LKJCholesky,
        {"concentration": [0.8, 3.0]},
        lkj_factor,
        {"dimension": 4},
        outside=(2 * np.eye(4), -np.eye(4), np.full((4, 4), 0.5)),
        lacks=("entropy",),
    ),
    Case(
        dist.LKJ,
        {"concentration": [1.5, 3.0]},
        lkj,
        {"dimension": 3},
        outside=(2 * np.eye(3), 2 * np.eye(3) - 1),
        lacks=("entropy",),
    ),
    Case(
        dist.Dirichlet,
        {"concentration": [[0.6, 1.0, 2.0], [30.0, 4.0, 9.0]]},
        dirichlet,
        outside=[[0.5, 0.6, -0.1], [0.2, 0.2, 0.2], [np.inf, 0.5, 0.5]],
    ),
    Case(
        dist.DirichletMultinomial,
        {"concentration": [[0.6, 1.0, 2.0], [30.0, 4.0, 9.0]]},
        lambda concentration, total_count: stats.dirichlet_multinomial(concentration, total_count),
        fixed={"total_count": 7},
        outside=NOT_SEVEN,
        lacks=("entropy",),
    ),
    Case(dist.OMTMultivariateNormal, {"loc": LOCS, "scale_tril": FACTOR}, from_factor),
    Case(
        dist.AVFMultivariateNormal,
        {"loc": LOCS[0], "scale_tril": FACTORS},
        lambda loc, scale_tril, control_var: from_factor(loc, scale_tril),
        {"control_var": np.full((2, 1, len(FACTOR)), 0.5, np.float32)},
    ),
    Case(
        dist.MixtureOfDiagNormals, {"locs": MEANS, "coord_scale": SCALES, **LOGITS}, normal_mixture, lacks=("entropy",)
    ),
    Case(
        dist.MixtureOfDiagNormalsSharedCovariance,
        {"locs": MEANS, "coord_scale": SCALES[0], **LOGITS},
        normal_mixture,
        lacks=("entropy",),
    ),
    Case(
        dist.GaussianScaleMixture,
        {"coord_scale": SCALES[0], **LOGITS, "component_scale": [0.6, 1.4]},
        lambda coord_scale, component_logits, component_scale: normal_mixture(
            0.0, np.outer(component_scale, coord_scale), component_logits
        ),
        lacks=("entropy",),
    ),
    *[
        Case(dist.OneHotCategorical, given, multinomial, outside=[[0, 0, 0], [1, 1, 0], [0.5, 0.5, 0]])
        for given in WEIGHTS
    ],
    *[
        Case(dist.Multinomial, given, multinomial, fixed={"total_count": 7}, outside=NOT_SEVEN, lacks=("entropy",))
        for given in WEIGHTS
    ],
    Case(
        dist.Wishart,
        {"concentration": [3.5, 9.0], "scale_matrix": FACTOR @ FACTOR.T},
        lambda concentration, scale_matrix: stats.wishart(concentration, scale_matrix),
        outside=(-np.eye(3), FACTOR),
        domains={"scale_matrix": constraints.positive_definite},
    ),
    Case(
        dist.WishartCholesky,
        {"concentration": 4.0, "rate_matrix": FACTORS @ FACTORS.mT},
        lambda concentration, rate_matrix: of_factors(stats.wishart(concentration, np.linalg.inv(rate_matrix))),
        outside=(-np.eye(3), FACTOR.T),
        domains={"rate_matrix": constraints.positive_definite},
        lacks=("entropy",),
    ),
    Case(
        dist.InverseWishart,
        {"concentration": [14.0], "scale_tril": FACTOR},
        lambda concentration, scale_tril: stats.invwishart(concentration, scale_tril @ scale_tril.T),
        outside=(-np.eye(3),),
        lacks=("entropy",),
    ),
    Case(
        dist.InverseWishartCholesky,
        {"concentration": [4.0], "scale_tril": FACTOR[:2, :2]},
        lambda concentration, scale_tril: of_factors(stats.invwishart(concentration, scale_tril @ scale_tril.T)),
        lacks=("mean", "variance", "entropy"),
    ),
    Case(
        dist.MatrixNormal,
        {"loc": LOCS, "scale_tril_row": FACTOR[:2, :2], "scale_tril_column": FACTORS},
        lambda loc, scale_tril_row, scale_tril_column: stats.matrix_normal(
            loc, scale_tril_row @ scale_tril_row.T, scale_tril_column @ scale_tril_column.T
        ),
        outside=(np.full((2, 3), np.inf),),
    ),
    Case(dist.ZeroSumNormal, SCALE, zero_sum, {"event_shape": (2, 3)}, outside=(np.array([[1, -1, 0], [1, -1, 0]]),)),
    *[
        Case(
            dist.CAR,
            {"loc": LOCS[0], "correlation": [-0.4, 0.9], "conditional_precision": 2.0},
            car,
            {"adj_matrix": given},
            domains={"adj_matrix": constraints.real_matrix},
        )
        for given in (ADJACENCY, sparse.csr_array(ADJACENCY))
    ],
]
