"""Optimisers. Their updates are ops, so they run inside a replayed step."""

from probgrad.optim.optimisers import Adam

__all__ = ["Adam"]
