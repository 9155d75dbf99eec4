"""The support and the scores of a transformed distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad.distributions as dist
from probgrad.distributions import biject_to, constraints, transforms


@pytest.mark.parametrize(
    ("base", "transform", "inside", "outside"),
    [
        (dist.HalfNormal(), transforms.AffineTransform(1, -2), 0.5, 1.5),
        (dist.HalfNormal(), transforms.AffineTransform(1, np.array(-2.0)), 0.5, 1.5),
        (dist.Uniform(1, 2), transforms.ExpTransform().inv, 0.5, 0.8),
        (dist.Exponential(), transforms.ExpTransform(), 1.5, 0.5),
    ],
)
def test_a_transformed_support_is_the_image_of_the_base_support(base, transform, inside, outside):
    support = dist.TransformedDistribution(base, transform).support
    assert support.check([inside, outside]).tolist() == [True, False]
    assert np.all(support.check(dist.biject_to(support)(np.array([-5.0, 0.0, 5.0]))))


def test_an_ordered_normal():
    d = dist.TransformedDistribution(dist.Normal().expand([2]), transforms.OrderedTransform())
    assert (d.batch_shape, d.event_shape, d.support) == ((), (2,), constraints.ordered_vector)
    assert_allclose(d.log_prob([[1, 3], [3, 1]]), [stats.norm.logpdf([1, np.log(2)]).sum() - np.log(2), -np.inf])


@pytest.mark.parametrize(
    ("base", "parts"),
    [
        (dist.Normal(), transforms.PowerTransform(3.0)),
        (dist.Gamma(2.0), transforms.SigmoidTransform().inv),
        (dist.Uniform(np.array([1.0, -1.0]), 2.0), transforms.ExpTransform().inv),
        (dist.Beta(2, 2), [transforms.AffineTransform(-0.5, 1.0), transforms.PowerTransform(0.5)]),
        (dist.Dirichlet(np.ones(3)), transforms.OrderedTransform()),
        (dist.LKJCholesky(3), transforms.CholeskyTransform().inv),
    ],
)
def test_a_base_that_does_not_fit_a_domain_is_reported(base, parts):
    with pytest.warns(UserWarning, match="has the domain"):
        dist.TransformedDistribution(base, parts)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("base", "parts"),
    [
        (
            dist.Normal(),
            [transforms.SigmoidTransform(), transforms.AffineTransform(1, 2), transforms.PowerTransform(3)],
        ),
        (dist.HalfNormal(), transforms.ExpTransform().inv),
        (dist.Dirichlet(np.ones(3)), [transforms.IdentityTransform(), transforms.StickBreakingTransform().inv]),
        (dist.LKJCholesky(3), transforms.CorrMatrixCholeskyTransform().inv),
        (dist.LKJCholesky(3), transforms.AffineTransform(0, np.arange(1.0, 4.0)[:, None])),
        (dist.Dirichlet(np.ones((2, 3))).to_event(1), transforms.ExpTransform().inv),
    ],
)
def test_a_base_that_fits_is_scored_alike_from_draws_and_from_values(base, parts):
    d = dist.TransformedDistribution(base, parts)
    draws = d.sample((3,), rng=0)
    assert_allclose(d.log_prob(draws.numpy()), d.log_prob(draws))


@pytest.mark.parametrize(
    "stretch",
    [
        transforms.AffineTransform(0.0, 5.0),
        transforms.AffineTransform(0.0, 5.0, domain=constraints.simplex),
        transforms.IndependentTransform(transforms.AffineTransform(0.0, 5.0), 1),
    ],
)
def test_a_transformed_simplex_has_the_density_of_its_free_entries(stretch):
    d, exact = dist.TransformedDistribution(dist.Dirichlet([2.0, 3.0]), stretch), stats.beta(2, 3, scale=5)
    assert_allclose(d.log_prob([[1.0, 4.0], [1.0, 1.0]]), [exact.logpdf(1), -np.inf])
    onto, grid = biject_to(d.support), np.linspace(-20, 20, 401)[:, None]
    value, log_jacobian = onto.call_with_log_jacobian(grid)
    assert_allclose(0.1 * np.exp(d.log_prob(value) + log_jacobian).sum(), 1)


def test_the_entropy_of_a_stretched_simplex():
    d = dist.TransformedDistribution(dist.Dirichlet([2.0, 3.0]), transforms.AffineTransform(0.0, 5.0))
    assert_allclose(d.entropy(), stats.beta(2, 3, scale=5).entropy())


@pytest.mark.parametrize("d", [dist.LogNormal(1, 2), dist.InverseGamma(3, 2), dist.Pareto([1, 2], 3)], ids=repr)
def test_a_family_that_is_a_transform_says_of_what(d):
    same = dist.TransformedDistribution(d.base_dist, d.transforms)
    assert_allclose(same.log_prob(2.5), d.log_prob(2.5))
