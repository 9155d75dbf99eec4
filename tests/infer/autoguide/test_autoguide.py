"""The automatic guides, against closed-form posteriors, and replayed against eager."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import infer
from probgrad.handlers import block
from probgrad.infer import SVI, RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO, init_to_value
from probgrad.infer.autoguide import (
    AutoDelta,
    AutoDiagonalNormal,
    AutoGuideList,
    AutoLaplaceApproximation,
    AutoLowRankMultivariateNormal,
    AutoMixture,
    AutoMultivariateNormal,
    AutoNormal,
)
from probgrad.optim import Adam

X = np.array([[1.0, 0.8], [0.5, 1.0], [-1.0, -0.4], [0.3, -0.2]])
Y = np.array([1.2, 0.7, -1.5, 0.4])
PRECISION = np.eye(2) + 4 * X.T @ X
COVARIANCE = np.linalg.inv(PRECISION)
MEAN = COVARIANCE @ (4 * X.T @ Y)
MEAN_FIELD = np.diag(1 / np.diag(PRECISION))


def fitted(model, guide, *args, loss=None, steps=4000):
    optimiser = Adam(lambda step: 0.05 * 0.01 ** (step / steps))
    svi = SVI(model, guide, optimiser, loss or Trace_ELBO(8), seed=0, jit=True, progress=False)
    return svi.run(steps, *args).params


def regression(x, y, size=None):
    w = pg.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    pg.deterministic("sum", w.sum())
    pg.sample("s", dist.LogNormal(0.5, 0.3))
    with pg.plate("rows", len(x), size):
        pg.sample("y", dist.Normal(pg.subsample(x, 1) @ w, 0.5), obs=pg.subsample(y, 0))


def listed(model):
    guide = AutoGuideList(model)
    guide.append(AutoMultivariateNormal(block(model, expose=["w"])))
    guide.append(AutoNormal(block(model, hide=["w"])))
    return guide


GUIDES = {
    "normal": (AutoNormal, MEAN_FIELD),
    "diagonal": (AutoDiagonalNormal, MEAN_FIELD),
    "full": (AutoMultivariateNormal, COVARIANCE),
    "low rank": (partial(AutoLowRankMultivariateNormal, rank=1), COVARIANCE),
    "laplace": (AutoLaplaceApproximation, COVARIANCE),
    "list": (listed, COVARIANCE),
    "mixture": (partial(AutoMixture, num_components=1), MEAN_FIELD),
}


@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_recovers_the_posterior(name):
    make, covariance = GUIDES[name]
    guide = make(regression)
    params = fitted(regression, guide, X, Y)
    draws = guide.sample_posterior(params, X, Y, sample_shape=(2, 10_000), rng=0)
    assert {name: each.shape[2:] for name, each in draws.items()} == {"w": (2,), "sum": (), "s": ()}
    assert_allclose(draws["sum"], draws["w"].sum(-1))
    assert_allclose(np.cov(draws["w"].reshape(-1, 2).T), covariance, atol=0.012)
    median, quantiles = guide.median(params), guide.quantiles(params, [0.1, 0.5, 0.9])
    assert all(type(each) is np.ndarray for result in (draws, median, quantiles) for each in result.values())
    assert_allclose(median["w"], MEAN, atol=0.02)
    assert_allclose(median["s"], np.exp(0.5), rtol=0.02)
    levels = np.array([0.1, 0.5, 0.9])
    assert_allclose(quantiles["w"], stats.norm.ppf(levels[:, None], MEAN, np.diag(covariance) ** 0.5), atol=0.035)
    assert_allclose(quantiles["s"], stats.lognorm.ppf(levels, 0.3, scale=np.exp(0.5)), rtol=0.03)


def test_the_point_guides_find_the_modes():
    delta, laplace = AutoDelta(regression), AutoLaplaceApproximation(regression)
    params = fitted(regression, delta, X, Y, loss=Trace_ELBO())
    assert_allclose(params["w_auto_loc"], MEAN, atol=1e-6)
    assert_allclose(params["s_auto_loc"], np.exp(0.5 - 0.3**2), atol=1e-6)  # no Jacobian
    assert_allclose(delta.quantiles(params, [0.1, 0.9])["s"], [delta.median(params)["s"]] * 2)
    posterior = laplace.get_posterior(fitted(regression, laplace, X, Y, 2))  # the curvature is of all the rows
    assert_allclose(posterior.covariance_matrix[:2, :2], COVARIANCE, rtol=1e-9)
    assert_allclose(posterior.variance[2], 0.3**2, rtol=1e-9)


def test_laplace_refuses_a_point_that_is_no_mode():
    guide = AutoLaplaceApproximation(lambda: pg.sample("x", dist.Cauchy(0.0, 1.0)))
    with pytest.raises(ValueError, match="not a mode"):
        guide.get_posterior({"auto_loc": np.array([3.0])})


def local(y, size=None):
    with pg.plate("rows", len(y), size):
        rows = pg.subsample(y, 0)
        z = pg.sample("z", dist.Normal(10.0 * rows, 1.0))
        pg.sample("y", dist.Normal(z, 1.0), obs=rows)


@pytest.mark.parametrize("loss", [Trace_ELBO(8), TraceMeanField_ELBO(8)])
def test_local_latents_in_a_subsampled_plate(loss):
    guide = AutoNormal(local)
    params = fitted(local, guide, Y, 2, loss=loss, steps=6000)
    assert_allclose(params["z_auto_loc"], 5.5 * Y, atol=0.05)
    assert_allclose(params["z_auto_scale"], 0.5**0.5, atol=0.04)
    assert_allclose(guide.sample_posterior(params, sample_shape=(4000,), rng=0)["z"].mean(0), 5.5 * Y, atol=0.08)


@pytest.mark.parametrize("make", [AutoNormal, AutoDelta])
@pytest.mark.parametrize(("start", "expected"), [(infer.init_to_mean, 10 * Y), (init_to_value({"z": -Y}), -Y)])
def test_local_latents_start_at_their_own_rows(make, start, expected):
    guide = make(local, init_loc_fn=start)
    assert_allclose(guide.median(SVI(local, guide, Adam(0.1), Trace_ELBO()).run(0, Y, 2).params)["z"], expected)


def test_create_plates_chooses_the_minibatch():
    guide = AutoNormal(local, create_plates=lambda y: pg.plate("rows", len(y), 3))
    assert guide(Y)["z"].shape == (3,)
    assert_allclose(fitted(local, guide, Y, steps=6000)["z_auto_loc"], 5.5 * Y, atol=0.05)


@pytest.mark.parametrize("size", [None, 2])
def test_a_guide_follows_a_new_fit_to_other_rows_but_not_the_same_fit(size):
    guide = AutoNormal(local)
    SVI(local, guide, Adam(0.1), Trace_ELBO()).step(Y, size)
    svi = SVI(local, guide, Adam(0.1), Trace_ELBO())
    assert guide.median(svi.run(1, Y[:3], size).params)["z"].shape == (3,)
    with pytest.raises(ValueError, match="data of another size needs a new fit"):
        svi.step(Y, size)


def bounded(high):
    pg.sample("cutoff", dist.Uniform(0, high))


def listed_whole(model, **options):
    guide = AutoGuideList(model)
    guide.append(AutoNormal(model, **options))
    return guide


@pytest.mark.parametrize("make", [AutoNormal, AutoMultivariateNormal, AutoDelta, listed_whole])
@pytest.mark.parametrize("number", [float, int])
def test_a_guide_answers_for_the_arguments_that_it_was_last_trained_on(make, number):
    guide = make(bounded, init_loc_fn=infer.init_to_feasible)
    for first, later in [(2, 4), (6, 10)]:  # the centre stays half way up
        svi = SVI(bounded, pg.handlers.scale(guide, 1.0), Adam(0.0), Trace_ELBO(), seed=0)
        assert_allclose(guide.median(svi.run(1, number(first)).params)["cutoff"], first / 2)
        for _ in range(3):
            svi.step(number(first))
        svi.step(number(later))
        assert_allclose(guide.median(svi.params)["cutoff"], later / 2)


def test_prediction_from_a_laplace_guide_has_the_spread_that_the_training_data_leave():
    def model(x, y=None):
        w = pg.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        pg.sample("y", dist.Normal(pg.deterministic("mean", x @ w), pg.param("noise", 9.0)), obs=y)

    guide, params = AutoLaplaceApproximation(model), {"auto_loc": MEAN, "noise": 0.5}
    guide(X, Y)
    for wrapped in (guide, block(guide, hide=[]), lambda x: guide(x)):
        draws = infer.Predictive(model, guide=wrapped, params=params, num_samples=5000, seed=0)(np.eye(2))
        assert_allclose(np.cov(draws["mean"].T), COVARIANCE, atol=0.02)


def test_the_median_has_the_deterministic_sites_that_it_settles():
    def model():
        a = pg.sample("a", dist.Normal(0, 1))
        pg.deterministic("random", a + pg.sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"}))
        pg.deterministic("double", 2 * a)

    assert AutoNormal(model).median({"a_auto_loc": 1.5, "a_auto_scale": 1.0}) == {"a": 1.5, "double": 3.0}


def test_a_joint_guide_refuses_local_latents():
    with pytest.raises(ValueError, match=r"cannot handle \['z'\] in a subsampled plate"):
        AutoDiagonalNormal(local)(Y, 2)


def structured():
    weights = pg.sample("weights", dist.Dirichlet(np.array([4.0, 2.0, 3.0])))
    pg.sample("under", dist.Uniform(0.0, 1.0 + weights[0]))
    pg.sample("negative", dist.TruncatedNormal(0.0, 1.0, high=0.0))
    pg.sample("factor", dist.LKJCholesky(2, 3.0))


@pytest.mark.parametrize("make", [AutoNormal, AutoMultivariateNormal, AutoDelta])
def test_summaries_of_structured_and_moving_supports(make):
    guide = make(structured)
    params = fitted(structured, guide, steps=200)
    median, quantiles = guide.median(params), guide.quantiles(params, [0.2, 0.8])
    assert np.isfinite(float(pg.log_density(structured, (), {}, median)))
    for name, draws in guide.sample_posterior(params, sample_shape=(8000,), rng=1).items():
        assert_allclose(quantiles[name], np.quantile(draws, [0.2, 0.8], 0), atol=0.05)


def test_an_error_met_while_mapping_a_moving_support_names_the_models_site():
    def model(scale):
        pg.sample("under", dist.Uniform(0, pg.sample("top", dist.HalfNormal(1))))
        pg.sample("y", dist.Normal(0, scale), obs=0.0)

    svi = SVI(model, AutoNormal(model), Adam(0.1), Trace_ELBO())
    svi.step(1.0)
    with pytest.raises(ValueError, match=r"^At site 'y': Normal: scale"):
        svi.step(-1.0)


def test_a_support_may_not_depend_on_a_summed_out_site():
    def model(weight):
        z = pg.sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
        top = pg.sample("top", dist.LogNormal(z, 1.0))
        pg.sample("under", dist.Uniform(0.0, top + z if weight else top))

    assert set(AutoNormal(model)(0)) == {"top", "under"}
    with pytest.raises(ValueError, match="support of site 'under' depends on a site that is marked"):
        AutoNormal(model)(1)


def test_a_list_maps_each_part_under_the_values_of_the_others():
    def model():
        wide = pg.sample("wide", dist.Bernoulli(0.5))
        pg.sample("under", dist.Uniform(0.0, pg.sample("top", dist.LogNormal(0.0, 1.0)) + wide))

    guide = AutoGuideList(model)
    guide.append(AutoNormal(block(model, expose=["under"])))
    guide.append(AutoNormal(block(model, expose=["top"])))
    guide.append(lambda: pg.sample("wide", dist.Bernoulli(logits=pg.param("logit", 2.0))))
    params = fitted(model, guide)
    draws = guide.sample_posterior(params, sample_shape=(4000,), rng=0)
    shares = draws["under"] / (draws["top"] + draws["wide"])
    assert shares.max() < 1
    assert_allclose([shares.mean(), draws["wide"].mean(), guide.median(params)["top"]], [0.5, 0.5, 1.0], atol=0.05)
    guide.append(AutoDelta(block(model, expose=["top"])))
    with pytest.raises(ValueError, match=r"More than one part .* covers \['top'\]"):
        guide()


@pytest.mark.parametrize(
    ("start", "check"),
    [
        (infer.init_to_feasible, lambda x: x == 1),
        (infer.init_to_mean(), lambda x: np.allclose(x, np.exp(3.005))),
        (infer.init_to_median(num_samples=999), lambda x: np.allclose(x, np.exp(3), rtol=0.03)),
        (infer.init_to_sample, lambda x: abs(np.log(x) - 3) < 0.7),
        (infer.init_to_uniform(radius=0.5), lambda x: abs(np.log(x)) <= 0.5),
        (init_to_value(values={"x": 7}), lambda x: np.allclose(x, 7)),
    ],
)
def test_starts(start, check):
    assert check(AutoDelta(lambda: pg.sample("x", dist.LogNormal(3.0, 0.1)), init_loc_fn=start).median({})["x"])


@pytest.mark.parametrize(
    ("values", "message"),
    [({"s": 0.0}, "'s' must start strictly inside"), ({"w": np.zeros(3)}, r"'w' has shape \(2,\).*\(3,\)")],
)
def test_a_bad_start_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        AutoNormal(regression, init_loc_fn=init_to_value(values=values))(X, Y)


def clusters(x, y, size=None):
    w = pg.sample("w", dist.Normal(np.zeros(2, x.dtype), 1.0).to_event(1))
    s = pg.sample("s", dist.HalfNormal(np.ones((), x.dtype)))
    with pg.plate("rows", len(x), size):
        z = pg.sample("z", dist.Bernoulli(logits=pg.subsample(x, 1)[:, 0]), infer={"enumerate": "parallel"})
        pg.sample("y", dist.Normal(w[z], s), obs=pg.subsample(y, 0))


def partly_by_hand(model):
    def assignments(x, y, size=None):
        with pg.plate("rows", len(x), size):
            pg.sample("z", dist.Bernoulli(logits=pg.param("logits", np.zeros(len(x), x.dtype), event_dim=0)))

    guide = AutoGuideList(model)
    guide.append(AutoNormal(model))
    guide.append(assignments)
    return guide


MAKERS = {name: make for name, (make, _) in GUIDES.items()} | {"delta": AutoDelta, "mixture": AutoMixture}
SETTINGS = {
    "trace": (regression, Trace_ELBO(), (X, Y)),
    "stuck": (regression, Trace_ELBO(3, stick_the_landing=True), (X, Y, 2)),
    "mean field": (regression, TraceMeanField_ELBO(2), (X, Y, 2)),
    "renyi": (regression, RenyiELBO(0.5, 3), (X, Y)),
    "enum": (clusters, TraceEnum_ELBO(2), (X, Y, 2)),
}
SINGLE = X.astype(np.float32), Y.astype(np.float32)
CASES = {f"{guide}, {name}": (MAKERS[guide], *SETTINGS[name]) for guide in MAKERS for name in SETTINGS} | {
    "score": (partly_by_hand, clusters, Trace_ELBO(), (X, Y)),
    "score, particles": (partly_by_hand, clusters, TraceMeanField_ELBO(2, stick_the_landing=True), (X, Y, 2)),
    "score, float32": (partly_by_hand, clusters, Trace_ELBO(2), SINGLE),
    "enum, float32": (AutoNormal, clusters, TraceEnum_ELBO(2), SINGLE),
    "renyi, float32": (AutoNormal, pg.handlers.condition(clusters, {"z": [0, 1, 1, 0]}), RenyiELBO(0, 3), SINGLE),
    "renyi by row": (AutoNormal, local, RenyiELBO(0.0, 3), (Y, 2)),
    "local points": (AutoDelta, local, Trace_ELBO(2), (Y, 2)),
    "moving support": (AutoNormal, structured, TraceMeanField_ELBO(2), ()),
}


@pytest.mark.parametrize("case", CASES)
def test_replay_agrees_with_eager(case):
    make, model, loss, args = CASES[case]
    guide = make(model)
    eager, replayed = (SVI(model, guide, Adam(0.05), loss, seed=3, jit=jit) for jit in (False, True))
    tolerance = 1e-4 if "float32" in case else 1e-9
    assert_allclose(eager.run(5, *args).losses, replayed.run(5, *args).losses, rtol=tolerance)
    assert "python:" not in replayed.program
    for name, value in eager.params.items():
        assert value.dtype == (np.float32 if "float32" in case else np.float64)
        assert_allclose(replayed.params[name], value, rtol=tolerance, atol=tolerance)


def with_a_deterministic_site():
    a, b = pg.sample("a", dist.Normal(0, 1)), pg.sample("b", dist.Normal(0, 1))
    pg.deterministic("sum", a + b)


@pytest.mark.parametrize("family", [AutoNormal, AutoDelta, AutoMultivariateNormal])
@pytest.mark.parametrize("values", [{"c": 1.0}, {"sum": 1.0}, {"a": 1.0, "b": 1.0, "c": 1.0}])
def test_a_starting_value_that_would_be_ignored_is_an_error(family, values):
    guide = family(with_a_deterministic_site, init_loc_fn=init_to_value(values=values))
    with pytest.raises(ValueError, match=r"values for \['(c|sum)'\], but the model's latent sites are \['a', 'b'\]"):
        guide()


def test_the_parts_of_a_list_may_start_from_one_whole_draw():
    def start(values):
        guide = AutoGuideList(with_a_deterministic_site)
        for name in "ab":
            guide.append(AutoDelta(block(guide.model, expose=[name]), init_loc_fn=init_to_value(values=values)))
        return {name: float(value) for name, value in guide().items()}

    assert start({"a": 1.0, "b": 2.0, "sum": 3.0}) == {"a": 1.0, "b": 2.0}
    with pytest.raises(ValueError, match=r"values for \['c'\]"):
        start({"a": 1.0, "c": 2.0})


def test_a_shape_passed_by_position_is_not_taken_for_data():
    with pytest.raises(TypeError, match=r"sample_shape=\(3,\)"):
        AutoNormal(with_a_deterministic_site).sample_posterior({}, (3,))


def test_svi_refuses_a_guides_class():
    with pytest.raises(TypeError, match=r"such as AutoNormal\(model\)"):
        SVI(with_a_deterministic_site, AutoNormal, Adam(0.1), Trace_ELBO())


@pytest.mark.parametrize("family", [AutoNormal, AutoMultivariateNormal])
def test_a_new_guide_recovers_from_predicting_before_it_has_seen_the_observations(family):
    def model(y=None):
        pg.sample("y", dist.Normal(pg.sample("mu", dist.Normal(0, 1)), 1), obs=y)

    params = SVI(model, family(model), Adam(0.1), Trace_ELBO(), seed=0).run(2, 1.0).params
    guide = family(model)
    predict = infer.Predictive(model, guide=guide, params=params, num_samples=3)
    for attempt in (predict, partial(guide.sample_posterior, params, y=None)):
        with pytest.raises(ValueError, match=r"latents \['mu', 'y'\].*training arguments"):
            attempt()
    guide(1.0)
    assert predict()["y"].shape == (3,)
