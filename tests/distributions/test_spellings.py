"""NumPyro's other names take their arguments in its order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad.distributions as dist

BASE = dist.Poisson(2.0)
PAIRS = {
    "BernoulliProbs": ((0.3,), dist.Bernoulli(0.3)),
    "BernoulliLogits": ((0.3,), dist.Bernoulli(logits=0.3)),
    "BinomialProbs": ((0.3, 5), dist.Binomial(5, 0.3)),
    "BinomialLogits": ((0.3, 5), dist.Binomial(5, logits=0.3)),
    "CategoricalProbs": (([0.3, 0.7],), dist.Categorical([0.3, 0.7])),
    "CategoricalLogits": (([0.3, 0.7],), dist.Categorical(logits=[0.3, 0.7])),
    "GeometricProbs": ((0.3,), dist.Geometric(0.3)),
    "GeometricLogits": ((0.3,), dist.Geometric(logits=0.3)),
    "MultinomialProbs": (([0.3, 0.7], 5), dist.Multinomial(5, [0.3, 0.7])),
    "MultinomialLogits": (([0.3, 0.7], 5), dist.Multinomial(5, logits=[0.3, 0.7])),
    "NegativeBinomialProbs": ((3, 0.25), dist.NegativeBinomial2(1, 3)),
    "NegativeBinomialLogits": ((3, np.log(2)), dist.NegativeBinomial2(6, 3)),
    "RelaxedBernoulliLogits": ((2, 0.0), dist.RelaxedBernoulli(2, 0.5)),
    "ZeroInflatedProbs": ((BASE, 0.3), dist.ZeroInflatedPoisson(0.3, 2)),
    "ZeroInflatedLogits": ((BASE, 0.0), dist.ZeroInflatedPoisson(0.5, 2)),
    "HurdleProbs": ((BASE, 0.3), dist.HurdlePoisson(0.3, 2)),
    "HurdleLogits": ((BASE, 0.0), dist.HurdlePoisson(0.5, 2)),
    "LeftTruncatedDistribution": ((dist.Normal(),), dist.HalfNormal()),
    "RightTruncatedDistribution": ((dist.Normal(), 1), dist.TruncatedNormal(high=1)),
    "TwoSidedTruncatedDistribution": ((dist.Normal(), 1, 2), dist.TruncatedNormal(low=1, high=2)),
    "TruncatedCauchy": ((1, 2), dist.Cauchy(1, 2)),
    "TruncatedGamma": ((2, 3), dist.Gamma(2, 3)),
    "Mixture": ((dist.Bernoulli(0.3), [BASE, BASE]), BASE),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_spelling_is_its_family(name):
    arguments, same = PAIRS[name]
    values = same.sample((10,), rng=0)
    assert_allclose(getattr(dist, name)(*arguments).log_prob(values), same.log_prob(values))


def test_every_spelling_is_here():
    assert {
        name for name in dist.__all__ if getattr(getattr(dist, name), "__module__", "").endswith("spellings")
    } == set(PAIRS)
