"""`log_cdf` and `log_sf` against mpmath, where the smaller tail underflows and the larger rounds to 1."""

import mpmath as mp
import numpy as np
import pytest
from mpmath import betainc, exp, expm1, gammainc, mpf, ncdf
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import transforms


def lower_gamma(a, x):
    return gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return gammainc(a, x, regularized=True)


def beta(a, b, x):
    return betainc(a, b, 0, x, regularized=True)


def von_mises(loc, concentration, low, high):
    top = max(mp.cos(low - loc), mp.cos(high - loc))
    with mp.workdps(20):
        area = mp.quad(
            lambda x: exp(concentration * (mp.cos(x - loc) - top)), mp.linspace(low, high, 30), method="gauss-legendre"
        )
    return area * exp(concentration * top) / (2 * mp.pi * mp.besseli(0, concentration))


def two_normals():
    return dist.MixtureSameFamily(dist.Categorical([0.25, 0.75]), dist.Normal([0.0, 0.01]))


# A distribution, a point, which tail is the small one there, and that tail.
TAILS = [
    (dist.Normal(), -40, "cdf", lambda x: ncdf(x)),
    (dist.Cauchy(), 1e150, "sf", lambda x: mp.atan(1 / x) / mp.pi),
    (dist.Laplace(), 900, "sf", lambda x: exp(-x) / 2),
    (dist.Logistic(), -900, "cdf", lambda x: 1 / (1 + exp(-x))),
    (dist.Gumbel(), 900, "sf", lambda x: -expm1(-exp(-x))),
    (dist.Gumbel(), -10, "cdf", lambda x: exp(-exp(-x))),
    (dist.StudentT(50), 1e10, "sf", lambda x: beta(25, 0.5, 50 / (50 + x**2)) / 2),
    (dist.AsymmetricLaplace(0, 1, 2), -2000, "cdf", lambda x: exp(x / 2) * 4 / 5),
    (dist.AsymmetricLaplace(0, 1, 1e-10), 1e-9, "cdf", lambda x: 1 - exp(-x * mpf(1e-10)) / (1 + mpf(1e-10) ** 2)),
    (dist.LogNormal(), 1e-30, "cdf", lambda x: ncdf(mp.log(x))),
    (dist.HalfNormal(), 50, "sf", lambda x: 2 * ncdf(-x)),
    (dist.HalfNormal(), 1e-200, "cdf", lambda x: mp.erf(x / mp.sqrt(2))),
    (dist.HalfCauchy(), 1e-200, "cdf", lambda x: 2 * mp.atan(x) / mp.pi),
    (dist.Exponential(), 1e-200, "cdf", lambda x: -expm1(-x)),
    (dist.Weibull(1, 4), 1e-200, "cdf", lambda x: -expm1(-(x**4))),
    (dist.Weibull(1, 2), 30, "sf", lambda x: exp(-(x**2))),
    (dist.Pareto(1, 5), 1e100, "sf", lambda x: x**-5),
    (dist.Gompertz(2), 10, "sf", lambda x: exp(-2 * expm1(x))),
    (dist.Gompertz(2), 1e-30, "cdf", lambda x: -expm1(-2 * expm1(x))),
    (dist.Gamma(3.5), 2000, "sf", lambda x: upper_gamma(3.5, x)),
    (dist.Gamma(300), 1, "cdf", lambda x: lower_gamma(300, x)),
    (dist.InverseGamma(3), 1e-3, "cdf", lambda x: upper_gamma(3, 1 / x)),
    (dist.Beta(40, 2), 1e-20, "cdf", lambda x: beta(40, 2, x)),
    (dist.Beta(2, 400), 0.99, "sf", lambda x: beta(400, 2, 1 - x)),
    (dist.Kumaraswamy(5, 2), 1e-100, "cdf", lambda x: 2 * x**5),
    (dist.Kumaraswamy(5, 200), 1 - 1e-9, "sf", lambda x: (1 - x**5) ** 200),
    (dist.LogUniform(1, 8), 8 - 1e-12, "sf", lambda x: mp.log(8 / x) / mp.log(8)),
    (dist.TruncatedNormal(low=45), 80, "sf", lambda x: ncdf(-x) / ncdf(-45)),
    (dist.VonMises(0.5, 900), 3, "sf", lambda x: von_mises(0.5, 900, x, mp.pi)),
    (dist.VonMises(2.0, 60), -3.14, "cdf", lambda x: von_mises(2.0, 60, -mp.pi, x)),
    (dist.Poisson(2), 400, "sf", lambda x: lower_gamma(x + 1, 2)),
    (dist.Poisson(2000), 3, "cdf", lambda x: upper_gamma(x + 1, 2000)),
    (dist.Bernoulli(logits=-900), 0, "sf", lambda x: exp(-900)),
    (dist.Binomial(3000, 0.5), 3, "cdf", lambda x: beta(3000 - x, x + 1, 0.5)),
    (dist.Binomial(5, logits=-900), 2, "sf", lambda x: 10 * exp(-2700)),
    (dist.Geometric(logits=-900), 2, "cdf", lambda x: 3 * exp(-900)),
    (dist.Geometric(0.5), 3000, "sf", lambda x: 2 ** -(x + 1)),
    (dist.NegativeBinomial2(3, 3), 3000, "sf", lambda x: beta(x + 1, 3, 0.5)),
    (dist.Categorical(logits=[0, 0, -900]), 1, "sf", lambda x: exp(-900) / 2),
    (dist.ZeroInflatedPoisson(0.25, 2), 400, "sf", lambda x: lower_gamma(x + 1, 2) * 3 / 4),
    (dist.HurdlePoisson(0.25, 2), 400, "sf", lambda x: lower_gamma(x + 1, 2) * 3 / 4 / -expm1(-2)),
    (dist.TruncatedDistribution(dist.Gamma(3), 1000), 2500, "sf", lambda x: upper_gamma(3, x) / upper_gamma(3, 1000)),
    (dist.TruncatedDistribution(dist.Normal(), 0, 1), 1e-30, "cdf", lambda x: (ncdf(x) - 0.5) / (ncdf(1) - 0.5)),
    (dist.FoldedDistribution(dist.Normal(1)), 1e-30, "cdf", lambda x: ncdf(x - 1) - ncdf(-x - 1)),
    (dist.FoldedDistribution(dist.Normal(0.01)), 50, "sf", lambda x: ncdf(0.01 - x) + ncdf(-x - 0.01)),
    (two_normals(), 50, "sf", lambda x: (ncdf(-x) + 3 * ncdf(0.01 - x)) / 4),
    (
        dist.TransformedDistribution(dist.Gamma(3), transforms.AffineTransform(0, -1)),
        -900,
        "cdf",
        lambda x: upper_gamma(3, -x),
    ),
]


@pytest.mark.parametrize(
    ("d", "x", "small", "exact"), TAILS, ids=[f"{type(row[0]).__name__}-{row[2]}" for row in TAILS]
)
def test_both_log_tails_and_a_slope(d, x, small, exact):
    tail, (ours, other) = exact(mpf(x)), (d.log_cdf, d.log_sf) if small == "cdf" else (d.log_sf, d.log_cdf)
    assert_allclose(ours(x), float(mp.log(tail)), rtol=1e-11)
    assert_allclose(other(x), float(mp.log1p(-tail)), rtol=1e-9)
    if d.is_discrete:
        return
    assert_allclose(pg.grad(ours)(float(x)), (1 if small == "cdf" else -1) * np.exp(d.log_prob(x) - ours(x)), rtol=1e-7)


def test_a_searched_quantile_has_two_derivatives():
    def quantiles(loc, level):
        return dist.MixtureSameFamily(dist.Categorical([0.25, 0.75]), dist.Normal(loc)).icdf(level)

    assert pg.gradcheck(quantiles, [np.array([0.0, 2.0]), np.array([0.1, 0.8])])


def test_quantiles_of_huge_counts_and_of_tiny_levels():
    assert_allclose(dist.Poisson(1e12).icdf(0.3), stats.norm(1e12, 1e6).ppf(0.3), rtol=0, atol=1)
    assert dist.Poisson(2.0).icdf([0, 1]).tolist() == [0, np.inf]
    assert dist.Poisson(2.0).sf(dist.Poisson(2.0).isf(1e-200) - np.arange(2)).numpy().searchsorted(1e-200) == 1
    assert_allclose(two_normals().log_sf(two_normals().isf(1e-300)), np.log(1e-300), rtol=1e-13)
