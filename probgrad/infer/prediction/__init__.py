"""A model at many draws of its latents, on all of its rows or a chunk at a time."""

from probgrad.infer.prediction.splitting import (
    MOST_TRIAL_ROWS,
    RowArguments,
    SplitError,
    Survey,
    chunk_of,
    is_inside,
    survey,
)

__all__ = ["MOST_TRIAL_ROWS", "RowArguments", "SplitError", "Survey", "chunk_of", "is_inside", "survey"]
