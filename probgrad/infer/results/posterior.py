"""The two records that a fit is made of: what inference found, and what it was given."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.convert import is_frame, is_series
from probgrad.autograd.doubts import muted
from probgrad.autograd.tree import flatten, unflatten
from probgrad.infer.arrays import Draws
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.results.layout import Layout
from probgrad.infer.results.sites import SiteInfo, labelled_verdict
from probgrad.inputs import is_leaf
from probgrad.model.handlers import Model

MOST_COPIED = 2**20  # entries of one argument


class Posterior(NamedTuple):
    """What inference found. `file_format` says how it is saved."""

    draws: Draws  # all the draws of the first chain, then all those of the second, and so on
    shape: tuple[int, int]  # the number of chains, and of draws in each
    sites: dict[str, SiteInfo]
    params: dict[str, np.ndarray]
    diagnostics: Diagnostics
    trace: np.ndarray  # the ELBO at each iteration of the optimiser
    sample_stats: Draws = {}
    layout: Layout = Layout()  # of the training data, for a fit that was loaded without them

    @property
    def num_draws(self) -> int:
        return self.shape[0] * self.shape[1]

    def announced(self) -> Posterior:
        """Name the worst entry by its labels, and give any warning."""
        diagnostics = labelled_verdict(self.diagnostics, self.sites)
        diagnostics.warn()
        return self._replace(diagnostics=diagnostics)


class Training(NamedTuple):
    """The arguments that the model was fitted to, and the guide that fitted it. They are never saved."""

    args: Any
    kwargs: Any
    guide: Model | None = None  # draws the latents of a subsampled plate, which are too many to store
    is_remote: bool = False  # the data are Dask arrays, to be fetched only when that is asked for
    refit: Callable[..., Any] | None = None  # `probgrad.fit` with this fit's options, which lies in a later layer

    def refit_quietly(self, model: Model, rng: np.random.Generator) -> Any:
        """A fit of `model` to these data. The caller reads its verdict, and the first fit gave any other warning."""

        def unnamed(*args: Any, **kwargs: Any) -> Any:  # so that no parameter of the model clashes with our keywords
            return model(*args, **kwargs)

        assert self.refit is not None
        with muted(Warning):
            return self.refit(unnamed, *self.args, seed=rng, progress=False, **self.kwargs)

    def snapshot(self) -> Training:
        """The same, safe from later edits to the caller's containers, frames and arrays, but for very large ones."""
        leaves, structure = flatten((self.args, self.kwargs), is_leaf)
        args, kwargs = unflatten(structure, map(_copied, leaves))
        return self._replace(args=args, kwargs=kwargs)


def _copied(leaf: Any) -> Any:
    is_data = isinstance(leaf, (np.ndarray, list)) or is_frame(leaf) or is_series(leaf)
    if not is_data or isinstance(leaf, np.memmap) or hasattr(type(leaf), "npartitions"):
        return leaf
    return copy.deepcopy(leaf) if math.prod(getattr(leaf, "shape", ())) <= MOST_COPIED else leaf
