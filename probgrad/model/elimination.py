"""Variable elimination in nested plates, at a cost linear in their sizes (Obermeyer et al. 2019, "Tensor variable
elimination for plated factor graphs")."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from probgrad import distributions
from probgrad.autograd.primitives import add, broadcast_to, kept_shape, reshape, sum_axes
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.model.site import PlateFrame, weighted
from probgrad.ops import random
from probgrad.ops.indexing import take_along_axis
from probgrad.ops.logic import where
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import flip, moveaxis, transpose
from probgrad.ops.softmax import softmax

MAX_STATES = 1 << 22  # joint values in one table, for each row of its plates
MAX_ENTRIES = 1 << 31  # in one table, over all the rows: 16 GB


class EnumerationError(ValueError):
    """The marked sites of a model cannot be summed out exactly."""


class Time(NamedTuple):
    """The steps of a scan. They count as a plate, whose axis is the first batch axis of every table."""

    frame: PlateFrame
    reverse: bool


class Variable(NamedTuple):
    """A site to sum out. Variables sort in the order that they ran."""

    position: int
    name: str
    size: int
    plates: frozenset[PlateFrame]  # for a site in a scan, these include `time`
    time: Time | None = None
    is_previous: bool = False  # it stands for the site's value one step earlier

    @property
    def previous(self) -> Variable:
        return self._replace(is_previous=True)

    @property
    def present(self) -> Variable:
        return self._replace(is_previous=False)


class Table(NamedTuple):
    """Log densities, with a leading axis for each of `variables`, which are sorted, and then the batch axes."""

    values: Tensor
    variables: tuple[Variable, ...]
    plates: frozenset[PlateFrame]
    scale: Any  # still to be multiplied in
    name: str  # of one of the sites whose densities it holds, for messages
    members: frozenset[str] = frozenset()  # the names of all those sites


Drawn = dict[Variable, Tensor]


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
    ratio of the two. `starts` has the state before the first step, for those chains whose first tables depend on it.
    """

    def __init__(self, tables: Sequence[Table], scales: dict[Variable, Any], starts: dict[Variable, int]) -> None:
        self.scales, self.starts = scales, starts
        self.results: list[Table] = []
        self._draws: list[Callable[[Drawn], Drawn]] = []  # for each sum, its variables' draws given the later sums'
        # The variables that a later step depends on, which can only be summed out along with all of their steps.
        self._chained = {each.present for table in tables for each in table.variables if each.is_previous}
        pending: dict[frozenset[PlateFrame], list[Table]] = {}
        for table in tables:
            pending.setdefault(table.plates, []).append(table)
        while pending:
            innermost = max(pending, key=len)
            left, chains = self._group_chains(self._sum_local_variables(pending.pop(innermost), innermost), innermost)
            self.results += [table for table in left if not table.variables]
            for table in [*(_leave_plates(table) for table in left if table.variables), *map(self._sum_chain, chains)]:
                pending.setdefault(table.plates, []).append(table)

    def _sum_local_variables(self, tables: Sequence[Table], plates: frozenset[PlateFrame]) -> Iterable[Table]:
        """Sum out the variables that lie in just these plates, always the one with the smallest table next."""
        live = dict(enumerate(tables))
        uses: dict[Variable, set[int]] = {}
        for key, table in live.items():
            for variable in table.variables:
                uses.setdefault(variable, set()).add(key)

        def states(variable: Variable) -> int:
            return math.prod(each.size for each in {each for key in uses[variable] for each in live[key].variables})

        local = (each for each in sorted(uses) if each.plates == plates and each.present not in self._chained)
        costs = {variable: states(variable) for variable in local}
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
        variables = tuple(sorted({each for table in tables for each in table.variables}))
        joint = _added(tables, variables, self.scales[variable])
        others = tuple(each for each in variables if each != variable)

        def draw(drawn: Drawn) -> Drawn:
            logits = _given(joint.values, variables, others, drawn)
            return {variable: random.categorical(softmax(moveaxis(logits, 0, -1), -1), ())}

        self._draws.append(draw)
        return joint._replace(values=logsumexp(joint.values, variables.index(variable)), variables=others)

    def _group_chains(
        self, tables: Iterable[Table], plates: frozenset[PlateFrame]
    ) -> tuple[list[Table], list[list[Table]]]:
        """The tables that have no chain of just these plates, and the others in groups that share none."""
        left: list[Table] = []
        groups: list[tuple[set[Variable], list[Table]]] = []
        for table in tables:
            own = {each.present for each in table.variables if each.plates == plates}
            if not own:
                left.append(table)
                continue
            met = [group for group in groups if group[0] & own]
            groups = [group for group in groups if not group[0] & own]
            groups.append((own.union(*[group[0] for group in met]), [*(t for group in met for t in group[1]), table]))
        return left, [members for _, members in groups]

    def _sum_chain(self, tables: Sequence[Table]) -> Table:
        """Sum chains that depend on one another over all their steps, as one chain of their joint states."""
        plates, variables = tables[0].plates, sorted({each.present for table in tables for each in table.variables})
        present = tuple(each for each in variables if each.plates == plates)
        outer, previous = tuple(each for each in variables if each not in present), tuple(e.previous for e in present)
        time, scale, sizes = present[0].time, self.scales[present[0]], [each.size for each in present]
        assert time is not None
        if shared := [each for each in outer if each.time is not None]:
            raise EnumerationError(
                f"The chains of site {present[0].name!r} all depend on the marked site {shared[0].name!r} in each "
                "step, which ties them together, so an exact sum would take exponential time. Draw one in a guide."
            )
        states = math.prod(sizes)
        check_table_size(present[0].name, states**2, math.prod(frame.size for frame in plates))

        def by_state(group: Sequence[Table], *chains: tuple[Variable, ...]) -> Tensor:
            """The sum of some tables, with the axes (outer..., plates..., time, each chain's joint states)."""
            order = outer + sum(chains, ())
            values = _added([_nothing(tables[0], scale), *group], order, scale).values
            batch = values.shape[len(order) :]
            steps = batch[0] if len(chains) == 2 else time.frame.size  # one transition may serve every step
            values = broadcast_to(values, (*(each.size for each in order), steps, *batch[1:]))
            values = reshape(
                values, (*values.shape[: len(outer)], *[states] * len(chains), *values.shape[len(order) :])
            )
            state_axes = list(range(len(outer), len(outer) + len(chains)))
            values = moveaxis(values, [state_axes[-1] + 1, *state_axes], list(range(-len(chains) - 1, 0)))
            return flip(values, -len(chains) - 1) if time.reverse else values

        looks_back = [any(each.is_previous for each in table.variables) for table in tables]
        transitions = by_state(list(compress(tables, looks_back)), previous, present)
        emissions = by_state([table for table, back in zip(tables, looks_back) if not back], present)
        log_start = np.full(sizes, -np.inf, transitions.dtype)
        log_start[tuple(self.starts.get(each, 0) for each in present)] = 0.0
        start = as_tensor(log_start.ravel())

        def draw(drawn: Drawn) -> Drawn:
            chosen = [
                _given(table, outer, outer, {each: drawn[each][0][(..., *[None] * rank)] for each in outer})
                for table, rank in ((transitions, 3), (emissions, 2))
            ]
            path = moveaxis(distributions.chain_draw(start, chosen[0], chosen[1]), -1, 0)
            result = {}
            for chain, joint in ((previous, path[:-1]), (present, path[1:])):
                joint = flip(joint, 0) if time.reverse else joint
                for variable in reversed(chain):
                    joint, result[variable] = joint // variable.size, joint % variable.size
            return result

        self._draws.append(draw)
        total = distributions.chain_log_total(start, transitions, emissions)
        total = reshape(total, (*total.shape[: len(outer)], 1, *total.shape[len(outer) :]))
        members = frozenset().union(*[table.members for table in tables])
        return Table(total, outer, plates - {time.frame}, scale, tables[-1].name, members)

    def draw(self) -> Drawn:
        """One joint draw from the posterior: for each variable, indices into its support, in the shape of the batch."""
        drawn: Drawn = {}
        for draw in reversed(self._draws):
            drawn |= draw(drawn)
        return drawn


def _added(tables: Sequence[Table], variables: tuple[Variable, ...], scale: Any) -> Table:
    """The sum of tables in the same plates, with an axis for each of `variables` in that order, and at this scale."""
    aligned = []
    for table in tables:
        count = len(table.variables)
        order = [table.variables.index(each) for each in variables if each in table.variables]
        values = transpose(_rescaled(table, scale), [*order, *range(count, table.values.ndim)])
        leading = [each.size if each in table.variables else 1 for each in variables]
        aligned.append(reshape(values, (*leading, *values.shape[count:])))
    members = frozenset().union(*[table.members for table in tables])
    return Table(reduce(add, aligned), variables, tables[-1].plates, scale, tables[-1].name, members)


def _nothing(like: Table, scale: Any) -> Table:
    """A table of zeros with no variables."""
    zeros = as_tensor(np.zeros((1,) * (like.values.ndim - len(like.variables)), like.values.dtype))
    return like._replace(values=zeros, variables=(), scale=scale)


def _given(values: Tensor, variables: Sequence[Variable], known: Sequence[Variable], drawn: Drawn) -> Tensor:
    """A table's values at the draws of the `known` ones of its `variables`, and without their axes."""
    for variable in known:
        values = choose_along(values, drawn[variable], variables.index(variable))
    kept = [each.size for each in variables if each not in known]
    return reshape(values, (*kept, *values.shape[len(variables) :]))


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
