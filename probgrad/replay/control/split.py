"""Taking out of a loop all that does not need to be done in order."""

from collections.abc import Iterable, Sequence

from probgrad.autograd.kinds import View
from probgrad.autograd.op import Effect
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.ops.arithmetic import subtract
from probgrad.ops.checks import REFUSALS
from probgrad.ops.shape import concatenate
from probgrad.replay.control.affine.coupled import Histories, solve_coupled
from probgrad.replay.control.affine.entrywise import solve_entrywise
from probgrad.replay.control.batching import folding_axis, run_batched
from probgrad.replay.control.execute import RegionFailure, run_region
from probgrad.replay.control.keeping import LARGE, SMALL, may_be_differentiated, worth_keeping
from probgrad.replay.control.tracing import apply_node
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Loop


class Split:
    """A body in three parts: what is done for all steps at once before the loop, the loop, and the same after it.

    As it goes, each value of the body becomes `shared` by all steps, or `stacked` with a row for each.
    """

    def __init__(self, loop: Loop, fixed: Sequence[Tensor], carry: Sequence[Tensor], xs: Sequence[Tensor]) -> None:
        self.graph, self.length, self.reverse = loop.body, loop.length, loop.reverse
        fixed_values, self.olds, rows = loop.groups(self.graph.inputs)
        self.news = dict(zip(self.olds, self.graph.outputs))  # of the parts of the carry that still need the loop
        self.ys = self.graph.outputs[loop.carried :]
        self.initial = dict(zip(self.olds, carry))
        self.final: dict[Value, Tensor] = {}
        self.shared, self.stacked = dict(zip(fixed_values, fixed)), dict(zip(rows, xs))
        self.staying = _better_in_the_loop(self.graph, self.news, rows)

    def run(self) -> list[Tensor]:
        """The last carry, and the stacked ys."""
        rest = self._do_what_is_ready(self.graph.live()[0])
        while self._shift_carries() or self._draw_first(rest):
            rest = self._do_what_is_ready(rest)

        needed, inside, after = set(self.news.values()), [], []
        for node in reversed(rest):
            if needed.isdisjoint(node.outputs) and self._can_batch(node):
                after.append(node)
            else:
                needed.update(node.inputs)
                inside.append(node)
        inside, after = inside[::-1], after[::-1]
        read_later = {*self.ys, *(value for node in after for value in node.inputs)}
        if inside or self.news:
            made = [*self.news, *(value for node in inside for value in node.outputs)]
            self._loop(inside, [value for value in made if value in read_later])
        for node in after:
            self._apply(node)
        return [*(self.final[old] for old in self.olds), *map(self._stack, self.ys)]

    def _do_what_is_ready(self, nodes: list[Node]) -> list[Node]:
        """Do, for all steps at once, the nodes that need nothing from the loop. Return the others."""
        rest = []
        for node in nodes:
            if node.outputs and node.outputs[0] in self.stacked:
                continue  # a draw that has been made
            if all(map(self._is_ready, node.inputs)) and self._can_batch(node):
                self._apply(node)
            else:
                rest.append(node)
        return rest

    def _shift_carries(self) -> bool:
        """A part of the carry whose new values are all known needs no loop: its old values are those, a step late."""
        count = len(self.news)
        for old, new in list(self.news.items()):
            if new is old:
                self.shared[old] = self.final[old] = self.initial[old]
            elif self._is_ready(new):
                first, news = self.initial[old][None], self._stack(new)
                self.stacked[old] = concatenate([news[1:], first] if self.reverse else [first, news[:-1]])
                self.final[old] = news[0 if self.reverse else -1]
            else:
                continue
            del self.news[old]
        return len(self.news) < count

    def _draw_first(self, nodes: list[Node]) -> bool:
        """If no draw needs the carry, make them all in a loop of their own, in the order that the body would have."""
        draws = [node for node in nodes if node.op.effect is Effect.DRAW]
        if not draws or not all(node.outputs and all(map(self._is_ready, node.inputs)) for node in draws):
            return False
        drawn = [value for node in draws for value in node.outputs]
        self._run_region(*self._as_loop(draws, {}, drawn))
        return True

    def _loop(self, nodes: list[Node], wanted: list[Value]) -> None:
        """Run the sequential part, stack the `wanted` values, and note the last carry."""
        loop, inputs = self._as_loop(nodes, self.news, wanted)
        if (outputs := solve_entrywise(loop, inputs)) is not None:
            self.final.update(zip(self.news, outputs))
            self.stacked.update(zip(wanted, outputs[loop.carried :]))
        elif all(map(self._can_batch, nodes)) and (solved := self._solve_coupled(loop, inputs)):
            finals, befores, afters = solved
            made = {value for node in nodes for value in node.outputs}
            self.final.update(zip(self.news, finals))
            self.stacked.update(zip(self.news, befores))
            self.stacked.update((new, stack) for new, stack in zip(self.news.values(), afters) if new in made)
            rest = [node for node in nodes if node.outputs[0] not in self.stacked]
            for node in Graph(loop.body.inputs, rest, wanted).live()[0]:
                self._apply(node)
        else:
            self.final.update(zip(self.news, self._run_region(loop, inputs)))

    def _solve_coupled(self, loop: Loop, inputs: list[Tensor]) -> Histories | None:
        if _only_reads_a_difference(loop):
            return None
        try:
            return solve_coupled(loop, inputs)
        except (*REFUSALS, IndexError) as error:
            raise _as_failure(error, loop.effect) from None

    def _as_loop(self, nodes: list[Node], news: dict[Value, Value], ys: list[Value]) -> tuple[Loop, list[Tensor]]:
        """A loop of some nodes with these parts of the carry, and its inputs."""
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *news.values()])
        fixed, rows = [v for v in read if v in self.shared], [v for v in read if v in self.stacked]
        body = Graph([*fixed, *news, *rows], nodes, [*news.values(), *ys])
        inputs = [*(self.shared[v] for v in fixed), *(self.initial[v] for v in news), *(self.stacked[v] for v in rows)]
        return Loop(body, len(fixed), len(news), self.length, self.reverse), inputs

    def _run_region(self, loop: Loop, inputs: list[Tensor]) -> Sequence[Tensor]:
        """Stack the loop's ys, with whatever its derivative will want, and return its last carry."""
        ys = loop.body.outputs[loop.carried :]
        if may_be_differentiated(loop.effect, inputs):
            ys = tuple(dict.fromkeys([*ys, *worth_keeping(loop)]))
        outputs = run_region(loop.stacking(ys), inputs)
        self.stacked.update(zip(ys, outputs[loop.carried :]))
        return outputs[: loop.carried]

    def _is_shared(self, value: Value) -> bool:
        return value.array is not None or value in self.shared

    def _is_ready(self, value: Value) -> bool:
        return value in self.stacked or self._is_shared(value)

    def _tensor(self, value: Value) -> Tensor:
        if value.array is not None:
            return wrap(value.array)
        return self.shared[value] if value in self.shared else self.stacked[value]

    def _stack(self, value: Value) -> Tensor:
        tensor = self._tensor(value)
        return tensor if value in self.stacked else broadcast_to(tensor, (self.length, *value.shape))

    def _can_batch(self, node: Node) -> bool:
        if node.op.effect is Effect.DRAW or id(node) in self.staying:
            return False
        stacked = [not self._is_shared(value) for value in node.inputs]
        return not any(stacked) or (node.op.batch is not None and _is_worth_stacking(node, stacked))

    def _apply(self, node: Node) -> None:
        inputs, stacked = tuple(map(self._tensor, node.inputs)), [value in self.stacked for value in node.inputs]
        try:
            if any(stacked):
                self.stacked.update(zip(node.outputs, run_batched(node, inputs, stacked, self.length)))
            else:
                self.shared.update(zip(node.outputs, apply_node(node, inputs)))
        except (*REFUSALS, IndexError) as error:
            raise _as_failure(error, node.op.effect) from None


def _better_in_the_loop(body: Graph, news: dict[Value, Value], rows: Sequence[Value]) -> set[int]:
    """The ids of the nodes that could leave the loop, but are better done there, while their step is in cache.

    Those are the large ones of a loop that works on large arrays anyway, such as a recurrent network's gates. A product
    of a few rows still leaves, since one large product beats many, and so does whatever has to leave with it.
    """
    after_carry, before_carry = _downstream(body, news), _upstream(body, news.values())

    def is_large(node: Node) -> bool:
        return not isinstance(node.op, View) and any(value.size >= LARGE for value in node.outputs)

    def touches(node: Node, values: set[Value]) -> bool:
        return not values.isdisjoint(node.outputs)

    cycles = set().union(*(_downstream(body, [old]) & _upstream(body, [new]) for old, new in news.items()))
    if not any(is_large(node) and touches(node, cycles) for node in body.nodes):
        return set()
    changing = after_carry | _downstream(body, rows)
    products = [node for node in body.nodes if _gains_from_folding(node, [v in changing for v in node.inputs])]
    early = [node.outputs[0] for node in products if not touches(node, after_carry)]
    late = [node.outputs[0] for node in products if touches(node, after_carry) and not touches(node, before_carry)]
    staying = (after_carry | before_carry) - _upstream(body, early) - _downstream(body, late)
    return {id(node) for node in body.nodes if is_large(node) and touches(node, staying)}


def _only_reads_a_difference(loop: Loop) -> bool:
    """Whether the body subtracts data from a part of the carry that the result does not go on to correct.

    An affine solver multiplies a difference out. In `level + w * (y - level)` that loses no more than rounding the
    level does, but in `w * (time - last_time)` it loses the digits that subtracting first was meant to keep.
    """
    body, olds = loop.body, loop.groups(loop.body.inputs)[1]
    affine = _downstream(body, olds)
    for node in body.nodes:
        if node.op is subtract and sum(value in affine for value in node.inputs) == 1:
            read, reached = _upstream(body, node.outputs), _downstream(body, node.outputs)
            if not any(old in read and new in reached for old, new in zip(olds, body.outputs)):
                return True
    return False


def _gains_from_folding(node: Node, stacked: Sequence[bool]) -> bool:
    """Whether it is a product whose shared factor, read again in each round, outweighs the rows that pass through."""
    if not folding_axis(node, stacked):
        return False
    shared = sum(value.size for value, is_stacked in zip(node.inputs, stacked) if not is_stacked)
    return shared > sum(value.size for value in (*node.inputs, *node.outputs)) - shared


def _downstream(body: Graph, values: Iterable[Value]) -> set[Value]:
    """These values, and all that are computed from them."""
    found = set(values)
    for node in body.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _upstream(body: Graph, values: Iterable[Value]) -> set[Value]:
    """These values, and all that they are computed from."""
    found = set(values)
    for node in reversed(body.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _as_failure(error: Exception, effect: Effect | None) -> Exception:
    """What to raise for an error in work on all steps at once. Unless that work checks something, the fault is ours."""
    return RegionFailure(str(error)) if effect is Effect.CHECK else error


def _is_worth_stacking(node: Node, stacked: Sequence[bool]) -> bool:
    """Whether the node's stack, and its gradient's, is no larger than those that it reads."""
    limit = max([SMALL, *(value.size for value, is_stacked in zip(node.inputs, stacked) if is_stacked)])
    shared = [value for value, is_stacked in zip(node.inputs, stacked) if not is_stacked]
    return all(value.size <= limit for value in (*node.outputs, *shared)) or folding_axis(node, stacked) is not None
