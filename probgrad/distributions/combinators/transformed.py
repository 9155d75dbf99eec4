"""A distribution pushed through bijections."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.transforms import AffineTransform, ComposeTransform, Transform
from probgrad.ops.logic import where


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
        self._whole = whole = ComposeTransform(self.transforms)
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
        super().__init__(self.base_dist.batch_shape, shape[len(self.base_dist.batch_shape) :])
        self._last_draw: tuple[list[Tensor], bool] | None = None

    def __repr__(self) -> str:
        return f"TransformedDistribution({self.base_dist!r}, {self.transforms!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_draw": None}

    @property
    def support(self) -> Constraint:
        return self._whole.image(self.base_dist.support)

    @property
    def dtype(self) -> np.dtype:
        return self.base_dist.dtype

    def draw(self, sample_shape: Shape) -> Tensor:
        stages = [self.base_dist.draw(sample_shape)]
        for part in self._whole.parts:
            stages.append(part(stages[-1]))
        self._last_draw = stages, MODE.get().taping
        return stages[-1]

    def _score(self, stages: list[Tensor]) -> Tensor:
        base = self.base_dist.log_prob(stages[0])
        return where(base == -math.inf, base, base - self._whole.log_jacobian_along(stages, self.base_dist.event_dim))

    def log_prob(self, value: Any) -> Tensor:
        # A draw that has saturated cannot be inverted, so the latest is scored from what it was made of.
        last = self._last_draw
        if last is not None and last[0][-1] is value and last[1] == MODE.get().taping:
            return self._score(last[0])
        stages = [self._as_event(value)]
        for part in reversed(self._whole.parts):
            stages.insert(0, part.inv(stages[0]))
        return self.restrict(stages[-1], self._score(stages))

    def _either(self, if_increasing: Callable[[Any], Tensor], if_decreasing: Callable[[Any], Tensor], x: Any) -> Tensor:
        """A transform that decreases exchanges the tails."""
        if self.event_shape:
            raise self._lacks("cdf or quantiles for an event of several numbers")
        sign = self._whole.sign
        if isinstance(sign, Tensor):
            return where(sign > 0.0, if_increasing(x), if_decreasing(x))
        return if_increasing(x) if sign > 0 else if_decreasing(x)

    def _clamped(self, value: Any, inside: Tensor, below: float) -> Tensor:
        value, support = as_float(value), self.support
        low, high = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
        return where(value <= low, below, where(value >= high, 1.0 - below, inside))

    def cdf(self, value: Any) -> Tensor:
        return self._clamped(value, self._either(self.base_dist.cdf, self.base_dist.sf, self._whole.inv(value)), 0.0)

    def sf(self, value: Any) -> Tensor:
        return self._clamped(value, self._either(self.base_dist.sf, self.base_dist.cdf, self._whole.inv(value)), 1.0)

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
        return self._stretch("variance") ** 2 * self.base_dist.variance

    def entropy(self) -> Tensor:
        log_stretch = np.log(abs(np.broadcast_to(as_float(self._stretch("entropy")), self.shape())))
        return self.base_dist.entropy() + log_stretch.sum(tuple(range(-self.event_dim, 0)))
