"""The rows of the table for `probgrad.distributions.counts`."""

import numpy as np
from scipy import special, stats

import probgrad.distributions as dist
from tests.distributions.table import INFINITE, NO_COUNT, Case

SHARES = np.array([[0.2, 0.5, 0.3], [0.05, 0.15, 0.8]])
WEIGHTS = [{"probs": SHARES}, {"logits": [[0.0, 1.0, -1.0], [3.0, 3.0, 2.0]]}]


def chance(probs=None, logits=None):
    return special.expit(logits) if probs is None else probs


def shares(probs=None, logits=None):
    return special.softmax(logits) if probs is None else probs


def from_masses(masses):
    return stats.rv_discrete(values=(np.arange(len(masses)), masses))


def ordered_logistic(predictor, cutpoints):
    return from_masses(np.diff(special.expit(cutpoints - predictor), prepend=0, append=1))


def negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


CASES = [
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
        Case(dist.Categorical, given, lambda **p: from_masses(shares(**p)), outside=[3, 1e30, *NO_COUNT])
        for given in WEIGHTS
    ],
    Case(
        dist.OrderedLogistic,
        {"predictor": [[-1.0], [0.5]], "cutpoints": [[-1.0, 0.0, 2.0], [0.3, 0.4, 1.0]]},
        ordered_logistic,
        outside=[4, *NO_COUNT],
    ),
    Case(
        dist.Poisson,
        {"rate": [0.2, 4.0, 90.0]},
        lambda rate: stats.poisson(rate),
        outside=NO_COUNT,
        lacks=("entropy",),
    ),
    Case(
        dist.NegativeBinomial2,
        {"mean": [0.5, 20.0], "concentration": [[0.6], [15.0]]},
        negative_binomial,
        outside=NO_COUNT,
        lacks=("entropy",),
    ),
    Case(
        dist.GammaPoisson,
        {"concentration": [0.6, 15.0], "rate": 0.8, "exposure": [[1.0], [2.5]]},
        lambda concentration, rate, exposure: negative_binomial(concentration * exposure / rate, concentration),
        outside=NO_COUNT,
        lacks=("entropy",),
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
        dist.NegativeBinomial,
        {"total_count": 2.5, "logits": [-1.0, 2.0]},
        lambda total_count, logits: stats.nbinom(total_count, special.expit(-logits)),
        outside=NO_COUNT,
        lacks=("entropy",),
    ),
    Case(
        dist.DiscreteUniform,
        {},
        lambda low, high: stats.randint(low, high + 1),
        {"low": np.array([-3, 2]), "high": 3},
        outside=(-4, 4, 2.5, *INFINITE),
    ),
]
