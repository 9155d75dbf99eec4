"""The ops, a file per family. Importing them fills the dispatch table; `special` and `linalg` are the public faces."""

from probgrad.ops import (  # noqa: F401
    arithmetic,
    checks,
    creation,
    cumulative,
    elementary,
    fallback,
    incomplete,
    indexing,
    linalg,
    logic,
    matrices,
    ordering,
    products,
    random,
    reductions,
    rounding,
    shape,
    softmax,
    special,
    trigonometric,
)
