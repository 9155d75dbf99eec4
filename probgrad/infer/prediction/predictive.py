"""Predictions and pointwise log-likelihoods, at many draws of a model's latents."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.autograd.convert import as_count, to_array
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.keywords import refuse_shared_keywords, unwrapped
from probgrad.infer.prediction.cautions import (
    warn_of_ignored_draws,
    warn_of_ignored_evidence,
    warn_of_initial_parameters,
    warn_of_reused_gaps,
)
from probgrad.infer.prediction.runs import over_draws
from probgrad.model.handlers import Model, Trace
from probgrad.model.observations import ShapeError
from probgrad.model.primitives import is_determined, with_gaps_drawn
from probgrad.model.provenance import Provenance, labels_of, remembered_by, with_provenance
from probgrad.model.site import Site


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


def provenance_of_guide(guide: Model | None, params: Any = None) -> Provenance:
    """An automatic guide knows the data that it was fitted to. Of any other, only the parameters can tell."""
    ask = getattr(unwrapped(guide), "_provenance", None)
    return remembered_by(params)._replace(is_in_label_order=False) if ask is None else ask()


class Predictive:
    """Draws from a model's predictive distribution. Call it with the model's arguments, leaving out the observations.

    The latents come from `posterior_samples`, a dict of arrays with `batch_ndims` leading axes of draws; or from
    `num_samples` runs of `guide` at `params`; or, with neither, from the prior. The result has an array for each of
    `return_sites`: by default the deterministic sites, and the sample sites whose values were not given.
    Draws of a series that are shorter than the model's are its first steps, and the rest is forecast.
    Groups are matched by label, given an automatic guide or the very dict of draws that inference returned. That dict
    also remembers the model's own parameters.
    With an integer `seed` every call makes the same draws, and with a NumPy Generator each carries on from the last.
    With `chunk_size`, no more than that many rows of the data are read at once.

    Marked sites that have no draws come from their posterior, given any observations that are passed. In a prior
    prediction that takes `infer_discrete`. `parallel` is accepted for NumPyro's sake, and changes nothing.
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
        infer_discrete: bool = False,
        parallel: bool = False,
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
            warn_of(f"Predictive ignores num_samples={num_samples}: it was given {count} draws.", UserWarning)
        self.model, self.guide, self.params, self.return_sites, self.seed = model, guide, params, return_sites, seed
        self.chunk_size, self.infer_discrete = chunk_size, infer_discrete
        self._provenance = remembered_by(posterior_samples)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        labels: dict[str, Any] = {}

        def inspect(run: Callable[[], Any], sites: Trace, given: Collection[str]) -> None:
            first = {name: array[0, ...] for name, array in self._draws.items()}
            warn_of_ignored_draws(sites, first, given)
            if not self._provenance.fingerprints:
                warn_of_reused_gaps(sites, self._draws)
            if self._draws:
                warn_of_initial_parameters(sites, "Pass params=svi.params.")
            warn_of_ignored_evidence(run, sites, given, self._is_fitted)
            labels.update(labels_of(sites))

        provenance = self._provenance
        if not (provenance.labels or provenance.fingerprints):
            provenance = provenance_of_guide(self.guide, self.params)._replace(params=provenance.params)
        with using_generator(self.seed):
            draws = over_draws(
                self.model,
                self._draws,
                math.prod(self._shape),
                args,
                kwargs,
                self._read,
                guide=self.guide,
                params=self.params or (None if self.guide is None else {}),  # a guide must not run unfitted
                marked="posterior" if self._is_fitted else "prior",
                chunk_size=self.chunk_size,
                inspect=inspect,
                provenance=provenance,
            )
        return with_provenance(_unflatten_draws(draws, self._shape), Provenance(labels))

    @property
    def _is_fitted(self) -> bool:
        return bool(self._draws or self.params or self.guide or self.infer_discrete)

    def _read(self, sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
        sites = {name: site for name, site in sites.items() if site.type != "plate"}
        if self.return_sites is None:
            return read_predictions(sites, given)
        if unknown := [name for name in self.return_sites if name not in sites]:
            raise ValueError(f"return_sites names {unknown}, but the model's sites are {list(sites)}.")
        return {name: with_gaps_drawn(sites[name]) for name in self.return_sites}


def read_predictions(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    """For `over_draws`: the sites that a prediction returns by default."""
    return {name: with_gaps_drawn(site) for name, site in sites.items() if _is_predicted(site, given)}


def _is_predicted(site: Site, given: Collection[str]) -> bool:
    if site.type != "sample":
        return site.type == "deterministic"
    is_drawn = site.name not in given or "steps_given" in site.kwargs  # in whole, or as a forecast
    return not site.infer.get("is_auxiliary") and (site.is_observed or is_drawn)


def read_log_likelihood(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    """For `over_draws`: the log density of each observation."""
    lacking = (name for name, site in sites.items() if site.is_latent and name not in given)
    if missing := [name for name in lacking if not is_determined(sites[name])]:
        raise ValueError(
            f"The log-likelihood needs draws of every latent site, but has none of {missing}. If that is data, pass "
            "it in."
        )
    return {name: site.log_prob() for name, site in sites.items() if site.is_observed}


def log_likelihood(
    model: Model, posterior_samples: Mapping[str, Any], /, *args: Any, chunk_size: int | None = None, **kwargs: Any
) -> dict[str, np.ndarray]:
    """The log density of each observation at each draw, by observed site or factor, with a leading axis of draws.

    It covers all the rows of a subsampled plate, is never scaled, and is zero at masked entries. Marked sites that
    have no draws are summed out. With `chunk_size`, no more than that many rows of the data are read at once.
    The very dict of draws that inference returned remembers the model's parameters. With any other, pass
    `handlers.substitute(model, params)`.
    """
    refuse_shared_keywords("log_likelihood", model, args, chunk_size=chunk_size)
    draws, (count,) = _flatten_draws(posterior_samples, 1)
    provenance = remembered_by(posterior_samples)

    def inspect(run: Callable[[], Any], sites: Trace, given: Collection[str]) -> None:
        if not provenance.fingerprints:
            warn_of_reused_gaps(sites, draws)
        warn_of_initial_parameters(sites, "Pass handlers.substitute(model, svi.params) as the model.")

    problem = model, draws, count, args, kwargs, read_log_likelihood
    return over_draws(*problem, marked="summed", chunk_size=chunk_size, inspect=inspect, provenance=provenance)
