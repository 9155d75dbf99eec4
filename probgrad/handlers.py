"""Effect handlers, which change what a model's statements do. Each is a context manager, a wrapper and a decorator."""

from probgrad.model.handlers import block, condition, replay, seed, substitute, trace

__all__ = ["block", "condition", "replay", "seed", "substitute", "trace"]
