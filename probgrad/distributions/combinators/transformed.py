"""A distribution pushed through bijections."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor, is_taped
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint, Interval
from probgrad.distributions.distribution import Distribution, core_of, linear_moment
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.distributions.parameters import require_regular
from probgrad.distributions.transforms import AffineTransform, ComposeTransform, Transform
from probgrad.distributions.transforms.base import IdentityTransform
from probgrad.distributions.transforms.compose import steps_from
from probgrad.ops.checks import peek
from probgrad.ops.logic import where


def _support_of(base: Distribution) -> Constraint:
    """To a transform, an angle is a number in an interval."""
    support = base.support
    if constraints.entrywise(support) is constraints.circular:
        return constraints.independent(constraints.interval(-math.pi, math.pi), support.event_dim)
    return support


def _fits(subset: Constraint, domain: Constraint) -> bool:
    """False if `subset` certainly reaches outside `domain`, or has other dimensions."""
    subset, domain = constraints.entrywise(subset), constraints.entrywise(domain)
    if subset._free_entries is not domain._free_entries and (subset._free_entries or isinstance(subset, Interval)):
        return False
    if not (isinstance(subset, Interval) and isinstance(domain, Interval)):
        return True
    low, high, floor, ceiling = (
        peek(as_float(bound)) for each in (subset, domain) for bound in (each.lower_bound, each.upper_bound)
    )
    return not (np.any(low < floor) or np.any(high > ceiling))


def _warn_if_outside_a_domain(base: Distribution, steps: Sequence[Transform]) -> None:
    """A warning and not an error, since a base such as Normal(100, 1) is positive for every practical purpose."""
    subset = _support_of(base)
    for position, step in enumerate(steps):
        is_plain = (constraints.entrywise(each.domain) is constraints.real for each in steps[position:])
        if not constraints.entrywise(subset)._free_entries and all(is_plain):
            return
        if type(step) is not IdentityTransform and not _fits(subset, step.domain):
            warn_of(
                f"TransformedDistribution: {type(step).__name__} has the domain {step.domain!r}, which does not match "
                f"the support that it is given by {type(core_of(base)).__name__}. Draws and log_prob will disagree. "
                "Truncate the base to that domain, or choose a transform of its whole support.",
                UserWarning,
            )
            return
        subset = step.image(subset)


def _forward(step: Transform, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """A step's result, with its log-Jacobian if the step finds the two together. A draw may never be scored."""
    if type(step).call_with_log_jacobian is Transform.call_with_log_jacobian:
        return step(x), None
    return step.call_with_log_jacobian(x)


class TransformedDistribution(Distribution):
    """The distribution of a draw from `base_distribution` after `transforms`, one or a list, applied in order.

    `cdf` and `icdf` need transforms of single numbers; `mean`, `variance` and `entropy` need affine ones.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise TypeError(f"TransformedDistribution takes a Transform or a list of them, not {transforms!r}.")
        if base_distribution.is_discrete:
            raise ValueError(f"TransformedDistribution needs a continuous base, and {base_distribution!r} is discrete.")
        require_regular(self, base_distribution)
        self._whole = whole = ComposeTransform(steps_from(base_distribution.support, self.transforms))
        _warn_if_outside_a_domain(base_distribution, whole._steps)
        event_dim = max(whole.domain.event_dim, base_distribution.event_dim)
        if len(base_distribution.shape()) < event_dim:
            raise ValueError(
                f"{transforms!r} acts on {event_dim} axes, but {base_distribution!r} has shape "
                f"{base_distribution.shape()}. Expand it first."
            )
        # A transform's parameters may add to the batch, and each new member needs a draw of its own.
        shape = whole.forward_shape(base_distribution.shape())
        base_shape = whole.inverse_shape(shape)
        base = base_distribution.expand(base_shape[: len(base_shape) - base_distribution.event_dim])
        if base.shape() != base_shape:
            raise ValueError(f"{transforms!r} would stretch the event shape {base.event_shape} of {base!r}.")
        self.base_dist = base.to_event(event_dim - base.event_dim)
        self.has_rsample = base.has_rsample
        super().__init__(
            self.base_dist.batch_shape, shape[len(self.base_dist.batch_shape) :], validate_args=validate_args
        )

    def __repr__(self) -> str:
        return f"TransformedDistribution({self.base_dist!r}, {self.transforms!r})"

    @property
    def support(self) -> Constraint:
        return self._whole.image(_support_of(self.base_dist))

    @property
    def dtype(self) -> np.dtype:
        return self.base_dist.dtype

    def draw(self, sample_shape: Shape) -> Tensor:
        value = start = self.base_dist.draw(sample_shape)
        intermediates = []  # for each step, its input and its log-Jacobian
        for step in self._whole._steps:
            result, term = _forward(step, value)
            intermediates += [value, term]
            value = result
        return value if value is start else made_from(self, value, *intermediates)

    def log_prob(self, value: Any) -> Tensor:
        # A draw that has saturated cannot be inverted, and nor can some flows, so a draw is scored from what it was
        # made of. If it is detached, the input of a step with parameters must move with them, and so is inverted.
        drawn = list(intermediates_of(self, value) or ())
        y = value = self._as_event(value)
        is_pathwise, terms = is_taped(value) or not MODE.get().taping, []
        for step in reversed(self._whole._steps):
            term, x = (drawn.pop(), drawn.pop()) if drawn else (None, None)
            if x is None or (not is_pathwise and (is_taped(y) or is_taped(step(x)))):
                term, x = None, step.inv(y)
            terms.append(step.log_abs_det_jacobian(x, y) if term is None else term)
            y = x
        base = self.base_dist.log_prob(y)
        score = where(base == -math.inf, base, base - self._whole._total(terms[::-1], self.base_dist.event_dim))
        return self.restrict(value, score) if intermediates_of(self, value) is None else score

    def _either(self, if_increasing: Callable[[Any], Tensor], if_decreasing: Callable[[Any], Tensor], x: Any) -> Tensor:
        """A transform that decreases exchanges the tails."""
        if self.event_shape:
            raise self._lacks("cdf or quantiles for an event of several numbers")
        sign = self._whole.sign
        if isinstance(sign, Tensor):
            return where(sign > 0.0, if_increasing(x), if_decreasing(x))
        return if_increasing(x) if sign > 0 else if_decreasing(x)

    def _tail(self, value: Any, same: str, opposite: str, at_low: float, at_high: float) -> Tensor:
        """The base's method `same`, or `opposite` where the transform decreases; and its limits beyond the support."""
        inside = self._either(getattr(self.base_dist, same), getattr(self.base_dist, opposite), self._whole.inv(value))
        value, (low, high) = as_float(value), constraints.bounds(self.support)
        return where(value <= low, at_low, where(value >= high, at_high, inside))

    def cdf(self, value: Any) -> Tensor:
        return self._tail(value, "cdf", "sf", 0.0, 1.0)

    def sf(self, value: Any) -> Tensor:
        return self._tail(value, "sf", "cdf", 1.0, 0.0)

    def log_cdf(self, value: Any) -> Tensor:
        return self._tail(value, "log_cdf", "log_sf", -math.inf, 0.0)

    def log_sf(self, value: Any) -> Tensor:
        return self._tail(value, "log_sf", "log_cdf", 0.0, -math.inf)

    def icdf(self, q: Any) -> Tensor:
        return self._whole(self._either(self.base_dist.icdf, self.base_dist.isf, q))

    def isf(self, q: Any) -> Tensor:
        return self._whole(self._either(self.base_dist.isf, self.base_dist.icdf, q))

    def _stretch(self, wanted: str) -> Any:
        """The overall scale, if every transform is affine."""
        if not all(isinstance(part, AffineTransform) for part in self.transforms):
            raise self._lacks(f"{wanted} in closed form, unless its transforms are affine")
        return math.prod(part.scale for part in self.transforms)  # type: ignore[attr-defined]

    @property
    def mean(self) -> Tensor:
        self._stretch("mean")
        return self._whole(self.base_dist.mean)

    @property
    def variance(self) -> Tensor:
        return self._stretch("variance") ** 2 * linear_moment(self.base_dist, "variance")

    def entropy(self) -> Tensor:
        self._stretch("entropy")
        anywhere = as_tensor(np.zeros(self.shape(), self.dtype))  # an affine map has one Jacobian everywhere
        terms = [step.log_abs_det_jacobian(anywhere, anywhere) for step in self._whole._steps]
        return self.base_dist.entropy() + self._whole._total(terms, self.event_dim)
