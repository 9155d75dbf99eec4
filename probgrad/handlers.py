"""Effect handlers, which change what a model's statements do. Each is a context manager, a wrapper and a decorator."""

from probgrad.model.handlers import (
    block,
    condition,
    config_enumerate,
    do,
    infer_config,
    mask,
    replay,
    scale,
    scope,
    seed,
    substitute,
    trace,
    uncondition,
)
from probgrad.model.observations import ShapeError
from probgrad.model.reparam import LocScaleReparam, TransformReparam, reparam
from probgrad.model.shapes import format_shapes
from probgrad.model.site import Handler, ModelWarning, Site

__all__ = [
    "Handler",
    "LocScaleReparam",
    "ModelWarning",
    "ShapeError",
    "Site",
    "TransformReparam",
    "block",
    "condition",
    "config_enumerate",
    "do",
    "format_shapes",
    "infer_config",
    "mask",
    "reparam",
    "replay",
    "scale",
    "scope",
    "seed",
    "substitute",
    "trace",
    "uncondition",
]
