"""The rows of the table for `probgrad.distributions.combinators`."""

from types import SimpleNamespace

import numpy as np
from scipy import optimize, special, stats

import probgrad.distributions as dist
from probgrad.distributions import constraints, transforms
from tests.distributions.counts.cases import chance, from_masses, negative_binomial
from tests.distributions.multivariate.cases import FACTORS, LOCS, from_factor, gaussian
from tests.distributions.table import INFINITE, LOC_SCALE, NEGATIVE, NO_COUNT, POSITIVE, SCALE, Case


def mixture(logits, loc, scale):
    return dist.MixtureSameFamily(dist.Categorical(logits=logits), dist.Normal(loc, scale))


def mixture_reference(logits, loc, scale):
    weights, parts = special.softmax(logits), stats.norm(loc, scale)
    return SimpleNamespace(
        logpdf=lambda x: np.log(weights @ parts.pdf(x)),
        cdf=lambda x: parts.cdf(np.expand_dims(x, -1)) @ weights,
        mean=weights @ loc,
        var=weights @ (scale**2 + loc**2) - (weights @ loc) ** 2,
    )


def vector_mixture(probs, loc):
    return dist.MixtureSameFamily(dist.Categorical(probs), dist.Normal(loc, 1).to_event(1))


def vector_mixture_reference(probs, loc):
    def rvs(size, random_state):
        return random_state.normal(loc[random_state.choice(len(probs), size, p=probs)])

    return SimpleNamespace(logpdf=lambda x: np.log(probs @ stats.norm(loc).pdf(x).prod(-1)), rvs=rvs, mean=probs @ loc)


def shifted_log_normal(scale, shift):
    parts = [transforms.ExpTransform(), transforms.AffineTransform(shift, 2.0)]
    return dist.TransformedDistribution(dist.Normal(0, scale), parts)


def reflected_gumbel(loc, scale):
    return dist.TransformedDistribution(dist.Gumbel(0, scale), transforms.AffineTransform(loc, -1.0))


def correlated(loc, scale_tril):
    base = dist.Normal(np.zeros(3, loc.dtype), 1)
    return dist.TransformedDistribution(base, transforms.LowerCholeskyAffine(loc, scale_tril))


def diagonal_normal(loc, scale):
    return dist.Normal(loc, scale[..., None]).expand((2, 3)).to_event(1)


def stretched_normal(loc):
    return dist.Normal(loc, 1).expand((2, 2, 2))


def inflated(base, gate=None, gate_logits=None):
    counts, gate = np.arange(400), chance(gate, gate_logits)
    return from_masses(gate * (counts == 0) + (1 - gate) * base.pmf(counts))


def inflated_binomial(probs, gate):
    return dist.ZeroInflatedDistribution(dist.Binomial(6, probs), gate=gate)


MOMENTS = ("mean", "variance", "entropy")


def cut(exact, low=-np.inf, high=np.inf):
    under, kept = exact.cdf(low), exact.cdf(high) - exact.cdf(low)
    return SimpleNamespace(
        logpdf=lambda x: exact.logpdf(x) - np.log(kept),
        cdf=lambda x: (exact.cdf(np.clip(x, low, high)) - under) / kept,
        ppf=lambda q: exact.ppf(under + kept * np.where(abs(q - 0.5) <= 0.5, q, np.nan)),
    )


def with_quantiles(reference, low=-np.inf, high=np.inf):
    def quantile(q):
        if not 0 < q < 1:
            return {0: low, 1: high}.get(q, np.nan)
        return optimize.brentq(lambda x: reference.cdf(x) - q, -100, 100, xtol=1e-16)

    return SimpleNamespace(**vars(reference), ppf=lambda levels: np.array([quantile(q) for q in levels]))


def truncated_log_normal(scale, high):
    return dist.TruncatedDistribution(dist.LogNormal(0, scale), 0.5, high)


def truncated_poisson(rate):
    return dist.TruncatedDistribution(dist.Poisson(rate), 2, 6)


def only(exact, low, high):
    masses = np.where(np.arange(high + 1) >= low, exact.pmf(np.arange(high + 1)), 0)
    return stats.rv_discrete(values=(np.arange(low, high + 1), masses[low:] / masses.sum()))


def folded_normal(loc, scale):
    return dist.FoldedDistribution(dist.Normal(loc, scale))


def normal_or_exponential(probs, loc, rate):
    return dist.MixtureGeneral(dist.Categorical(probs), [dist.Normal(loc), dist.Exponential(rate)])


def normal_or_exponential_reference(probs, loc, rate):
    parts = stats.norm(loc), stats.expon(scale=1 / rate)

    def averaged(method):
        return lambda *x: sum(weight * getattr(part, method)(*x) for weight, part in zip(probs, parts))

    return with_quantiles(
        SimpleNamespace(logpdf=lambda x: np.log(averaged("pdf")(x)), cdf=averaged("cdf"), mean=averaged("mean"))
    )


def relaxed(temperature, logits):
    odds = stats.logistic(logits / temperature, 1 / temperature)
    return SimpleNamespace(
        logpdf=lambda x: odds.logpdf(special.logit(x)) - np.log(x * (1 - x)),
        cdf=lambda x: odds.cdf(special.logit(np.clip(x, 0, 1))),
        ppf=lambda q: special.expit(odds.ppf(q)),
    )


CASES = [
    Case(
        mixture,
        {"logits": [[0.5, -1.0, 2.0], [0.0, 0.0, 0.0]], "loc": [-2.0, 0.0, 3.0], "scale": [0.5, 1.0, 2.0]},
        lambda **parameters: with_quantiles(mixture_reference(**parameters)),
        outside=INFINITE,
        domains={
            "logits": constraints.real_vector,
            "loc": constraints.real_vector,
            "scale": constraints.independent(POSITIVE, 1),
        },
        lacks=("entropy",),
    ),
    Case(
        vector_mixture,
        {"probs": [[0.3, 0.7], [0.9, 0.1]], "loc": 2 * LOCS},
        vector_mixture_reference,
        domains={"probs": constraints.simplex, "loc": constraints.real_matrix},
        lacks=("entropy",),
    ),
    Case(
        shifted_log_normal,
        {"scale": 0.5, "shift": [1.0, 2.0]},
        lambda scale, shift: stats.lognorm(scale, shift, 2.0),
        outside=(0.5, 1.0, *NEGATIVE),
        domains={"scale": POSITIVE},
        lacks=("mean", "variance", "entropy"),
    ),
    Case(reflected_gumbel, LOC_SCALE, stats.gumbel_l, outside=INFINITE, domains={"scale": POSITIVE}),
    Case(
        correlated,
        {"loc": LOCS[0], "scale_tril": FACTORS},
        from_factor,
        domains={"loc": constraints.real_vector, "scale_tril": constraints.lower_cholesky},
        lacks=("mean", "variance", "entropy"),
    ),
    Case(
        diagonal_normal,
        {"loc": LOCS[0], **SCALE},
        lambda loc, scale: gaussian(loc, scale**2 * np.eye(3)),
        domains={"loc": constraints.real_vector, "scale": POSITIVE},
    ),
    Case(stretched_normal, {"loc": [[-3.0], [3.0]]}, stats.norm),
    Case(
        dist.ZeroInflatedPoisson,
        {"gate": [0.1, 0.6], "rate": [[0.7], [6.0]]},
        lambda gate, rate: inflated(stats.poisson(rate), gate),
        outside=NO_COUNT,
        domains={"rate": constraints.nonnegative},
        lacks=("entropy",),
    ),
    Case(
        dist.ZeroInflatedNegativeBinomial2,
        {"mean": [0.7, 6.0], "concentration": 2.0, "gate_logits": [[-2.0], [0.0]]},
        lambda mean, concentration, gate_logits: inflated(negative_binomial(mean, concentration), None, gate_logits),
        outside=NO_COUNT,
        domains={"mean": constraints.nonnegative, "concentration": constraints.positive},
        lacks=("entropy",),
    ),
    Case(
        inflated_binomial,
        {"probs": [0.3, 0.9], "gate": 0.25},
        lambda probs, gate: inflated(stats.binom(6, probs), gate),
        outside=[7, *NO_COUNT],
        domains={"probs": constraints.unit_interval},
        lacks=("entropy",),
    ),
    Case(
        truncated_log_normal,
        {"scale": [0.7, 4.0], "high": 3.0},
        lambda scale, high: cut(stats.lognorm(scale), 0.5, high),
        outside=(0.4, 3.1, *NEGATIVE),
        domains={"scale": POSITIVE},
        lacks=MOMENTS,
    ),
    Case(
        truncated_poisson,
        {"rate": [0.5, 7.0]},
        lambda rate: only(stats.poisson(rate), 2, 6),
        outside=(1, 7, 2.5),
        domains={"rate": POSITIVE},
        lacks=MOMENTS,
    ),
    Case(
        folded_normal,
        {"loc": [0.5, -3.0], "scale": 1.5},
        lambda loc, scale: with_quantiles(
            SimpleNamespace(
                logpdf=stats.foldnorm(abs(loc) / scale, 0, scale).logpdf,
                cdf=stats.foldnorm(abs(loc) / scale, 0, scale).cdf,
            ),
            0.0,
        ),
        outside=NEGATIVE,
        domains={"scale": POSITIVE},
        lacks=MOMENTS,
    ),
    Case(
        dist.HurdlePoisson,
        {"gate": 0.3, "rate": [0.2, 6.0]},
        lambda gate, rate: from_masses(np.append(gate, (1 - gate) * only(stats.poisson(rate), 1, 50).pk)),
        outside=NO_COUNT,
        domains={"rate": POSITIVE},
        lacks=("entropy",),
    ),
    Case(
        normal_or_exponential,
        {"probs": [0.3, 0.7], "loc": [-2.0, 1.0], "rate": 0.5},
        normal_or_exponential_reference,
        outside=INFINITE,
        domains={"probs": constraints.simplex, "rate": POSITIVE},
        lacks=("entropy",),
    ),
    Case(
        dist.RelaxedBernoulli,
        {"temperature": [0.7, 2.0], "logits": 0.5},
        relaxed,
        outside=(1.1, *NEGATIVE),
        lacks=MOMENTS,
    ),
]
