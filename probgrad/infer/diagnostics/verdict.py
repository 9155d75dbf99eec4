"""What `fit` says about its own answer."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from probgrad.autograd.doubts import warn_of
from probgrad.infer.arrays import Array, entry_name
from probgrad.infer.diagnostics.psis import COLUMNS_AT_ONCE, Weights, spread_errors
from probgrad.infer.diagnostics.tails import heaviest_tail
from probgrad.infer.diagnostics.thresholds import MAX_CORRECTION, MAX_SPREAD_ERROR

METHODS = {
    "gaussian": "a variational Gaussian",
    "importance": "a Gaussian corrected by importance sampling",
    "mixture": "a Student-t mixture corrected by importance sampling",
    "hmc": "Hamiltonian Monte Carlo",
    "svi": "a guide fitted by SVI",
    "laplace": "a nested Laplace approximation",
    "exact": "exact enumeration",
}

Cause = Literal[
    "",
    "weights",  # importance sampling left too few effective draws, or would move uncorrected ones
    "mixing",  # chains or particles did not mix
    "divergences",
    "heavy_tails",  # and nothing else is wrong
    "missed_mass",  # a second opinion found a mode or a tail that the draws lack
    "switched_labels",  # the modes that defeated the fit are one mode with its components renumbered
    "rounding",  # mass lies nearer to the edge of a support than a float can tell
    "max_steps",
    "unsettled",  # SVI was still moving the model's parameters
    "subsampled",  # so there was no check
    "point_mass",  # likewise
]

HEAVY_TAILS = "the tails are too heavy for the draws to give a dependable mean and standard deviation"
HEAVY_TAILS_ADVICE = "Rely on its quantiles and not on its mean and sd, or give it a prior with lighter tails."
RAISE_MAX_STEPS = "Raise max_steps, or leave it out."
LIGHTER_CHECKS = {
    "light": "The search for other modes was a light one.",
    "none": "No second search for other modes was made.",
}
ORDINARY_PROBABILITY = 0.05
MOST_COLUMNS = 2000  # of one site, evenly spaced, whose tails are checked: of many more, some would fail by chance


class FitWarning(UserWarning):
    """The draws of a fit failed their check, or could not be checked."""


class FitError(ValueError):
    """A model cannot be fitted at all: its posterior is improper, or its density is nowhere finite."""


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit, and the evidence for it. A figure that does not apply is NaN.

    Attributes:
        stage: What made the draws: "gaussian", "importance", "mixture", "hmc", "laplace", "svi" or "exact".
        reliable: Whether the draws were checked, and passed.
        checked: Whether they could be checked at all.
        converged: Whether the optimisers settled or, after HMC, the chains mixed.
        khat: The Pareto shape of the last importance weights. After HMC it describes the proposal, not the draws.
        ess: The effective sample size: of the weights or, after HMC, of the worst coordinate.
        rhat: The largest R-hat, after HMC.
        divergences: How many of HMC's transitions diverged after the warm-up.
        worst_site: The site that mixed worst or that the weights moved most, with its index.
        reason: Why the draws are not reliable. Empty if they are.
        advice: What to try. Empty if they are reliable.
        cause: The reason as a code, such as "mixing" or "heavy_tails". Empty if the draws are reliable.
        heavy_tailed: The sites whose mean and standard deviation cannot be trusted, though their quantiles can.
        second_opinion: The search for mass that the draws missed: "full", "light" or "none".
        log_evidence: An estimate of the log marginal likelihood.
        log_evidence_se: Its standard error.
        notes: What else is worth knowing about the posterior, such as that its labels switch.
        route: "nested" if a large posterior was fitted through its sparse structure, and otherwise "general".
    """

    stage: str
    reliable: bool
    checked: bool = True
    converged: bool = True
    khat: float = np.nan
    ess: float = np.nan
    rhat: float = np.nan
    divergences: int = 0
    worst_site: str = ""
    reason: str = ""
    advice: str = ""
    cause: Cause = ""
    heavy_tailed: tuple[str, ...] = ()
    second_opinion: str = ""
    log_evidence: float = np.nan
    log_evidence_se: float = np.nan
    notes: str = ""
    route: str = "general"

    @property
    def quantiles_reliable(self) -> bool:
        """Whether the draws are reliable, or would be but for the sites in `heavy_tailed`."""
        return self.reliable or self.cause == "heavy_tails"

    def __str__(self) -> str:
        return " ".join(filter(None, [*self._sentences(), self.notes]))

    def _sentences(self) -> list[str]:
        if not self.reliable:
            worst = f"The worst site is {self.worst_site!r}." if self.worst_site else ""
            spared = (
                f"Apart from {', '.join(map(repr, self.heavy_tailed))}, the fit is reliable."
                if self.heavy_tailed
                else ""
            )
            verdict = f"The fit is {'unreliable' if self.checked else 'unchecked'}: {self.reason}."
            return [verdict, worst, self.advice, spared if self.quantiles_reliable else ""]
        if np.isnan(self.ess):
            return ["Reliable."]
        figures = [f"ESS {self.ess:,.0f}"]
        if self.stage == "hmc":
            figures += [f"R-hat {self.rhat:.2f}", f"{self.divergences} divergences"]
        elif self.stage != "mixture" and not np.isnan(self.khat):
            figures += [f"k-hat {self.khat:.2f}"]
        return [f"Reliable: {', '.join(figures)}.", LIGHTER_CHECKS.get(self.second_opinion, "")]

    def of_draws(self, count: int) -> Diagnostics:
        """The verdict for `count` draws that were kept of those checked."""
        return replace(self, ess=float(count)) if self.ess > count else self

    def failed(self, cause: Cause, reason: str, advice: str = "", worst_site: str = "") -> Diagnostics:
        """The same, having failed one more check. An earlier failure stands, unless it was only of heavy tails."""
        if not self.quantiles_reliable or cause == self.cause:
            return self
        return replace(self, reliable=False, cause=cause, reason=reason, advice=advice, worst_site=worst_site)

    def with_heavy_tail(self, site: str, entry: str) -> Diagnostics:
        """The same, with one more site whose mean and sd cannot be trusted. `entry` is its worst."""
        if not self.quantiles_reliable or site in self.heavy_tailed:
            return self
        failed = self.failed("heavy_tails", HEAVY_TAILS, HEAVY_TAILS_ADVICE, entry)
        return replace(failed, heavy_tailed=(*self.heavy_tailed, site))

    def warn(self) -> None:
        """Give the one `FitWarning`, if it is due."""
        if not self.reliable:
            warn_of(str(self), FitWarning)


def check_weights(
    diagnostics: Diagnostics, weights: Weights, points: Array, corrected: bool
) -> tuple[Diagnostics, int]:
    """The verdict on `points` (n, D), weighted if `corrected` and otherwise as they are, and their worst column."""
    diagnostics = replace(diagnostics, khat=weights.khat, ess=weights.ess)
    corrections = weights.corrections(points)
    worst, most = int(corrections.argmax()), corrections.max()
    if not weights.passed:
        left = f"{weights.ess:,.0f} effective draws of {len(points):,}"
        return diagnostics.failed("weights", f"importance sampling left {left} (k-hat {weights.khat:.2f})"), worst
    if not corrected and most > MAX_CORRECTION:
        reason = f"importance weights move a mean or spread by {most:.2f} standard deviations"
        return diagnostics.failed("weights", reason), worst
    if (errors := spread_errors(points, weights.normalised)).max() > MAX_SPREAD_ERROR:
        return diagnostics.failed("heavy_tails", HEAVY_TAILS), int(errors.argmax())
    return diagnostics, worst


def check_tails(
    diagnostics: Diagnostics, draws: Mapping[str, np.ndarray], derived: Collection[str], worth: float
) -> Diagnostics:
    """Look for heavy tails in equally weighted `draws`, which are the share `worth` of the usual number.

    The `derived` sites are deterministic. One that holds probabilities is let off: those near 0 or 1 are very skewed,
    and their errors are negligible beside the others.
    """
    for name, array in draws.items() if diagnostics.quantiles_reliable else ():
        if array.dtype.kind != "f" or not array.size:
            continue
        stride = math.ceil(array[0].size / MOST_COLUMNS)
        columns = array.reshape(len(array), -1)[:, ::stride]
        low, high = float(columns.min()), float(columns.max())
        is_probability = name in derived and low >= 0 and high <= 1 and columns.mean(0).max() > ORDINARY_PROBABILITY
        if is_probability or not math.isfinite(high - low):
            continue
        for start in range(0, columns.shape[1], COLUMNS_AT_ONCE):
            column = heaviest_tail(columns[:, start : start + COLUMNS_AT_ONCE] / np.float64(high - low or 1), worth)
            if column is not None:
                index = np.unravel_index(stride * (start + column), array.shape[1:])
                diagnostics = diagnostics.with_heavy_tail(name, entry_name(name, index))
                break
    return diagnostics
