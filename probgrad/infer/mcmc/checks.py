"""Whether some chains can be trusted: how well they mixed, and whether their divergences matter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.diagnostics.mixing import chain_spread_errors, rhat_and_ess
from probgrad.infer.diagnostics.thresholds import MAX_DIVERGENT, MAX_RHAT, MAX_SPREAD_ERROR, MIN_ESS
from probgrad.infer.diagnostics.verdict import HEAVY_TAILS, Diagnostics
from probgrad.infer.mcmc.storage import Storage

# Chains diverge at the border of a region that they cannot enter, which holds more mass than the border does. Suppose
# it holds this many times the share of the divergences, and lies where they happened: no gap may exceed the next mark.
HIDDEN_MASS = 10
MAX_HIDDEN_GAP = 0.1

# The worst of thousands of estimates is low by chance alone, so the entries of a large site have marks of their own.
MIN_LOCAL_ESS = 100
MAX_LOCAL_RHAT = 1.1


@dataclass(frozen=True)
class Samples:
    """What the chains drew after their warm-up, with four figures for each coordinate that was checked."""

    storage: Storage
    rhat: Array
    ess: Array
    spread_errors: Array  # standard errors of the log standard deviations
    hidden_gaps: Array  # how far the mass behind the divergences could move the mean or the log standard deviation
    is_local: np.ndarray  # whether it is one of a large site's many entries
    divergences: int
    transitions: int
    max_spread_error: float = MAX_SPREAD_ERROR

    @classmethod
    def of(
        cls, storage: Storage, is_local: np.ndarray | bool = False, coordinates: np.ndarray | None = None
    ) -> Samples:
        """Check all the coordinates, a few at a time, or only those given."""
        statistics = storage.statistics()
        diverging = statistics["diverging"]
        # An orbit that meets a density of zero has found the edge of the support, and nothing lies behind that.
        at_border = diverging & ~statistics["blocked"] if "blocked" in statistics else diverging
        pieces = (draws for _, draws in storage.columns()) if coordinates is None else [storage.read(coordinates)]
        with np.errstate(all="ignore"):
            figures = [_figures(draws, at_border[storage.kept].ravel(), at_border.mean()) for draws in pieces]
        rhat, ess, errors, gaps = np.concatenate(figures, axis=1)
        is_local = np.broadcast_to(is_local, storage.dim)[slice(None) if coordinates is None else coordinates]
        return cls(storage, rhat, ess, errors, gaps, is_local, int(diverging.sum()), diverging.size)

    @property
    def draws(self) -> Array:
        """(iterations, chains, D)."""
        return self.storage.read()

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """What the sampler reports to users for each of the `draws`: (iterations, chains), by name."""
        return {name: each[self.storage.kept] for name, each in self.storage.statistics().items() if name != "blocked"}

    def adequacy(self, least_ess: float = MIN_ESS) -> Array:
        """Each coordinate's ESS over the least that passes."""
        return self.ess / np.where(self.is_local, min(MIN_LOCAL_ESS, least_ess), least_ess)

    @property
    def _disagree(self) -> np.ndarray:
        return self.rhat >= np.where(self.is_local, MAX_LOCAL_RHAT, MAX_RHAT)

    def has_mixed(self, least_ess: float = MIN_ESS) -> bool:
        is_whole = len(self.ess) == self.storage.dim
        typical_passes = not is_whole or np.median(self.ess) >= least_ess
        return bool(typical_passes and not self._disagree.any() and self.adequacy(least_ess).min() >= 1)

    @property
    def diverged(self) -> bool:
        """Whether the divergences are many, or are gathered where they could bias the draws."""
        return self.divergences > MAX_DIVERGENT * self.transitions or bool(self.hidden_gaps.max() > MAX_HIDDEN_GAP)

    @property
    def heavy(self) -> np.ndarray:
        """For each coordinate, whether its spread is not dependable."""
        return self.spread_errors > self.max_spread_error

    def suspects(self, count: int) -> np.ndarray:
        """The `count` worst coordinates by each figure."""
        figures = -self.adequacy(), -self.ess, self.rhat, self.spread_errors, self.hidden_gaps
        return np.unique([np.argsort(figure)[-count:] for figure in figures])

    def judge(self, least_ess: float = MIN_ESS) -> tuple[Diagnostics, int]:
        """The verdict, and the worst coordinate."""
        rhat, ess = float(self.rhat.max()), float(self.ess.min())
        mixed = self.has_mixed(least_ess)
        diagnostics = Diagnostics("hmc", True, converged=mixed, ess=ess, rhat=rhat, divergences=self.divergences)
        worst = int((self.rhat * self._disagree).argmax() if self._disagree.any() else self.adequacy().argmin())
        share = 100 * self.divergences / self.transitions
        diverged = f"{self.divergences:,} of {self.transitions:,} transitions ({share:.2g}%) diverged"
        if not mixed:
            reason = f"the chains did not mix (R-hat {rhat:.2f}, {ess:.0f} effective draws)"
            return diagnostics.failed("mixing", f"{reason} and {diverged}" if self.diverged else reason), worst
        if self.diverged:
            worst = int(self.hidden_gaps.argmax()) if self.hidden_gaps.any() else worst
            return diagnostics.failed("divergences", diverged), worst
        if self.heavy.any():
            return diagnostics.failed("heavy_tails", HEAVY_TAILS), int(self.spread_errors.argmax())
        return diagnostics, worst


def _figures(draws: Array, diverged: np.ndarray, share: float) -> Array:
    """The rows of `Samples`, for `draws` (iterations, chains, coordinates) of which `diverged` marks some."""
    rhat, ess = rhat_and_ess(draws)
    pooled = draws.reshape(-1, len(ess))
    gaps = np.zeros(len(ess))
    if diverged.any():
        # Medians, so that one far draw that happened to diverge does not stand for all the hidden mass.
        scores = np.median(pooled[diverged] - pooled.mean(axis=0), axis=0) / pooled.std(axis=0)
        gaps = np.nan_to_num(HIDDEN_MASS * share * np.maximum(np.abs(scores), (scores**2 - 1) / 2))
    return np.array([rhat, ess, chain_spread_errors(draws), gaps])
