"""The whole algorithm, on targets with known moments."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probgrad.infer.density.policy import POLICY, Policy
from probgrad.infer.density.work import Budget
from probgrad.infer.stages.driver import run_stages
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError
from tests.infer import known_targets as known


def run(target, seed=0, max_steps=None, progress=None, policy=POLICY, **options):
    return run_stages(target, np.random.default_rng(seed), budget=Budget(max_steps, progress, policy), **options)


def badly_scaled(target, decades):
    scale = np.logspace(-decades, decades, target.dim)
    return known.rescaled(target, scale, shift=10 * scale)


CASES = {
    "one dimension": (known.log_gamma(1, 1.0), {"importance"}),
    "huge": (known.rescaled(known.normal(1), 1e12, 1e13), {"importance"}),
    "badly scaled": (badly_scaled(known.log_gamma(5, 3.0), 3), {"importance"}),
    "correlated": (badly_scaled(known.normal(30, 0.999), 5), {"importance"}),
    "nearly a ridge": (known.normal(2, 1 - 1e-10), {"importance"}),
    "heavy tails": (known.student(4, 5.0), {"importance"}),
    "many heavy tails": (known.student(50, 6.0), {"hmc"}),
    "two modes, large": (known.two_modes(300), {"importance"}),
    "hard edge": (known.half_normal(), {"importance", "mixture"}),
    "banana": (known.banana(2), {"mixture"}),
    "skewed": (known.log_gamma(60, 1.0), {"hmc"}),
    "500 correlated": (badly_scaled(known.normal(500, 0.9), 3), {"importance"}),
    "210 skewed": (badly_scaled(known.log_gamma(210, 3.0), 2), {"hmc"}),
}


@pytest.mark.parametrize("name", CASES)
def test_accurate_and_says_so(name):
    target, stages = CASES[name]
    result = run(target)
    assert target.error(result.draws) < 0.25
    assert result.diagnostics.reliable and not result.diagnostics.reason
    assert result.diagnostics.stage in stages
    assert (len(result.chains) > 1) == np.isfinite(result.diagnostics.rhat) == (result.diagnostics.stage == "hmc")


def test_a_deep_funnel_is_reported():
    brief = Policy(patient_gradients=5000, hopeful_gradients=5000, particle_range=(600, 600))
    diagnostics = run(known.funnel(4, 5.0), policy=brief).diagnostics
    assert not diagnostics.reliable and diagnostics.cause in ("mixing", "divergences", "heavy_tails", "missed_mass")


def test_a_minor_mode_is_not_lost_when_chains_are_needed():
    modes, skewed = known.two_modes(1, weight=0.97, gap=12.0), known.log_gamma(40, 1.0)

    def evaluate(x):
        (a, by_first), (b, by_rest) = modes.evaluate(x[:, :1]), skewed.evaluate(x[:, 1:])
        return a + b, np.hstack([by_first, by_rest])

    result = run(known.Known(41, evaluate), max_steps=450, policy=Policy(max_mixture_dim=20))
    assert result.diagnostics.stage == "hmc" and (result.draws[:, 0] < 0).any()
    assert not result.diagnostics.reliable and result.diagnostics.worst_site == "x[0]"


def test_tails_with_barely_a_variance_are_reported():
    diagnostics = run(known.student(2, 2.01)).diagnostics
    assert not diagnostics.reliable
    assert "tails are too heavy" in diagnostics.reason


def test_the_variational_answer_is_exact_on_a_gaussian():
    result = run(known.normal(4, 0.8), last_stage="gaussian")
    (gaussian,) = result.approximation.shapes
    covariance = 0.2 * np.eye(4) + 0.8
    assert_allclose(gaussian.factor @ gaussian.factor.T, covariance, atol=1e-6)
    assert_allclose(result.trace[-1], 0.5 * np.linalg.slogdet(2 * np.pi * covariance)[1], atol=1e-6)
    assert result.diagnostics.stage == "gaussian" and result.diagnostics.reliable and result.diagnostics.converged


def test_uncorrected_draws_are_unreliable_if_the_weights_would_move_them():
    result = run(known.joined(3, known.log_gamma(1, 0.7).evaluate), last_stage="gaussian")
    assert not result.diagnostics.reliable and result.diagnostics.worst_site == "x[2]"


def test_modes_are_weighted_by_their_mass():
    assert_allclose(run(known.two_modes(3, weight=0.7)).approximation.weights, [0.7, 0.3], atol=0.01)


@pytest.mark.parametrize("dim", [4, 250])
@pytest.mark.parametrize("name", known.IMPROPER)
def test_an_improper_posterior_is_named(name, dim):
    evaluate, count = known.IMPROPER[name]
    with pytest.raises(ImproperPosteriorError, match="improper") as caught:
        run(known.joined(dim, evaluate, count))
    assert caught.value.coordinate >= dim - count
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("dim", [2, 250])
@pytest.mark.parametrize(("value", "slope"), [(np.nan, 0.0), (-np.inf, 0.0), (np.inf, 0.0), (0.0, np.nan)])
def test_no_starting_point(value, slope, dim):
    with pytest.raises(NoStartingPointError, match="no finite starting point"):
        run(known.Known(dim, lambda x: (np.full(len(x), value), np.full(x.shape, slope))))


def test_a_support_far_from_the_origin_is_found():
    target = known.rescaled(known.half_normal(), 30.0, 50.0)
    assert target.error(run(target).draws) < 0.25


@pytest.mark.parametrize("dim", [10, 250])
@pytest.mark.parametrize("max_steps", [1, 40, 100])
def test_max_steps_bounds_the_work_and_the_answer_is_still_checked(max_steps, dim):
    seen = []
    result = run(known.funnel(dim, 3.0), max_steps=max_steps, progress=seen.append, num_draws=10)
    steps = [each.steps for each in seen]
    assert steps == sorted(steps) and steps[-1] == max_steps
    assert result.draws.shape[1] == dim and np.isfinite(result.draws).all()
    assert not result.diagnostics.reliable and "max_steps" in result.diagnostics.reason


def test_a_seed_fixes_the_draws():
    first, again, other = (run(known.log_gamma(3, 2.0), seed, num_draws=9000).draws for seed in (1, 1, 2))
    assert first.shape == (9000, 3)
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("option", [{"num_draws": 0}, {"last_stage": "nuts"}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        run(known.normal(1), **option)
