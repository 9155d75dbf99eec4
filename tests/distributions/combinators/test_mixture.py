"""Mixtures whose weights or components vanish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist


def test_mixture_weights_are_normalised_and_may_be_zero():
    def score(loc, **weights):
        return dist.MixtureSameFamily(dist.Categorical(**weights), dist.Normal(loc, 1)).log_prob(0.0)

    loc = np.array([-1.0, 2.0])
    assert_allclose(score(loc, logits=[2.0, 3.0]), -2.258123236542789)
    for name, weights in [("probs", [0.0, 1.0]), ("logits", [-np.inf, 1.0])]:
        both = pg.value_and_grad(lambda loc, w, name=name: score(loc, **{name: w}), argnums=(0, 1))
        value, (by_loc, by_weights) = both(loc, np.array(weights))
        assert_allclose(value, -2.9189385332046727)
        assert_allclose(by_loc, [0, -2])
        assert np.isfinite(by_weights).all()


def test_a_component_that_excludes_the_value_leaves_the_gradient_finite():
    def uniforms(high):
        return dist.MixtureSameFamily(dist.Categorical([0.5, 0.5]), dist.Uniform(0, high))

    assert_allclose(pg.grad(lambda high: uniforms(high).log_prob(1.5))(np.array([1.0, 2.0])), [0, -0.5])
    assert uniforms([1, 2]).support.check([1.5, 2.5]).tolist() == [True, False]
    assert uniforms([1, 2]).log_prob(2.5) == -np.inf


@pytest.mark.parametrize("mixing", [lambda w: dist.Categorical(np.stack([w, 1 - w])), lambda w: dist.Bernoulli(1 - w)])
def test_a_weight_of_zero_has_its_slope(mixing):
    def mixture(w):
        return dist.MixtureSameFamily(mixing(w), dist.Normal([-1.0, 2.0], 1))

    assert_allclose(pg.grad(lambda w: mixture(w).log_prob(0.0))(0.0), np.expm1(1.5))
    assert_allclose(pg.grad(lambda w: mixture(w).mean)(0.0), -3)
    assert_allclose(mixture(0.0).log_prob(-1e3), stats.norm(2).logpdf(-1e3))


@pytest.mark.parametrize(
    ("first", "at_zero", "at_half"),
    [
        (dist.Delta(0.0), 1.0, 0.0),
        (dist.Poisson(1.0), np.exp(-1.0), 0.0),
        (dist.HurdleGamma(0.4, 2.0), 0.4, 0.6 * stats.gamma(2).pdf(0.5)),
        (dist.MixtureGeneral(dist.Bernoulli(0.6), [dist.Delta(0.0), dist.Normal()]), 0.4, 0.6 * stats.norm.pdf(0.5)),
        (dist.MixtureSameFamily(dist.Bernoulli(0.5), dist.HurdleGamma([0.2, 0.6], 1.0)), 0.4, 0.6 * np.exp(-0.5)),
    ],
)
def test_a_density_adds_nothing_to_a_point_mass(first, at_zero, at_half):
    def chances(weight):
        mixture = dist.MixtureGeneral(dist.Bernoulli(1 - weight), [first, dist.Normal()])
        return np.exp(mixture.log_prob(np.array([0.0, 0.5])))

    density = stats.norm.pdf(0.5)
    assert_allclose(chances(0.3), [0.3 * at_zero, 0.3 * at_half + 0.7 * density])
    assert_allclose(pg.jacobian(chances)(0.3), [at_zero, at_half - density])
