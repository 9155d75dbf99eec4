"""Variable elimination in nested plates, at a cost linear in their sizes (Obermeyer et al. 2019, "Tensor variable
elimination for plated factor graphs")."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.primitives import add, broadcast_to, kept_shape, reshape, sum_axes
from probgrad.autograd.tensor import Tensor
from probgrad.model.site import PlateFrame, weighted
from probgrad.ops import random
from probgrad.ops.indexing import take_along_axis
from probgrad.ops.logic import where
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import moveaxis
from probgrad.ops.softmax import softmax

MAX_STATES = 1 << 22  # joint values in one table, for each row of its plates
MAX_ENTRIES = 1 << 31  # in one table, over all the rows: 16 GB


class EnumerationError(ValueError):
    """The marked sites of a model cannot be summed out exactly."""


class Variable(NamedTuple):
    """A site to sum out. Variables sort in the order that they ran."""

    position: int
    name: str
    size: int
    plates: frozenset[PlateFrame]


class Table(NamedTuple):
    """Log densities, with a leading axis for each of `variables`, which are sorted, and then the batch axes."""

    values: Tensor
    variables: tuple[Variable, ...]
    plates: frozenset[PlateFrame]
    scale: Any  # still to be multiplied in
    name: str  # of one of the sites whose densities it holds, for messages
    members: frozenset[str] = frozenset()  # the names of all those sites


def check_table_size(name: str, states: int, rows: int) -> None:
    if states > MAX_STATES:
        raise EnumerationError(
            f"Summing out site {name!r} needs a table of {states:,} joint values, because too many marked sites "
            "depend on one another. Draw some of them in a guide instead."
        )
    if states * rows > MAX_ENTRIES:
        raise EnumerationError(
            f"Summing out site {name!r} needs {states:,} joint values for each of {rows:,} rows, which is too many to "
            "hold. Subsample the rows, or draw some of the marked sites in a guide."
        )


def same_scale(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, (int, float)) and isinstance(b, (int, float)) and a == b)


def sum_keeping(x: Tensor, dims: Iterable[int]) -> Tensor:
    """Sum over the axes `dims`, counted from the right, and leave them with size 1."""
    axes = tuple(sorted(x.ndim + dim for dim in dims if -dim <= x.ndim and x.shape[dim] != 1))
    return reshape(sum_axes(x, axes), kept_shape(x.shape, axes))


def _names(things: Iterable[Any]) -> list[str]:
    return sorted(each.name for each in things)


class Elimination:
    """Sums every variable out of `tables`. What is left, in `results`, adds up to the log of the sum.

    A variable's scale applies to the sum over it, as a minibatch needs; a table with another scale is tempered by the
    ratio of the two.
    """

    def __init__(self, tables: Iterable[Table], scales: dict[Variable, Any]) -> None:
        self.scales = scales
        self.results: list[Table] = []
        self._joints: list[tuple[Variable, Table]] = []  # each variable's table just before it was summed out
        pending: dict[frozenset[PlateFrame], list[Table]] = {}
        for table in tables:
            pending.setdefault(table.plates, []).append(table)
        while pending:
            innermost = max(pending, key=len)
            for table in self._sum_local_variables(pending.pop(innermost), innermost):
                if table.variables:
                    table = _leave_plates(table)
                    pending.setdefault(table.plates, []).append(table)
                else:
                    self.results.append(table)

    def _sum_local_variables(self, tables: Sequence[Table], plates: frozenset[PlateFrame]) -> Iterable[Table]:
        """Sum out the variables that lie in just these plates, always the one with the smallest table next."""
        live = dict(enumerate(tables))
        uses: dict[Variable, set[int]] = {}
        for key, table in live.items():
            for variable in table.variables:
                uses.setdefault(variable, set()).add(key)

        def states(variable: Variable) -> int:
            return math.prod(each.size for each in {each for key in uses[variable] for each in live[key].variables})

        costs = {variable: states(variable) for variable in sorted(uses) if variable.plates == plates}
        while costs:
            variable = min(costs, key=costs.__getitem__)
            check_table_size(variable.name, costs.pop(variable), math.prod(frame.size for frame in plates))
            keys = sorted(uses.pop(variable))
            live[keys[0]] = merged = self._sum_out(variable, [live.pop(key) for key in keys])
            for neighbour in merged.variables:
                uses[neighbour] = uses[neighbour].difference(keys) | {keys[0]}
            costs.update((each, states(each)) for each in merged.variables if each in costs)
        return live.values()

    def _sum_out(self, variable: Variable, tables: Sequence[Table]) -> Table:
        scale = self.scales[variable]
        variables = tuple(sorted({each for table in tables for each in table.variables}))
        aligned = []
        for table in tables:
            leading = [each.size if each in table.variables else 1 for each in variables]
            aligned.append(reshape(_rescaled(table, scale), (*leading, *table.values.shape[len(table.variables) :])))
        members = frozenset().union(*[table.members for table in tables])
        joint = Table(reduce(add, aligned), variables, variable.plates, scale, tables[-1].name, members)
        self._joints.append((variable, joint))
        return joint._replace(
            values=logsumexp(joint.values, variables.index(variable)),
            variables=tuple(each for each in variables if each != variable),
        )

    def draw(self) -> dict[Variable, Tensor]:
        """One joint draw from the posterior: for each variable, indices into its support, in the shape of the batch."""
        drawn: dict[Variable, Tensor] = {}
        for variable, joint in reversed(self._joints):
            logits = joint.values
            for axis, other in enumerate(joint.variables):
                if other != variable:
                    logits = choose_along(logits, drawn[other], axis)
            logits = reshape(logits, (variable.size, *logits.shape[len(joint.variables) :]))
            drawn[variable] = random.categorical(softmax(moveaxis(logits, 0, -1), -1), ())
        return drawn


def choose_along(table: Tensor, index: Tensor, axis: int) -> Tensor:
    """The entry at `index` along one axis, which keeps size 1. `index` broadcasts against the last axes."""
    shape = tuple(1 if each == axis else size for each, size in enumerate(table.shape))
    return take_along_axis(table, broadcast_to(index, np.broadcast_shapes(shape, index.shape)), axis)


def _rescaled(table: Table, scale: Any) -> Tensor:
    """The table's values times the ratio of its own scale to `scale`, which the caller applies later."""
    if same_scale(table.scale, scale):
        return table.values
    own = 1.0 if table.scale is None else table.scale
    if scale is None:
        return weighted(table.values, own)
    if isinstance(scale, (int, float)):
        return weighted(table.values, own / (scale or 1.0))
    return weighted(table.values, own / where(scale == 0, 1.0, scale))


def _leave_plates(table: Table) -> Table:
    """Multiply together the rows of each plate that none of the table's variables is in."""
    kept = frozenset().union(*[variable.plates for variable in table.variables])
    if kept == table.plates:
        raise EnumerationError(
            f"Site {table.name!r} couples the marked sites {_names(table.variables)} across plates {_names(kept)}, "
            "neither of which encloses the other, so an exact sum would take exponential time. Draw one in a guide."
        )
    left = table.plates - kept
    if subsampled := [frame for frame in left if frame.size != frame.full_size]:
        raise EnumerationError(
            f"Site {table.name!r} is in the subsampled plate {_names(subsampled)[0]!r}, but depends on the marked "
            f"sites {_names(table.variables)} outside it, so a minibatch would bias their sum. Use all the rows, or "
            "draw those sites in a guide."
        )
    if table.scale is not None and np.ndim(table.scale):
        table = table._replace(values=weighted(table.values, table.scale), scale=None)
    return table._replace(values=sum_keeping(table.values, [frame.dim for frame in left]), plates=kept)
