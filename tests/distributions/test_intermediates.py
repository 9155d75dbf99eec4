"""A draw is scored from what it was made of, however it was drawn and whatever was drawn since."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import transforms

WRAPPINGS = [
    lambda d: d,
    lambda d: d.expand((3, 2, 1)),
    lambda d: d.expand((3, 2, 4)),
    lambda d: d.expand((2, 4)).to_event(1).expand((3, 2)).mask(np.ones(2, bool)),
]


def squashed(loc):
    return dist.TransformedDistribution(dist.Normal(loc, np.full((2, 1), 30.0)), transforms.TanhTransform())


@pytest.mark.parametrize("wrapped", WRAPPINGS)
@pytest.mark.parametrize("method", ["sample", "rsample"])
def test_a_saturated_draw_keeps_its_score_and_gradient(wrapped, method):
    def score(loc):
        d = wrapped(squashed(loc))
        first = getattr(d, method)((5,), rng=0)
        d.rsample((5,), rng=1)
        return d.log_prob(first).sum()

    x = wrapped(dist.Normal(1.0, np.full((2, 1), 30.0))).sample((5,), rng=0).numpy()
    log_slope = np.log(4) - 2 * np.logaddexp(x, -x)
    value, slope = pg.value_and_grad(score)(1.0)
    assert_allclose(value, np.sum(stats.norm.logpdf(x, 1, 30) - log_slope))
    assert_allclose(slope, np.sum(2 * np.tanh(x) if method == "rsample" else (x - 1) / 900))


def test_a_detached_draw_stays_put_as_the_parameters_of_its_transform_move():
    def score(shift):
        parts = [transforms.AffineTransform(shift, 30.0), transforms.TanhTransform()]
        d = dist.TransformedDistribution(dist.Normal(0, 1), parts)
        return d.log_prob(d.sample((20,), rng=0)).sum()

    assert_allclose(pg.grad(score)(1.0), dist.Normal(0, 1).sample((20,), rng=0).sum() / 30)


@pytest.mark.parametrize("family", [dist.Gamma, dist.InverseGamma, lambda a: dist.Beta(a, a)])
def test_a_held_draw_has_one_gradient_whatever_follows_it(family):
    def score(a, stretched):
        d = family(a * np.ones(1))
        draws = d.expand((50,)).rsample(rng=0) if stretched else d.rsample((50,), rng=0)
        if stretched:
            d.rsample()
        return d.log_prob(draws).sum()

    assert_allclose(pg.grad(score)(1e-3, True), pg.grad(score)(1e-3, False))


def test_another_distribution_scores_a_draw_by_its_value():
    loc = pg.Tensor(np.zeros(2), requires_grad=True)
    first, second = (dist.MultivariateNormal(loc + shift, np.eye(2)) for shift in (0, 1))
    draw = first.rsample(rng=0)
    assert_allclose(second.log_prob(draw).detach(), stats.norm(1).logpdf(draw.detach()).sum())
    first.loc = second.loc
    assert first.log_prob(draw) == second.log_prob(draw)


def test_a_flow_with_no_inverse_scores_its_draws_in_one_pass():
    class Cubic(transforms.Transform):
        def call_with_log_jacobian(self, x):
            return x + x**3, np.log1p(3 * x**2)

    d, x = dist.TransformedDistribution(dist.Normal(), Cubic()), dist.Normal().sample((3,), rng=0).numpy()
    with pg.no_grad():
        assert_allclose(d.log_prob(d.rsample((3,), rng=0)), stats.norm.logpdf(x) - np.log1p(3 * x**2))


@pytest.mark.parametrize("d", [dist.Wishart(2.1, np.eye(3)), dist.InverseWishart(2.1, np.eye(3)), dist.LKJ(3, 0.05)])
def test_a_matrix_that_is_singular_to_rounding_has_a_score(d):
    assert np.isfinite(d.log_prob(d.sample((200,), rng=0))).all()
