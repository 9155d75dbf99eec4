"""The parameters of one fit, unconstrained and end to end in a flat block for each precision."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import no_grad, recording
from probgrad.autograd.tensor import Shape, Tensor, is_constant, wrap
from probgrad.distributions import constraints
from probgrad.distributions.transforms import biject_to
from probgrad.infer.joint.latents import is_identity
from probgrad.model.primitives import initial_value
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import deferred_checks
from probgrad.ops.packing import unpack

# A param site whose name begins so is a statistic that an objective keeps, such as a running mean. It is stored and
# saved as a parameter is, but a step just subtracts its gradient, and no optimiser sees it.
RUNNING = "_running/"


class Parameter(NamedTuple):
    shape: Shape  # unconstrained
    dtype: np.dtype
    constraint: Any  # None if it was loaded from a file, and its site has not run since


class UnknownParameter(Exception):
    """A step met a param site for which there is no room in the blocks yet."""

    def __init__(self, site: Site) -> None:
        super().__init__(site.name)
        self.site = site


def declare(site: Site) -> tuple[Parameter, np.ndarray]:
    """A new parameter, and its unconstrained starting value."""
    constraint = site.kwargs["constraint"]
    with recording(None), no_grad():
        init = initial_value(site)
        start = biject_to(constraint).inv(init).numpy()
        if not (np.all(np.isfinite(start)) and np.all(constraint.check(init))):
            raise ValueError(f"Parameter {site.name!r} must start strictly inside {constraint!r}, not at {init!r}.")
    return Parameter(start.shape, start.dtype, constraint), start


def _shared_constraint(parameter: Parameter) -> Any:
    """Its constraint, if that is fixed and entrywise, so that one call can transform every parameter that has it."""
    constraint = parameter.constraint and constraints.entrywise(parameter.constraint)
    return constraint if isinstance(constraint, constraints.Interval) and constraint.name else None


def _has_computed_bounds(constraint: Any) -> bool:
    bounds = [value for value in vars(constraints.entrywise(constraint)).values() if isinstance(value, Tensor)]
    return not all(map(is_constant, bounds))


class ParameterLayout:
    """Where each parameter lies. Those with the same simple constraint are neighbours, and form a group."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = dict(parameters)
        self.bounds_move = False  # whether some constraint was seen to depend on other parameters or on the arguments
        blocks: dict[tuple[bool, np.dtype], dict[Any, list[str]]] = {}
        for name, parameter in parameters.items():
            groups = blocks.setdefault((name.startswith(RUNNING), parameter.dtype), {})
            groups.setdefault(_shared_constraint(parameter), []).append(name)
        blocks = dict(sorted(blocks.items(), key=lambda item: item[0][0]))
        self.optimised = sum(not running for running, _ in blocks)  # how many blocks precede those of statistics
        self._blocks = [
            [
                (constraint and biject_to(constraint), names, [parameters[name].shape for name in names])
                for constraint, names in groups.items()
            ]
            for groups in blocks.values()
        ]

    def _names(self) -> list[list[str]]:
        return [[name for _, names, _ in groups for name in names] for groups in self._blocks]

    def join(self, arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The blocks, from an array for each parameter. One that is missing is zero."""
        blocks = []
        for names in self._names():
            parts = [arrays.get(name, np.zeros(*self.parameters[name][:2])) for name in names]
            blocks.append(np.concatenate(parts, None, dtype=self.parameters[names[0]].dtype))
        return blocks

    def split(self, blocks: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `join`."""
        arrays: dict[str, np.ndarray] = {}
        for names, block in zip(self._names(), blocks):
            with recording(None):
                parts = unpack(wrap(block), [self.parameters[name].shape for name in names])
            arrays.update((name, part._array) for name, part in zip(names, parts))
        return {name: arrays[name] for name in self.parameters}

    def constrained(self, blocks: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Each parameter as its site returns it."""
        with recording(None), no_grad():
            return {
                name: biject_to(self.parameters[name].constraint)(wrap(array)).numpy()
                for name, array in self.split(blocks).items()
                if not name.startswith(RUNNING) and self.parameters[name].constraint is not None
            }

    def is_degenerate(self, blocks: Sequence[np.ndarray]) -> bool:
        """Whether some parameter has overflowed, or has been rounded onto the edge of its constraint."""
        with recording(None), no_grad(), deferred_checks():
            values = self.constrained(blocks).items()
            inverses = [biject_to(self.parameters[name].constraint).inv(wrap(value)) for name, value in values]
            return not all(np.isfinite(each.numpy()).all() for each in inverses)

    def supply(self, blocks: Sequence[Tensor]) -> Handler:
        """The handler that gives param sites their values from `blocks`."""
        ready: dict[str, Tensor] = {}
        raw: dict[str, Tensor] = {}
        for block, groups in zip(blocks, self._blocks):
            flats = unpack(block, [(sum(map(math.prod, shapes)),) for _, _, shapes in groups])
            for flat, (transform, names, shapes) in zip(flats, groups):
                flat = flat if transform is None or is_identity(transform) else transform(flat)
                (raw if transform is None else ready).update(zip(names, unpack(flat, shapes)))
        return _Supply(self, ready, raw)


class _Supply(Handler):
    def __init__(self, layout: ParameterLayout, ready: dict[str, Tensor], raw: dict[str, Tensor]) -> None:
        super().__init__()
        self.layout, self.ready, self.raw = layout, ready, raw

    def before(self, site: Site) -> None:
        if site.type != "param" or site.value is not None:
            return
        name, parameters = site.name, self.layout.parameters
        if name not in self.ready:
            if name not in self.raw:
                raise UnknownParameter(site)
            if site.kwargs["init"] is not None:  # its bounds may have moved since it was declared
                parameters[name] = parameters[name]._replace(constraint=site.kwargs["constraint"])
                self.layout.bounds_move |= _has_computed_bounds(site.kwargs["constraint"])
            self.ready[name] = biject_to(parameters[name].constraint)(self.raw[name])
        site.value = self.ready[name]


class Discover(Handler):
    """Collects the parameters that a run declares, and gives them their starting values."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[str, Parameter] = {}
        self.starts: dict[str, np.ndarray] = {}  # unconstrained

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None:
            if site.name not in self.parameters:
                self.parameters[site.name], self.starts[site.name] = declare(site)
            site.value = biject_to(self.parameters[site.name].constraint)(wrap(self.starts[site.name]))
