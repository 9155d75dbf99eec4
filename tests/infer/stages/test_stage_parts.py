"""The optimiser, the Gaussians, the curvature and the leapfrog integrator, each alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from probgrad.infer.density.curvature import local_gaussian
from probgrad.infer.density.gaussian import DenseGaussian, LowRankGaussian
from probgrad.infer.density.lbfgs import MEMORY, _InverseHessian, maximise_each
from probgrad.infer.density.work import Work
from probgrad.infer.stages.importance import NORMAL, Mixture
from probgrad.infer.stages.starts import laplace
from probgrad.infer.stages.student_mixture import DOF, StudentMixture
from tests.infer import known_targets as known


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["dense", "low rank", "diagonal"])
def gaussian(request, rng):
    mean, scale, square = rng.normal(size=4), rng.uniform(0.5, 2, 4), rng.normal(size=(4, 4))
    return {
        "dense": DenseGaussian(mean, square),
        "low rank": LowRankGaussian(mean, scale, np.linalg.qr(square)[0][:2], np.array([3.0, 0.4])),
        "diagonal": LowRankGaussian.diagonal(mean, scale),
    }[request.param]


def covariance_of(gaussian):
    transposed = gaussian.colour(np.eye(len(gaussian.mean)))
    return transposed.T @ transposed


def test_compact_lbfgs_is_bfgs_on_the_newest_pairs(rng):
    steps, gradient = rng.normal(size=(MEMORY + 7, 15)), rng.normal(size=15)
    changes = steps * rng.uniform(0.5, 3, steps.shape)
    memory = _InverseHessian(15)
    for step, change in zip(steps, changes, strict=True):
        memory.remember(step, change)
    inverse = np.eye(15) * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for step, change in zip(steps[-MEMORY:], changes[-MEMORY:], strict=True):
        projection = np.eye(15) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    assert_allclose(memory.direction(gradient), inverse @ gradient)


def test_runs_share_calls_and_reach_the_optimum(rng):
    work = Work(known.Known(2, lambda x: (-optimize.rosen(x.T), -optimize.rosen_der(x.T).T)))
    ascents = maximise_each(work, work.value_and_grad, rng.uniform(-2, 2, (8, 2)), 200, 1e-12)
    assert_allclose([ascent.point for ascent in ascents], 1.0, atol=1e-5)
    assert all(ascent.converged for ascent in ascents)
    assert work.budget.steps < work.gradients / 4


def test_laplace_copes_with_tiny_units():
    target = known.rescaled(known.log_gamma(2, 4.0), np.array([1e-6, 1.0]))
    assert_allclose(laplace(Work(target), np.log(4) * np.array([1e-6, 1.0])).sd, [0.5e-6, 0.5], rtol=1e-3)


def test_a_gaussians_views_agree(gaussian, rng):
    covariance, z, g = covariance_of(gaussian), *rng.normal(size=(2, 3, 4))
    assert_allclose(gaussian.whiten(gaussian.colour(z)), z)
    assert_allclose(gaussian.colour_gradient(gaussian.whiten_gradient(g)), g)
    assert_allclose(gaussian.whiten_gradient(g) @ z.T, g @ gaussian.colour(z).T)
    assert_allclose(gaussian.covariance_times(g), g @ covariance)
    assert_allclose(gaussian.sd**2, covariance.diagonal())
    assert_allclose(gaussian.entropy, stats.multivariate_normal(cov=covariance).entropy())


def test_mixture_against_scipy(gaussian, rng):
    mixture, covariance = Mixture([gaussian], np.ones(1), (NORMAL, 4.0)), covariance_of(gaussian)
    points = mixture.sample(rng, 4000)
    normal = stats.multivariate_normal(gaussian.mean, covariance).pdf(points)
    student = stats.multivariate_t(gaussian.mean, covariance, df=4).pdf(points)
    assert_allclose(mixture.log_density(points), np.log((normal + student) / 2))
    radii = gaussian.squared_distance(points)
    assert stats.kstest(radii, lambda r: (stats.chi2.cdf(r, 4) + stats.f.cdf(r / 4, 4, 4)) / 2).pvalue > 0.001


def test_curvature_whitens_a_hierarchy_with_a_raw_predictor(rng):
    target = known.hierarchy(300, centred=True)
    exact = laplace(Work(target), target.mean)
    found = local_gaussian(Work(target), rng, np.tile(target.mean, (2, 1)), np.full(target.dim, 0.01))
    assert np.linalg.cond(exact.factor / exact.sd[:, None]) > 300
    assert np.linalg.cond(found.whiten(exact.factor.T)) < 2.5
    assert len(found.stretches) < 10


def test_the_populations_mixture_against_scipy_and_its_nudges_leave_it_unchanged(rng):
    means, scales = np.array([[0.0, 0.0], [3.0, 1.0]]), np.array([np.eye(2), [[0.2, 0.1], [0.1, 0.3]]])
    mixture = StudentMixture(means, scales, np.array([0.3, 0.7]))
    points = mixture.sample(rng, 20_000)
    parts = [stats.multivariate_t(mean, scale, df=DOF).pdf(points.T) for mean, scale in zip(means, scales)]
    assert_allclose(mixture.weigh(mixture.distances(points))[0], np.log(mixture.weights @ parts), atol=1e-5)
    for _ in range(5):
        points = mixture.nudge(rng, points, mixture.distances(points), np.full(20_000, 0.6))
    first = stats.kstest(points[0], lambda x: 0.3 * stats.t.cdf(x, DOF) + 0.7 * stats.t.cdf(x, DOF, 3, 0.2**0.5))
    assert first.pvalue > 0.001
