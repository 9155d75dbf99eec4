"""One site of a scan's body: the stacked site that the handlers outside see, and its counterpart in each step."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import core_of
from probgrad.distributions.intermediates import made_from, origin_of
from probgrad.inputs import MaskedTensor, as_data
from probgrad.model.chains import MarkedAxes
from probgrad.model.observations import ShapeError, kept_entries
from probgrad.model.plate import open_plates
from probgrad.model.primitives import complete_sample, draw, restore_prior
from probgrad.model.site import Loop, Site, Stepwise, derive, send_back, send_out
from probgrad.model.stacked import Stacked, parts_of, support_is_pending, tensors_of, time_into_batch
from probgrad.model.wrappers import expanded, rewrapped
from probgrad.ops.logic import where
from probgrad.ops.shape import concatenate

Varies = Callable[[Tensor], bool]

# The value of a stacked site whose steps have values of their own, from `obs=` or from a handler inside the body.
_OWN = Stepwise(lambda step: step.value, ())


class LoopSite:
    """A site of a scan. It is made in the first, trial run of the body, and at once shown to the handlers outside.

    Attributes:
        site: The stacked site.
        given: What the handlers gave it, as tensors with a row for each step.
    """

    def __init__(self, step: Site, loop: Loop, axes: MarkedAxes, varies: Varies, outside: Context) -> None:
        self.axes, self.length, self.reverse = axes, loop.length, loop.reverse
        self.site = site = replace(step, infer=dict(step.infer), kwargs={}, scale=None, returned=None, stop=False)
        site.value, site.loop = None if step.value is None else _OWN, loop
        self.pending: Stacked | None = None
        if step.type == "sample":
            bounds_vary = support_is_pending(step.fn) or any(map(varies, tensors_of(step.fn.support)))
            site.fn = self.pending = Stacked(step.fn, (loop.length, *self._batch_shape(step)), bounds_vary)
        self.reached = outside.run(send_out, site)

        self.given: dict[str, Any] = {}
        self.compute: Callable[..., Any] | None = None  # a step's value, from its site and the rows of given["inputs"]
        self.latest, self.support = step, None  # the site of the latest step, and its support
        self.holes: dict[int, Tensor] = {}  # those of their tensors that differ between steps, by position
        self.scale_varies = False
        self.outline: list[Any] | None = None  # what all the steps must have in common
        if site.type == "sample":
            self._check_batch()
            if site.value is None and not self._is_stacked:
                outside.run(complete_sample, site)
        if isinstance(site.value, Stepwise):
            self.compute, self.given["inputs"] = site.value.compute, list(site.value.inputs)
        elif site.value is not None:
            self._take_value(as_data(site.value))
        if site.returned is not None:
            self.given["returned"] = self._stack_of(as_tensor(site.returned), "replacement")

    @property
    def _is_stacked(self) -> bool:
        """Whether the site still has the steps' distributions, and not another that a handler put in their place."""
        return self.pending is not None and core_of(self.site.fn) is self.pending

    def _batch_shape(self, step: Site) -> Shape:
        """A step's batch shape, with an axis for each plate and each axis of its data: time goes left of all."""
        shape = self.axes.ordinary(step.fn.batch_shape)
        ranks = [-frame.dim for frame in (*step.cond_indep_stack, *(each.frame for each in open_plates()))]
        if step.is_observed and not isinstance(step.value, Stepwise):
            ranks.append(len(self.axes.ordinary(np.shape(as_data(step.value))[: -step.fn.event_dim or None])))
        return (1,) * (max(ranks, default=0) - len(shape)) + shape

    def _check_batch(self) -> None:
        assert self.pending is not None
        own, now = self.pending.batch_shape, self.site.fn.batch_shape
        if self._is_stacked and (len(now) != len(own) or now[0] != own[0]):
            raise ShapeError(
                f"Site {self.site.name!r} has batch shape {own}, with the steps of its scan first, but a mask outside "
                f"the scan makes that {now}."
            )

    def _stack_of(self, value: Any, what: str, may_be_short: bool = False) -> Any:
        """A handler's value, checked to have a row for each step. A single number serves for all the steps."""
        if not value.ndim:
            return np.broadcast_to(value, (self.length,) if self.site.fn is None else self.site.fn.shape())
        shape = (self.length, *value.shape[1:]) if self.site.fn is None else self.site.fn.shape()
        if value.ndim != len(shape) or len(value) > self.length or (len(value) < self.length and not may_be_short):
            raise ShapeError(
                f"Site {self.site.name!r} is inside a scan of {self.length} steps, and has shape {shape} with time "
                f"first, but its {what} has shape {value.shape}."
            )
        return value

    def _take_value(self, data: Any) -> None:
        site = self.site
        data = self._stack_of(data if isinstance(data, MaskedTensor) else as_tensor(data), "value", may_be_short=True)
        count = len(data)
        with_gaps = _masked_row if site.is_observed else _row_or_draw
        if count == self.length:
            is_masked = isinstance(data, MaskedTensor)
            self.compute = with_gaps if is_masked else _plain_row
            self.given["inputs"] = [data.data, data.mask] if is_masked else [data]
            return
        site.kwargs["steps_given"] = count
        if not count:
            site.value, site.is_observed = None, False
            return
        value, mask = (data.data, data.mask) if isinstance(data, MaskedTensor) else (data, as_tensor(False))
        last = value[0 if self.reverse else -1]  # as good a filler as any, since it lies in the support
        self.given["inputs"] = [self._padded(value, last), self._padded(broadcast_to(mask, value.shape), True)]
        self.compute = with_gaps
        site.infer["is_forecast"] = True

    def _padded(self, stack: Tensor, filler: Any) -> Tensor:
        rest = broadcast_to(filler, (self.length - len(stack), *stack.shape[1:]))
        return concatenate([rest, stack] if self.reverse else [stack, rest])

    def begin_step(self, step: Site, rows: dict[str, Any]) -> None:
        """Do to one step's site what the handlers did to the stacked site."""
        site = self.site
        step.infer.update(site.infer)
        if site.type == "sample":
            step.is_observed = site.is_observed
            self._fit_batch(step)
        if self.compute is None:
            step.value = None
        elif site.value is not _OWN:
            step.value = derive(step, self.compute, *rows["inputs"])
        if site.type != step.type:
            step.type, step.fn, step.scale = site.type, None, None
        step.returned = rows.get("returned", step.returned)

    def _fit_batch(self, step: Site) -> None:
        shape, own = self.site.fn.batch_shape[1:], self.axes.ordinary(step.fn.batch_shape)
        has_grown = not step.is_observed and any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1]))
        if has_grown or len(own) > len(shape):
            raise ShapeError(
                f"Site {self.site.name!r} has batch shape {shape} in the first step of its scan, but {own} later. "
                "Give `init` the full shape of the carry."
            )
        step.fn = expanded(step.fn, shape)

    def end_step(self, step: Site, varies: Varies, is_traced: bool) -> dict[str, Any]:
        """What the loop must stack of a step's site, now that it has its value."""
        if step.type != "sample":
            return {"value": step.value}
        support = step.fn.support
        parts = list(parts_of((step.fn, support)))
        tensors = [part for part in parts if isinstance(part, Tensor)]
        _refuse_closures(step.name, parts, varies)
        self._note_outline(step, parts, is_traced)
        self.latest, self.support = step, support
        self.holes = {position: tensor for position, tensor in enumerate(tensors) if varies(tensor)}
        self.scale_varies = isinstance(step.scale, Tensor) and varies(step.scale)
        # Some draws are scored from their intermediates, which cannot leave the loop, so those are scored here.
        is_own_draw = self.compute is None and step.fn.has_rsample and origin_of(step.value) is not None
        return {
            "value": step.value,
            "score": step.log_prob() if is_own_draw else None,
            "tensors": tensors,
            "scale": step.scale if isinstance(step.scale, Tensor) else None,
            "missing": step.kwargs.get("missing"),
            "kept": step.kwargs.get("kept", kept_entries(step.fn)),
        }

    def _note_outline(self, step: Site, parts: list[Any], is_traced: bool) -> None:
        """Only tensors are stacked, so if the loop runs in Python, all else must stay as it was in the trace."""
        outline = [part if isinstance(part, (int, float, str)) else type(part) for part in (*parts, step.scale)]
        if not is_traced and outline != self.outline:
            raise ValueError(
                f"Site {self.site.name!r} must have one family, with the same options, in every step of its scan. Use "
                "np.where on its parameters in place of `if`."
            )
        self.outline = outline

    def finish(self, stacks: dict[str, Any]) -> None:
        """Complete the stacked site from the stacks of what `end_step` returned, and send it back."""
        site = self.site
        site.value = stacks["value"]
        if site.type == "sample":
            fn, scale = self.latest.fn, self.latest.scale
            rank = len(site.fn.shape()) - 1
            is_chain = site.infer.get("is_chain")  # its value is its whole support, in every step
            site.value = self.latest.value if is_chain else time_into_batch(site.value, rank)
            if self._is_stacked:
                filled = [(hole, stacks["tensors"][position]) for position, hole in self.holes.items()]
                resolved = Stacked.resolved(fn, self.support, filled, site.fn.batch_shape)
                site.fn = rewrapped(site.fn, lambda pending: resolved)
                restore_prior(site)
                if stacks["score"] is not None:
                    made_from(resolved, site.value, time_into_batch(stacks["score"], rank - fn.event_dim))
            if self.scale_varies:
                scale = time_into_batch(stacks["scale"], rank - fn.event_dim)
            if scale is not None:
                site.scale = scale if site.scale is None else scale * site.scale
            for key in ("missing", "kept"):
                if stacks[key] is not None:
                    site.kwargs[key] = time_into_batch(stacks[key], rank)
            if "is_filled" in self.latest.kwargs:
                site.kwargs["is_filled"] = True
        send_back(site, self.reached)


def _plain_row(step: Site, row: Tensor) -> Tensor:
    return row


def _masked_row(step: Site, row: Tensor, missing: Tensor) -> MaskedTensor:
    return MaskedTensor(row, missing)


def _row_or_draw(step: Site, row: Tensor, missing: Tensor) -> Tensor:
    return where(missing, draw(step), row)


def _refuse_closures(name: str, parts: list[Any], varies: Varies) -> None:
    """A tensor inside a function cannot be stacked, so every step would be scored with the first one's."""
    for part in parts:
        held: list[Any] = []
        if isinstance(part, partial):
            held = [*part.args, *part.keywords.values()]
        elif isinstance(part, FunctionType):
            held = [cell.cell_contents for cell in part.__closure__ or ()]
        if any(isinstance(each, Tensor) and varies(each) for each in held):
            raise TypeError(
                f"The distribution of site {name!r} holds a function that closes over a value from the scan's step. "
                "Store that value as an attribute of the distribution."
            )
