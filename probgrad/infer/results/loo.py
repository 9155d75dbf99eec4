"""Leave-one-out cross-validation, by importance sampling where that is reliable and by refitting where it is not."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Tensor
from probgrad.infer.arrays import Draws, entry_name, printable
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.diagnostics.psis import smooth_columns
from probgrad.infer.diagnostics.thresholds import AMPLE_SHARE, MAX_KHAT
from probgrad.infer.diagnostics.verdict import FitError, FitWarning
from probgrad.infer.keywords import check_site_names
from probgrad.infer.prediction.predictive import read_log_likelihood
from probgrad.infer.prediction.runs import Read, Values
from probgrad.infer.progress import Progress
from probgrad.infer.results.fitted_model import FittedModel
from probgrad.infer.results.observations import (
    NEAR,
    TOUCHING,
    Observed,
    clearances,
    find_observed,
    kept_in,
    members,
    sequential_sites,
)
from probgrad.infer.results.posterior import Training
from probgrad.model.handlers import Trace
from probgrad.model.site import Handler, Site

NUMBERS_AT_ONCE = 2**25  # log densities that are held in memory
# A term with more log densities than this is screened first, at as many draws as make `SCREENED_NUMBERS` of them.
SCREENED_FROM, SCREENED_NUMBERS, LEAST_SCREENED_DRAWS = 2**27, 2**29, 500
# k-hat has a standard error of about 0.15, so a row that the posterior hangs on can pass by luck. A borderline one is
# refitted too if the variance of its log density is this high. It is 0.5 for a row that alone decides a coefficient.
BORDERLINE_KHAT, INFLUENTIAL = 0.5, 0.4
MAX_REFIT_ERROR = 0.3  # Monte Carlo standard error of a refitted row's log density


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well a model predicts each observation from all the others.

    Attributes:
        pointwise: The log predictive density of each unmasked observation, site after site, as one vector.
        khat: The Pareto shape of each one's importance weights. Above 0.7 or so, those cannot be trusted.
            It is infinite for one that holds back a latent bound of the support, which no weights can move.
            On large data it is NaN where the weights were so even that they needed no smoothing.
        refitted: The positions in `pointwise` that come from a refit without that observation.
        doubtful: The positions that needed a refit and did not get one, or whose refit cannot be trusted.
        p_loo: The effective number of parameters.
        sites: The sites that were left out in turn.
    """

    pointwise: np.ndarray
    khat: np.ndarray
    refitted: np.ndarray
    doubtful: np.ndarray
    p_loo: float
    sites: tuple[str, ...]
    _data: np.ndarray | None  # the observations, by which `compare` tells fits to the same data
    _is_sequential: bool  # each observation is predicted from the earlier ones, and the later ones inform only latents
    _notes: tuple[str, ...]

    @property
    def elpd(self) -> float:
        """The expected log predictive density of a new data set like this one. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return standard_error_of_sum(self.pointwise)

    def __repr__(self) -> str:
        head = (
            f"elpd {self.elpd:.1f} ± {self.se:.1f} over {len(self.pointwise):,} observations, p_loo {self.p_loo:.1f}."
        )
        return "\n".join(map(printable, [head, *self._notes]))


def standard_error_of_sum(terms: np.ndarray) -> float:
    return math.sqrt(len(terms) * terms.var(ddof=1)) if len(terms) > 1 else math.nan


@dataclass(frozen=True)
class _Term:
    """A term of the log-likelihood: usually one observed site."""

    name: str
    sites: list[str]
    shape: tuple[int, ...]
    entries: np.ndarray  # the flat positions of those that score data
    weights: np.ndarray  # of those entries

    def entry_name(self, position: int) -> str:
        return entry_name(self.name, np.unravel_index(self.entries[position], self.shape))

    def reader(self, entries: np.ndarray) -> Read:
        def read(sites: Trace, given: Values) -> dict[str, Tensor]:
            terms = read_log_likelihood(sites, given)[self.name]
            return {self.name: np.broadcast_to(terms, self.shape).ravel()[entries]}  # type: ignore[dict-item]

        return read


def cross_validate(
    fitted: FittedModel,
    data: Training,
    sites: Collection[str] | None,
    max_refits: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Loo:
    fitted.require_training_data("loo", data)
    observed = find_observed(fitted, data)
    terms = _terms(fitted, data, observed, sites)
    pointwise, khat, in_sample, variance = np.hstack([_by_importance(fitted, data, term) for term in terms])
    clearance = np.concatenate([clearances(fitted, data, term.name, term.shape).flat[term.entries] for term in terms])
    khat[clearance < NEAR] = np.inf
    holds_alone = (clearance < TOUCHING) & (np.count_nonzero(clearance < NEAR) == 1)
    owners = np.repeat(np.arange(len(terms)), [len(term.entries) for term in terms])
    positions = np.concatenate([np.arange(len(term.entries)) for term in terms])

    limit = min(1 - 1 / math.log10(max(fitted.posterior.num_draws, 11)), MAX_KHAT)  # Vehtari and others (2024)
    order = np.argsort(-khat, kind="stable")
    suspects = order[(khat[order] > limit) | ((khat[order] > BORDERLINE_KHAT) & (variance[order] > INFLUENTIAL))]
    chosen = suspects[: max_refits if data.refit else 0]
    refitted, doubtful = [], [row for row in suspects[len(chosen) :] if khat[row] > limit]
    with Progress(len(chosen), progress, "refit") as bar:
        for row in chosen:
            is_sound = False
            with suppress(FitError):  # without this row, the posterior is improper
                term, position = terms[owners[row]], positions[row]
                pointwise[row], is_sound = _by_refitting(fitted, data, term, position, holds_alone[row], rng)
                refitted.append(row)
            if not is_sound:
                doubtful.append(row)
            bar.advance(1)

    names = [name for term in terms for name in term.sites]
    notes = []
    if refitted:
        notes.append(f"Refits were made for {len(refitted)} of them, whose k-hat is near {limit:.2f} or above.")
    elif not (doubtful or np.isnan(khat).any()):
        notes.append(f"Every k-hat is at most {limit:.2f}, so nothing was refitted.")
    if screened := int(np.isnan(khat).sum()):
        notes.append(f"The weights of {screened:,} of them were so even that they needed no smoothing or k-hat.")
    if others := [name for name, each in observed.items() if each.is_factor and name not in names]:
        notes.append(f"The factors {others} count as part of the prior. To score one as data, name it in sites=.")
    if sequential := [name for name in sequential_sites(fitted, data) if name in names]:
        notes.append(f"Later densities read the values of {sequential[0]!r}, so each is scored one step ahead.")
    complaints = [] if fitted.posterior.diagnostics.quantiles_reliable else [str(fitted.posterior.diagnostics)]
    if doubtful:
        example = terms[owners[doubtful[0]]].entry_name(positions[doubtful[0]])
        advice = _advice(can_refit=data.refit is not None, is_over_budget=doubtful[0] not in chosen)
        complaints.append(f"{len(doubtful)} of the estimates cannot be trusted, such as that of {example}. {advice}")
    if complaints:
        warn_of(printable(" ".join(complaints)), FitWarning)
    return Loo(
        pointwise=pointwise,
        khat=khat,
        refitted=np.sort(np.array(refitted, np.intp)),
        doubtful=np.sort(np.array(doubtful, np.intp)),
        p_loo=float(in_sample.sum() - pointwise.sum()),
        sites=tuple(names),
        _data=_values([observed[name] for name in names]),
        _is_sequential=bool(sequential),
        _notes=(*notes, *complaints),
    )


def _advice(can_refit: bool, is_over_budget: bool) -> str:
    if not can_refit:
        return "A fit that was loaded or distributed cannot refit them."
    if is_over_budget:
        return "Raise max_refits."
    return "Their refits were unreliable, too far from the fit, or bounded by a prior that reads the data."


def _values(sites: list[Observed]) -> np.ndarray | None:
    """All the unmasked data as one vector, or None if a factor hides some of them."""
    if any(site.is_factor for site in sites):
        return None
    return np.concatenate([site.value[site.kept].ravel() for site in sites], dtype=np.float64)


def _terms(
    fitted: FittedModel, data: Training, observed: dict[str, Observed], sites: Collection[str] | None
) -> list[_Term]:
    """The terms that hold these sites, or by default any observed site: a factor may be part of a prior."""
    if sites is None:
        sites = [name for name, each in observed.items() if not each.is_factor]
    check_site_names(sites, observed)
    terms = []
    for name, draws in fitted.run(data, np.arange(1), read_log_likelihood, marked="left_out").items():
        names, shape = members(name, observed), draws.shape[1:]
        entries = np.flatnonzero(kept_in(name, shape, observed))
        if entries.size and not set(names).isdisjoint(sites):
            weights = observed[names[0]].weight
            weights = weights.ravel()[entries] if weights.shape == shape else np.ones(len(entries))
            terms.append(_Term(name, names, shape, entries, weights))
    if not terms:
        hint = f" If a factor scores the data, name it: sites={list(observed)}." if observed else ""
        raise ValueError(f"loo needs observations to leave out, and found none.{hint}")
    if sum(len(term.entries) for term in terms) == 1:
        raise ValueError(
            f"Site {terms[0].name!r} is scored as one observation, so there is none to predict it from. If its rows "
            "are independent, put them in a plate and leave out .to_event."
        )
    return terms


def _by_importance(fitted: FittedModel, data: Training, term: _Term) -> np.ndarray:
    """For each entry: its log density given the others, its k-hat, its log density given all, and its variance."""
    count, num_draws = len(term.entries), fitted.posterior.num_draws
    figures = _screen(fitted, data, term) if count * num_draws > SCREENED_FROM else np.full((4, count), np.nan)
    for block in _in_runs(np.flatnonzero(np.isnan(figures[0])), NUMBERS_AT_ONCE // num_draws):
        log_densities = fitted.run(data, None, term.reader(term.entries[block]), marked="left_out")[term.name]
        for part in _in_runs(np.arange(len(block)), 256):
            figures[:, block[part]] = _smooth(log_densities[:, part], term.weights[block[part]])
    return figures


def _in_runs(positions: np.ndarray, length: int) -> Iterator[np.ndarray]:
    length = max(length, 1)
    return (positions[start : start + length] for start in range(0, len(positions), length))


def _screen(fitted: FittedModel, data: Training, term: _Term) -> np.ndarray:
    """The figures of `_by_importance` from plain weights, with no k-hat, and NaN for an entry that needs smoothing.

    Smoothing needs all of an entry's draws at once, and so a run of the whole model for each block of entries. Plain
    weights need only sums, and among many rows few have enough influence to make their weights uneven.
    """
    count, num_draws = len(term.entries), fitted.posterior.num_draws
    used = min(max(SCREENED_NUMBERS // count, LEAST_SCREENED_DRAWS), num_draws)
    sums, first = np.zeros((6, count)), None
    with np.errstate(all="ignore"):
        for rows in _in_runs(np.arange(used) * num_draws // used, NUMBERS_AT_ONCE // count):
            log_densities = fitted.run(data, rows, term.reader(term.entries), marked="left_out")[term.name]
            first = log_densities[0].astype(np.float64) if first is None else first
            width = max(2**15 // len(rows), 64)  # so that a tile stays in the cache
            for tile in (slice(start, start + width) for start in range(0, count, width)):
                sums[:, tile] += _weight_sums(log_densities[:, tile] - first[tile], term.weights[tile])
        mean, square, density, weight, weight_square, weighted_density = sums / used
        variance = square - mean**2
        figures = [first + np.log(weighted_density / weight), np.full(count, np.nan), first + np.log(density), variance]
        is_even = (weight**2 / weight_square >= AMPLE_SHARE) & (variance * term.weights**2 < INFLUENTIAL)
    return np.where(is_even, figures, np.nan)


def _weight_sums(logs: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Over the draws: the log densities and their squares, the densities, the importance weights and their squares,
    and the weighted densities."""
    densities = np.exp(logs)
    importance = 1 / densities if (weights == 1).all() else np.exp(-weights * logs)
    dot = partial(np.einsum, "ij,ij->j")
    return [
        logs.sum(axis=0),
        dot(logs, logs),
        densities.sum(axis=0),
        importance.sum(axis=0),
        dot(importance, importance),
        dot(importance, densities),
    ]


def _smooth(log_densities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    log_densities = log_densities.astype(np.float64)
    importance, khat = smooth_columns(-weights * log_densities)
    with np.errstate(divide="ignore"):
        left_out = _log_sum_exp(log_densities + np.log(importance))
    return np.stack([left_out, khat, _log_mean_exp(log_densities), log_densities.var(axis=0)])


def _log_sum_exp(logs: np.ndarray) -> Any:
    top = np.nan_to_num(logs.max(axis=0), neginf=0.0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top).sum(axis=0))


def _log_mean_exp(logs: np.ndarray) -> Any:
    return _log_sum_exp(logs) - math.log(len(logs))


class _LeaveOut(Handler):
    """Mask one entry of a term, in each of its sites."""

    def __init__(self, term: _Term, entry: int) -> None:
        super().__init__()
        self.sites, self.keep = term.sites, (np.arange(math.prod(term.shape)) != entry).reshape(term.shape)
        self.rows: dict[str, Any] = {}  # of each plate that subsamples

    def before(self, site: Site) -> None:
        if site.name in self.sites:
            keep: Any = Tensor(self.keep.reshape(self.keep.shape + (1,) * self._missing_axes(site)))
            for frame in site.cond_indep_stack:
                if self.rows.get(frame.name) is not None and keep.shape[frame.dim] > 1:
                    keep = np.take(keep, self.rows[frame.name], frame.dim)
            site.fn = site.fn.mask(keep)

    def after(self, site: Site) -> None:
        if site.type == "plate":
            self.rows[site.name] = site.value

    def _missing_axes(self, site: Site) -> int:
        """A term lacks the axes of any plates that a summed-out site has merged."""
        return max(max((-frame.dim for frame in site.cond_indep_stack), default=0) - self.keep.ndim, 0)


def _by_refitting(
    fitted: FittedModel, data: Training, term: _Term, position: int, holds_bound: bool, rng: np.random.Generator
) -> tuple[float, bool]:
    """The log density of one entry under a fit to all the others, and whether it can be trusted.

    If it alone `holds_bound`, a refit must pass that bound. Otherwise the model reads it elsewhere, as in `y.max()`.
    """
    without = _LeaveOut(term, term.entries[position])(fitted.model)
    fit = data.refit_quietly(without, rng)
    training = data._replace(guide=fit._fitted.training.guide)
    params = fitted.posterior.params | fit.params  # a refit of `MCMC`'s draws holds them, and does not report them
    other = FittedModel(fitted.model, fit._fitted.posterior._replace(params=params), training)

    def log_densities(model: FittedModel, data: Training) -> np.ndarray:
        draws: Draws = model.run(data, None, term.reader(term.entries[[position]]), marked="left_out")
        return draws[term.name][:, 0].astype(np.float64)

    left_out = log_densities(other, training)
    value = _log_mean_exp(left_out)
    error = np.exp(left_out - value).std() / math.sqrt(len(left_out)) if value > -math.inf else math.inf
    estimates = [(3 * error, value)]  # a mean that a few draws dominate has a far larger error than it shows
    if term.weights[position] == 1 and not any(info.role == "param" for info in fitted.posterior.sites.values()):
        # The density is then the ratio of the two fits' normalising constants, which has two better estimates.
        whole, part = fitted.posterior.diagnostics, fit.diagnostics
        bridged = Evidence.bridged(left_out, log_densities(fitted, data))
        estimates = [
            (bridged.se, bridged.log),
            (math.hypot(whole.log_evidence_se, part.log_evidence_se), whole.log_evidence - part.log_evidence),
        ]
    error, value = min(estimates, key=lambda each: np.nan_to_num(each[0], nan=np.inf))
    is_still_read = holds_bound and np.isfinite(left_out).all()
    return float(value), fit.diagnostics.quantiles_reliable and error <= MAX_REFIT_ERROR and not is_still_read
