"""The parameters of one fit, unconstrained and end to end in a flat block for each precision."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import no_grad, recording
from probgrad.autograd.primitives import stop
from probgrad.autograd.tensor import Shape, Tensor, is_constant, wrap
from probgrad.distributions import constraints
from probgrad.distributions.transforms import biject_to
from probgrad.infer.joint.latents import is_identity
from probgrad.infer.svi.tables import MIN_ENTRIES, Rows
from probgrad.model.module import Member
from probgrad.model.site import Handler, Site, warn
from probgrad.nn.module import Statistic
from probgrad.ops.checks import deferred_checks
from probgrad.ops.packing import unpack

# A param site whose name begins so is a statistic that an objective keeps for itself, such as a running mean of a cost.
RUNNING = "_running/"


class Parameter(NamedTuple):
    shape: Shape  # unconstrained
    dtype: np.dtype
    constraint: Any  # None if it was loaded from a file, and its site has not run since
    is_statistic: bool = False  # a step just subtracts its gradient, and no optimiser sees it
    member: Member | None = None  # what it is in a network, if it belongs to one
    rows_axis: int | None = 0  # the axis along which steps have read its rows, or None once one has needed it whole


class UnknownParameter(Exception):
    """A step met a param site for which there is no room in the blocks yet."""

    def __init__(self, site: Site) -> None:
        super().__init__(site.name)
        self.site = site


def _shared_constraint(parameter: Parameter) -> Any:
    """Its constraint, if that is fixed and entrywise, so that one call can transform every parameter that has it."""
    constraint = parameter.constraint and constraints.entrywise(parameter.constraint)
    return constraint if isinstance(constraint, constraints.Interval) and constraint.name else None


def _has_computed_bounds(constraint: Any) -> bool:
    bounds = [value for value in vars(constraints.entrywise(constraint)).values() if isinstance(value, Tensor)]
    return not all(map(is_constant, bounds))


def _suits_a_table(parameter: Parameter) -> bool:
    is_large = math.prod(parameter.shape) >= MIN_ENTRIES
    return is_large and not parameter.is_statistic and _shared_constraint(parameter) is not None


class ParameterLayout:
    """Where each parameter lies. In a block, those with the same simple constraint are neighbours, and form a group.

    If the optimiser `is_lazy`, large parameters are left out of the blocks, to be kept as tables.
    """

    def __init__(self, parameters: Mapping[str, Parameter], ties: Mapping[str, str], is_lazy: bool = False) -> None:
        self.parameters, self.is_lazy = dict(parameters), is_lazy
        self.table_axes = {
            name: each.rows_axis
            for name, each in parameters.items()
            if is_lazy and each.rows_axis is not None and _suits_a_table(each)
        }
        self.ties = dict(ties)  # the further names of a parameter that networks share, each with its first name
        self.bounds_move = False  # whether some constraint was seen to depend on other parameters or on the arguments
        blocks: dict[tuple[bool, np.dtype], dict[Any, list[str]]] = {}
        for name, parameter in parameters.items():
            if name in self.table_axes:
                continue
            groups = blocks.setdefault((parameter.is_statistic, parameter.dtype), {})
            groups.setdefault(_shared_constraint(parameter), []).append(name)
        blocks = dict(sorted(blocks.items(), key=lambda item: item[0][0]))
        self.optimised = sum(not is_statistic for is_statistic, _ in blocks)  # the other blocks come last
        self._blocks = [
            [
                (constraint and biject_to(constraint), names, [parameters[name].shape for name in names])
                for constraint, names in groups.items()
            ]
            for groups in blocks.values()
        ]

    def with_rows_axis(self, name: str, axis: int | None) -> ParameterLayout:
        changed = {name: self.parameters[name]._replace(rows_axis=axis)}
        return ParameterLayout(self.parameters | changed, self.ties, self.is_lazy)

    @property
    def has_network_statistics(self) -> bool:
        return any(each.is_statistic and not name.startswith(RUNNING) for name, each in self.parameters.items())

    def _names(self) -> list[list[str]]:
        return [[name for _, names, _ in groups for name in names] for groups in self._blocks]

    def join(self, arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The blocks, from an array for each parameter. One that is missing is zero."""
        blocks = []
        for names in self._names():
            parts = [arrays.get(name, np.zeros(self.parameters[name].shape)) for name in names]
            blocks.append(np.concatenate(parts, None, dtype=self.parameters[names[0]].dtype))
        return blocks

    def split(self, blocks: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `join`."""
        arrays: dict[str, np.ndarray] = {}
        for names, block in zip(self._names(), blocks):
            with recording(None):
                parts = unpack(wrap(block), [self.parameters[name].shape for name in names])
            arrays.update((name, part._array) for name, part in zip(names, parts))
        return {name: arrays[name] for name in self.parameters if name in arrays}

    def constrained(self, unconstrained: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each parameter as its site returns it."""
        with recording(None), no_grad():
            values = {
                name: biject_to(self.parameters[name].constraint)(wrap(array)).numpy()
                for name, array in unconstrained.items()
                if not name.startswith(RUNNING) and self.parameters[name].constraint is not None
            }
        return values | {name: values[first].copy() for name, first in self.ties.items()}

    def is_degenerate(self, unconstrained: Mapping[str, np.ndarray]) -> bool:
        """Whether some parameter has overflowed, or has been rounded onto the edge of its constraint."""
        with recording(None), no_grad(), deferred_checks():
            values = [(name, value) for name, value in self.constrained(unconstrained).items() if name not in self.ties]
            inverses = [biject_to(self.parameters[name].constraint).inv(wrap(value)) for name, value in values]
            return not all(np.isfinite(each.numpy()).all() for each in inverses)

    def rows(self, tables: Sequence[Tensor]) -> dict[str, Rows]:
        """What the sites of the tables return in one step."""
        return {
            name: Rows(name, table, axis, biject_to(_shared_constraint(self.parameters[name])))
            for (name, axis), table in zip(self.table_axes.items(), tables)
        }

    def supply(self, blocks: Sequence[Tensor], rows: Mapping[str, Rows], *, tracking: bool) -> Supply:
        """The handler that gives param sites their values. If `tracking`, networks update their statistics."""
        ready: dict[str, Tensor] = dict(rows)
        raw: dict[str, Tensor] = {}
        for block, groups in zip(blocks, self._blocks):
            flats = unpack(block, [(sum(map(math.prod, shapes)),) for _, _, shapes in groups])
            for flat, (transform, names, shapes) in zip(flats, groups):
                flat = flat if transform is None or is_identity(transform) else transform(flat)
                (raw if transform is None else ready).update(zip(names, unpack(flat, shapes)))
        return Supply(self, ready, raw, tracking)


class Supply(Handler):
    """Gives param sites their values, for one run of the guide and the model."""

    def __init__(
        self, layout: ParameterLayout, ready: dict[str, Tensor], raw: dict[str, Tensor], tracking: bool
    ) -> None:
        super().__init__()
        self.layout, self.tracking = layout, tracking
        self.ready, self.raw = ready, raw  # constrained values, and those whose constraint must come from their site
        self._statistics: dict[str, Statistic] = {}
        self._fitted = layout.parameters

    def before(self, site: Site) -> None:
        if site.type != "param" or site.value is not None:
            return
        name, parameters = self.layout.ties.get(site.name, site.name), self.layout.parameters
        if name not in self.ready:
            if name not in self.raw:
                raise UnknownParameter(site)
            if site.kwargs["init"] is not None:  # its bounds may have moved since it was declared
                parameters[name] = parameters[name]._replace(constraint=site.kwargs["constraint"])
                self.layout.bounds_move |= _has_computed_bounds(site.kwargs["constraint"])
            self.ready[name] = biject_to(parameters[name].constraint)(self.raw[name])
        site.value = self.ready[name]
        if name == site.name:
            self._notice_new_weights(site)
        if self.tracking and site.infer.get("is_statistic"):
            if name not in self._statistics:
                self._statistics[name] = Statistic(stop(site.value), "tracking")
            site.kwargs["statistic"] = self._statistics[name]

    def _notice_new_weights(self, site: Site) -> None:
        parameter, new = self.layout.parameters[site.name], site.kwargs["init"]
        old = parameter.member
        if old is None or not isinstance(new, Member) or new.net is not old.net or new.value is old.value:
            return
        self.layout.parameters[site.name] = parameter._replace(member=new)
        is_whole = type(site.value) is Tensor and not parameter.is_statistic
        if is_whole and not np.array_equal(new.value._array, site.value._array):
            warn(
                f"The network of {site.name!r} was given new weights, but SVI keeps its own. To go back to earlier "
                "ones, use svi.save and svi.load, or init_params in a new SVI."
            )

    def statistic_updates(self) -> list[Tensor]:
        """Terms to add to the surrogate: subtracting their gradients gives the statistics the networks' new values."""
        return [self.ready[name] * stop(self.ready[name] - new.value) for name, new in self._statistics.items()]
