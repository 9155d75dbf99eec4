"""Optimisers and schedules. Their updates are ops, so they run inside a replayed step."""

from probgrad.optim.base import Optimizer, OptimizerState
from probgrad.optim.optimisers import SGD, Adagrad, Adam, ClippedAdam, LazyAdam, Momentum, RMSProp
from probgrad.optim.schedules import cosine_decay, exponential_decay, linear_decay, piecewise_constant, warmup

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "ClippedAdam",
    "LazyAdam",
    "Momentum",
    "Optimizer",
    "OptimizerState",
    "RMSProp",
    "cosine_decay",
    "exponential_decay",
    "linear_decay",
    "piecewise_constant",
    "warmup",
]
