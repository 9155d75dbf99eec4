"""The two records that a fit is made of: what inference found, and what it was given."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from probgrad.infer.arrays import Draws
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.results.sites import SiteInfo
from probgrad.model.handlers import Model


class Posterior(NamedTuple):
    """What inference found. `file_format` says how it is saved."""

    draws: Draws  # all the draws of the first chain, then all those of the second, and so on
    shape: tuple[int, int]  # the number of chains, and of draws in each
    sites: dict[str, SiteInfo]
    params: dict[str, np.ndarray]
    diagnostics: Diagnostics
    trace: np.ndarray  # the ELBO at each iteration of the optimiser


class Training(NamedTuple):
    """The arguments that the model was fitted to, and the guide that fitted it. They are never saved."""

    args: Any
    kwargs: Any
    guide: Model | None = None  # draws the latents of a subsampled plate, which are too many to store
    is_remote: bool = False  # the data are Dask arrays, to be fetched only when that is asked for
