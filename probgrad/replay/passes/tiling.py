"""Running chains of ops on long arrays a tile of rows at a time.

What passes between the ops then stays in cache, and the tiles can go to different threads. A reduction over the rows
leaves a partial result for each tile. Tiles depend on shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from probgrad.autograd.kinds import ArrayKernel, Elementwise, View
from probgrad.autograd.op import Effect, Op
from probgrad.autograd.primitives import Reduction
from probgrad.ops.checks import Check
from probgrad.ops.products import matmul_op
from probgrad.ops.shape import concatenate_op, embed, transpose_op
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Tiles
from probgrad.replay.passes.fuse import SumOfProducts
from probgrad.replay.program.layout import is_slender, run_axis

TILE_BYTES = 6144  # of one intermediate, so that half a dozen fit a level 1 cache
INPUT_BYTES = 1 << 17  # of a matrix's tile, so that it is still in level 2 when the gradient wants it
WORTH_TILING = 1 << 16  # bytes in the largest array
MIN_ROWS = 64
_FEWEST_LARGE_ROWS, _MOST_RUNS = 32, 1024  # a shorter axis will do, if the next one makes this many runs with it
_LAYER = 4096  # entries in a matrix that stays in cache while tiles of rows go through it
MAX_PARTIAL = 256  # entries in a result of which each tile leaves its own part

# The op of a `Tiles` region. It counts as a check because it may hold some.
tiled = Op("tiled", lambda: None, effect=Effect.CHECK, registered=False)


class _Role(NamedTuple):
    """How a node works on a tile."""

    sliced: tuple[bool, ...]  # for each input, whether only the tile's rows of it are needed
    combine: Op | None = None  # the reduction that joins the tiles' outputs; None if they are simply rows


def _axis(value: Value, rows: int) -> int | None:
    return value.shape.index(rows) if value.shape.count(rows) == 1 else None


def _rows_of(value: Value) -> int:
    """The length of the axis along which to tile this value, or 0. A tile must not be a great many short runs."""
    for axis, size in enumerate(value.shape):
        if size >= MIN_ROWS or (size >= _FEWEST_LARGE_ROWS and math.prod(value.shape[: axis + 2]) > _MOST_RUNS):
            return size
    return 0


def _role(node: Node, rows: int) -> _Role | None:
    """How the node works on tiles of an axis of length `rows`, or None if it cannot or should not."""
    operands = (*node.inputs, *node.outputs)
    if not any(rows in value.shape for value in node.inputs) or any(value.shape.count(rows) > 1 for value in operands):
        return None
    axes = axes_of(node) if _gains_from_tiles(node, rows) else None
    if axes is None:
        return None
    # If an output has the rows, its label for them picks the inputs to cut. Otherwise the inputs have to agree on one.
    keeps_rows = any(rows in value.shape for value in node.outputs)
    pairs = zip(node.outputs, axes.outputs) if keeps_rows else zip(node.inputs, axes.inputs)
    label, *others = {labels[value.shape.index(rows)] for value, labels in pairs if rows in value.shape}
    if label is None or others:
        return None
    in_inputs, in_outputs = axes.find(label)
    sliced = tuple(axis is not None for axis in in_inputs)
    if isinstance(node.op, ArrayKernel) and isinstance(label, str) and set(in_outputs) != {0}:
        # A kernel's core must be dense, so a tile of its columns may take a copy. That is cheap for a few long rows.
        out = node.outputs[0]
        if out.shape[-1:] != (rows,) or out.size > _FEWEST_LARGE_ROWS * rows:
            return None
    if None not in in_outputs:
        return _Role(sliced) if any(sliced) else None
    most = _LAYER if node.op is matmul_op else MAX_PARTIAL
    has_small_partials = len(node.outputs) == 1 and node.outputs[0].size <= most
    return _Role(sliced, axes.joined_by) if axes.joined_by and has_small_partials else None


def _gains_from_tiles(node: Node, rows: int) -> bool:
    if node.op is matmul_op:  # a product of large matrices has its own way to stay in cache
        (m, k), n = node.inputs[0].shape[-2:], node.inputs[1].shape[-1]
        if len(node.outputs[0].shape) > 2:
            return is_slender(m, k, n) and rows == max(m, k, n)
        is_layer = rows == max(m, k) and rows >= 4 * sorted((m, k, n))[1] and m * k * n <= rows * _LAYER
        return min(m, k, n) == 1 or is_slender(m, k, n) or is_layer
    if node.op is transpose_op:  # it leaves a tile's runs as they are
        return True
    if any(rows in value.shape and _rows_of(value) != rows for value in (*node.inputs, *node.outputs)):
        return False  # tiles across a long leading axis would be many short runs
    runs_in_a_kernel = isinstance(node.op, (Elementwise, ArrayKernel, Reduction, SumOfProducts, Check))
    only_moves = isinstance(node.op, View) or node.op in (concatenate_op, embed)
    return only_moves or (runs_in_a_kernel and node.op.effect is not Effect.DRAW)


def _bytes(value: Value) -> int:
    return value.size * value.dtype.itemsize


def tile(graph: Graph) -> Graph:
    """Replace each run of ops that can share the tiles of one long axis by a `tiled` node."""
    large = sorted((v for node in graph.nodes for v in node.inputs if _bytes(v) >= WORTH_TILING), key=_bytes)
    lengths = dict.fromkeys(map(_rows_of, reversed(large)))
    for rows in filter(None, lengths):
        # What depends on data alone runs in the prologue, so it cannot share a loop with the rest.
        sections = [[node for node in graph.nodes if node.varies == varies] for varies in (False, True)]
        phases = [phase for section in sections for phase in _phases(section, rows)]
        needed = set(graph.outputs)
        nodes: list[Node] = []
        for members, roles in reversed(phases):
            replaced = _group(members, roles, rows, needed) if roles else members
            needed.update(value for node in replaced for value in node.inputs)
            nodes += reversed(replaced)
        graph = Graph(graph.inputs, reversed(nodes), graph.outputs)
    return graph


class _Phase(NamedTuple):
    """A place in the schedule. Each stage has a phase on whole arrays and then a phase on tiles."""

    stage: int
    is_tiled: bool

    def first_whole(self) -> _Phase:
        """The first phase on whole arrays, from this one on."""
        return _Phase(self.stage + 1, False) if self.is_tiled else self

    def first_tiled(self) -> _Phase:
        return _Phase(self.stage, True)


def _phases(nodes: Sequence[Node], rows: int) -> list[tuple[list[Node], list[_Role]]]:
    """The nodes of each phase with their roles, of which a whole phase has none. Each node goes as early as it can.

    Draws keep their order and no check passes a draw, but checks between the same two draws may change places.
    """
    start = last_draw = last_effect = _Phase(0, False)
    phases: dict[_Phase, tuple[list[Node], list[_Role]]] = {}
    made_in: dict[Value, _Phase] = {}
    made_by_tile: set[Value] = set()  # a reader in the same phase can take these a tile at a time
    for node in nodes:
        role = _role(node, rows)
        if isinstance(node.op, View) and node.inputs[0] not in made_by_tile:
            role = None  # a view of a whole array costs nothing outside the loop
        earliest = {None: start, Effect.CHECK: last_draw, Effect.DRAW: last_effect}[node.op.effect]
        for position, value in enumerate(node.inputs):
            ready = made_in.get(value, start)
            reads_tiles = role is not None and role.sliced[position] and value in made_by_tile
            earliest = max(earliest, ready if reads_tiles else ready.first_whole())
        phase = earliest.first_tiled() if role else earliest.first_whole()

        if node.op.effect is not None:
            last_effect = max(last_effect, phase)
        if node.op.effect is Effect.DRAW:
            last_draw = phase
        made_in.update(dict.fromkeys(node.outputs, phase))
        members, roles = phases.setdefault(phase, ([], []))
        members.append(node)
        if role:
            roles.append(role)
            made_by_tile.update(() if role.combine else node.outputs)
    return [phases[phase] for phase in sorted(phases)]


def _tile_rows(nodes: Sequence[Node], roles: Sequence[_Role], rows: int) -> int:
    made = [v for node, role in zip(nodes, roles) if not role.combine for v in node.outputs]
    read = [v for node, role in zip(nodes, roles) for v, cut in zip(node.inputs, role.sliced) if cut]
    width, input_width = (max([1, *(_bytes(v) // rows for v in values)]) for values in (made, read))
    size = TILE_BYTES // width if made else rows
    if width <= 128:  # kernels run along the rows, and their runs must stay long
        size = max(size, 256)
    else:  # an axis before the rows cuts a tile into several runs
        computed = [v for node in nodes if not isinstance(node.op, View) for v in node.outputs if rows in v.shape]
        for shape in (v.shape for v in computed if _bytes(v) // rows == width):
            axis = shape.index(rows)
            size = max(size, 256 // (1 if run_axis(shape) == axis else math.prod(shape[axis + 1 :])))
    size = max(min(size, max(INPUT_BYTES // input_width, MIN_ROWS)), 1)
    partials = max([0, *(_bytes(node.outputs[0]) for node, role in zip(nodes, roles) if role.combine)])
    size = max(size, 2 * partials // input_width)
    if rows < 2 * size:
        return rows
    # A last tile of another size has to be lowered as well, so a size that leaves none is worth a small change.
    whole_vectors = 8 if width <= 256 else 1
    even = [each for each in range(7 * size // 8 + 1, 5 * size // 4 + 1) if rows % each == each % whole_vectors == 0]
    return min(even, key=lambda each: abs(each - size), default=size - size % 32 if size > 32 else size)


def _group(nodes: list[Node], roles: list[_Role], rows: int, needed: set[Value]) -> list[Node]:
    """One phase as a tiled node, followed by the views of its outputs that are `needed` later."""
    size = _tile_rows(nodes, roles, rows)
    largest = max(_bytes(value) for node in nodes for value in (*node.inputs, *node.outputs))
    working = sum(not isinstance(node.op, View) for node in nodes)
    if rows < 2 * size or largest < WORTH_TILING * (1 if working > 1 else 64):
        return nodes
    needed, views = set(needed), []
    for node in reversed(nodes):
        if isinstance(node.op, View) and node.outputs[0] in needed:
            needed.remove(node.outputs[0])
            needed.add(node.inputs[0])
            views.append(node)
    made = {value: role for node, role in zip(nodes, roles) for value in node.outputs}
    pairs = (pair for node, role in zip(nodes, roles) for pair in zip(node.inputs, role.sliced))
    inputs = list(dict.fromkeys(pair for pair in pairs if pair[0] not in made))
    outputs = [value for value in made if value in needed]
    region = Tiles(
        tile=_resized(nodes, roles, inputs, outputs, rows, size),
        tail=_resized(nodes, roles, inputs, outputs, rows, rows % size) if rows % size else None,
        rows=rows,
        size=size,
        axes=(*(_axis(value, rows) if cut else None for value, cut in inputs), *(_axis(v, rows) for v in outputs)),
        combine=tuple(made[value].combine for value in outputs),
    )
    return [Node(tiled, tuple(value for value, _ in inputs), {"region": region}, tuple(outputs)), *reversed(views)]


def _resized(
    nodes: list[Node], roles: list[_Role], inputs: list[tuple[Value, bool]], outputs: list[Value], rows: int, size: int
) -> Graph:
    """The nodes as a graph on `size` rows."""

    def cut(value: Value) -> Value:
        return value.like(tuple(size if each == rows else each for each in value.shape))

    new = {(value, sliced): cut(value) if sliced else value.like() for value, sliced in inputs}
    graph_inputs, resized = list(new.values()), []
    for (op, operands, params, results), role in zip(nodes, roles):
        new.update(((value, True), cut(value)) for value in results)
        if results and not role.combine:
            params = op.resized(results[0].shape.index(rows), size, **params)
        operands = tuple(new[pair] for pair in zip(operands, role.sliced))
        resized.append(Node(op, operands, params, tuple(new[value, True] for value in results)))
    return Graph(graph_inputs, resized, [new[value, True] for value in outputs])
