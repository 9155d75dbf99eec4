"""The passes from a recording to the graph that is lowered.

No pass drops or merges a draw or a check. Draws keep their order, and no check moves past a draw. Checks between the
same two draws may change places: that cannot change whether a step fails, and a failed step is redone eagerly.
"""

from collections.abc import Callable

from probgrad.replay.ir.graph import Graph
from probgrad.replay.passes.contraction import contract_first
from probgrad.replay.passes.fission import split_loops
from probgrad.replay.passes.fuse import fuse_products, merge_siblings, merge_sums
from probgrad.replay.passes.gathers import fuse_gathers, join_indices
from probgrad.replay.passes.simplify import simplify
from probgrad.replay.passes.sorted_indices import use_runs
from probgrad.replay.passes.tiling import tile
from probgrad.replay.passes.unused import drop_unused

PASSES: tuple[Callable[[Graph], Graph], ...] = (
    drop_unused,
    simplify,
    drop_unused,
    contract_first,
    join_indices,
    fuse_gathers,
    merge_siblings,
    fuse_products,
    drop_unused,
    merge_sums,
    drop_unused,
    use_runs,
    split_loops,
    tile,
)


def optimise(graph: Graph) -> Graph:
    """Run every pass. The graphs of a loop or a branch get their turn when it is lowered."""
    for each in PASSES:
        graph = each(graph)
    return graph
