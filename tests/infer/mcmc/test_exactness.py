"""NUTS against known moments. The chains are independent, so their spread gives each estimate's standard error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import MCMC, NUTS
from probgrad.infer.density.gaussian import LowRankGaussian
from probgrad.infer.density.target import BaseTarget
from probgrad.infer.density.work import Work
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.mcmc.forms import Form
from probgrad.infer.mcmc.nuts import NutsChains

CHAINS = 32


def assert_mean(values, exact, precision):
    """`values` (chains, draws, ...) average to `exact` within 4.5 standard errors, which are under `precision`."""
    by_chain = values.mean(axis=1)
    error = by_chain.std(axis=0, ddof=1) / np.sqrt(len(by_chain))
    assert np.all(error < precision), error
    assert np.all(np.abs(by_chain.mean(axis=0) - exact) < 4.5 * error), (by_chain.mean(axis=0), exact, error)


def chains_on(target, starts, step_size, metric=None, splitting=False, depth=10):
    chains = NutsChains(Work(target), np.random.default_rng(0), Form(target), starts, depth)
    chains.set_step_sizes(step_size)
    if metric is not None:
        chains.set_metric(metric)
    if splitting:
        chains.allow_splitting()
    return chains


def test_skewed_bounded_and_correlated_sites():
    sds = np.array([1e-3, 1.0, 1e3])
    correlation = np.array([[1, 0.99, -0.5], [0.99, 1, -0.5], [-0.5, -0.5, 1]])
    exact = {"skewed": stats.gamma(0.7, scale=0.5), "bounded": stats.beta(0.6, 3.0), "heavy": stats.t(5.0)}

    def model():
        pg.sample("skewed", dist.Gamma(0.7, 2.0))
        pg.sample("bounded", dist.Beta(0.6, 3.0))
        pg.sample("heavy", dist.StudentT(5.0))
        pg.sample("shares", dist.Dirichlet(np.array([1.0, 2.0, 5.0])))
        pg.sample("correlated", dist.MultivariateNormal(5 * sds, correlation * np.outer(sds, sds)))

    mcmc = MCMC(NUTS(model), num_warmup=150, num_samples=1000, num_chains=CHAINS, seed=0)
    mcmc.run()
    draws = mcmc.get_samples(group_by_chain=True)
    for name, law in exact.items():
        assert_mean((draws[name] - law.mean()) / law.std(), 0.0, 0.012)
        for level in (0.01, 0.5, 0.99):
            assert_mean(draws[name] < law.ppf(level), level, 0.005)
    assert_mean(draws["shares"], np.array([1, 2, 5]) / 8, 0.002)
    z = draws["correlated"] / sds - 5
    assert_mean(z, 0.0, 0.012)
    assert_mean(z[..., :, None] * z[..., None, :], correlation, 0.02)


@pytest.mark.parametrize(("step_size", "depth"), [(0.35, 10), (0.9, 10), (0.45, 2)])
def test_any_step_size_metric_and_depth_keep_the_target(step_size, depth):
    """Tuning could hide a faulty tree, since a nearly exact integrator weighs all its leaves alike."""
    law, rng = stats.loggamma(2.0), np.random.default_rng(1)
    directions = np.linalg.qr(rng.normal(size=(6, 5)))[0].T
    metric = LowRankGaussian(np.zeros(6), rng.uniform(0.6, 1.2, 6), directions, rng.uniform(0.5, 1.3, 5))
    target = CompiledTarget(lambda x: np.sum(2 * x - np.exp(x)), 6)
    chains = chains_on(target, law.rvs((CHAINS, 6), rng), step_size, metric, depth=depth)
    draws, statistics = chains.advance(2000)
    z = (draws.swapaxes(0, 1) - law.mean()) / law.std()
    assert_mean(z.mean(axis=2), 0.0, 0.006)
    assert_mean(np.mean(z**2, axis=2), 1.0, 0.012)
    assert_allclose(statistics["potential_energy"], -np.sum(2 * draws - np.exp(draws), axis=2))
    assert_mean((statistics["energy"] - statistics["potential_energy"]).T, 3.0, 0.02)
    assert statistics["num_steps"].max() < 2**depth


@pytest.mark.parametrize("splitting", [False, True])
def test_split_steps_reach_the_neck_of_a_funnel(splitting):
    def funnel(x):
        return -(x[0] ** 2) / 8 - x[0] - np.sum(x[1:] ** 2) * np.exp(-x[0]) / 2

    chains = chains_on(CompiledTarget(funnel, 3), np.zeros((CHAINS, 3)), 0.7, splitting=splitting)
    draws, statistics = chains.advance(3000 if splitting else 500)
    log_variance = draws[100:, :, 0].T
    if splitting:
        assert_mean(log_variance, 0.0, 0.05)
        assert_mean(log_variance < -4, stats.norm.cdf(-2), 0.004)
        assert statistics["diverging"].mean() < 1e-4
    else:
        assert np.mean(log_variance < -4) < 0.01 < statistics["diverging"].mean()


def test_a_wall_blocks_orbits_without_bias():
    target = CompiledTarget(lambda x: np.sum(np.where(x > 0, -(x**2) / 2, -np.inf)), 1)
    draws, statistics = chains_on(target, np.ones((CHAINS, 1)), 0.5, splitting=True).advance(1500)
    assert_mean(draws[..., 0].T, np.sqrt(2 / np.pi), 0.01)
    assert_array_equal(statistics["diverging"], statistics["blocked"])
    assert statistics["blocked"].any()


def test_draws_depend_on_neither_threads_nor_blocks_nor_who_calls_the_density():
    compiled = CompiledTarget(lambda x: np.sum(2 * x - np.exp(x)), 3)

    class InPython(BaseTarget):
        dim, value_and_grad = 3, staticmethod(compiled.value_and_grad)

    def draws(target, threads, blocks):
        before = pg.get_num_threads()
        pg.set_num_threads(threads)
        try:
            chains = chains_on(target, np.zeros((5, 3)), 0.8, splitting=True)
            return np.concatenate([chains.advance(count)[0] for count in blocks])
        finally:
            pg.set_num_threads(before)

    expected = draws(compiled, 1, [40])
    assert len(np.unique(expected[-1], axis=0)) == 5
    assert_array_equal(draws(compiled, 3, [1, 39]), expected)
    assert_array_equal(draws(InPython(), 1, [25, 15]), expected)
