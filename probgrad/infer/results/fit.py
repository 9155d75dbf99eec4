"""The result of `fit`: draws from a posterior, and the ways to use them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.autograd.tensor import Tensor
from probgrad.infer.archive import FileFormatError, Path, refusal
from probgrad.infer.arrays import Draws
from probgrad.infer.density.policy import POLICY
from probgrad.infer.diagnostics.verdict import METHODS
from probgrad.infer.keywords import check_count, check_model, check_site_names, needs_arguments, refuse_shared_keywords
from probgrad.infer.prediction.predictive import is_predicted, predicted, read_log_likelihood
from probgrad.infer.prediction.runs import Marked, over_draws
from probgrad.infer.prediction.splitting import SplitError
from probgrad.infer.results import views
from probgrad.infer.results.file_format import read_fit, write_fit
from probgrad.infer.results.posterior import Posterior, Training
from probgrad.infer.results.summary import ROWS, Summary, parameter_line
from probgrad.model.handlers import Model, Trace


class Fit:
    """Draws from a posterior, as `fit` and `load` return them.

    Attributes:
        diagnostics: Whether the draws can be trusted, and why.
        params: The fitted value of each `param` site, of the model and of any guide.
        trace: The ELBO at each iteration of the optimiser.
    """

    def __init__(self, model: Model, posterior: Posterior, training: Training | None, seed: Seed) -> None:
        self.model, self._posterior, self._training = model, posterior, training
        self.diagnostics, self.params, self.trace = posterior.diagnostics, posterior.params, posterior.trace
        self._path: str | None = None  # the file that it was loaded from, if any
        self._generator = np.random.Generator(np.random.PCG64(np.random.default_rng(seed).integers(2**63)))

    @property
    def stage(self) -> str:
        """What made the draws: "gaussian", "importance", "mixture", "hmc", "svi" or "exact"."""
        return self.diagnostics.stage

    @property
    def num_draws(self) -> int:
        """How many draws are stored."""
        return self._posterior.shape[0] * self._posterior.shape[1]

    def __repr__(self) -> str:
        return f"<Fit of {', '.join(self._posterior.draws) or 'parameters'}. {' '.join(self._footer())}>"

    def sample(self, n: int | None = None, *, sites: Collection[str] | None = None, seed: Seed = None) -> Draws:
        """`n` draws of the latent and deterministic sites, or of `sites`, by name. By default, all that are stored.

        They are picked at random from the stored draws, and none is picked twice until all have been picked once.
        A site too large to store is computed from the training data; if that takes over 1 GB, only when it is named.
        """
        rng = self._generator if seed is None else np.random.default_rng(seed)
        rows, (stored, _, infos, *_) = self._pick(rng, n, "n"), self._posterior
        known = [name for name, info in infos.items() if info.is_drawn]
        if sites is None:
            affordable = [
                name for name in known if self._has_data and infos[name].size * len(rows) <= POLICY.unasked_numbers
            ]
            sites = [name for name in known if name in stored or name in affordable]
        check_site_names(sites, known)
        draws = {name: stored[name][rows] for name in sites if name in stored}
        if missing := [name for name in sites if name not in stored]:
            draws |= self._recompute(missing, rows, rng)
        return {name: draws[name] for name in sites}

    def summary(
        self, sites: Collection[str] | None = None, *, prob: float = 0.9, max_rows: int | None = ROWS
    ) -> Summary:
        """The mean, standard deviation, median and central `prob` interval of each stored site, or of `sites`.

        The result prints as a table of about `max_rows` rows at most, and is also a mapping of every figure.
        """
        draws = self._posterior.draws
        if sites is not None:
            check_site_names(sites, draws)
            draws = {name: draws[name] for name in sites}
        fitted = [name for name, info in self._posterior.sites.items() if info.role == "param"]
        notes = [parameter_line(name, self.params[name]) for name in fitted[:max_rows]]
        return Summary(draws, prob, max_rows, notes + self._footer())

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
        rng = self._generator if seed is None else np.random.default_rng(seed)
        with using_generator(rng):
            return self._run(("latent",), self._pick(rng, num_draws), args, kwargs, _read_predictions, None, chunk_size)

    def log_likelihood(
        self, /, *args: Any, num_draws: int | None = None, chunk_size: int | None = None, **kwargs: Any
    ) -> Draws:
        """The log density of each observation at each draw, or at `num_draws` of them, by observed site or factor.

        With no arguments it scores the training data. Summed-out sites that belong to one row are summed out here too.
        With `chunk_size`, no more than that many rows of the data are read at once.
        """
        refuse_shared_keywords("log_likelihood", self.model, args, num_draws=num_draws, chunk_size=chunk_size)
        guide = None
        if not (args or kwargs) and (self._training or needs_arguments(self.model)):
            args, kwargs, guide, _ = self._needs_training("log_likelihood()", "Pass it the model's arguments")
        rows = self._pick(self._generator, num_draws)
        with using_generator(self._generator):
            return self._run(("latent",), rows, args, kwargs, read_log_likelihood, guide, chunk_size, "summed")

    def plot(self, sites: Collection[str] | None = None, *, max_panels: int = 12) -> Any:
        """A matplotlib figure of the marginals, or of those of `sites`, and of the optimiser's trace."""
        draws = self._posterior.draws
        check_site_names(draws if sites is None else sites, draws)
        check_count("max_panels", max_panels)
        return views.plot({name: draws[name] for name in sites or draws}, self.trace, self.diagnostics, max_panels)

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws as ArviZ's `InferenceData` or, from ArviZ 1.0, as a `DataTree`. Plates name the dimensions.

        The pointwise log-likelihood is included if asked for; by default, if the data are at hand and it is under 1 GB.
        """
        draws, shape, infos, *_ = self._posterior
        if log_likelihood is None:
            size = sum(info.size for info in infos.values() if info.role == "observed")
            whole = all(name in draws for name, info in infos.items() if info.role == "latent")
            log_likelihood = self._has_data and whole and 0 < size * self.num_draws <= POLICY.unasked_numbers
        terms = self.log_likelihood() if log_likelihood else {}
        observed = [name for name, info in infos.items() if info.role == "observed"]  # a factor may be part of a prior
        terms = {name: array for name, array in terms.items() if name in observed}
        return views.to_arviz(draws, terms, shape, {name: info.plates for name, info in infos.items()})

    def save(self, path: Path) -> None:
        """Write the draws, parameters and diagnostics, but not the model or its data, to one file, atomically."""
        write_fit(path, self._posterior, self._generator)

    def _footer(self) -> list[str]:
        if not any(info.role in ("latent", "assignment") for info in self._posterior.sites.values()):
            return ["Point estimates: the model has no latent sites.", str(self.diagnostics)]
        return [f"{self.num_draws:,} draws from {METHODS[self.stage]}.", str(self.diagnostics)]

    def _pick(self, rng: np.random.Generator, count: int | None, name: str = "num_draws") -> np.ndarray:
        if count is None:
            return np.arange(self.num_draws)
        check_count(name, count, least=0 if name == "n" else 1)
        return rng.permutation(np.resize(rng.permutation(self.num_draws), count))

    @property
    def _has_data(self) -> bool:
        return self._training is not None and not self._training.is_remote

    def _needs_training(self, what: str, instead: str) -> Training:
        if self._training is None:
            raise ValueError(f"{what} needs the training data, which this fit does not hold. {instead}.")
        return self._training

    def _given(self, roles: Collection[str], rows: np.ndarray) -> Draws:
        draws, _, infos, *_ = self._posterior
        return {name: array[rows] for name, array in draws.items() if infos[name].role in roles}

    def _run(
        self,
        roles: Collection[str],
        rows: np.ndarray,
        args: Any,
        kwargs: Any,
        read: Any,
        guide: Any = None,
        chunk_size: int | None = None,
        marked: Marked = "posterior",
    ) -> Draws:
        draws, infos = self._given(roles, rows), self._posterior.sites
        fitted = [name for name, info in infos.items() if name in draws or info.role == "param"]
        if not any(info.role == "latent" and name not in draws for name, info in infos.items()):
            guide = None

        def checked(sites: Trace, given: Collection[str]) -> Mapping[str, Tensor]:
            if self._path and (absent := [name for name in fitted if name not in sites]):
                raise refusal(self._path, f"it is a fit of another model, with sites {absent} that this one lacks")
            return read(sites, given)

        try:
            return over_draws(
                self.model,
                draws,
                len(rows),
                args,
                kwargs,
                checked,
                guide=guide,
                params=self.params,
                chunk_size=chunk_size,
                marked=marked,
            )
        except ValueError as error:
            if not self._path or isinstance(error, (FileFormatError, SplitError)):
                raise
            raise refusal(
                self._path, f"it does not suit this model and these arguments. {error}".rstrip(".")
            ) from error

    def _recompute(self, names: list[str], rows: np.ndarray, rng: np.random.Generator) -> Draws:
        args, kwargs, guide, _ = self._needs_training(f"Sampling {names}", "Use predict with the model's arguments")

        def read(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
            return {name: sites[name].value for name in names}

        with using_generator(rng):
            draws = self._run(("latent", "assignment"), rows if len(rows) else np.arange(1), args, kwargs, read, guide)
        return {name: array[: len(rows)] for name, array in draws.items()}


def _read_predictions(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
    return {name: predicted(site) for name, site in sites.items() if is_predicted(site, given)}


def load(path: Path, model: Model) -> Fit:
    """The `Fit` of `model` that was saved at `path`. It summarises and predicts without the training data.

    Raises:
        FileFormatError: The file is damaged, foreign or too new. If it is a fit of another model, that is raised when
            the model is first run, since only its arguments can show what its sites are.
    """
    check_model("load", model)
    posterior, generator = read_fit(path)
    fit = Fit(model, posterior, None, 0)
    fit._path, fit._generator = os.fspath(path), generator
    return fit
