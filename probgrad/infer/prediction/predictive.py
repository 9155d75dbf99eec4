"""Running a model at many draws of its latents: predictions and pointwise log-likelihoods."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, Mode, Seed, current_generator, setting, using_generator
from probgrad.autograd.convert import as_count, to_array
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.keywords import refuse_shared_keywords
from probgrad.infer.prediction.chunks import Chunk, Chunks
from probgrad.infer.prediction.splitting import SplitError
from probgrad.inputs import wrap_arguments
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Model, Trace, block, trace
from probgrad.model.observations import ShapeError
from probgrad.model.plate import all_rows
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.logic import where
from probgrad.replay import Mapped

Read = Callable[[Trace, Mapping[str, Tensor]], Mapping[str, Tensor]]


class _Given(Handler):
    """Give latent sites and parameters the values that a fit found, and refuse those that no longer fit."""

    def __init__(self, latents: Mapping[str, Tensor], params: Mapping[str, Tensor], all_params: bool) -> None:
        super().__init__()
        self.latents, self.params, self.all_params = latents, params, all_params

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None:
            site.value = self.params.get(site.name)
            if site.value is None and self.all_params:
                raise ValueError(f"There is no fitted value for parameter {site.name!r}. Pass params=svi.params.")
        elif site.is_latent and site.value is None and site.name in self.latents:
            site.value = self.latents[site.name]
            if site.value.shape != site.fn.shape():
                raise ShapeError(
                    f"Site {site.name!r} has shape {site.fn.shape()} with these arguments, but each of its draws has "
                    f"shape {site.value.shape}. Fitted values belong to the rows or groups that they were fitted to. "
                    "To draw it afresh for new ones, leave it out of the draws that you give to Predictive, or use "
                    f"guide=handlers.block(guide, hide=[{site.name!r}])."
                )


def _awaits_marked_sites(sites: Trace, given: Collection[str]) -> bool:
    """Whether all that a run lacked is sites that were summed out, and it has data to infer them from."""
    lacking = [site for name, site in sites.items() if site.is_latent and name not in given]
    return bool(lacking) and all(map(is_enumerated, lacking)) and any(site.is_observed for site in sites.values())


def over_draws(
    model: Model,
    draws: Draws,
    count: int,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    read: Read,
    *,
    guide: Model | None = None,
    params: Mapping[str, Any] | None = None,
    chunk_size: int | None = None,
) -> Draws:
    """Run the model on all its rows `count` times, and stack what `read(sites, given)` takes from each run.

    The latents named in `given` took their values from a row of `draws`, or from a run of `guide`; others were drawn,
    from their posterior if they were summed out and the observations are there, and otherwise from the prior.
    """
    if chunk_size is not None and len(chunks := Chunks(chunk_size, model, args, kwargs, params, guide)) > 1:
        return _over_chunks(chunks, draws, count, read, params)
    args, kwargs = wrap_arguments(args, kwargs)
    fitted = {name: as_tensor(value) for name, value in (params or {}).items()}

    def given(function: Model, latents: Mapping[str, Tensor]) -> None:
        with _Given(latents, fitted, guide is not None or bool(fitted)), all_rows():
            function(*args, **kwargs)

    def run(function: Model, latents: Mapping[str, Tensor], enumeration: Enumeration | None = None) -> Trace:
        with trace() as sites, enumeration or nullcontext():
            given(function, latents)
        return sites

    def once(latents: dict[str, Tensor]) -> Mapping[str, Tensor]:
        if guide is not None:
            latents |= {name: site.value for name, site in run(guide, latents).items() if site.is_latent}
        sites = run(model, latents)
        if latents and _awaits_marked_sites(sites, latents):
            if not plans:
                plans.append(Enumeration(given, (model, {}), {}, latents))
            sites = run(model, latents | plans[0].draw(run(model, latents, plans[0])))
        if draws and sites.keys().isdisjoint(draws) and guide is None:
            raise ValueError(f"The draws are of {list(draws)}, but the model's sites are {list(sites)}.")
        return read(sites, latents)

    def at(*point: Tensor) -> list[Tensor]:
        bits = current_generator().bit_generator
        position = bits.state
        try:
            results = once(dict(zip(draws, point)))
        except InvalidValueError:
            bits.state = position
            with naming_sites():
                once(dict(zip(draws, point)))
            raise
        if not names:
            names.extend(results)
        if results.keys() != set(names):
            raise ValueError(f"The model's sites differ between draws: {names} in one, and {list(results)} in another.")
        return [results[name] for name in names]

    names: list[str] = []
    plans: list[Enumeration] = []
    with setting(MODE, Mode(taping=False)), block():
        mapped = Mapped(at, [array[0] for array in draws.values()], model)
        outputs, _ = mapped(*draws.values(), count=count)
    return dict(zip(names, outputs))


def _over_chunks(chunks: Chunks, draws: Draws, count: int, read: Read, params: Mapping[str, Any] | None) -> Draws:
    """Latents that belong to no row are drawn first, so that every chunk sees the same ones."""
    from_prior: set[str] = set()

    def run(chunk: Chunk, reader: Read) -> Draws:
        model, guide, args, kwargs, own = chunk
        return over_draws(model, own, count, args, kwargs, reader, guide=guide, params=params)

    def read_common(sites: Trace, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        drawn = {name: site for name, site in sites.items() if site.is_latent and not chunks.has_rows(name)}
        from_prior.update(drawn.keys() - given.keys())
        if (marked := [name for name in from_prior if is_enumerated(sites[name])]) and given:
            raise SplitError(f"Site {marked[0]!r} was summed out over all the rows at once, so leave out chunk_size.")
        values = {**given, **{name: site.value for name, site in drawn.items()}}
        return {name: value for name, value in values.items() if name not in draws and not chunks.has_rows(name)}

    def read_chunk(sites: Trace, given: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return read(sites, {name: value for name, value in given.items() if name not in from_prior})

    common = run(chunks.first(draws), read_common) if chunks.draws_common(draws) else {}
    return chunks.map(lambda chunk: run(chunk, read_chunk), draws | common)


def _flatten_draws(samples: Mapping[str, Any], batch_ndims: int) -> tuple[Draws, Shape]:
    """The samples with their leading axes as one, and the shape of those axes."""
    if not isinstance(samples, Mapping):
        raise TypeError(f"posterior_samples must be a dict of arrays by site name, not {type(samples).__name__}.")
    arrays = {name: to_array(value) for name, value in samples.items()}
    leading = {array.shape[:batch_ndims] for array in arrays.values()} or {(1,) * batch_ndims}
    shape = leading.pop()
    if leading or len(shape) != batch_ndims or 0 in shape:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ShapeError(f"posterior_samples must all begin with the same, non-empty, axis of draws, not {shapes}.")
    return {name: each.reshape(math.prod(shape), *each.shape[batch_ndims:]) for name, each in arrays.items()}, shape


def _unflatten_draws(draws: Draws, shape: Shape) -> Draws:
    return {name: array.reshape(shape + array.shape[1:]) for name, array in draws.items()}


class Predictive:
    """Draws from a model's predictive distribution. Call it with the model's arguments, leaving out the observations.

    The latents come from `posterior_samples`, a dict of arrays with `batch_ndims` leading axes of draws; or from
    `num_samples` runs of `guide` at `params`; or, with neither, from the prior. The result has an array for each of
    `return_sites`: by default the deterministic sites, and the sample sites whose values were not given.
    With an integer `seed` every call makes the same draws, and with a NumPy Generator each carries on from the last.
    With `chunk_size`, no more than that many rows of the data are read at once.
    """

    def __init__(
        self,
        model: Model,
        posterior_samples: Mapping[str, Any] | None = None,
        guide: Model | None = None,
        params: Mapping[str, Any] | None = None,
        num_samples: int | None = None,
        return_sites: Collection[str] | None = None,
        *,
        batch_ndims: int = 1,
        seed: Seed = None,
        chunk_size: int | None = None,
    ) -> None:
        if not callable(model) or not (guide is None or callable(guide)):
            raise TypeError(f"Predictive: the model and the guide must be functions, not {model!r} and {guide!r}.")
        if isinstance(return_sites, str):
            raise TypeError("Predictive: return_sites takes a list of site names, not one string.")
        self._draws, self._shape = _flatten_draws({} if posterior_samples is None else posterior_samples, batch_ndims)
        if not self._draws:
            if num_samples is None:
                raise ValueError("Predictive needs posterior_samples, or a positive num_samples.")
            self._shape = (*self._shape[1:], as_count("Predictive: num_samples", num_samples))
        elif num_samples not in (None, count := math.prod(self._shape)):
            warnings.warn(f"Predictive ignores num_samples={num_samples}: it was given {count} draws.", stacklevel=2)
        self.model, self.guide, self.params, self.return_sites, self.seed = model, guide, params, return_sites, seed
        self.chunk_size = chunk_size

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        count = math.prod(self._shape)
        options: Any = {"guide": self.guide, "params": self.params, "chunk_size": self.chunk_size}
        with using_generator(self.seed):
            draws = over_draws(self.model, self._draws, count, args, kwargs, self._read, **options)
        return _unflatten_draws(draws, self._shape)

    def _read(self, sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
        sites = {name: site for name, site in sites.items() if site.type != "plate"}
        if self.return_sites is None:
            return {name: predicted(site) for name, site in sites.items() if is_predicted(site, given)}
        if unknown := [name for name in self.return_sites if name not in sites]:
            raise ValueError(f"return_sites names {unknown}, but the model's sites are {list(sites)}.")
        return {name: predicted(sites[name]) for name in self.return_sites}


def predicted(site: Site) -> Tensor:
    """A site's value, with draws in place of any masked observations."""
    missing = site.kwargs.get("missing")
    return site.value if missing is None else where(missing, site.fn.sample(), site.value)


def is_predicted(site: Site, given: Collection[str]) -> bool:
    if site.type != "sample":
        return site.type == "deterministic"
    return not site.infer.get("is_auxiliary") and (site.is_observed or site.name not in given)


def read_log_likelihood(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    """For `over_draws`: the log density of each observation."""
    if missing := [name for name, site in sites.items() if site.is_latent and name not in given]:
        raise ValueError(
            f"The log-likelihood needs draws of every latent site, but has none of {missing}. If that is data, pass "
            "it in. If it was summed out, write the mixture with MixtureSameFamily."
        )
    return {name: site.log_prob() for name, site in sites.items() if site.is_observed}


def log_likelihood(
    model: Model, posterior_samples: Mapping[str, Any], /, *args: Any, chunk_size: int | None = None, **kwargs: Any
) -> dict[str, np.ndarray]:
    """The log density of each observation at each draw, by observed site or factor, with a leading axis of draws.

    It covers all the rows of a subsampled plate, is never scaled, and is zero at masked entries.
    For a model with parameters, pass `handlers.substitute(model, params)`. With `chunk_size`, no more than that many
    rows of the data are read at once.
    """
    refuse_shared_keywords("log_likelihood", model, args, chunk_size=chunk_size)
    draws, (count,) = _flatten_draws(posterior_samples, 1)
    return over_draws(model, draws, count, args, kwargs, read_log_likelihood, chunk_size=chunk_size)
