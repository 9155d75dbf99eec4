"""The store of draws, the metric, and the check on divergences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probgrad.infer.density.gaussian import DenseGaussian, LowRankGaussian
from probgrad.infer.mcmc.checks import Samples
from probgrad.infer.mcmc.metric import as_metric, learn_metric
from probgrad.infer.mcmc.storage import Storage


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("cuts", [[], [1, 2, 3, 50], [7, 40, 41]])
def test_storage_thins_itself_and_keeps_its_digits(cuts, rng):
    positions, storage = 1e9 + rng.normal(size=(100, 2, 5)), Storage(5, stride=3, max_bytes=400)
    for block, numbers in zip(np.split(positions, cuts), np.split(np.arange(100), cuts)):
        storage.add(block, {"number": np.c_[numbers, numbers]})
    kept = storage.statistics()["number"][storage.kept, 0]
    assert_array_equal(kept, np.arange(11, 100, 12))
    assert_allclose(storage.read(), positions[kept], rtol=0, atol=1e-6)
    assert_array_equal(storage.read(slice(1, 3), storage.spread(2, start=4)), storage.read()[[5, 7], :, 1:3])


def learnt_for(shape, rng, count):
    dim = len(shape.mean)
    z = rng.standard_normal((count, 1, dim))
    start = LowRankGaussian.diagonal(np.zeros(dim), np.ones(dim))
    return learn_metric(shape.at(z), -shape.colour_gradient(z), start, cost=1e6)


def remaining_sds(metric, shape):
    return np.linalg.svd(metric.whiten(shape.colour(np.eye(len(shape.mean)))), compute_uv=False)


def test_a_few_draws_give_a_small_gaussian_its_covariance(rng):
    shape = DenseGaussian(np.ones(6), np.logspace(-4, 4, 6)[:, None] * (np.ones((6, 6)) + 0.01 * np.eye(6)))
    assert_allclose(remaining_sds(as_metric(shape), shape), 1.0)
    assert_allclose(remaining_sds(learnt_for(shape, rng, 12), shape), 1.0, atol=0.25)


def test_a_large_gaussian_gets_its_few_extreme_directions_and_no_noise(rng):
    directions = np.linalg.qr(rng.normal(size=(300, 2)))[0].T
    shape = LowRankGaussian(np.zeros(300), rng.lognormal(size=300), directions, np.array([15.0, 1 / 15]))
    sds = remaining_sds(learnt_for(shape, rng, 150), shape)
    assert sds.max() / sds.min() < 4


def test_chains_that_never_moved_leave_the_metric_alone():
    previous = LowRankGaussian.diagonal(np.zeros(2), np.array([0.1, 3.0]))
    with np.errstate(all="ignore"):
        metric = learn_metric(np.full((30, 2, 2), 0.1), np.full((30, 2, 2), 1e30), previous, cost=10)
    assert_allclose(metric.sd, previous.sd)


@pytest.mark.parametrize(
    ("count", "where", "blocked", "passes"),
    [
        (40, "anywhere", False, True),
        (40, "tail", False, False),
        (40, "tail", True, True),
        (120, "anywhere", True, False),
    ],
)
def test_divergences_fail_the_check_if_they_are_many_or_gathered(count, where, blocked, passes, rng):
    draws, diverging = rng.normal(size=(4000, 3)), np.zeros(4000, bool)
    diverging[(np.argsort(draws[:, 1]) if where == "tail" else rng.permutation(4000))[:count]] = True
    storage, diverging = Storage(3), diverging.reshape(1000, 4)
    storage.add(draws.reshape(1000, 4, 3), {"diverging": diverging, "blocked": diverging & blocked})
    diagnostics, worst = Samples.of(storage).judge()
    assert diagnostics.reliable == passes and diagnostics.divergences == count
    assert passes or f"({count / 40:g}%) diverged" in diagnostics.reason
    assert passes or blocked or worst == 1
