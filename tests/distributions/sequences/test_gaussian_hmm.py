"""The Kalman filter and smoother, against the dense Gaussian of all states and observations."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from tests.distributions.sequences.cases import dense_state_space

STEPS, DRAWS = 5, 4000


def random_model(n, p):
    """Arguments that all vary with time, and observations with a whole step and one entry missing."""
    rng = np.random.default_rng(n + p)
    spread, Q, R = (
        np.tril(rng.normal(size=shape), -1) + np.eye(shape[-1]) for shape in [(n, n), (STEPS, n, n), (STEPS, p, p)]
    )
    start, F, drift, H, offset, y = (
        rng.normal(size=shape) for shape in [n, (STEPS, n, n), (STEPS, n), (STEPS, n, p), (STEPS, p), (STEPS, p)]
    )
    y[1], y[2, 0] = np.nan, np.nan
    return [start, spread, 0.6 * F, drift, Q, H, offset, R], y


def build(start, spread, F, drift, Q, H, offset, R):
    pairs = [(start, spread), (drift, Q), (offset, R)]
    initial, transition, observation = (
        dist.MultivariateNormal(loc, scale_tril=np.tril(factor)) for loc, factor in pairs
    )
    return dist.GaussianHMM(initial, F, transition, H, observation)


def dense_posterior(arguments, y):
    """The log likelihood, and the mean and covariance of all states and observations given those that were seen."""
    start, spread, F, drift, Q, H, offset, R = arguments
    mean, covariance = dense_state_space(start, spread @ spread.T, F, drift, Q @ Q.mT, H, offset, R @ R.mT)
    seen, values = drift.size + np.flatnonzero(y == y), y[y == y]
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    score = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(values)
    return score, mean + gain @ (values - mean[seen]), covariance - gain @ covariance[seen]


def assert_gaussian(draws, mean, covariance):
    draws, sd = np.reshape(np.asarray(draws), (DRAWS, -1)), np.sqrt(abs(np.diag(covariance))) + 1e-6
    assert abs((draws.mean(0) - mean) / sd).max() < 4.5 / DRAWS**0.5
    assert abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 6 / DRAWS**0.5


@pytest.mark.parametrize(("n", "p"), [(1, 1), (2, 1), (3, 2), (1, 3)])
def test_likelihood_filter_smoother_and_forecast(n, p):
    arguments, y = random_model(n, p)
    d, (score, mean, covariance) = build(*arguments), dense_posterior(arguments, y)
    assert_allclose(d.log_prob(y), score, rtol=1e-10)
    assert pg.gradcheck(
        lambda y, *arguments: build(*arguments).log_prob(y + gaps(y)), [np.nan_to_num(y), *arguments], order=1
    )
    states, last = slice(STEPS * n), slice((STEPS - 1) * n, STEPS * n)
    assert_allclose(d.filter(y).mean, mean[last])
    assert_allclose(d.filter(y).covariance_matrix, covariance[last, last])
    assert_gaussian(d.rsample_posterior(y, (DRAWS,), rng=0), mean[states], covariance[states, states])

    past = y[:3]
    past_score, mean, covariance = dense_posterior(arguments, np.vstack([past, np.nan * y[3:]]))
    with using_generator(1):
        assert_gaussian(
            d.forecast(np.broadcast_to(past, (DRAWS, 3, p))), mean[STEPS * n :], covariance[STEPS * n :, STEPS * n :]
        )
    assert_allclose(d.head(3).log_prob(past), past_score)
    assert_allclose(d.prefix_condition(past).log_prob(y[3:]), score - past_score)


def gaps(y):
    return np.where(np.arange(STEPS)[:, None] == 1, np.nan, np.zeros(y.shape))


def test_smoothed_draws_are_differentiable():
    arguments, y = random_model(2, 2)
    assert pg.gradcheck(lambda *arguments: build(*arguments).rsample_posterior(y, rng=0), arguments, order=1)


def local_level(change, error, spread=1.0, growth=1.0, **options):
    initial, transition, observation = (dist.Normal(np.zeros(1), each).to_event(1) for each in (spread, change, error))
    return dist.GaussianHMM(initial, growth * np.eye(1), transition, np.eye(1), observation, **options)


@pytest.mark.parametrize(("change", "error", "spread", "growth"), [(1e-6, 1, 1e8, 1), (1, 1e-8, 1, 1), (1, 1, 1, 1.05)])
def test_a_long_series_with_a_vague_start_sharp_data_or_explosive_dynamics(change, error, spread, growth):
    y = np.random.default_rng(0).normal(size=100_000)
    mean, variance, expected = 0.0, spread**2, 0.0
    for each in y.tolist():  # in a form that only adds and multiplies positive numbers
        mean, variance = growth * mean, growth**2 * variance + change**2
        total = variance + error**2
        expected -= 0.5 * ((each - mean) ** 2 / total + math.log(2 * math.pi * total))
        mean, variance = (error**2 * mean + variance * each) / total, variance * error**2 / total
    d = local_level(change, error, spread, growth)
    assert_allclose(d.log_prob(y[:, None]), expected, rtol=1e-10)
    assert abs(d.rsample_posterior(y[:, None], rng=0)).max() < 8


def test_a_gradient_replays_in_two_kernels():
    step, y = pg.jit(pg.grad(lambda scale, y: local_level(scale, 1.0).log_prob(y))), np.ones((50, 1))
    slopes = [step(0.5, y) for _ in range(3)]
    assert_allclose(slopes[2], slopes[0])
    assert step.program.count("kalman") == 2
    assert "python:" not in step.program


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: local_level(1, 1).sample(), "duration"),
        (lambda: local_level(1, 1, duration=3).log_prob(np.ones((4, 1))), r"must end in \(3, 1\)"),
        (lambda: local_level(1, 1).log_prob(np.ones(4)), "any length, 1"),
        (lambda: local_level(np.ones((3, 1)), np.ones((4, 1))), "do not agree"),
        (lambda: local_level(np.ones((3, 1)), 1, duration=1), "do not agree"),
        (lambda: local_level(np.ones(2), 1), "transition_dist needs event shape"),
        (lambda: dist.GaussianHMM(dist.Normal(), np.eye(1), None, np.eye(1), None), "to_event"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_random_walk_goes_on_from_its_last_position():
    with using_generator(0):
        draws = dist.GaussianRandomWalk(2.0, 4).forecast(np.tile([1.0, 5.0], (DRAWS, 1)))
    assert_gaussian(draws, [1, 5, 5, 5], 4 * np.minimum.outer(*[[0, 0, 1, 2]] * 2))


@pytest.mark.parametrize(("n", "p"), [(1, 1), (3, 2)])
def test_a_filter_that_settles_agrees_with_one_that_cannot(n, p):
    (start, spread, *per_step), y = random_model(n, p)[0], np.random.default_rng(0).normal(size=(600, p))
    y[200:330, 0], y[450] = np.nan, np.nan

    def score(first_steps, copies):
        return build(start, spread, *(np.broadcast_to(x, (copies, *x.shape)) for x in first_steps)).log_prob(y)

    (settled, slopes), (expected, expected_slopes) = (
        pg.value_and_grad(score)([x[0] for x in per_step], copies) for copies in (1, 600)
    )
    assert_allclose(settled, expected, rtol=1e-12)
    assert_allclose(np.concatenate(slopes, None), np.concatenate(expected_slopes, None), rtol=1e-9)


@pytest.mark.parametrize("spread", [1e7, 1e8, 1e9, 1e12])
def test_errors_that_would_be_lost_to_rounding_are_refused(spread):
    initial, transition, observation = (
        dist.Normal(np.zeros(n), s).to_event(1) for n, s in [(1, spread), (1, 1), (2, 1)]
    )
    with pytest.raises(ValueError, match="lost to rounding"):
        dist.GaussianHMM(initial, np.eye(1), transition, np.ones((1, 2)), observation).log_prob(np.ones((3, 2)))
