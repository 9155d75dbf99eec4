"""Cross-validation where a row's own density is not all that leaving it out changes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist

pytestmark = pytest.mark.filterwarnings("error::probgrad.FitWarning")

MARKED = {"enumerate": "parallel"}
MOVES, MEANS = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.0, 30.0])


def log_evidence_of_chain(y):
    """By summing over every path. A NaN is a gap."""
    paths = np.array(list(itertools.product([0, 1], repeat=len(y))))
    moves = np.log(MOVES[np.c_[np.zeros(len(paths), int), paths[:, :-1]], paths]).sum(1)
    return special.logsumexp(moves + np.nansum(stats.norm.logpdf(y, MEANS[paths], 1), axis=1))


def chain(y, reverse):
    def step(state, y):
        state = pg.sample("state", dist.Categorical(pg.Tensor(MOVES.astype(y.dtype))[state]), infer=MARKED)
        pg.sample("y", dist.Normal(pg.Tensor(MEANS.astype(y.dtype))[state], 1), obs=y)
        return state, None

    with pg.plate("series", y.shape[1]):
        pg.scan(step, 0, y, reverse=reverse)


@pytest.mark.parametrize(("reverse", "dtype"), [(False, np.float64), (True, np.float32)])
def test_a_summed_out_chain_predicts_each_step_from_the_others(reverse, dtype):
    y = np.array([[0.5, 31, 29, np.nan, -1, 30], [30, 15.1, 0, 1, 30, 29]]).T
    found = pg.fit(chain, np.ma.masked_invalid(y.astype(dtype)), reverse, seed=0, num_draws=100).loo()
    order = slice(None, None, -1 if reverse else 1)
    exact = [
        log_evidence_of_chain(y[order, j]) - log_evidence_of_chain(np.where(np.arange(6) == t, np.nan, y[:, j])[order])
        for t, j in np.argwhere(~np.isnan(y))
    ]
    assert_allclose(found.pointwise, exact, rtol=100 * np.finfo(dtype).eps + 1e-11)


def test_a_visit_may_rule_out_the_state_that_the_others_favour():
    def occupancy(y):
        chance = pg.sample("chance", dist.Beta(2, 2))
        with pg.plate("places", y.shape[1]):
            present = pg.sample("present", dist.Bernoulli(0.4), infer=MARKED)
            with pg.plate("visits", len(y)):
                pg.sample("y", dist.Bernoulli(present * chance), obs=y)

    def likelihood(seen, visits):
        return 0.4 * grid**seen * (1 - grid) ** (visits - seen) + 0.6 * (seen == 0)

    y, grid = np.tile([[1, 0, 0, 1], [0, 0, 0, 1], [0, 0, 1, 1]], 5), np.linspace(0, 1, 2001)[1:-1, None, None]
    weights = grid * (1 - grid) * likelihood(y.sum(0), 3).prod(-1, keepdims=True)
    exact = -np.log((weights * likelihood(y.sum(0) - y, 2) / likelihood(y.sum(0), 3)).sum(0) / weights.sum())
    assert_allclose(pg.fit(occupancy, y, seed=0).loo().pointwise, exact.ravel(), atol=0.03)


def test_the_row_that_holds_back_a_bound_is_refitted():
    def model(y):
        top = pg.sample("top", dist.Pareto(0.1, 1.0))
        with pg.plate("rows", len(y)):
            pg.sample("y", dist.Uniform(0, top), obs=y)

    def log_evidence(y):
        return -(len(y) + 1) * np.log(y.max()) - np.log(len(y) + 1)

    y = np.r_[np.linspace(0.1, 1, 19), 1.5]
    fit = pg.fit(model, y, seed=0)
    found = fit.loo(seed=0)
    assert list(found.refitted) == [19]
    assert_allclose(found.pointwise, [log_evidence(y) - log_evidence(np.delete(y, k)) for k in range(20)], atol=0.1)
    with pytest.warns(pg.FitWarning, match=r"y\[19\]"):
        fit.loo(max_refits=0)
    pytest.importorskip("arviz")
    with pytest.warns(pg.FitWarning, match="'y' holds back a bound"):
        fit.to_arviz()


def test_a_row_that_bounds_the_prior_cannot_be_left_out():
    def model(y):
        top = pg.sample("top", dist.Uniform(y.max(), 10))
        with pg.plate("rows", len(y)):
            pg.sample("y", dist.Uniform(0, top), obs=y)

    with pytest.warns(pg.FitWarning, match="prior that reads the data"):
        assert list(pg.fit(model, np.r_[np.linspace(0.1, 1, 19), 1.8], seed=0).loo(seed=0).doubtful) == [19]


def test_an_autoregression_is_scored_one_step_ahead_and_says_so():
    def series(y, memory):
        mean = pg.sample("mean", dist.Normal(0, 1))

        def step(last, y):
            y = pg.sample("y", dist.Normal(mean + 0.5 * last if memory else mean, 1), obs=y)
            return y, None

        pg.scan(step, 0.0, y)

    y = np.random.default_rng(0).normal(size=30)
    ahead, plain = (pg.fit(series, y, memory, seed=0).loo() for memory in (True, False))
    assert "one step ahead" in str(ahead) and "one step ahead" not in str(plain)
    pg.compare({"one": ahead, "other": ahead})
    with pytest.warns(pg.FitWarning, match="'ahead' predicts each observation from the earlier ones"):
        pg.compare({"ahead": ahead, "plain": plain})


def test_a_loaded_fit_cross_validates_only_its_own_observations(tmp_path):
    def model(y):
        mean = pg.sample("mean", dist.Normal(0, 1e-6))
        with pg.plate("rows", len(y)):
            pg.sample("y", dist.Normal(mean, 1), obs=y)

    y = np.linspace(-1, 1, 8)
    pg.fit(model, y, seed=0).save(tmp_path / "fit")
    loaded = pg.load(tmp_path / "fit", model)
    assert_allclose(loaded.loo(y).pointwise, stats.norm.logpdf(y), atol=1e-5)
    for other in (y[:5], -y):
        with pytest.raises(ValueError, match="site 'y' observes others"):
            loaded.loo(other)
