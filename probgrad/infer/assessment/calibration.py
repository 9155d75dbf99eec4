"""Simulation-based calibration (Talts and others, 2018): fit data whose true latents are known, and rank those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, setting, using_generator
from probgrad.autograd.convert import as_count
from probgrad.autograd.doubts import muted
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.distributions.combinators.censored import Censored
from probgrad.infer.arrays import Draws
from probgrad.infer.assessment.ranks import FAILED, Calibration
from probgrad.infer.density.policy import POLICY
from probgrad.infer.diagnostics.verdict import FitWarning
from probgrad.infer.fitting.entry import fit
from probgrad.infer.fitting.options import fitting
from probgrad.infer.fitting.staged import by_stages
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.keywords import check_model, refuse_shared_keywords
from probgrad.infer.prediction.predictive import read_log_likelihood
from probgrad.infer.prediction.runs import Values, over_draws
from probgrad.infer.progress import Progress
from probgrad.infer.results.posterior import Posterior
from probgrad.inputs import MaskedTensor, wrap_arguments
from probgrad.model.density import total
from probgrad.model.handlers import Model, Trace, uncondition
from probgrad.model.plate import subsample
from probgrad.model.primitives import OBSERVED, UNOBSERVED, is_factor
from probgrad.model.site import Handler, Site
from probgrad.model.stacked import step_family

RANKED_DRAWS = 99  # few enough that, spread over a fit's draws, they are nearly independent
FIT_OPTIONS = ("guide", "max_steps", "num_draws", "last_stage")

_SIMULATED: ContextVar[Values] = ContextVar("probgrad.simulated")


def calibrate(
    model: Model, /, *args: Any, runs: int = 200, seed: Seed = None, progress: bool | None = None, **fit_options: Any
) -> Calibration:
    """Test `fit` on this model: draw from the prior, simulate the observed sites, fit those data, and rank the truth.

    Pass the arguments as for `fit`. The observations only show which sites are observed, and may be NaN.

    Args:
        runs: How many data sets to simulate and fit.
        fit_options: `guide`, `max_steps`, `num_draws` and `last_stage`, for every fit. Any other goes to the model.

    Raises:
        ValueError: The model cannot be simulated, because it has a factor, a parameter, a flat prior or censoring.
    """
    check_model("calibrate", model)
    options = {name: fit_options.pop(name, None) for name in FIT_OPTIONS}
    refuse_shared_keywords("calibrate", model, args, seed=seed, progress=progress, **options)
    runs, rng = as_count("runs", runs, least=2), np.random.default_rng(seed)
    with using_generator(rng):
        truths, observed = _simulate(model, args, fit_options, runs)
    refits = _Refits(model, args, fit_options, options)
    ranked: dict[int, dict[str | None, np.ndarray]] = {}
    errors: dict[int, Exception] = {}
    unreliable, count = 0, min(RANKED_DRAWS, options["num_draws"] or RANKED_DRAWS)
    with Progress(runs, progress, "fit") as bar, muted(FitWarning):
        for run in range(runs):
            truth = {name: array[run, ...] for name, array in truths.items()}
            with setting(_SIMULATED, {name: wrap(truth[name]) for name in observed}):
                try:
                    posterior = refits.fit(rng)
                    ranked[run] = refits.rank(posterior, truth, count, rng)
                    unreliable += not posterior.diagnostics.reliable
                except (ValueError, FloatingPointError) as error:
                    errors[run] = error
                    if len(errors) == min(runs, 5) and not ranked:  # the fault is the model's, and not one data set's
                        raise
            bar.advance(1)
    example = next(iter(ranked.values()))
    ranks = {
        name: np.array([ranked[run][name] if run in ranked else np.full_like(first, FAILED) for run in range(runs)])
        for name, first in example.items()
    }
    by_site = {name: array for name, array in ranks.items() if name is not None}
    return Calibration(by_site, ranks[None], posterior.sites, count, unreliable, errors, rng)


class _Unobserved(uncondition):
    """`uncondition`, noting which sites were observed, and refusing what cannot be drawn forwards."""

    def __init__(self) -> None:
        super().__init__()
        self.observed: dict[str, None] = {}

    def before(self, site: Site) -> None:
        if site.type == "param" or is_factor(site):
            kind = "parameter" if site.type == "param" else "factor"
            raise ValueError(f"calibrate must simulate the whole model, but site {site.name!r} is a {kind}.")
        if site.is_observed and isinstance(step_family(site.fn), Censored):
            raise ValueError(
                f"calibrate must simulate the whole model, but site {site.name!r} is censored, and the model does not "
                "say which rows of new data would be."
            )
        if site.is_observed:
            self.observed[site.name] = None
        super().before(site)


def _simulate(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], runs: int) -> tuple[Draws, list[str]]:
    """Every site at `runs` draws from the prior, and the names of those that the model observes."""

    def read(sites: Trace, given: Values) -> Values:
        return {name: site.value for name, site in sites.items() if site.type != "plate"}

    unobserved = _Unobserved()
    try:
        truths = over_draws(unobserved(model), {}, runs, args, kwargs, read, marked="prior")
    except NotImplementedError as error:
        raise ValueError(f"calibrate must draw from every prior, so none can be flat. {error}") from None
    if not unobserved.observed:
        raise ValueError("calibrate found no observed site. Pass observations, even if they are all NaN, as to fit.")
    return truths, list(unobserved.observed)


class _Observe(Handler):
    """Put the data of the present run in place of the model's own, under the same mask."""

    def before(self, site: Site) -> None:
        if site.is_observed and site.name in (simulated := _SIMULATED.get()):
            value = subsample(simulated[site.name], site.fn.event_dim)
            is_masked = isinstance(site.value, MaskedTensor) and site.value.shape == value.shape
            site.value = MaskedTensor(value, site.value.mask) if is_masked else value


class _Refits:
    """Fits to one data set after another. Where the stages do the work, they all use the first one's programs."""

    def __init__(self, model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], options: dict[str, Any]) -> None:
        self.model, self.args, self.kwargs, self.options = _Observe()(model), args, kwargs, options
        self._shared: tuple[Joint, CompiledTarget] | None = None

    def fit(self, rng: np.random.Generator) -> Posterior:
        options = self.options
        if self._shared is None:
            posterior = fit(self.model, *self.args, seed=rng, progress=False, **options, **self.kwargs)._posterior
            self._shared = self._share(posterior, rng)
            return posterior
        joint, target = self._shared
        with fitting(rng, False, options["max_steps"], options["num_draws"], options["last_stage"]) as settings:
            return by_stages(target.given([each._array for each in _SIMULATED.get().values()]), joint, settings)

    def _share(self, first: Posterior, rng: np.random.Generator) -> tuple[Joint, CompiledTarget] | None:
        """A density that takes the data as an input, if `fit` would treat all the data sets as it did the `first`."""
        if (
            self.options["guide"] is not None
            or first.diagnostics.route != "general"
            or first.diagnostics.stage == "svi"
        ):
            return None
        with fitting(rng, False, None, None, None):
            joint = Joint(BoundModel(self.model, *wrap_arguments(self.args, self.kwargs)))
        subsamples = any(site.type == "plate" and site.value is not None for site in joint.sites.values())
        if subsamples or joint.dim > POLICY.max_dense_dim:
            return None
        names = list(_SIMULATED.get())

        def density(point: Tensor, *data: Tensor) -> Tensor:
            with setting(_SIMULATED, dict(zip(names, data))):
                return joint.log_density(point)

        return joint, CompiledTarget(density, joint.dim, self.model, quiet=True)

    def rank(
        self, posterior: Posterior, truth: Draws, count: int, rng: np.random.Generator
    ) -> dict[str | None, np.ndarray]:
        """The rank of each site's true value among `count` draws, and under None that of its log-likelihood.

        The last shows what no one site can: a wrong correlation, or a fit that has ignored the data.
        """
        rows = np.arange(count) * posterior.num_draws // count
        stacked = {name: np.concatenate([truth[name][None], array[rows]]) for name, array in posterior.draws.items()}
        latents = {name: array for name, array in stacked.items() if posterior.sites[name].role == "latent"}
        scores = np.zeros(count + 1)
        if all(name in latents for name, info in posterior.sites.items() if info.role == "latent"):
            arguments = self.model, latents, count + 1, self.args, self.kwargs
            scores = over_draws(*arguments, _read_total, marked="summed", quiet=True)["total"]
        # Where `obs_mask` has data, its latent holds padding. The deterministic site has the gaps, and no padding.
        padded = {name.removesuffix(OBSERVED) + UNOBSERVED for name in posterior.sites if name.endswith(OBSERVED)}
        ranked = [(name, array) for name, array in stacked.items() if name not in padded]
        return {name: _rank_of_first(array, rng) for name, array in [*ranked, (None, scores)]}


def _read_total(sites: Trace, given: Values) -> Values:
    return {"total": total([terms.sum() for terms in read_log_likelihood(sites, given).values()])}


def _rank_of_first(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many of the other rows lie below the first. Ties, also those that rounding blurs, are broken at random."""
    first, others = values[0].astype(np.float64), values[1:].astype(np.float64)
    is_tied = np.isclose(others, first, rtol=1e-13, atol=0)
    return np.asarray(((others < first) & ~is_tied).sum(axis=0) + rng.integers(is_tied.sum(axis=0) + 1))
