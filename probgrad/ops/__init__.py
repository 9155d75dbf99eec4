"""The ops, a file per family. Importing them fills the dispatch table; `special` and `linalg` are the public faces."""

from probgrad.ops import (  # noqa: F401
    arithmetic,
    checks,
    elementary,
    fallback,
    indexing,
    logic,
    products,
    random,
    reductions,
    shape,
    softmax,
)
