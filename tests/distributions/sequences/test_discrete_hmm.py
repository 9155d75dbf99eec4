"""The forward algorithm and backward sampling, against a sum over every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.infer import Predictive, log_likelihood
from tests.distributions.sequences.cases import log_path_weights

RNG = np.random.default_rng(0)
INITIAL, MOVES = special.log_softmax(RNG.normal(size=3)), special.log_softmax(RNG.normal(size=(4, 3, 3)), -1)
LOCS, DRAWS = RNG.normal(size=(4, 3, 2)), 10_000
Y = np.array([[0.3, -1.0], [np.nan, np.nan], [np.nan, 0.5], [1.0, 2.0]])


def build(initial=INITIAL, moves=MOVES, locs=LOCS):
    return dist.DiscreteHMM(initial, moves, dist.Normal(locs, 1).to_event(1))


def by_paths(y):
    """The log likelihood, and the states along each path with its probability."""
    paths, logs = log_path_weights(INITIAL, MOVES, np.nansum(stats.norm(LOCS).logpdf(y[:, None]), -1))
    return special.logsumexp(logs), paths[:, 1:], special.softmax(logs)


def test_likelihood_filter_and_smoothed_draws_with_gaps():
    d, (score, paths, chances) = build(), by_paths(Y)
    assert_allclose(d.log_prob(Y), score)
    assert_allclose(d.filter(Y).probs, np.bincount(paths[:, -1], chances))
    assert pg.gradcheck(lambda *arguments: build(*arguments).log_prob(Y), [INITIAL, MOVES, LOCS])
    codes = 3 ** np.arange(4)
    seen = np.bincount(d.sample_posterior(Y, (DRAWS,), rng=0).numpy() @ codes, minlength=81)
    expected = DRAWS * np.bincount(paths @ codes, chances)
    assert abs((seen - expected) / np.sqrt(expected + 1)).max() < 4


def test_a_forecast_keeps_the_past_and_fills_the_rest():
    past = Y[:3]
    score, paths, chances = by_paths(np.vstack([past, np.nan * Y[3:]]))
    assert_allclose(build().head(3).log_prob(past), score)
    assert build().head(3).sample(rng=0).shape == past.shape
    with using_generator(0):
        draws = build().forecast(np.broadcast_to(past, (DRAWS, 3, 2))).numpy()
    expected = np.tensordot(chances, LOCS[np.arange(4), paths], 1)
    expected[:3][past == past] = past[past == past]
    assert_allclose(draws.mean(0), expected, atol=0.06)


def test_a_state_whose_probability_underflows_can_return():
    log_emission = np.array([[0.0, -2000.0], [-5000.0, 0.0]])
    stay = np.where(np.eye(2), 0, -np.inf)[None]
    total, slopes = pg.value_and_grad(dist.chain_log_total, argnums=2)(np.zeros(2), stay, log_emission)
    assert_allclose(total, -2000)
    assert_allclose(slopes, [[0, 1], [0, 1]])
    assert dist.chain_draw(np.zeros(2), stay, log_emission).tolist() == [1, 1, 1]
    assert dist.chain_log_total(np.array([0, -np.inf]), stay, np.array([[-np.inf, 0]])) == -np.inf
    with pytest.raises(ValueError, match="No path"):
        dist.chain_draw(np.array([0, -np.inf]), stay, np.array([[-np.inf, 0]]))
    assert_allclose(dist.chain_log_total(np.zeros(2), stay, np.zeros((0, 2))), np.log(2))


def test_a_long_chain_that_forgets_its_state_is_a_mixture_and_replays():
    y = np.random.default_rng(1).normal(size=100_000)
    step = pg.jit(
        pg.value_and_grad(
            lambda loc, y: dist.DiscreteHMM(INITIAL, np.tile(INITIAL, (3, 1)), dist.Normal(loc)).log_prob(y)
        )
    )
    mixture = pg.value_and_grad(
        lambda loc: dist.MixtureSameFamily(dist.Categorical(logits=INITIAL), dist.Normal(loc)).log_prob(y).sum()
    )
    for found, expected in zip([step(LOCS[0, :, 0], y) for _ in range(3)][-1], mixture(LOCS[0, :, 0])):
        assert_allclose(found, expected, rtol=1e-9)
    assert "python:" not in step.program


def test_part_of_a_correlated_observation_cannot_be_left_out():
    d = dist.DiscreteHMM(INITIAL, MOVES, dist.MultivariateNormal(LOCS, np.eye(2)))
    whole = np.where(np.isnan(Y).any(1, keepdims=True), np.nan, Y)
    assert_allclose(d.log_prob(whole), build().log_prob(whole))
    with pytest.raises(ValueError, match="partly missing"):
        d.log_prob(Y)


def two_states(duration):
    moves, emissions = np.log([[0.9, 0.1], [0.2, 0.8]]), dist.Normal(np.array([0.0, 4.0]), 1.0)
    return dist.DiscreteHMM(np.log([0.5, 0.5]), moves, emissions, duration=duration)


def panel(y, duration):
    with pg.plate("rows", len(y)):
        return pg.sample("y", two_states(duration), obs=y)


def test_the_gaps_of_a_series_that_is_forecast_are_drawn_but_not_scored():
    y = np.array([[0.3, np.nan, 3.5, np.nan], [4.0, 3.0, np.nan, 0.1]])
    short, whole = (pg.handlers.trace(panel).get_trace(y, duration)["y"].log_prob() for duration in (6, 4))
    assert_allclose(short, whole, rtol=1e-13)
    forecast = panel(y, 6).numpy()
    assert np.isfinite(forecast).all()
    assert_allclose(np.where(np.isnan(y), np.nan, forecast[:, :4]), y)


def test_a_panel_is_scored_and_forecast_in_chunks():
    y = np.random.default_rng(0).normal(2.0, 2.0, (9, 4))
    assert_allclose(log_likelihood(panel, {}, y, 6, chunk_size=3)["y"], log_likelihood(panel, {}, y, 4)["y"])
    forecast = Predictive(panel, num_samples=2, chunk_size=3)(y, 6)["y"]
    assert forecast.shape == (2, 9, 6)
    assert_allclose(forecast[1, :, :4], y)


def test_the_series_of_a_scan_that_is_forecast_are_scored_without_their_draws():
    y = np.array([[0.3, np.nan, 3.5, np.nan], [4.0, 3.0, np.nan, 0.1]])

    def days(length):
        with pg.handlers.condition(data={"y": y}):
            return pg.scan(lambda carry, _: (carry, pg.sample("y", two_states(4))), 0.0, None, length=length)[1]

    assert_allclose(pg.handlers.trace(days).get_trace(3)["y"].log_prob().sum(), two_states(4).log_prob(y).sum())
    assert np.isfinite(days(3).numpy()).all()
    assert np.isfinite(Predictive(days, num_samples=2)(3)["y"]).all()
