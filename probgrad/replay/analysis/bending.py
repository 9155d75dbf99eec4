"""Which inputs of a graph are transformed before they are used, as a log scale is and a coefficient is not."""

from probgrad.replay.analysis.linearity import linear_group
from probgrad.replay.analysis.sources import find_sources
from probgrad.replay.ir.graph import Graph, Value


def bent_inputs(graph: Graph) -> set[Value]:
    """The inputs that go through a nonlinear op on their own, and then meet another input."""
    sources = find_sources(graph.nodes, {value: value for value in graph.inputs})
    bent: set[Value] = set()  # the nonlinear functions of a single input
    found: set[Value] = set()
    for node in graph.nodes:
        reaching = {source for value in node.inputs for source in sources.get(value, ())}
        if len(reaching) > 1:
            found.update(*(sources[value] for value in node.inputs if value in bent))
        elif reaching and (not bent.isdisjoint(node.inputs) or linear_group(node, sources) is None):
            bent.update(node.outputs)
    return found
