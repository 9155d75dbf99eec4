"""Closed-form divergences among the gamma's kin, and among counts."""

from typing import Any

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions.bounded import Exponential
from probgrad.distributions.categorical import Categorical, Multinomial, OneHotCategorical, Weighted
from probgrad.distributions.discrete import Bernoulli, Binomial, Geometric, Poisson, Trials, weighted
from probgrad.distributions.distribution import sum_rightmost
from probgrad.distributions.gamma import Beta, Dirichlet, Gamma, InverseGamma
from probgrad.distributions.kl import register_kl, unknown_divergence
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import require
from probgrad.ops.special import deviance, gammaln_rest, log_minus_digamma


def _at_equal_means(a: Tensor, b: Tensor) -> Tensor:
    """From a gamma of concentration a to one of concentration b and the same mean."""
    return gammaln_rest(b) - gammaln_rest(a) + (b - a) * log_minus_digamma(a)


def _between_gammas(a: Tensor, b: Tensor, rate_ratio: Tensor) -> Tensor:
    """The same for any means, given the second rate over the first. No term cancels at a huge concentration."""
    return _at_equal_means(a, b) + deviance(b, a * rate_ratio)


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    return _between_gammas(p.concentration, q.concentration, q.rate / p.rate)


@register_kl(Gamma, Exponential)
def _gamma_exponential(p: Gamma, q: Exponential) -> Tensor:
    return _between_gammas(p.concentration, as_float(1.0), q.rate / p.rate)


@register_kl(Exponential, Gamma)
def _exponential_gamma(p: Exponential, q: Gamma) -> Tensor:
    return _between_gammas(as_float(1.0), q.concentration, q.rate / p.rate)


# Independent gammas of one rate split into their shares and an independent total, so the divergences add up.
@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    a, b = p.concentration1 + p.concentration0, q.concentration1 + q.concentration0
    first = _between_gammas(p.concentration1, q.concentration1, b / a)
    return first + _between_gammas(p.concentration0, q.concentration0, b / a) - _at_equal_means(a, b)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = sum_rightmost(p.concentration, 1), sum_rightmost(q.concentration, 1)
    each = _between_gammas(p.concentration, q.concentration, (b / a)[..., None])
    return sum_rightmost(each, 1) - _at_equal_means(a, b)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return deviance(p.rate, q.rate)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Trials, q: Trials) -> Tensor:
    outcomes = zip(p._chances(), p._log_chances(), q._log_chances())
    success, failure = (weighted(chance, log_p, log_p - log_q) for chance, log_p, log_q in outcomes)
    return success + failure


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Weighted, q: Weighted) -> Tensor:
    if p.categories != q.categories:
        raise ValueError(f"kl_divergence: the numbers of categories differ, {p.categories} against {q.categories}.")
    log_p = p._log_probs()
    return sum_rightmost(weighted(p.probs, log_p, log_p - q._log_probs()), 1)


@register_kl(Binomial, Binomial)
@register_kl(Multinomial, Multinomial)
def _repeated(p: Any, q: Any) -> Tensor:
    require(p.total_count == q.total_count, lambda at: unknown_divergence(p, q))
    return chain(p.total_count, _trials(p, q) if isinstance(p, Binomial) else _choices(p, q))
