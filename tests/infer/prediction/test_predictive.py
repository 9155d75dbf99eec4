import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.infer import SVI, Predictive, Trace_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

X, Y = np.linspace(-1, 1, 6), np.arange(6.0)
DRAWS = {"w": np.linspace(1, 2, 4000)}


def model(x, y=None):
    w = pg.sample("w", dist.Normal(0, 2))
    with pg.plate("rows", len(x), subsample_size=2) as rows, handlers.scale(scale=3):
        mean = pg.deterministic("mean", w * x[rows])
        pg.sample("y", dist.Normal(mean, 0.5), obs=None if y is None else y[rows])


def test_the_prior_predictive_has_the_right_covariance():
    draws = Predictive(model, num_samples=20_000, seed=0)(X)
    assert list(draws) == ["w", "mean", "y"] and type(draws["y"]) is np.ndarray
    assert_allclose(np.cov(draws["y"].T), 4 * np.outer(X, X) + 0.25 * np.eye(6), atol=0.12)


def test_the_posterior_predictive_covers_all_the_new_rows_without_rerunning_python():
    runs, x = [], np.arange(9.0)
    draws = Predictive(lambda x: (runs.append(1), model(x)), DRAWS, seed=0)(x)
    assert list(draws) == ["mean", "y"] and len(runs) < 4
    assert_allclose(draws["mean"], np.outer(DRAWS["w"], x))
    assert_allclose((draws["y"] - draws["mean"]).std(0), 0.5, rtol=0.05)


def test_seeds_chains_and_return_sites():
    fixed, moving = (Predictive(model, DRAWS, return_sites=["y"], seed=s) for s in (1, np.random.default_rng(1)))
    assert_array_equal(fixed(X)["y"], fixed(X)["y"])
    assert_array_equal(fixed(X)["y"], moving(X)["y"])
    assert not np.any(fixed(X)["y"] == moving(X)["y"])
    chains = Predictive(model, {"w": DRAWS["w"].reshape(4, -1)}, batch_ndims=2, seed=1)(X)["y"]
    assert_array_equal(chains, fixed(X)["y"].reshape(4, -1, 6))


def test_log_likelihoods_are_pointwise_and_unscaled():
    found = log_likelihood(model, DRAWS | {"mean": np.zeros((4000, 2))}, X, y=Y)
    assert list(found) == ["y"]
    assert_allclose(found["y"], stats.norm.logpdf(Y, np.outer(DRAWS["w"], X), 0.5))


def test_a_guide_supplies_the_latents_and_a_local_one_belongs_to_its_rows():
    def local(n, y=None):
        shift = pg.param("shift", 0.0)
        with pg.plate("rows", n, subsample_size=3) as rows:
            pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(shift, 1)), 1), obs=None if y is None else y[rows])

    guide = AutoNormal(local)
    params = SVI(local, guide, Adam(0.05), Trace_ELBO(), seed=0).run(300, 6, Y).params
    options = {"params": params, "num_samples": 4000, "return_sites": ["z"], "seed": 0}
    assert_allclose(Predictive(local, guide=guide, **options)(6)["z"].mean(0), params["z_auto_loc"], atol=0.06)
    with pytest.raises(ValueError, match=r"'z' has shape \(9,\).*\(6,\).*afresh"):
        Predictive(local, guide=guide, **options)(9)
    fresh = Predictive(local, guide=handlers.block(guide, hide=["z"]), **options)(9)["z"]
    assert_allclose(fresh.mean(0), np.full(9, params["shift"]), atol=0.06)
    with pytest.raises(ValueError, match=r"params=svi\.params"):
        Predictive(local, guide=guide, num_samples=2)(6)


def test_a_model_that_branches_on_a_draw_is_still_right():
    def branching():
        pg.deterministic("sign", 1.0 if pg.sample("w", dist.Normal(0, 1)) > 1.5 else -1.0)

    with pytest.warns(pg.ReplayWarning):
        assert_array_equal(Predictive(branching, {"w": [1.0, 2.0, 0.0]})()["sign"], [-1, 1, -1])


def test_summed_out_sites_come_from_their_posterior_when_there_is_data():
    def mixture(y=None):
        gap = pg.sample("gap", dist.HalfNormal(1))
        with pg.plate("rows", 2):
            z = pg.sample("z", dist.Bernoulli(probs=0.5), infer={"enumerate": "parallel"})
            pg.sample("y", dist.Normal(gap * z, 1), obs=y)

    predictive, y = Predictive(mixture, {"gap": np.full(4000, 2.0)}, seed=0), np.array([0.0, 3.0])
    assert_allclose(predictive(y)["z"].mean(0), stats.logistic.cdf(2 * y - 2), atol=0.02)
    assert_allclose(predictive()["z"].mean(0), 0.5, atol=0.03)


def with_scale():
    pg.sample("y", dist.Normal(0, pg.sample("sd", dist.HalfNormal(1))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Predictive(model), "num_samples"),
        (lambda: Predictive(model, {"w": np.ones(3), "v": np.ones(4)}), "same, non-empty, axis"),
        (lambda: Predictive(model, {"v": np.ones(3)})(X), r"draws are of \['v'\]"),
        (lambda: Predictive(model, DRAWS, return_sites=["yy"])(X), r"\['yy'\]"),
        (lambda: Predictive(with_scale, {"sd": [1.0, 2.0, -1.0]})(), "site 'y'.*scale"),
        (lambda: log_likelihood(model, DRAWS, X), r"none of \['y'\]"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_misspelt_parameter_is_refused_and_not_left_at_its_start():
    def shifted():
        pg.sample("y", dist.Normal(pg.param("shift", 0.0), 1.0))

    with pytest.raises(ValueError, match="no fitted value for parameter 'shift'"):
        Predictive(shifted, params={"shfit": 5.0}, num_samples=3)()
