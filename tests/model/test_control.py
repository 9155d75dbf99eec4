"""Sites inside scan, held to the same model written as a Python loop, and to closed forms."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.autograd.context import recording
from probgrad.distributions import constraints
from probgrad.handlers import LocScaleReparam, ShapeError
from probgrad.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoMultivariateNormal, AutoNormal
from probgrad.infer.joint import BoundModel, Joint
from probgrad.optim import Adam, cosine_decay
from probgrad.replay import Recorder

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")
RNG = np.random.default_rng(0)
T = 6
X, Y = RNG.normal(size=(2, T))


def local_level(y=None, length=T, reverse=False):
    def step(level, y):
        level = pg.sample("x", dist.Normal(0.9 * level, 0.5))
        pg.deterministic("twice", 2 * level)
        pg.sample("y", dist.Normal(level, 0.7), obs=y)
        return level, level

    return pg.scan(step, 0.0, y, length, reverse)


def prior_covariance(length=T):
    lags = np.subtract.outer(np.arange(length), np.arange(length))
    root = 0.5 * np.tril(0.9 ** np.abs(lags))
    return root @ root.T


def exact_posterior(y, length=T):
    cross = prior_covariance(length)[:, : len(y)]
    gain = cross @ np.linalg.inv(cross[: len(y)] + 0.49 * np.eye(len(y)))
    return gain @ y, prior_covariance(length) - gain @ cross.T


def log_joint(x, y):
    return stats.multivariate_normal(cov=prior_covariance()).logpdf(x) + stats.norm(x, 0.7).logpdf(y).sum()


def test_each_statement_becomes_one_site_with_time_first():
    with handlers.trace() as sites, handlers.seed(rng_seed=0):
        last, levels = local_level()
    assert {name: site.value.shape for name, site in sites.items()} == dict.fromkeys(["x", "twice", "y"], (T,))
    assert_array_equal(sites["x"].value, levels)
    assert last == levels[-1]
    assert_allclose(sites["twice"].value, 2 * levels)
    assert_allclose(sites["x"].fn.mean, 0.9 * np.append(0, levels[:-1]))
    assert_allclose(sites["y"].log_prob(), stats.norm(levels.numpy(), 0.7).logpdf(sites["y"].value.numpy()))


def test_prior_draws_have_the_joint_distribution():
    draws = Predictive(local_level, num_samples=6000, seed=0)()
    assert_allclose(np.cov(draws["y"].T), prior_covariance() + 0.49 * np.eye(T), atol=0.08)


def test_the_density_and_its_gradient_however_the_data_are_given():
    conditioned = handlers.condition(local_level, {"y": Y})
    slope = -np.linalg.solve(prior_covariance(), X) + (Y - X) / 0.49
    for model, args in ((local_level, (Y,)), (conditioned, ())):
        value, gradient = pg.value_and_grad(pg.log_density, 3)(model, args, {}, {"x": X})
        assert_allclose(value, log_joint(X, Y))
        assert_allclose(gradient["x"], slope)
    assert_allclose(pg.log_density(local_level, (Y, T, True), {}, {"x": X}), log_joint(X[::-1], Y[::-1]))
    assert_allclose(log_likelihood(local_level, {"x": X[None]}, Y)["y"][0], stats.norm(X, 0.7).logpdf(Y))


def test_scoring_runs_no_loop_and_its_program_does_not_grow():
    def ops(length):
        recorder = Recorder()
        with recording(recorder):
            x = recorder.input(np.zeros(length), True)
            density = pg.log_density(local_level, (np.zeros(length), length), {}, {"x": x})
        return [node.op.name for node in recorder.finish([density]).live()[0]]

    assert ops(50) == ops(5000)
    assert not any("loop" in name or "recurrence" in name for name in ops(50))


@pytest.mark.parametrize("model", [local_level, handlers.reparam(local_level, {"x": LocScaleReparam(0)})])
def test_fit_and_its_forecast_match_the_dense_gaussian(model):
    fit = pg.fit(model, Y, seed=0)
    mean, covariance = exact_posterior(Y, T + 3)
    future = fit.predict(length=T + 3)
    levels = future["x"]
    assert_allclose(levels[:, :T], fit.sample()["x"])
    assert_allclose(levels.mean(0), mean, atol=0.05)
    assert_allclose(np.cov(levels.T), covariance, atol=0.06)
    assert future["y"].shape == (4000, T + 3)


def test_data_shorter_than_the_scan_leave_the_rest_to_be_drawn():
    def autoregression():
        return pg.scan(lambda last, _: (pg.sample("y", dist.Normal(0.5 * last, 1)),) * 2, 0.0, None, 4)[1]

    model = handlers.condition(autoregression, {"y": np.array([1.0, 8.0])})
    assert_array_equal(model()[:2], [1, 8])
    assert_allclose(pg.log_density(model, (), {}, {}), stats.norm([0, 0.5]).logpdf([1, 8]).sum())
    draws = Predictive(model, num_samples=4000, seed=0)()["y"]
    assert_allclose([draws.mean(0), draws.var(0)], [[1, 8, 4, 2], [0, 0, 1, 1.25]], atol=0.08)


def test_gaps_and_missing_ends_are_left_out_of_a_fit():
    gappy = np.ma.masked_invalid(np.append(Y[:4], [np.nan, np.nan]))
    for model, args in ((local_level, (gappy,)), (handlers.condition(local_level, {"y": Y[:4]}), ())):
        assert_allclose(pg.fit(model, *args, seed=0).sample()["x"].mean(0), exact_posterior(Y[:4], T)[0], atol=0.05)


@pytest.mark.parametrize("inside", [False, True])
def test_plates_masks_scales_and_scopes_inside_or_outside(inside):
    x, y = RNG.normal(size=(2, T, 3))
    keep = np.array([True, False, True])

    def context(is_here):
        stack = ExitStack()
        if is_here:
            for each in (pg.plate("series", 3), handlers.mask(mask=keep), handlers.scale(scale=2.0)):
                stack.enter_context(each)
            stack.enter_context(handlers.scope(prefix="a"))
        return stack

    def model():
        def step(level, y):
            with context(inside):
                level = pg.sample("x", dist.Normal(0.9 * level, 0.5))
                pg.sample("y", dist.Normal(level, 0.7), obs=y)
            return level, None

        with context(not inside):
            pg.scan(step, 0.0, y)

    want = 2 * sum(log_joint(x[:, k], y[:, k]) for k in (0, 2))
    assert_allclose(pg.log_density(model, (), {}, {"a/x": x}), want)
    drawn = handlers.trace(model).get_trace()["a/x"].value.numpy()
    assert drawn.shape == (T, 3)
    assert np.unique(drawn).size == drawn.size


def test_a_mask_outside_may_differ_between_steps():
    model = handlers.mask(local_level, np.arange(T) < 2)
    want = stats.norm([0, 0.9 * X[0]], 0.5).logpdf(X[:2]).sum() + stats.norm(X[:2], 0.7).logpdf(Y[:2]).sum()
    assert_allclose(pg.log_density(model, (Y,), {}, {"x": X}), want)


def test_a_support_that_depends_on_the_step_before():
    def step(last, name):
        return (pg.sample(name or "x", dist.Uniform(last, 2 * last + 1)),) * 2

    def looped():
        last = 0.0
        for t in range(T):
            last, _ = step(last, f"x{t}")

    scanned, plain = (Joint(BoundModel(model, (), {})) for model in (lambda: pg.scan(step, 0.0, None, T), looped))
    for got, want in zip(*[pg.value_and_grad(joint.log_density)(X) for joint in (scanned, plain)]):
        assert_allclose(got, want)
    assert_allclose(scanned.constrain(X[None])["x"][0], np.concatenate(list(plain.constrain(X[None]).values())))


def test_scans_nest_and_vectors_keep_their_events():
    root = np.array([[1.0, 0.0], [0.5, 2.0]])

    def inner(last, _):
        return (pg.sample("x", dist.MultivariateNormal(last, scale_tril=root)),) * 2

    def model():
        return pg.scan(lambda last, _: pg.scan(inner, last, None, 3), np.zeros(2), None, 2)

    x = RNG.normal(size=(2, 3, 2))
    steps = np.diff(x.reshape(6, 2), axis=0, prepend=0)
    want = stats.multivariate_normal(cov=root @ root.T).logpdf(steps).sum()
    assert_allclose(pg.log_density(model, (), {}, {"x": x}), want)
    assert handlers.trace(model).get_trace()["x"].value.shape == (2, 3, 2)


def test_a_plate_outside_widens_a_vector_carry():
    def step(last, _):
        return (pg.sample("x", dist.Normal(last, 1).to_event(1)),) * 2

    with pg.plate("series", 3):
        assert pg.scan(step, np.zeros(2), None, T)[1].shape == (T, 3, 2)


def test_a_draw_that_has_saturated_is_scored_from_what_it_was_made_of():
    def squashed(loc):
        return dist.TransformedDistribution(dist.Normal(loc, 30.0), dist.transforms.TanhTransform())

    def score(loc):
        with handlers.trace() as sites, handlers.seed(rng_seed=0):
            pg.scan(lambda last, _: (pg.sample("x", squashed(loc + 0 * last)), None), 0.0, None, T)
        assert (abs(sites["x"].value) == 1).any()
        return sites["x"].log_prob().sum()

    def one_by_one(loc):
        fn, rng = squashed(loc), np.random.default_rng(0)
        return sum(fn.log_prob(fn.rsample(rng=rng)) for _ in range(T))

    assert_allclose(pg.value_and_grad(score)(0.5), pg.value_and_grad(one_by_one)(0.5))


def smoother(y):
    """A guide that can hold the exact posterior, which is a Markov chain too."""
    rows = pg.param("shift", np.zeros(T)), pg.param("slope", np.zeros(T))
    scales = pg.param("scale", np.full(T, 0.3), constraints.positive)

    def step(last, row):
        (shift, slope), scale = row
        return (pg.sample("x", dist.Normal(shift + slope * last, scale)),) * 2

    pg.scan(step, 0.0, (rows, scales))


@pytest.mark.parametrize("loss", [Trace_ELBO(4), Trace_ELBO(stick_the_landing=True)])
def test_a_guide_with_a_scan_reaches_the_evidence(loss):
    svi = SVI(local_level, smoother, Adam(cosine_decay(0.03, 3000)), loss, seed=0, jit=True)
    evidence = stats.multivariate_normal(cov=prior_covariance() + 0.49 * np.eye(T)).logpdf(Y)
    assert_allclose(svi.run(3000, Y).losses[-200:].mean(), -evidence, atol=0.02)


@pytest.mark.parametrize("make_guide", [AutoNormal, AutoMultivariateNormal, lambda model: smoother])
def test_replay_agrees_with_eager_steps(make_guide):
    eager, replayed = (
        SVI(local_level, make_guide(local_level), Adam(0.05), TraceMeanField_ELBO(), seed=0, jit=jit).run(5, Y).losses
        for jit in (False, True)
    )
    assert_allclose(replayed, eager)


def test_parameters_factors_and_interventions():
    def model():
        def step(last, _):
            x = pg.sample("x", dist.Normal(last, pg.param("scale", 1.0)))
            pg.factor("pull", -(x**2))
            return x, None

        pg.scan(step, 0.0, None, T)

    values = {"x": X, "scale": 2.0}
    assert_allclose(pg.log_density(model, (), {}, values), stats.norm(0, 2).logpdf(np.diff(X, prepend=0)).sum() - X @ X)
    want = stats.norm(np.append(0, Y[:-1]), 2).logpdf(X).sum() - Y @ Y
    assert_allclose(pg.log_density(handlers.do(model, {"x": Y}), (), {}, values), want)


def test_a_body_that_branches_in_python_is_scored_step_by_step():
    def model(family=dist.Normal):
        def step(last, _):
            return pg.sample("x", dist.Normal(last, 1.0) if last >= 0 else family(last, np.float64(3.0))), None

        pg.scan(step, 0.0, None, T)

    before = np.append(0, X[:-1])
    assert_allclose(
        pg.log_density(model, (), {}, {"x": X}), stats.norm(before, np.where(before >= 0, 1, 3)).logpdf(X).sum()
    )
    with pytest.raises(ValueError, match="one family"):
        pg.log_density(model, (dist.Laplace,), {}, {"x": X})


def test_mistakes_name_the_site_and_the_step():
    def run(body, **values):
        pg.log_density(lambda: pg.scan(lambda last, _: (body(last), None), 1.0, None, 3), (), {}, values)

    for wrong in (np.zeros(4), np.zeros(2), np.zeros((3, 1))):
        with pytest.raises(ShapeError, match="'x'"):
            run(lambda last: pg.sample("x", dist.Normal(last, 1)), x=wrong)
    with pytest.raises(ValueError, match="step 2 of a scan, at or before site 'x'"):
        run(lambda last: pg.sample("x", dist.Normal(0, last)), x=np.array([1.0, -1.0, 1.0]))
    with pytest.raises(ValueError, match="'x' is used twice"):
        run(lambda last: pg.sample("x", dist.Normal(0, 1)) + pg.sample("x", dist.Normal(0, 1)), x=np.zeros(3))
    with pytest.raises(ShapeError, match="full shape of the carry"):
        run(lambda last: pg.sample("x", dist.Normal(last, 1)) + np.zeros(2), x=np.zeros(3))
    with pytest.raises(RuntimeError, match="'x' is inside cond"):
        run(lambda last: pg.cond(last > 0, lambda: pg.sample("x", dist.Normal(0, 1)), lambda: last))


def test_a_random_walk_is_forecast_from_shorter_draws_or_data():
    def model(y=None):
        pg.deterministic("walk", pg.sample("x", dist.GaussianRandomWalk(2.0, 4), obs=y))

    past = np.array([1.0, 5.0])
    assert_allclose(pg.log_density(model, (past,), {}, {}), stats.norm([0, 1], 2).logpdf(past).sum())
    for draws in (
        Predictive(model, {"x": np.tile(past, (4000, 1))}, seed=0)()["walk"],
        Predictive(model, num_samples=4000, seed=0)(past)["x"],
    ):
        assert_allclose([draws.mean(0), draws.std(0)], [[1, 5, 5, 5], [0, 0, 2, 8**0.5]], atol=0.12)
