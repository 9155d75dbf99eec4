"""The support and the scores of a transformed distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad.distributions as dist
from probgrad.distributions import constraints, transforms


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


def test_a_saturated_draw_is_scored_from_what_it_was_made_of():
    d = dist.TransformedDistribution(dist.Normal(-30, 1), transforms.TanhTransform())
    x = float(d.base_dist.sample(rng=0))
    assert_allclose(d.log_prob(d.rsample(rng=0)), stats.norm(-30).logpdf(x) - np.log(4) - 2 * x)
