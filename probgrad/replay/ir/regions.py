"""Nodes that run graphs of their own."""

from probgrad.replay.ir.graph import Loop

__all__ = ["Loop"]
