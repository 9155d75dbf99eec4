"""How the axes of a node's inputs and outputs correspond."""

from probgrad.autograd.structure import Axes
from probgrad.replay.ir.graph import Node


def axes_of(node: Node) -> Axes | None:
    """What the node's op states about its axes at these shapes, or None if it must be taken as dense."""
    return node.op.axes(*(value.shape for value in node.inputs), **node.params)
