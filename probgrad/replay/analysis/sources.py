"""Which of a graph's inputs each of its values was computed from."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from probgrad.replay.ir.graph import Node, Value

Label = TypeVar("Label")


def find_sources(nodes: Iterable[Node], labels: Mapping[Value, Label]) -> dict[Value, frozenset[Label]]:
    """For each value that the `labels`' values lead to, the labels of those that it depends on.

    Every output of a node counts as depending on all of its inputs, so this may find too many, but never too few.
    """
    found = {value: frozenset([label]) for value, label in labels.items()}
    for node in nodes:
        if reaching := [found[value] for value in node.inputs if value in found]:
            found.update(dict.fromkeys(node.outputs, reaching[0].union(*reaching[1:])))
    return found
