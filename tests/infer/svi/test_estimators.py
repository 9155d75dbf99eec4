"""Guides with a choice of gradient estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import spatial, special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.autograd.context import using_generator
from probgrad.infer import SVI, RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO
from probgrad.infer.autoguide import AutoMixture, AutoMultivariateNormal
from probgrad.infer.svi.strata import Strata
from probgrad.optim import Adam

COVARIANCE = 0.9 ** np.abs(np.subtract.outer(range(6), range(6)))
MODES, WIDTHS, WEIGHTS = np.array([[-3.0], [2.0]]), np.array([[0.3], [0.5]]), np.array([0.25, 0.75])

OBJECTIVES = {
    "plain": Trace_ELBO,
    "particles": lambda: Trace_ELBO(3),
    "stuck": lambda: Trace_ELBO(stick_the_landing=True),
    "mean_field": TraceMeanField_ELBO,
    "enum": TraceEnum_ELBO,
    "renyi": lambda: RenyiELBO(0.5, 3),
}
every_objective = pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)


def correlated():
    pg.sample("z", dist.MultivariateNormal(np.ones(6), COVARIANCE))


def bimodal():
    pg.sample("z", dist.MixtureOfDiagNormals(MODES, WIDTHS, np.log(WEIGHTS)))


def gradient_draws(model, guide, params, count, loss=None):
    """Independent estimates of the loss's gradient in the constrained `params`."""
    loss = loss or Trace_ELBO()

    def objective(params):
        with handlers.substitute(data=params):
            return loss.surrogate(model, guide, (), {})[0]

    with using_generator(0):
        guide()
        estimate = pg.jit(pg.grad(objective))
        draws = [estimate(params) for _ in range(count)]
    return {name: np.stack([np.asarray(draw[name]) for draw in draws]) for name in params}


@pytest.mark.parametrize("estimator", ["omt", "avf"])
def test_a_normal_guide_recovers_a_correlated_posterior(estimator):
    guide = AutoMultivariateNormal(correlated, estimator=estimator)
    svi = SVI(correlated, guide, Adam(0.003), Trace_ELBO(4), seed=0, jit=True)
    params = svi.run(20_000).params
    assert_allclose(params["auto_loc"], 1, atol=0.15)
    assert_allclose(params["auto_scale_tril"] @ params["auto_scale_tril"].T, COVARIANCE, atol=0.25)


@every_objective
@pytest.mark.parametrize(
    "make_guide",
    [
        lambda: AutoMultivariateNormal(correlated, estimator="omt"),
        lambda: AutoMultivariateNormal(correlated, estimator="avf"),
        lambda: AutoMixture(correlated, 3),
        lambda: AutoMixture(correlated, 3, estimator="pathwise"),
    ],
    ids=["omt", "avf", "sum", "pathwise"],
)
def test_steps_replay_without_python_and_agree_with_eager_ones(make_guide, objective):
    eager, replayed = (SVI(correlated, make_guide(), Adam(0.01), objective(), seed=0, jit=jit) for jit in (False, True))
    assert_allclose(replayed.run(8).losses, eager.run(8).losses, rtol=1e-8)
    assert "python" not in replayed.program


class Negated(Trace_ELBO):
    def particle(self, *arguments):
        return tuple(-3.0 * each for each in super().particle(*arguments))


@pytest.mark.parametrize("loss", [Trace_ELBO(), Negated()], ids=["descending", "ascending"])
def test_the_control_variate_follows_the_variance_of_the_whole_gradient(loss):
    """With common draws, its mean gradient is exactly half the slope of that variance, but for a term of mean zero."""
    rng, guide = np.random.default_rng(0), AutoMultivariateNormal(correlated, estimator="avf")
    control = 0.3 * rng.normal(size=(2, 1, 6))

    def draws(control):
        params = {"auto_loc": np.zeros(6), "auto_scale_tril": 0.5 * np.eye(6), "auto_control_var": control}
        return gradient_draws(correlated, guide, params, 1000, loss)

    slope = draws(control)["auto_control_var"].mean(0)
    move = 1e-4 * slope / np.linalg.norm(slope)
    up, down = (np.tril(draws(control + way * move)["auto_scale_tril"]).var(0).sum() for way in (1, -1))
    assert_allclose(np.sum(slope * move), (up - down) / 4, rtol=0.01)


@every_objective
def test_the_control_variate_learns_to_lower_the_variance(objective):
    def model():
        z = pg.sample("z", dist.MultivariateNormal(np.ones(6), COVARIANCE))
        with pg.plate("tilts", 12, subsample_size=None if isinstance(objective(), RenyiELBO) else 1):
            pg.factor("tilt", pg.subsample(np.concatenate([np.eye(6), -np.eye(6)]), 1) @ z)

    guide = AutoMultivariateNormal(model, estimator="avf")
    params = SVI(model, guide, Adam(0.003), objective(), seed=0).run(3000).params
    tuned, plain = (
        np.tril(
            gradient_draws(model, guide, {**params, "auto_control_var": control}, 500, objective())["auto_scale_tril"]
        )
        for control in (params["auto_control_var"], np.zeros((2, 1, 6)))
    )
    assert tuned.var(0).sum() < plain.var(0).sum()


def test_the_avf_guide_has_the_gradient_of_the_plain_family():
    def by_hand():
        loc, tril, control = (pg.param(name, value) for name, value in params.items())
        pg.sample("z", dist.AVFMultivariateNormal(loc, tril, control))

    params = {"auto_loc": np.zeros(6), "auto_scale_tril": np.tri(6), "auto_control_var": np.full((2, 1, 6), 0.7)}
    guide = AutoMultivariateNormal(correlated, estimator="avf", init_loc_fn=pg.infer.init_to_feasible)
    found, expected = (gradient_draws(correlated, each, params, 3) for each in (guide, by_hand))
    assert_allclose(found["auto_loc"], expected["auto_loc"], atol=1e-10)
    assert_allclose(np.tril(found["auto_scale_tril"]), np.tril(expected["auto_scale_tril"]), atol=1e-10)


@every_objective
def test_a_mixture_guide_finds_both_modes_and_their_weights(objective):
    svi = SVI(bimodal, AutoMixture(bimodal, 2), Adam(0.003, b2=0.9), objective(), seed=0, jit=True)
    params = svi.run(4000).params
    order = np.argsort(params["auto_locs"][:, 0])
    assert_allclose(params["auto_locs"][order], MODES, atol=0.2)
    assert_allclose(params["auto_scales"][order], WIDTHS, rtol=0.25)
    assert_allclose(special.softmax(params["auto_logits"])[order], WEIGHTS, atol=0.03)


def test_the_importance_weighted_bound_sums_over_components():
    """With the right components the stratified weights add up to the evidence, 1, whatever the logits."""
    params = {"auto_locs": MODES, "auto_scales": WIDTHS, "auto_logits": np.array([3.0, 0.0])}
    assert abs(RenyiELBO(0.0, 2).loss(params, bimodal, AutoMixture(bimodal, 2), rng=0)) < 1e-9


def test_a_summed_mixture_may_depend_on_an_earlier_draw():
    def model():
        centre = pg.sample("centre", dist.Normal(0.0, 5.0))
        pg.sample(
            "z", dist.MixtureOfDiagNormals(MODES + centre, WIDTHS, np.log(WEIGHTS)), infer={"sum_components": True}
        )

    with Strata() as strata:
        runs = [handlers.trace(model).get_trace() for _ in strata]
    offsets = np.array([run["z"].value - run["centre"].value for run in runs])
    assert_allclose(*(offsets - MODES) / WIDTHS)


@pytest.mark.parametrize(("estimator", "gap"), [("sum", 1.0), ("sum", 12.0), ("pathwise", 1.0)])
def test_mixture_gradients_match_quadrature(estimator, gap):
    def model():
        pg.sample("z", dist.StudentT(4.0, 1.0, 2.0))

    params = {"auto_locs": np.array([[0.5], [0.5 + gap]]), "auto_scales": np.array([[0.8], [1.3]])}
    params["auto_logits"] = np.array([0.4, -0.3])
    grid = np.linspace(-12, 28, 2001)

    def divergence(p):
        log_q = dist.MixtureOfDiagNormals(p["auto_locs"], p["auto_scales"], p["auto_logits"]).log_prob(grid[:, None])
        return np.sum(np.exp(log_q) * (log_q - stats.t.logpdf(grid, 4, 1, 2))) * (grid[1] - grid[0])

    exact = pg.grad(divergence)(params)
    for name, draws in gradient_draws(model, AutoMixture(model, 2, estimator=estimator), params, 3000).items():
        assert np.all(np.abs(draws.mean(0) - exact[name].numpy()) < 4.5 * draws.std(0) / len(draws) ** 0.5)


def test_components_share_a_minibatch_even_through_a_wrapper():
    seen = []

    def model(y):
        z = pg.sample("z", dist.Normal(0.0, 1.0))
        with pg.plate("rows", len(y), subsample_size=5) as rows:
            seen.append(tuple(rows.tolist()))
            pg.sample("y", dist.Normal(z, 1.0), obs=y[rows])

    guide = AutoMixture(model, 3)
    svi = SVI(model, lambda y: guide(y), Adam(0.01), Trace_ELBO(), seed=0, jit=False)
    svi.step(np.zeros(100))
    seen.clear()
    svi.run(2, np.zeros(100))
    assert seen == [seen[0]] * 3 + [seen[3]] * 3
    assert seen[0] != seen[3]


@pytest.mark.parametrize("model", [correlated, bimodal])
@pytest.mark.parametrize("count", [1, 2, 7, 20])
def test_components_start_apart_and_around_the_initial_point(model, count):
    locs = SVI(model, AutoMixture(model, count), Adam(0.01), Trace_ELBO(), seed=0).run(0).params["auto_locs"]
    assert len(locs) == count
    assert np.all(spatial.distance.pdist(locs) >= 3.99 / count)
    assert np.abs(locs).max() <= 2
    assert_allclose(locs.mean(0), 0, atol=1e-12)


def test_only_one_mixture_outside_plates_can_be_summed():
    def guide():
        pg.sample("z", dist.Normal(pg.param("loc", np.zeros(1)), 1.0).to_event(1), infer={"sum_components": True})

    with pytest.raises(ValueError, match="Site 'z' asks for sum_components"):
        SVI(bimodal, guide, Adam(0.01), Trace_ELBO()).step()


@pytest.mark.parametrize(
    ("guide", "options", "message"),
    [
        (AutoMultivariateNormal, {"estimator": "OMT"}, "one of 'plain', 'omt', 'avf'"),
        (AutoMixture, {"estimator": "avf"}, "one of 'sum', 'pathwise'"),
        (AutoMixture, {"num_components": 0}, "num_components must be a positive integer"),
        (AutoMixture, {"init_spread": 0}, "init_spread must be positive"),
    ],
)
def test_bad_options_are_named(guide, options, message):
    with pytest.raises(ValueError, match=message):
        guide(bimodal, **options)
