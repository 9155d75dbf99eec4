"""Working through a model's rows a chunk at a time, so that data larger than memory can be predicted and scored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.initialization import init_to_feasible
from probgrad.infer.prediction.splitting import (
    MOST_TRIAL_ROWS,
    RowArguments,
    SplitError,
    Survey,
    Template,
    chunk_of,
    rows_in,
    survey,
)
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, substitute
from probgrad.model.isolation import isolated
from probgrad.model.observations import ShapeError
from probgrad.model.plate import all_rows
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import deferred_checks


class Chunk(NamedTuple):
    """A problem like the whole one, on some of its rows."""

    model: Model
    guide: Model | None
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    draws: Draws


class _Found(Exception):
    """Stops the model once it reaches the plate of its rows. Its one argument is that plate's site."""


class _FindRows(Handler):
    """Stop at the first plate that subsamples or has one of these `sizes`."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = sizes

    def before(self, site: Site) -> None:
        if site.type == "plate" and (site.kwargs["subsample_size"] or site.kwargs["size"] in self.sizes):
            raise _Found(site)
        if site.is_latent and site.value is None and not site.fn.is_discrete:
            site.value = init_to_feasible(site)


def _heads(arrays: Sequence[Any]) -> list[Any]:
    return [array[:MOST_TRIAL_ROWS] for array in arrays]


def _run_to_plate(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], sizes: Sequence[int]) -> Site:
    try:
        with isolated(0), deferred_checks(), _FindRows(sizes):
            model(*args, **kwargs)
    except _Found as found:
        return found.args[0]
    raise SplitError(
        "chunk_size needs a plate of rows, but none of the model's subsamples or is as long as an argument. "
        "Put the observations in one: with plate('rows', len(x))."
    )


def _find_rows(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[RowArguments, list[Any], Site]:
    """The arguments without rows, the arrays with rows, and the plate of those rows.

    Each length among the arguments is tried as the number of rows, longest first, on the first few rows alone.
    """
    errors = []
    leaves = RowArguments.split(args, kwargs, lambda leaf: True)[1]
    for length in sorted({0, *map(rows_in, leaves)}, reverse=True):
        rest, arrays = RowArguments.split(args, kwargs, lambda leaf: rows_in(leaf) == length > 0)  # noqa: B023
        sizes = (length, min(length, MOST_TRIAL_ROWS)) if arrays else ()
        try:
            return rest, arrays, _run_to_plate(model, *wrap_arguments(*rest.filled(_heads(arrays))), sizes)
        except (ValueError, IndexError) as error:
            errors.append(error)
    raise errors[-1]  # from the arguments as they were given


def _require_rows_in_guide(of_model: Survey, of_guide: Survey) -> None:
    for name, site in of_guide.sites.items():
        if site.is_latent and name in of_model.values and name not in of_guide.values:
            raise SplitError(
                f"The guide draws site {name!r} for all the fitted rows at once, so it cannot serve a chunk. Give "
                "Predictive the draws of guide.sample_posterior. For new rows, hide that site with handlers.block."
            )


class Chunks:
    """The rows of `model(*args, **kwargs)`, in runs of at most `chunk_size`.

    They are those of the first plate that subsamples or is as long as an argument. A plate that subsamples is
    handed each run as its minibatch. For the other kind, the arguments of that length are cut.
    """

    def __init__(
        self,
        chunk_size: int,
        model: Model,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        params: Mapping[str, Any] | None = None,
        guide: Model | None = None,
    ) -> None:
        chunk_size = as_count("chunk_size", chunk_size)
        self._model, self._guide, self._call = model, guide, (args, kwargs)
        fitted = [substitute(function, params or {}) for function in (model, guide) if function is not None]
        self._rest, self._arrays, site = _find_rows(fitted[0], args, kwargs)
        self.plate, self._cuts = site.name, not site.kwargs["subsample_size"]
        if self._cuts:
            self.size = len(self._arrays[0])
        else:
            self._call = wrap_arguments(args, kwargs)
            self.size = _run_to_plate(fitted[0], *self._call, ()).kwargs["size"]
        count = math.ceil(self.size / chunk_size) or 1
        # Chunks are of even size: a last one of a single row would have an axis of length 1, which broadcasts.
        self._bounds = [self.size * part // count for part in range(count + 1)]
        surveys = [survey(self._trial(function), self.plate) for function in fitted if count > 1]
        for of_guide in surveys[1:]:
            _require_rows_in_guide(surveys[0], of_guide)
        self._values = {name: shape for each in surveys for name, shape in each.values.items()}
        self._terms = surveys[0].terms if surveys else {}
        latents = {name for each in surveys for name, site in each.sites.items() if site.is_latent}
        self._common = latents - self._values.keys()

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def has_rows(self, name: str) -> bool:
        """Whether a site has a value for each row."""
        return name in self._values

    def draws_common(self, draws: Draws) -> bool:
        """Whether, given `draws`, a run would still draw some latent that belongs to no row."""
        return not self._common <= draws.keys()

    def first(self, draws: Draws) -> Chunk:
        return self._chunk(0, self._bounds[1], draws)

    def map(self, compute: Callable[[Chunk], Draws], draws: Draws) -> Draws:
        """What `compute` makes of each chunk, a site's values or its densities at `draws`, joined along the rows."""
        joined: Draws = {}
        for start, stop in itertools.pairwise(self._bounds):
            for name, part in compute(self._chunk(start, stop, draws)).items():
                axis = self._row_axis(name, part.shape[1:], stop - start)
                if axis is None:
                    joined.setdefault(name, part)
                    continue
                if name not in joined:
                    joined[name] = np.empty((*part.shape[:axis], self.size, *part.shape[axis + 1 :]), part.dtype)
                joined[name][(*[slice(None)] * axis, slice(start, stop))] = part
        return joined

    def _trial(self, function: Model) -> Callable[[Tensor], Any]:
        if self._cuts:
            return self._rest.trial(function, self.plate, self.size, _heads(self._arrays))
        args, kwargs = self._call
        return lambda rows: all_rows(substitute(function, {self.plate: rows % self.size}))(*args, **kwargs)

    def _chunk(self, start: int, stop: int, draws: Draws) -> Chunk:
        def confined(function: Model) -> Model:
            if self._cuts:
                return chunk_of(self.plate, self.size, stop - start)(function)
            return substitute(function, {self.plate: np.arange(start, stop)})

        args, kwargs = self._rest.filled([each[start:stop] for each in self._arrays]) if self._cuts else self._call
        own = {name: self._rows_of(name, array, start, stop) for name, array in draws.items()}
        return Chunk(confined(self._model), self._guide and confined(self._guide), args, kwargs, own)

    def _rows_of(self, name: str, draws: np.ndarray, start: int, stop: int) -> np.ndarray:
        if name not in self._values:
            return draws
        if draws.shape[1:] != (shape := _with_rows(self._values[name], self.size)):
            raise ShapeError(
                f"Site {name!r} has shape {shape} with these arguments, but each of its draws has shape "
                f"{draws.shape[1:]}. Fitted values belong to the rows that they were fitted to."
            )
        return draws[(*[slice(None)] * (1 + self._values[name].index(None)), slice(start, stop))]

    def _row_axis(self, name: str, shape: tuple[int, ...], count: int) -> int | None:
        """Where a result has its rows, counting the axis of draws."""
        templates = [each[name] for each in (self._values, self._terms) if name in each]
        for template in templates:
            if _with_rows(template, count) == shape:
                return 1 + template.index(None)
        if name in self._values:
            axis = self._values[name].index(None)
            if len(shape) == len(self._values[name]) and shape[axis] == count:  # a series that has been forecast
                return 1 + axis
            raise SplitError(f"Site {name!r} has shape {shape} for {count} rows, so its chunks cannot be joined.")
        return None


def _with_rows(template: Template, count: int) -> tuple[int, ...]:
    return tuple(count if size is None else size for size in template)
