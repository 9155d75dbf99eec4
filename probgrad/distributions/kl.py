"""Kullback-Leibler divergences in closed form: the registry, and the rules that hold for any family."""

from collections.abc import Callable
from typing import Any, TypeVar

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent, MaskedDistribution
from probgrad.distributions.matrices import broadcast_shapes, sum_rightmost
from probgrad.ops.logic import where

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Any])
_RULES: dict[tuple[type, type], Callable[[Any, Any], Any]] = {}


def register_kl(p_family: type, q_family: type) -> Callable[[Rule], Rule]:
    """Decorate a function of `(p, q)` that gives their divergence. It serves subclasses too, failing a nearer rule."""

    def add(rule: Rule) -> Rule:
        _RULES[p_family, q_family] = rule
        return rule

    return add


def _nearest_rule(p_family: type, q_family: type) -> Callable[[Any, Any], Any] | None:
    return next((_RULES[p, q] for p in p_family.__mro__ for q in q_family.__mro__ if (p, q) in _RULES), None)


def unknown_divergence(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"No closed form is known for the divergence from {p!r} to {q!r}. "
        "Average p.log_prob(x) - q.log_prob(x) over draws of p, or add a rule with register_kl."
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q), the mean under `p` of log p - log q, for each member of their common batch.

    Raises `NotImplementedError` for a pair with no rule.
    """
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes differ, {p.event_shape} against {q.event_shape}.")
    batch_shape = broadcast_shapes(p.batch_shape, q.batch_shape)
    rule = _nearest_rule(type(p), type(q))
    if rule is None:
        raise unknown_divergence(p, q)
    return broadcast_to(as_float(rule(p, q)), batch_shape)


@register_kl(ExpandedDistribution, Distribution)
def _from_expanded(p: ExpandedDistribution, q: Distribution) -> Tensor:
    return kl_divergence(p.base_dist, q)


@register_kl(Distribution, ExpandedDistribution)
def _to_expanded(p: Distribution, q: ExpandedDistribution) -> Tensor:
    return kl_divergence(p, q.base_dist)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    shared = min(p.reinterpreted_batch_ndims, q.reinterpreted_batch_ndims)
    inner = [each.base_dist.to_event(each.reinterpreted_batch_ndims - shared) for each in (p, q)]
    return sum_rightmost(kl_divergence(*inner), shared)


@register_kl(MaskedDistribution, MaskedDistribution)
def _masked(p: MaskedDistribution, q: MaskedDistribution) -> Tensor:
    return where(p.keep & q.keep, kl_divergence(p.base_dist, q.base_dist), 0.0)
