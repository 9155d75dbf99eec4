"""Rows for the gamma's kin and for the discrete families."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

import probgrad.distributions as dist
from probgrad.distributions import constraints
from tests.distributions.table import Case

NO_COUNT = [-1.0, 0.5, np.inf, -np.inf]
NOT_POSITIVE = [-1e-300, -2.0, np.inf, -np.inf]
SHARES = np.array([[0.2, 0.5, 0.3], [0.05, 0.15, 0.8]])
NOT_SEVEN = [[1, 2, 3], [8, -1, 0], [3.5, 3.5, 0], [np.inf, 0, 0]]


def chance(probs=None, logits=None):
    return special.expit(logits) if probs is None else probs


def shares(probs=None, logits=None):
    return special.softmax(logits) if probs is None else probs


def from_masses(masses):
    return stats.rv_discrete(values=(np.arange(len(masses)), masses))


def multinomial(total_count=1, **weights):
    exact = stats.multinomial(total_count, shares(**weights))
    return SimpleNamespace(logpmf=exact.logpmf, mean=exact.mean, var=np.diag(exact.cov()), entropy=exact.entropy)


def ordered_logistic(predictor, cutpoints):
    return from_masses(np.diff(special.expit(cutpoints - predictor), prepend=0, append=1))


def negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


def inflated(base, gate=None, gate_logits=None):
    counts, gate = np.arange(400), chance(gate, gate_logits)
    return from_masses(gate * (counts == 0) + (1 - gate) * base.pmf(counts))


def inflated_binomial(probs, gate):
    return dist.ZeroInflatedDistribution(dist.Binomial(6, probs), gate=gate)


def dirichlet(concentration):
    exact = stats.dirichlet(concentration)
    return SimpleNamespace(**{name: getattr(exact, name) for name in ("logpdf", "mean", "var", "entropy", "rvs")})


CASES = [
    Case(
        dist.Gamma,
        {"concentration": [0.3, 1.0, 40.0], "rate": [[0.5], [3.0]]},
        lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
        outside=NOT_POSITIVE,
    ),
    Case(dist.Chi2, {"df": [1.0, 7.5]}, stats.chi2, outside=NOT_POSITIVE),
    Case(
        dist.InverseGamma,
        {"concentration": [0.7, 1.5, 12.0], "rate": 2.0},
        lambda concentration, rate: stats.invgamma(concentration, scale=rate),
        outside=[0.0, *NOT_POSITIVE],
    ),
    Case(
        dist.Beta,
        {"concentration1": [0.5, 1.0, 30.0], "concentration0": [[0.8], [4.0]]},
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
        outside=[-1e-300, 1.01, np.inf],
    ),
    Case(
        dist.Dirichlet,
        {"concentration": [[0.6, 1.0, 2.0], [30.0, 4.0, 9.0]]},
        dirichlet,
        outside=[[0.5, 0.6, -0.1], [0.2, 0.2, 0.2], [np.inf, 0.5, 0.5]],
    ),
    Case(dist.StudentT, {"df": [1.5, 9.0, 60.0], "loc": 0.4, "scale": [[0.5], [2.0]]}, stats.t, outside=[np.inf]),
    *[
        row
        for given in [{"probs": [0.1, 0.5, 0.93]}, {"logits": [-2.0, 0.0, 3.0]}]
        for row in [
            Case(dist.Bernoulli, given, lambda **p: stats.bernoulli(chance(**p)), outside=[2, *NO_COUNT]),
            Case(dist.Geometric, given, lambda **p: stats.geom(chance(**p), loc=-1), outside=NO_COUNT),
            Case(
                dist.Binomial,
                given,
                lambda total_count, **p: stats.binom(total_count, chance(**p)),
                fixed={"total_count": np.array([[4], [150]])},
                outside=[151, *NO_COUNT],
            ),
        ]
    ],
    *[
        row
        for given in [{"probs": SHARES}, {"logits": [[0.0, 1.0, -1.0], [3.0, 3.0, 2.0]]}]
        for row in [
            Case(dist.Categorical, given, lambda **p: from_masses(shares(**p)), outside=[3, 1e30, *NO_COUNT]),
            Case(dist.OneHotCategorical, given, multinomial, outside=[[0, 0, 0], [1, 1, 0], [0.5, 0.5, 0]]),
            Case(dist.Multinomial, given, multinomial, fixed={"total_count": 7}, outside=NOT_SEVEN),
        ]
    ],
    Case(
        dist.OrderedLogistic,
        {"predictor": [[-1.0], [0.5]], "cutpoints": [[-1.0, 0.0, 2.0], [0.3, 0.4, 1.0]]},
        ordered_logistic,
        outside=[4, *NO_COUNT],
    ),
    Case(dist.Poisson, {"rate": [0.2, 4.0, 90.0]}, lambda rate: stats.poisson(rate), outside=NO_COUNT),
    Case(
        dist.NegativeBinomial2,
        {"mean": [0.5, 20.0], "concentration": [[0.6], [15.0]]},
        negative_binomial,
        outside=NO_COUNT,
    ),
    Case(
        dist.GammaPoisson,
        {"concentration": [0.6, 15.0], "rate": 0.8, "exposure": [[1.0], [2.5]]},
        lambda concentration, rate, exposure: negative_binomial(concentration * exposure / rate, concentration),
        outside=NO_COUNT,
    ),
    Case(
        dist.BetaBinomial,
        {"concentration1": [0.4, 12.0], "concentration0": 2.0},
        lambda concentration1, concentration0, total_count: stats.betabinom(
            total_count, concentration1, concentration0
        ),
        fixed={"total_count": np.array([[3], [25]])},
        outside=[26, *NO_COUNT],
    ),
    Case(
        dist.DirichletMultinomial,
        {"concentration": [[0.6, 1.0, 2.0], [30.0, 4.0, 9.0]]},
        lambda concentration, total_count: stats.dirichlet_multinomial(concentration, total_count),
        fixed={"total_count": 7},
        outside=NOT_SEVEN,
    ),
    Case(
        dist.ZeroInflatedPoisson,
        {"gate": [0.1, 0.6], "rate": [[0.7], [6.0]]},
        lambda gate, rate: inflated(stats.poisson(rate), gate),
        outside=NO_COUNT,
        domains={"rate": constraints.nonnegative},
    ),
    Case(
        dist.ZeroInflatedNegativeBinomial2,
        {"mean": [0.7, 6.0], "concentration": 2.0, "gate_logits": [[-2.0], [0.0]]},
        lambda mean, concentration, gate_logits: inflated(negative_binomial(mean, concentration), None, gate_logits),
        outside=NO_COUNT,
        domains={"mean": constraints.nonnegative, "concentration": constraints.positive},
    ),
    Case(
        inflated_binomial,
        {"probs": [0.3, 0.9], "gate": 0.25},
        lambda probs, gate: inflated(stats.binom(6, probs), gate),
        outside=[7, *NO_COUNT],
        domains={"probs": constraints.unit_interval},
    ),
]
