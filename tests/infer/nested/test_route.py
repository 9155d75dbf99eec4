"""Each way of drawing in the nested route, against a posterior that is known by other means."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer.density.gaussian import DenseGaussian
from probgrad.infer.density.work import Work
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.joint.structure import find_structure
from probgrad.infer.nested import driver, laplace
from probgrad.infer.nested.chains import InTurn, Together
from probgrad.infer.nested.checks import has_gaussian_globals
from probgrad.infer.nested.conditional import Structure
from probgrad.infer.nested.proposal import fit_proposal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the route's caller silences overflow
RNG = np.random.default_rng(0)
TRIALS = 6
SUCCESSES = RNG.binomial(TRIALS, special.expit(RNG.normal(-1, 1.2, 1500)))
WEAK = RNG.normal(0, 1.05, 60)
SERIES = np.cumsum(RNG.normal(0, 0.5, 120)) + RNG.normal(size=120)


def binary_groups():
    mu, tau = pg.sample("mu", dist.Normal(0, 2)), pg.sample("tau", dist.HalfNormal(2))
    with pg.plate("groups", len(SUCCESSES)):
        pg.sample("y", dist.Binomial(TRIALS, logits=pg.sample("level", dist.Normal(mu, tau))), obs=SUCCESSES)


def weak_groups():
    tau = pg.sample("tau", dist.HalfNormal(1))
    with pg.plate("groups", len(WEAK)):
        pg.sample("y", dist.Normal(pg.sample("level", dist.Normal(0, tau)), 1), obs=WEAK)


def walk(sum_to_zero=False):
    level = pg.sample("level", dist.GaussianRandomWalk(pg.sample("step", dist.HalfNormal(1)), len(SERIES)))
    pg.sample(
        "y", dist.Normal(level - sum_to_zero * level.mean() / 2 if sum_to_zero else level, 1).to_event(1), obs=SERIES
    )


def mode_of(model, *args, plain=False):
    joint = Joint(BoundModel(model, args, {}))
    structure = Structure.all_global(joint.dim) if plain else find_structure(joint)
    work = Work(CompiledTarget(joint.log_density, joint.dim))
    found = driver.find_mode(work, np.random.default_rng(1), structure)
    return found and found.whitening


def draws_of(answer):
    return np.concatenate(list(answer.blocks)).reshape(np.prod(answer.shape), -1)


def assert_moments(draws, weights, means, variances=0.0, tolerance=0.2):
    """Against a mixture, over a grid of the globals, of `means` and `variances`."""
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < tolerance
    assert np.abs(np.log(draws.std(axis=0) / sd)).max() < tolerance


@cache
def exact_binary_groups():
    """Weights on a grid of (mu, log tau), and the moments of the first 20 levels at each, by dense quadrature."""
    grid = np.stack(np.meshgrid(np.linspace(-1.3, -0.7, 41), np.linspace(-0.1, 0.45, 41)), -1).reshape(-1, 2)
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    levels = grid[:, :1, None] + np.exp(grid[:, 1:, None]) * z
    joint = stats.binom.pmf(np.arange(TRIALS + 1)[:, None], TRIALS, special.expit(levels)) * weights
    mass = joint.sum(axis=-1)
    log_prior = stats.norm.logpdf(grid[:, 0], 0, 2) + stats.halfnorm.logpdf(np.exp(grid[:, 1]), 0, 2) + grid[:, 1]
    means, squares = (((joint * levels**power).sum(axis=-1) / mass)[:, SUCCESSES[:20]] for power in (1, 2))
    weights = special.softmax(log_prior + np.log(mass) @ np.bincount(SUCCESSES))
    return weights, np.hstack([grid, means]), np.hstack([0 * grid, squares - means**2])


def test_quadrature_corrects_laplaces_bias_in_a_group_scale():
    whitening, rng = mode_of(binary_groups), np.random.default_rng(2)
    weights, means, _ = exact_binary_groups()
    assert abs(whitening.spread.mean[1] - weights @ means[:, 1]) > 0.8 * whitening.spread.sd[1]
    assert driver.draw_directly(whitening, rng, 10) is None
    draws = draws_of(driver.draw_by_quadrature(whitening, rng, 4000))
    assert_moments(draws[:, :22], *exact_binary_groups(), tolerance=0.08)
    (mu, log_tau), levels = weights @ means[:, :2], np.linspace(-10, 5, 2000)
    shares = special.softmax(stats.norm.logpdf(levels, mu, np.exp(log_tau)) + TRIALS * special.log_expit(-levels))
    offsets = levels - shares @ levels
    skewness = shares @ offsets**3 / (shares @ offsets**2) ** 1.5
    assert stats.skew(draws[:, 2:][:, SUCCESSES == 0]).mean() == pytest.approx(skewness, abs=0.02)


def test_rotating_chains_are_exact():
    answer = driver.run_chains(mode_of(binary_groups), np.random.default_rng(2), 4000)
    assert answer.diagnostics.reliable and answer.statistics["num_steps"].max() <= 6
    assert_moments(draws_of(answer)[:, :22], *exact_binary_groups())


@pytest.mark.parametrize("seed", range(3))
def test_the_proposal_covers_a_tail_that_the_curvature_hides(seed):
    def log_marginal(x):  # of the log of a scale that may be zero, and of two well determined globals
        return x[0] - np.exp(4 * x[0]) / 4 - (x[1:] @ x[1:]) / 2

    normal = DenseGaussian(np.zeros(3), np.diag([0.5, 1, 1]))
    proposal = fit_proposal(np.random.default_rng(seed), normal, log_marginal)[0]
    points = np.outer(np.linspace(0, -10, 21), [1, 0, 0])
    log_weights = np.array(list(map(log_marginal, points))) - proposal.log_density(points)
    assert log_weights.max() - log_weights[0] < 2.5


def test_the_measured_curvature_of_the_globals_is_that_of_their_exact_marginal():
    found = mode_of(weak_groups)
    spread, is_concave = laplace._measured_spread(
        found.nested, found.peak, found.slopes, np.full(1, 1e-4), found.spread
    )
    tau = np.exp(spread.mean + np.array([-0.5, 0, 0.5]) * found.spread.sd)
    exact = np.log(tau) + stats.halfnorm.logpdf(tau) + stats.norm.logpdf(WEAK[:, None], 0, np.hypot(1, tau)).sum(axis=0)
    assert is_concave
    assert_allclose(spread.sd, 0.5 * found.spread.sd / np.sqrt(-np.diff(exact, 2)), rtol=0.05)


def test_a_poorly_determined_scale_keeps_its_long_tail():
    whitening = mode_of(weak_groups)
    assert not has_gaussian_globals(whitening)
    assert driver.draw_by_quadrature(whitening, np.random.default_rng(2), 10) is None
    draws = draws_of(driver.run_chains(whitening, np.random.default_rng(2), 4000))
    tau = np.linspace(0, 2, 2001)[1:, None]
    weights = special.softmax(stats.norm.logpdf(WEAK, 0, np.hypot(1, tau)).sum(axis=1) - tau[:, 0] ** 2 / 2)
    share = tau**2 / (1 + tau**2)
    assert_moments(np.exp(draws[:, :1]), weights, tau)
    assert_moments(draws[:, 1:], weights, share * WEAK, share)


@pytest.mark.parametrize(("kind", "sum_to_zero"), [(Together, False), (Together, True), (InTurn, True)])
def test_chains_on_a_sparse_factor_match_a_dense_gaussian(kind, sum_to_zero):
    whitening, size = mode_of(walk, sum_to_zero), len(SERIES)
    assert whitening.nested.pattern.is_complete != sum_to_zero
    draws = kind(whitening, np.random.default_rng(2)).advance(260)[0][10:].reshape(-1, size + 1)
    design, shape = np.eye(size) - sum_to_zero / (2 * size), np.minimum.outer(*[np.arange(1, size + 1)] * 2)
    logs, means, variances = np.linspace(-2, 0.8, 30), [], []
    scores = logs - np.exp(2 * logs) / 2
    for k, prior in enumerate(np.exp(2 * logs)[:, None, None] * shape):
        marginal = design @ prior @ design.T + np.eye(size)
        gain = np.linalg.solve(marginal, design @ prior).T
        scores[k] -= (np.linalg.slogdet(marginal)[1] + SERIES @ np.linalg.solve(marginal, SERIES)) / 2
        means.append([logs[k], *gain @ SERIES]), variances.append([0, *np.diag(prior - gain @ design @ prior)])
    assert_moments(draws, special.softmax(scores), np.array(means), np.array(variances))


@pytest.mark.parametrize("sum_to_zero", [False, True])
def test_the_whitened_gradient_is_that_of_its_value(sum_to_zero):
    whitening = mode_of(walk, sum_to_zero)
    x = np.random.default_rng(3).normal(size=(1, whitening.dim))
    steps = 1e-5 * np.eye(whitening.dim)
    slopes = (whitening.log_density(x + steps) - whitening.log_density(x - steps)) / 2e-5
    assert_allclose(whitening.value_and_grad(x)[1][0], slopes, atol=1e-6)


def test_direct_draws_give_the_exact_evidence_of_a_gaussian():
    def known_step():
        pg.sample("y", dist.Normal(pg.sample("level", dist.GaussianRandomWalk(0.5, 120)), 1).to_event(1), obs=SERIES)

    answer = driver.draw_directly(mode_of(known_step), np.random.default_rng(2), 10)
    marginal = 0.25 * np.minimum.outer(*[np.arange(1, 121)] * 2) + np.eye(120)
    assert answer.diagnostics.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(SERIES, cov=marginal))


@pytest.mark.parametrize("seed", range(5))
def test_one_heavy_tail_among_many_normals_stops_direct_draws(seed):
    def model():
        u = pg.sample("u", dist.ImproperUniform(constraints.real, (), (300,)))
        pg.factor("density", dist.StudentT(6.0).log_prob(u[0]) - np.sum(u[1:] ** 2) / 2)

    assert driver.draw_directly(mode_of(model), np.random.default_rng(seed), 10) is None


def test_the_saddle_between_two_signs_is_not_taken_for_a_mode():
    def model():
        u, v = (pg.sample(name, dist.Normal(0, 1).expand([3]).to_event(1)) for name in "uv")
        pg.sample("y", dist.Normal(u * v, 0.1).to_event(1), obs=np.ones(3))

    assert mode_of(model) is None and mode_of(model, plain=True) is None


def test_further_starts_find_a_rival_mode():
    def model():
        pg.sample("y", dist.Normal((pg.sample("u", dist.Normal(0, 3)) - 0.3) ** 2, 0.05), obs=1.0)

    joint = Joint(BoundModel(model, (), {}))
    work, structure = Work(CompiledTarget(joint.log_density, 1)), Structure.all_global(1)
    assert driver.find_mode(work, np.random.default_rng(0), structure) is not None
    assert driver.find_mode(work, np.random.default_rng(0), structure, further_gradients=10_000) is None


@pytest.mark.parametrize("draw", [driver.draw_by_quadrature, driver.run_chains])
def test_a_model_may_have_no_globals(draw):
    def model():
        with pg.plate("groups", 80):
            pg.sample("y", dist.Poisson(pg.sample("rate", dist.Gamma(3.0, 1.0))), obs=SUCCESSES[:80])

    draws, shapes = draws_of(draw(mode_of(model), np.random.default_rng(2), 1000)), 3.0 + SUCCESSES[None, :80]
    assert_moments(draws, np.ones(1), special.digamma(shapes) - np.log(2), special.polygamma(1, shapes))


def test_effects_that_sum_to_zero_are_drawn_directly():
    def model():
        pg.sample("y", dist.Normal(pg.sample("u", dist.ZeroSumNormal(2.0, (120,))), 1).to_event(1), obs=SERIES)

    free = draws_of(driver.draw_directly(mode_of(model), np.random.default_rng(2), 1000))
    draws = dist.biject_to(constraints.zero_sum(1))(free).numpy()
    assert_moments(draws, np.ones(1), 0.8 * (SERIES - SERIES.mean())[None], 0.8 * (1 - 1 / 120))
