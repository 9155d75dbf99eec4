"""`scan` with sites in its body.

The handlers outside see each site once, as an ordinary site with time as its leading axis. A first run of the body, the
probe, finds the sites, and `send_out` shows each to the handlers, which may give it values. The loop then runs with
those values as further rows of `xs`, and returns what each step's site held. `send_back` shows the handlers the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from probgrad import replay
from probgrad.autograd.context import MODE, Bookmark, current_generator, recording, setting, using_generator
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import flatten, flatten_like, tree_map, unflatten
from probgrad.inputs import MaskedTensor, as_data
from probgrad.model.chains import MarkedAxes
from probgrad.model.loop_sites import LoopSite
from probgrad.model.plate import complete_plate
from probgrad.model.primitives import complete_param
from probgrad.model.site import STACK, Handler, Loop, Site, send
from probgrad.ops.checks import deferred_checks

Body = Callable[[Any, Any], tuple[Any, Any]]

_SAME_SITES = "Every step of a scan must declare the same sites in the same order: use np.where in place of `if`."


def scan(f: Body, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False) -> tuple[Any, Any]:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`, and return the last carry and every `y`, stacked.

    `init`, `xs` and `y` may be nested dicts, lists and tuples. `f` is traced, so the time to start does not grow with
    the sequence. It must keep the carry's shapes. `length` is needed if `xs` is None.

    `f` may call `sample`, `deterministic` and `factor`. Each becomes one site, with time as its leading axis. Draws or
    conditioned data that are shorter than the scan fill its first steps, and the rest is drawn.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (Tensor(6.), Tensor([0., 1., 3.]))
    """
    f, xs = _with_masks_apart(f, xs)
    start = Bookmark(current_generator())
    try:
        with _Tripwire():
            return replay.scan(f, init, xs, length, reverse)
    except _HasSites:
        start.rewind()
    return _Sites(f, init, xs, length, reverse).run()


def _with_masks_apart(f: Body, xs: Any) -> tuple[Body, Any]:
    """`xs` with each masked array as its data and its mask, and a body that puts their rows together again."""
    leaves, structure = flatten(xs, is_number_list)
    leaves = [as_data(leaf) if isinstance(leaf, np.ma.MaskedArray) else leaf for leaf in leaves]
    masks = {position: leaf.mask for position, leaf in enumerate(leaves) if isinstance(leaf, MaskedTensor)}
    if not masks:
        return f, xs

    def body(carry: Any, row: Any) -> tuple[Any, Any]:
        data, mask = row
        joined = [MaskedTensor(each, mask[k]) if k in mask else each for k, each in enumerate(data)]
        return f(carry, unflatten(structure, joined))

    return body, ([as_tensor(leaf.data if k in masks else leaf) for k, leaf in enumerate(leaves)], masks)


class _HasSites(BaseException):
    """Ends the attempt to run a scan as a plain loop. It is no Exception, so that the user's code cannot catch it."""


class _Tripwire(Handler):
    def before(self, site: Site) -> None:
        if site.type != "param":
            raise _HasSites


class _Sites(Handler):
    """One scan with sites. As a handler it encloses the body, and stands between its sites and all that is outside."""

    def __init__(self, f: Body, init: Any, xs: Any, length: int | None, reverse: bool) -> None:
        super().__init__()
        self.f = f
        carry, self.carry_structure = flatten(init, is_number_list)
        stacks, self.xs_structure = flatten(xs, is_number_list)
        self.init, self.xs = [as_tensor(leaf) for leaf in carry], [as_tensor(leaf) for leaf in stacks]
        self.loop = Loop(replay.scan_length(self.xs, length), bool(reverse))
        self.axes = MarkedAxes.in_force()
        self.outside, self.outer_recorder = copy_context(), MODE.get().recorder
        self.sites: dict[str, LoopSite] = {}  # in the order in which they get their values
        self.shared: dict[tuple[str, str], Site] = {}  # parameters and plates, which are the same in every step
        self.probe: replay.Recorder | None = None  # while the probe runs
        self.steady: dict[int, Tensor] = {}  # leaves of the carry that the body gets in place of the loop's
        self.python_steps = 0  # taken so far, if the loop has to run in Python
        # Of the run of the body that is under way:
        self.open: dict[str, LoopSite] = {}
        self.rows: dict[str, Any] = {}
        self.results: dict[str, Any] = {}

    def run(self) -> tuple[Any, Any]:
        carry = self._run_probe()
        given = {name: site.given for name, site in self.sites.items()}
        final, (ys, results) = replay.scan(self._step, carry, (self.xs, given), self.loop.length, self.loop.reverse)
        for name, site in self.sites.items():
            site.finish(results[name])
        return unflatten(self.carry_structure, map(self.axes.without_chains, final)), ys

    def _run_probe(self) -> list[Tensor]:
        """Find the sites, and return the first carry. Its own draws and checks are no part of the model."""
        with using_generator(0), deferred_checks():
            self.probe = replay.Recorder(is_body=True)
            with recording(self.probe):
                carry = [self.probe.input(each._array, True, each._weak) for each in self.init]
                new, _ = self._call_body(carry, [self._first_row(x) for x in self.xs])
        self.probe = None
        if not any(each.site.infer.get("is_chain") for each in self.sites.values()):
            self.axes = self.axes._replace(chains=0)
        self.steady, first_state = self.axes.steady_carry(self.init, new)
        for each in self.sites.values() if first_state else ():
            each.site.infer["first_state"] = first_state
        return [old if k in self.steady else self.axes.widened(old, new[k]) for k, old in enumerate(self.init)]

    def _first_row(self, stack: Tensor) -> Tensor:
        assert self.probe is not None
        if not self.loop.length:
            return self.probe.input(np.zeros(stack.shape[1:], stack.dtype), True)
        return self.probe.input(stack._array[-1 if self.loop.reverse else 0, ...], True)

    def _call_body(self, carry: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        self.open, self.results = {}, {}
        with self:
            result = self.f(unflatten(self.carry_structure, carry), unflatten(self.xs_structure, row))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"The function given to scan must return (carry, y), not {type(result).__name__}.")
        if list(self.results) != list(self.sites):
            raise ValueError(f"One step declares {list(self.sites)}, and another {list(self.results)}. {_SAME_SITES}")
        new = flatten_like(self.carry_structure, result[0], "scan's new carry")
        return [as_tensor(leaf) for leaf in new], result[1]

    def _step(self, carry: Sequence[Tensor], row: Any) -> tuple[list[Tensor], Any]:
        x, self.rows = row
        try:
            new, y = self._call_body([self.steady.get(k, leaf) for k, leaf in enumerate(carry)], x)
        except (ValueError, IndexError) as error:
            step = self.loop.length - 1 - self.python_steps if self.loop.reverse else self.python_steps
            upcoming = [f", at or before site {name!r}" for name in self.sites if name not in self.results]
            error.add_note(f"This arose in step {step} of a scan{''.join(upcoming[:1])}.")
            raise
        self.python_steps += not self._is_traced
        if self.axes.rank:
            new = [old if k in self.steady else self.axes.carried(new[k], old) for k, old in enumerate(carry)]
            new = [broadcast_to(each, np.broadcast_shapes(each.shape, old.shape)) for each, old in zip(new, carry)]
            y = tree_map(lambda leaf: self.axes.without_chains(as_tensor(leaf)), y)
        return new, (y, self.results)

    @property
    def _is_traced(self) -> bool:
        return MODE.get().recorder is not self.outer_recorder

    def _varies(self, tensor: Tensor) -> bool:
        """Whether a tensor may differ between steps. In a Python loop there is no telling, so all do."""
        recorder: Any = MODE.get().recorder
        return not self._is_traced or recorder.owns(tensor)

    def before(self, site: Site) -> None:
        site.stop = True
        if site.type in ("param", "plate"):
            self._share(site)
            return
        if site.name in self.open:
            raise ValueError(f"The name {site.name!r} is used twice in one step of a scan. Give each site its own.")
        if self.probe is not None:
            stacked = self.open[site.name] = LoopSite(site, self.loop, self.axes, self._varies, self.outside)
            rows = tree_map(self._first_row, stacked.given)
        elif site.name in self.sites:
            stacked = self.open[site.name] = self.sites[site.name]
            rows = self.rows[site.name]
        else:
            raise ValueError(f"Site {site.name!r} is missing from the first step. {_SAME_SITES}")
        stack = STACK.get()
        with setting(STACK, stack[: stack.index(self) + 1]):  # a reparameteriser declares sites of its own here
            stacked.begin_step(site, rows)

    def after(self, site: Site) -> None:
        if site.type not in ("param", "plate"):
            stacked = self.sites[site.name] = self.open[site.name]
            result = {} if self.probe else stacked.end_step(site, self._varies, self._is_traced)
            if result and site.type == "deterministic":
                result["value"] = self.axes.without_chains(site.value)
            self.results[site.name] = result

    def _share(self, site: Site) -> None:
        key = site.type, site.name
        if key not in self.shared:
            self.shared[key] = replace(site, stop=False, kwargs=dict(site.kwargs))
            self.outside.run(send, self.shared[key], complete_param if site.type == "param" else complete_plate)
        settled = self.shared[key]
        site.name, site.value, site.kwargs = settled.name, settled.value, settled.kwargs
