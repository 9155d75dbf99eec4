"""Draws that are made from gamma variates, and their gradients, at extreme concentrations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import probgrad as pg
import probgrad.distributions as dist


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_draws_at_a_tiny_concentration(dtype):
    tiny = np.array([2e-4, 6e-4], dtype)
    for d in (dist.Beta(*tiny), dist.Dirichlet(tiny)):
        draws = d.sample(20_000, rng=0)
        first = draws.numpy().reshape(20_000, -1)[:, 0]
        assert np.isfinite(d.log_prob(draws)).all()
        assert_allclose(np.mean(first > 0.5), 0.25, atol=0.012)
        assert_allclose(np.mean((first > 0.01) & (first < 0.99)), 0.0014, atol=0.001)
    assert_allclose(dist.BetaBinomial(*tiny, 10).sample(20_000, rng=0).mean(), 2.5, atol=0.12)
    assert_allclose(dist.DirichletMultinomial(tiny, 10).sample(20_000, rng=0).mean(0), [2.5, 7.5], atol=0.12)
    for d in (dist.Gamma(tiny), dist.InverseGamma(tiny), dist.StudentT(tiny)):
        assert np.isfinite(d.log_prob(d.sample(1000, rng=0))).all()


def assert_gradients_average(statistic, concentration, expected, count=40_000):
    """Each draw has its own copy of the concentration, so the gradients of one sum are those of single draws."""
    copies = np.broadcast_to(concentration, (count, *np.shape(concentration)))
    slopes = pg.grad(lambda a: statistic(a).sum())(copies).numpy()
    assert np.all(abs(slopes.mean(0) - expected) <= 4.5 * slopes.std(0) / count**0.5 + 1e-12 * np.abs(expected))


@pytest.mark.parametrize("a", [1e-4, 4e-3, 0.3, 5.0, 1e3, 1e8, 1e15])
def test_pathwise_gradients_of_a_mean_logarithm(a):
    trigamma = special.polygamma(1, [a, 3 * a])
    assert_gradients_average(lambda a: np.log(dist.Gamma(a, 2).rsample(rng=0)), a, trigamma[0])
    assert_gradients_average(lambda a: np.log(dist.InverseGamma(a, 2).rsample(rng=0)), a, -trigamma[0])
    assert_gradients_average(lambda t: np.log(dist.Beta(t, 2 * a).rsample(rng=0)), a, trigamma[0] - trigamma[1])


@pytest.mark.parametrize("a", [4e-3, 0.3, 5.0, 1e8, 1e15])
def test_pathwise_gradients_of_a_mean(a):
    assert_gradients_average(lambda a: dist.Gamma(a).rsample(rng=0), a, 1)
    shapes = np.array([a, 2, 3])
    expected = np.array([-3, -3, a + 2]) / (a + 5) ** 2
    assert_gradients_average(lambda a: dist.Dirichlet(a).rsample(rng=0)[:, -1], shapes, expected)


@pytest.mark.parametrize(
    "family",
    [
        dist.Gamma,
        dist.InverseGamma,
        lambda a: dist.Chi2(2 * a),
        lambda a: dist.Beta(a, 2 * a),
        lambda a: dist.Dirichlet(a[..., None] * np.array([1, 2, 3], a.dtype)),
    ],
)
@pytest.mark.parametrize("a", [np.float64(1e-3), np.float32(1e-2)])
def test_draws_too_small_to_hold_do_not_bias_the_entropy_gradient(family, a):
    def surprise(a):
        d = family(a)
        return -d.log_prob(d.rsample(rng=0))

    assert_gradients_average(surprise, a, pg.grad(lambda a: family(a).entropy())(a).numpy())


@pytest.mark.parametrize("a", [0.05, 1.0, 7.0, 300.0])
def test_a_gamma_draw_moves_at_a_fixed_quantile(a):
    draws = dist.Gamma(np.full(50, a)).sample(rng=0).numpy()
    level, step = special.gammainc(a, draws), 1e-6 * a
    expected = (special.gammaincinv(a + step, level) - special.gammaincinv(a - step, level)) / (2 * step)
    assert_allclose(pg.grad(lambda a: dist.Gamma(a).rsample(rng=0).sum())(np.full(50, a)), expected, rtol=1e-6)
