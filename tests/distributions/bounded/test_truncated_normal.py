"""The truncated normal far from its location, and over narrow intervals."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist


def exact_mass(low, high, loc=0):
    low, high = mpmath.mpf(low) - loc, mpmath.mpf(high) - loc
    return mpmath.ncdf(-low) - mpmath.ncdf(-high) if low > 0 else mpmath.ncdf(high) - mpmath.ncdf(low)


INTERVALS = [(45, np.inf), (-np.inf, -45), (45, 45.01), (-45.01, -45), (3, 3 + 1e-9), (-1e-12, 2e-12), (0, 0.03)]


@pytest.mark.parametrize(("low", "high"), [*INTERVALS, (1e3, np.inf), (-np.inf, np.inf), (-50, 0)])
def test_truncation_far_out_or_narrow(low, high):
    d = dist.TruncatedNormal(0, 1, low=low, high=high)
    x, mass = float(d.icdf(0.3)), exact_mass(low, high)

    def exact_log_prob(loc):
        return mpmath.log(mpmath.npdf(x, loc) / exact_mass(low, high, loc))

    score, slope = pg.value_and_grad(lambda loc: dist.TruncatedNormal(loc, 1, low=low, high=high).log_prob(x))(0.0)
    assert_allclose(score, float(exact_log_prob(0)), rtol=1e-9)
    assert_allclose(slope, float(mpmath.diff(exact_log_prob, 0)), rtol=1e-6, atol=1e-14)
    assert_allclose(float(exact_mass(low, x) / mass), 0.3, rtol=1e-5)
    assert_allclose(d.cdf(x), float(exact_mass(low, x) / mass), rtol=1e-9)

    ends = [(sign, mpmath.mpf(end)) for sign, end in [(1, low), (-1, high)] if np.isfinite(end)]
    mean, excess = (sum(sign * end**power * mpmath.npdf(end) for sign, end in ends) / mass for power in (0, 1))
    assert_allclose(d.mean, float(mean), rtol=1e-12, atol=1e-15)
    assert_allclose(d.variance, float(1 + excess - mean**2), rtol=1e-11)
    assert_allclose(d.entropy(), float(mpmath.log(mass * mpmath.sqrt(2 * mpmath.pi)) + (1 + excess) / 2), rtol=1e-11)

    draws = d.sample((20_000,), rng=0).numpy()
    assert np.all((draws >= low) & (draws <= high) & np.isfinite(draws))
    assert_allclose(draws.std(), np.sqrt(d.variance), rtol=0.04)
    assert abs(draws.mean() - float(mean)) < 5 * draws.std() / 20_000**0.5
    pathwise = pg.grad(lambda loc: dist.TruncatedNormal(loc, 1, low=low, high=high).rsample((20_000,), rng=0).mean())
    assert_allclose(pathwise(0.0), d.variance, rtol=0.04, atol=1e-9)  # in an exponential family, d mean = variance


def test_truncation_has_second_derivatives_at_infinite_bounds_and_at_a_bound():
    low, high = np.array([0, -np.inf, -np.inf, 0]), np.array([np.inf, 1, np.inf, 1])
    for loc in (0.0, 0.3, 1.0):
        assert pg.gradcheck(lambda loc, scale: dist.TruncatedNormal(loc, scale, low, high).log_prob(0.5), [loc, 2.0])
        assert pg.gradcheck(lambda loc, scale: dist.TruncatedNormal(loc, scale, low, high).cdf(0.3), [loc, 2.0])
