"""The location-scale, bounded and multivariate families, and the building blocks."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

import probgrad.distributions as dist
from probgrad.distributions import constraints, transforms
from tests.distributions.table import Case

LOC_SCALE = {"loc": [[-1.5], [0.4]], "scale": [0.3, 2.0]}
SCALE = {"scale": [0.3, 2.0]}
NEGATIVE = (-1e-300, -2.0, -np.inf, np.inf)
INFINITE = (-np.inf, np.inf)
FACTOR = np.array([[1.2, 0, 0], [-0.7, 0.5, 0], [0.3, 0.9, 2.0]])
FACTORS = np.stack([FACTOR, np.tril(FACTOR.T @ FACTOR)])
LOCS = np.array([[0.5, -1.0, 2.0], [0.0, 0.3, -0.2]])
POSITIVE = constraints.positive


def truncated(loc, scale, low=-np.inf, high=np.inf):
    exact = stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)
    grid = {"lb": exact.ppf(1e-16), "ub": exact.isf(1e-15)}  # SciPy's own entropy is NaN at an infinite bound
    methods = {name: getattr(exact, name) for name in ("logpdf", "cdf", "ppf", "mean", "var")}
    return SimpleNamespace(**methods, entropy=lambda: -exact.expect(exact.logpdf, **grid, epsabs=1e-11))


def gaussian(loc, covariance):
    exact = stats.multivariate_normal(loc, covariance)
    return SimpleNamespace(logpdf=exact.logpdf, rvs=exact.rvs, entropy=exact.entropy, mean=loc, var=np.diag(covariance))


def student(df, loc, scale_tril):
    shape = scale_tril @ scale_tril.T
    exact = stats.multivariate_t(loc, shape, df)
    variance = np.diag(shape) * df / (df - 2)
    return SimpleNamespace(logpdf=exact.logpdf, rvs=exact.rvs, entropy=exact.entropy, mean=loc, var=variance)


def walk(scale, num_steps):
    steps = np.arange(1, num_steps + 1)
    return gaussian(np.zeros(num_steps), scale**2 * np.minimum.outer(steps, steps))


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


def mixture(logits, loc, scale):
    return dist.MixtureSameFamily(dist.Categorical(logits=logits), dist.Normal(loc, scale))


def mixture_reference(logits, loc, scale):
    weights, parts = special.softmax(logits), stats.norm(loc, scale)
    return SimpleNamespace(
        logpdf=lambda x: np.log(weights @ parts.pdf(x)),
        cdf=lambda x: parts.cdf(np.expand_dims(x, -1)) @ weights,
        mean=weights @ loc,
        var=weights @ (scale**2 + loc**2) - (weights @ loc) ** 2,
    )


def vector_mixture(probs, loc):
    return dist.MixtureSameFamily(dist.Categorical(probs), dist.Normal(loc, 1).to_event(1))


def vector_mixture_reference(probs, loc):
    def rvs(size, random_state):
        return random_state.normal(loc[random_state.choice(len(probs), size, p=probs)])

    return SimpleNamespace(logpdf=lambda x: np.log(probs @ stats.norm(loc).pdf(x).prod(-1)), rvs=rvs, mean=probs @ loc)


def shifted_log_normal(scale, shift):
    parts = [transforms.ExpTransform(), transforms.AffineTransform(shift, 2.0)]
    return dist.TransformedDistribution(dist.Normal(0, scale), parts)


def reflected_gumbel(loc, scale):
    return dist.TransformedDistribution(dist.Gumbel(0, scale), transforms.AffineTransform(loc, -1.0))


def correlated(loc, scale_tril):
    base = dist.Normal(np.zeros(3, loc.dtype), 1)
    return dist.TransformedDistribution(base, transforms.LowerCholeskyAffine(loc, scale_tril))


def diagonal_normal(loc, scale):
    return dist.Normal(loc, scale[..., None]).expand((2, 3)).to_event(1)


def stretched_normal(loc):
    return dist.Normal(loc, 1).expand((2, 2, 2))


def from_factor(loc, scale_tril):
    return gaussian(loc, scale_tril @ scale_tril.T)


CASES = [
    Case(dist.Normal, LOC_SCALE, stats.norm, outside=INFINITE),
    Case(dist.Cauchy, LOC_SCALE, stats.cauchy, outside=INFINITE),
    Case(dist.Laplace, LOC_SCALE, stats.laplace, outside=INFINITE),
    Case(dist.Logistic, LOC_SCALE, stats.logistic, outside=INFINITE),
    Case(dist.Gumbel, LOC_SCALE, stats.gumbel_r, outside=INFINITE),
    Case(
        dist.LogNormal,
        {"loc": -0.5, "scale": [0.3, 0.8]},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
        outside=(0.0, *NEGATIVE),
    ),
    Case(dist.HalfNormal, SCALE, stats.halfnorm, outside=NEGATIVE),
    Case(dist.HalfCauchy, SCALE, stats.halfcauchy, outside=NEGATIVE),
    Case(dist.Exponential, {"rate": [0.3, 4.0]}, lambda rate: stats.expon(scale=1 / rate), outside=NEGATIVE),
    Case(
        dist.Weibull,
        {"scale": 1.5, "concentration": [0.7, 1.0, 4.0]},
        lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
        outside=NEGATIVE,
    ),
    Case(
        dist.Pareto,
        {"scale": 1.5, "alpha": [0.8, 1.5, 7.0]},
        lambda scale, alpha: stats.pareto(alpha, scale=scale),
        outside=(1.4, 0.0, *NEGATIVE),
    ),
    Case(
        dist.Uniform,
        {"low": [-1.0, 2.0], "high": 3.0},
        lambda low, high: stats.uniform(low, high - low),
        outside=(-1.5, 3.5, *INFINITE),
    ),
    Case(dist.TruncatedNormal, {"loc": [-2, 1.0], "scale": 1.5}, truncated, {"low": 0.0}, outside=NEGATIVE),
    Case(dist.TruncatedNormal, {"loc": 0.5, "scale": 1.0, "high": [-4.0, 2.0]}, truncated, outside=(2.5, *INFINITE)),
    Case(
        dist.TruncatedNormal,
        {"loc": 0.3, "scale": 0.8, "low": [-1.0, 3.0, -4.0], "high": [2.0, 3.5, -3.0]},
        truncated,
        outside=(-5.0, 2.5, 4.0),
    ),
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
    Case(dist.GaussianRandomWalk, SCALE, walk, {"num_steps": 4}),
    Case(
        dist.LKJCholesky,
        {"concentration": [0.8, 3.0]},
        lkj_factor,
        {"dimension": 4},
        outside=(2 * np.eye(4), -np.eye(4), np.full((4, 4), 0.5)),
    ),
    Case(dist.LKJ, {"concentration": [1.5, 3.0]}, lkj, {"dimension": 3}, outside=(2 * np.eye(3), 2 * np.eye(3) - 1)),
    Case(
        mixture,
        {"logits": [[0.5, -1.0, 2.0], [0.0, 0.0, 0.0]], "loc": [-2.0, 0.0, 3.0], "scale": [0.5, 1.0, 2.0]},
        mixture_reference,
        outside=INFINITE,
        domains={
            "logits": constraints.real_vector,
            "loc": constraints.real_vector,
            "scale": constraints.independent(POSITIVE, 1),
        },
    ),
    Case(
        vector_mixture,
        {"probs": [[0.3, 0.7], [0.9, 0.1]], "loc": 2 * LOCS},
        vector_mixture_reference,
        domains={"probs": constraints.simplex, "loc": constraints.real_matrix},
    ),
    Case(
        shifted_log_normal,
        {"scale": 0.5, "shift": [1.0, 2.0]},
        lambda scale, shift: stats.lognorm(scale, shift, 2.0),
        outside=(0.5, 1.0, *NEGATIVE),
        domains={"scale": POSITIVE},
    ),
    Case(reflected_gumbel, LOC_SCALE, stats.gumbel_l, outside=INFINITE, domains={"scale": POSITIVE}),
    Case(
        correlated,
        {"loc": LOCS[0], "scale_tril": FACTORS},
        from_factor,
        domains={"loc": constraints.real_vector, "scale_tril": constraints.lower_cholesky},
    ),
    Case(
        diagonal_normal,
        {"loc": LOCS[0], **SCALE},
        lambda loc, scale: gaussian(loc, scale**2 * np.eye(3)),
        domains={"loc": constraints.real_vector, "scale": POSITIVE},
    ),
    Case(stretched_normal, {"loc": [[-3.0], [3.0]]}, stats.norm),
]
