"""Priors that pile their mass so near an edge of the support that a float cannot tell a value from the edge.

Half of a Beta(0.02, 0.02) lies within 1e-16 of 0 or 1. Scored at its rounded value it loses that mass. The three
families that are used in this way are scored from the unconstrained coordinate instead, which has all the digits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Beta, Chi2, Dirichlet, Gamma
from probgrad.distributions.distribution import ExpandedDistribution, Independent
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.transforms import StickBreakingTransform
from probgrad.ops.arithmetic import maximum
from probgrad.ops.checks import peek
from probgrad.ops.elementary import exp
from probgrad.special import expit, log_expit

LOWEST_LOG = -300.0  # of a value that is scored as it is
WIDEST_LOGIT = 18.0  # ... and of its logit, at which 1 - value still has half of its digits


def _beta(fn: Beta, logit: Tensor) -> tuple[Tensor, Tensor]:
    held = np.clip(logit, -WIDEST_LOGIT, WIDEST_LOGIT)
    towards_zero, towards_one = log_expit(logit) - log_expit(held), log_expit(-logit) - log_expit(-held)
    return expit(held), (fn.concentration1 - 1) * towards_zero + (fn.concentration0 - 1) * towards_one


def _from_logs(fn: Gamma | Dirichlet, logs: Tensor) -> tuple[Tensor, Tensor]:
    held = maximum(logs, LOWEST_LOG)
    return exp(held), (fn.concentration - 1) * (logs - held)


def _dirichlet(fn: Dirichlet, coordinates: Tensor) -> tuple[Tensor, Tensor]:
    return _from_logs(fn, StickBreakingTransform().log_shares(coordinates))


# Each gives a value held back from the edge, and what the log density gains from there to the true value.
_HOLDERS: dict[type, Callable[[Any, Tensor], tuple[Tensor, Tensor]]] = {
    Beta: _beta,
    Gamma: _from_logs,
    Chi2: _from_logs,
    Dirichlet: _dirichlet,
}


def _family(fn: Any) -> Any:
    while isinstance(fn, (ExpandedDistribution, Independent)):
        fn = fn.base_dist
    return fn


def least_concentration(fn: Any) -> float | None:
    """Below 1, the density of `fn` is infinite at an edge. None if it is not one of the families here."""
    family = _family(fn)
    if type(family) not in _HOLDERS:
        return None
    names = ("concentration1", "concentration0") if type(family) is Beta else ("concentration",)
    return min(float(np.min(peek(getattr(family, name)), initial=np.inf)) for name in names)


def log_prob_of_coordinates(fn: Any, coordinates: Tensor) -> Tensor:
    """`fn.log_prob` at the value that `coordinates` map to, however near the edge that is."""
    family = _family(fn)
    held, gain = _HOLDERS[type(family)](family, coordinates)
    return fn.log_prob(held) + sum_rightmost(gain, fn.event_dim)
