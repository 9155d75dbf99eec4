"""The result of `fit`: draws from a posterior, and the ways to use them."""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Tensor
from probgrad.infer.archive import Path
from probgrad.infer.arrays import Draws, printable
from probgrad.infer.density.policy import POLICY
from probgrad.infer.diagnostics.verdict import METHODS, FitWarning
from probgrad.infer.fitting.extension import extended
from probgrad.infer.keywords import (
    check_count,
    check_model,
    check_site_names,
    named_arguments,
    needs_arguments,
    refuse_shared_keywords,
)
from probgrad.infer.prediction.cautions import warn_of_ignored_evidence
from probgrad.infer.prediction.predictive import read_log_likelihood, read_predictions
from probgrad.infer.prediction.runs import Read
from probgrad.infer.results import evidence, export, plots
from probgrad.infer.results.evidence import Evidence
from probgrad.infer.results.file_format import read_fit, write_fit
from probgrad.infer.results.fitted_model import FittedModel
from probgrad.infer.results.loo import Loo, cross_validate
from probgrad.infer.results.observations import NEAR, Observed, clearances, find_observed, kept_in, members
from probgrad.infer.results.posterior import Posterior, Training
from probgrad.infer.results.sites import provenance_in
from probgrad.infer.results.summary import ROWS, Summary, parameter_line
from probgrad.model.handlers import Model, Trace, uncondition
from probgrad.model.provenance import with_provenance

MOST_BY_DEFAULT = 2**29  # numbers in a result for which no `num_draws` was given: 4 GB
THINNED_TO = 2**25  # ... and in one that would have had more


class Fit:
    """Draws from a posterior, as `fit` and `load` return them.

    Attributes:
        diagnostics: Whether the draws can be trusted, and why.
        params: The fitted value of each `param` site, of the model and of any guide.
        trace: The ELBO at each iteration of the optimiser.
    """

    def __init__(self, model: Model, posterior: Posterior, training: Training | None, seed: Seed) -> None:
        self._fitted = FittedModel(model, posterior, training and training.snapshot())
        self.diagnostics, self.params, self.trace = posterior.diagnostics, posterior.params, posterior.trace
        self._generator = np.random.Generator(np.random.PCG64(np.random.default_rng(seed).integers(2**63)))
        self._fitted.warn_of_missing_labels()

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._fitted.model

    @model.setter
    def model(self, model: Model) -> None:
        self._fitted.model = model

    @property
    def stage(self) -> str:
        """What made the draws: "gaussian", "importance", "mixture", "hmc", "laplace", "svi" or "exact"."""
        return self.diagnostics.stage

    @property
    def num_draws(self) -> int:
        """How many draws are stored."""
        return self._posterior.num_draws

    def __repr__(self) -> str:
        return printable(f"<Fit of {', '.join(self._posterior.draws) or 'parameters'}. {' '.join(self._footer())}>")

    def sample(self, n: int | None = None, *, sites: Collection[str] | None = None, seed: Seed = None) -> Draws:
        """`n` draws of the latent and deterministic sites, or of `sites`, by name. By default, all that are stored.

        They are picked at random from the stored draws, and none is picked twice until all have been picked once.
        A site too large to store is computed from the training data; if that takes over 1 GB, only when it is named.
        """
        check_count("n", n, least=0)
        rng, stored, infos = self._stream(seed), self._posterior.draws, self._posterior.sites
        rows = np.arange(self.num_draws) if n is None else self._pick(rng, n)
        known = [name for name, info in infos.items() if info.is_drawn]
        if sites is None:
            room = POLICY.unasked_numbers if self._fitted.has_data else -1
            sites = [name for name in known if name in stored or infos[name].size * len(rows) <= room]
        check_site_names(sites, known)
        draws = {name: stored[name][rows] for name in sites if name in stored}
        if missing := [name for name in sites if name not in stored]:
            draws |= self._recompute(missing, rows, rng)
        params = {name: value for name, value in self.params.items() if name in infos}
        return with_provenance({name: draws[name] for name in sites}, provenance_in(infos)._replace(params=params))

    def summary(
        self, sites: Collection[str] | None = None, *, prob: float = 0.9, max_rows: int | None = ROWS
    ) -> Summary:
        """The mean, standard deviation, median and central `prob` interval of each stored site, or of `sites`.

        The result prints as a table of about `max_rows` rows at most. It is also a mapping of every figure, and has
        `to_frame()`.
        """
        posterior = self._posterior
        check_site_names(posterior.draws if sites is None else sites, posterior.draws)
        draws = posterior.draws if sites is None else {name: posterior.draws[name] for name in sites}
        fitted = [name for name, info in posterior.sites.items() if info.role == "param"]
        notes = [parameter_line(name, self.params[name]) for name in fitted[:max_rows]] + self._footer()
        chains = posterior.shape[0] if self.stage == "hmc" or posterior.shape[0] > 1 else None
        return Summary(draws, prob, max_rows, notes, posterior.sites, chains, self.diagnostics.heavy_tailed)

    def predict(
        self,
        /,
        *args: Any,
        num_draws: int | None = None,
        seed: Seed = None,
        chunk_size: int | None = None,
        **kwargs: Any,
    ) -> Draws:
        """Run the model on these arguments at each draw, or at `num_draws` of them. Leave out the observations.

        Returns the sites that this draws, and the deterministic ones, each with a leading axis of draws.
        With `chunk_size`, no more than that many rows of the data are read at once.
        """
        refuse_shared_keywords("predict", self.model, args, num_draws=num_draws, seed=seed, chunk_size=chunk_size)
        inspect = partial(warn_of_ignored_evidence, is_fitted=True)
        data = Training(args, kwargs)
        return self._at_draws(data, read_predictions, num_draws, seed, chunk_size=chunk_size, inspect=inspect)

    def simulate(
        self,
        /,
        *args: Any,
        num_draws: int | None = None,
        seed: Seed = None,
        chunk_size: int | None = None,
        **kwargs: Any,
    ) -> Draws:
        """As `predict`, but observed sites are drawn afresh whatever data they are given, NaN included.

        With no arguments it simulates the training data.
        """
        refuse_shared_keywords("simulate", self.model, args, num_draws=num_draws, seed=seed, chunk_size=chunk_size)
        data = self._data("simulate()", args, kwargs)
        return self._at_draws(data, read_predictions, num_draws, seed, under=uncondition(), chunk_size=chunk_size)

    def log_likelihood(
        self, /, *args: Any, num_draws: int | None = None, chunk_size: int | None = None, **kwargs: Any
    ) -> Draws:
        """The log density of each observation at each draw, or at `num_draws` of them, by observed site or factor.

        With no arguments it scores the training data. Summed-out sites that belong to one row are summed out here too.
        With `chunk_size`, no more than that many rows of the data are read at once.
        """
        refuse_shared_keywords("log_likelihood", self.model, args, num_draws=num_draws, chunk_size=chunk_size)
        data = self._data("log_likelihood()", args, kwargs)
        return self._at_draws(data, read_log_likelihood, num_draws, None, marked="summed", chunk_size=chunk_size)

    def loo(
        self,
        /,
        *args: Any,
        sites: Collection[str] | None = None,
        max_refits: int | None = None,
        seed: Seed = None,
        progress: bool | None = None,
        **kwargs: Any,
    ) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Observations whose k-hat is too high are refitted exactly, the worst first. If any estimate still cannot be
        trusted, there is a `FitWarning`. A loaded fit needs the training data as arguments, and cannot refit.

        Args:
            sites: The observed sites or factors to leave out in turn. By default, every observed site and no factor.
            max_refits: The most refits to make: 50 by default.
        """
        options = {"sites": sites, "max_refits": max_refits, "seed": seed, "progress": progress}
        refuse_shared_keywords("loo", self.model, args, **options)
        check_count("max_refits", max_refits, least=0)
        if (args or kwargs) and self._fitted.training is not None:
            raise TypeError("loo uses the training data, which this fit holds. To score new data, use log_likelihood.")
        data, rng = self._data("loo()", args, kwargs), self._stream(seed)
        with using_generator(rng):
            return cross_validate(self._fitted, data, sites, 50 if max_refits is None else max_refits, rng, progress)

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood, as `.value` and `.se`, with any `param` sites held at their fitted values.

        Raises:
            ValueError: A prior is flat, or the draws could not be weighted.
        """
        return evidence.log_evidence(self._fitted, self._stream(None))

    def extend(
        self, /, num_draws: int, *args: Any, seed: Seed = None, progress: bool | None = None, **kwargs: Any
    ) -> Fit:
        """A new fit of `num_draws` further draws by NUTS, in chains that start from this one's draws.

        The new draws are checked afresh, whatever made this fit. With no arguments the model gets its training data.
        """
        refuse_shared_keywords("extend", self.model, args, seed=seed, progress=progress)
        data, rng = self._data("extend()", args, kwargs), self._stream(seed)
        if data.is_remote:
            raise ValueError("extend runs in this process. Pass it the model's arguments, computed from Dask's.")
        if data is not self._fitted.training:
            self._fitted.look(data, lambda run, sites: None)  # reports a loaded fit of another model
        posterior = extended(self.model, self._posterior, num_draws, data.args, data.kwargs, rng, progress)
        return Fit(self.model, posterior.announced(), data, rng)

    def plot(self, sites: Collection[str] | None = None, *, max_panels: int = 12) -> Any:
        """A matplotlib figure of the marginals, or of those of `sites`, and of the optimiser's trace."""
        draws = self._posterior.draws
        check_site_names(draws if sites is None else sites, draws)
        check_count("max_panels", max_panels)
        return plots.plot(self._posterior, sites or draws, max_panels)

    def to_arviz(self, *, log_likelihood: bool | None = None, posterior_predictive: bool = False) -> Any:
        """A copy of the fit as ArviZ's `InferenceData` or, from ArviZ 1.0, as a `DataTree`.

        It has the draws, with plates as dimensions; any sample statistics; and the observed data if they are at hand.
        ArviZ cannot judge the draws as `fit` did, so the diagnostics go into `attrs`, and an unreliable fit warns.

        Args:
            log_likelihood: Include it pointwise. By default it is, if the data are at hand and it is under 1 GB.
                Factors are included only if this is True and the model has no observed site.
            posterior_predictive: Include a simulation of the observed sites at each draw.
        """
        fitted, infos = self._fitted, self._posterior.sites
        names = [name for name, info in infos.items() if info.role == "observed"]
        size = sum(infos[name].size for name in names)
        is_whole = all(name in self._posterior.draws for name, info in infos.items() if info.role == "latent")
        if log_likelihood is None:
            log_likelihood = fitted.has_data and is_whole and 0 < size * self.num_draws <= POLICY.unasked_numbers
        terms, predictions, observed = {}, {}, {}
        if log_likelihood or posterior_predictive or (fitted.has_data and 0 < size <= THINNED_TO):
            data = fitted.needs_training("This export", "Leave out log_likelihood and posterior_predictive")
            observed = find_observed(fitted, data)
            with using_generator(self._stream(None)):
                if log_likelihood:
                    terms = fitted.run(data, None, partial(_read_terms, names), marked="left_out")
                    _warn_of_bounds(fitted, data, terms, observed)
                if posterior_predictive:
                    predictions = fitted.run(data, None, partial(_read_values, names), under=uncondition())
        if not self.diagnostics.reliable:
            warn_of(f"ArviZ's checks may pass these draws. {self.diagnostics}", FitWarning)
        return export.to_arviz(self._posterior, observed, terms, predictions)

    def save(self, path: Path) -> None:
        """Write the draws, parameters and diagnostics, but not the model or its data, to one file, atomically."""
        write_fit(path, self._posterior._replace(layout=self._fitted.layout), self._generator)

    @property
    def _posterior(self) -> Posterior:
        return self._fitted.posterior

    def _footer(self) -> list[str]:
        if not any(info.role in ("latent", "assignment") for info in self._posterior.sites.values()):
            return ["Point estimates: the model has no latent sites.", str(self.diagnostics)]
        return [f"{self.num_draws:,} draws from {METHODS[self.stage]}.", str(self.diagnostics)]

    def _stream(self, seed: Seed) -> np.random.Generator:
        """A generator for one call alone, so that threads can share a fit."""
        return np.random.default_rng(self._generator.integers(2**63, size=2) if seed is None else seed)

    def _pick(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.permutation(np.resize(rng.permutation(self.num_draws), count))

    def _data(self, what: str, args: Any, kwargs: Any) -> Training:
        """The arguments of a call, or if it has none, the training data."""
        if args or kwargs or not (self._fitted.training or needs_arguments(self.model)):
            return Training(args, kwargs)
        return self._fitted.needs_training(what, "Pass it the model's arguments")

    def _at_draws(self, data: Training, read: Read, num_draws: int | None, seed: Seed, **options: Any) -> Draws:
        check_count("num_draws", num_draws)
        rng = self._stream(seed)
        num_draws = num_draws or self._affordable_draws(data, read, options)
        with using_generator(rng):
            return self._fitted.run(data, None if num_draws is None else self._pick(rng, num_draws), read, **options)

    def _affordable_draws(self, data: Training, read: Read, options: dict[str, Any]) -> int | None:
        """None for all of them, unless the result would then be too large for most machines' memory."""
        arguments = named_arguments(self.model, data.args, data.kwargs).values()
        lengths = [each if type(each) is int else max(getattr(each, "shape", ()), default=0) for each in arguments]
        sizes = [info.size for info in self._posterior.sites.values()]
        if max([*lengths, *sizes], default=0) * self.num_draws <= THINNED_TO:  # too small to be worth a trial run
            return None
        with using_generator(0):
            size = sum(array.size for array in self._fitted.run(data, np.arange(1), read, **options).values())
        if size * self.num_draws <= MOST_BY_DEFAULT:
            return None
        count = max(THINNED_TO // size, 1)
        message = f"Each draw gives {size:,} numbers, so only {count:,} of the {self.num_draws:,} draws are used."
        warn_of(f"{message} Pass num_draws to choose how many.", UserWarning)
        return count

    def _recompute(self, names: list[str], rows: np.ndarray, rng: np.random.Generator) -> Draws:
        data = self._fitted.needs_training(f"Sampling {names}", "Use predict with the model's arguments")
        at_least_one = rows if len(rows) else np.arange(1)
        with using_generator(rng):
            draws = self._fitted.run(data, at_least_one, partial(_read_values, names), roles=("latent", "assignment"))
        return {name: array[: len(rows)] for name, array in draws.items()}


def _read_values(names: Collection[str], sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    return {name: sites[name].value for name in names}


def _warn_of_bounds(fitted: FittedModel, data: Training, terms: Draws, observed: dict[str, Observed]) -> None:
    for name, draws in terms.items():
        shape = draws.shape[1:]
        if (clearances(fitted, data, name, shape) < NEAR)[kept_in(name, shape, observed)].any():
            advice = "so ArviZ's loo and waic may be far out and not say so. Use fit.loo()."
            warn_of(printable(f"A row of site {name!r} holds back a bound of its support, {advice}"), FitWarning)


def _read_terms(observed: Collection[str], sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    """The log-likelihood of the `observed` sites. Only if there are none do factors count: one may be a prior."""
    terms = read_log_likelihood(sites, given)
    return {name: term for name, term in terms.items() if not observed or members(name, observed)}


def load(path: Path, model: Model) -> Fit:
    """The `Fit` of `model` that was saved at `path`. It summarises and predicts without the training data.

    Raises:
        FileFormatError: The file is damaged, foreign or too new. If it is a fit of another model, that is raised when
            the model is first run, since only its arguments can show what its sites are.
    """
    check_model("load", model)
    posterior, generator = read_fit(path)
    fit = Fit(model, posterior, None, 0)
    fit._fitted.path, fit._generator = os.fspath(path), generator
    return fit
