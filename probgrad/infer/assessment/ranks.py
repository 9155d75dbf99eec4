"""The result of `calibrate`: where the true values fell among the posterior draws, and whether that was uniform."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probgrad.infer.arrays import entry_name, printable
from probgrad.infer.diagnostics.uniformity import CUTS, band_for, counts_below
from probgrad.infer.keywords import check_count
from probgrad.infer.results.plots import with_panels
from probgrad.infer.results.sites import SiteInfo

FALSE_ALARMS = 0.01  # the chance that a correct method fails any of the tests
FAILED = -1  # in place of a rank, in a run whose fit raised an error
LIKELIHOOD = "the log-likelihood"


class Calibration:
    """The ranks of simulation-based calibration. They are uniform if the fits are right.

    Attributes:
        ranks: By site, for each run and entry: how many of `num_draws` posterior draws lay below the true value.
            It is -1 in a run whose fit raised an error.
        num_draws: The number of draws that each value was ranked among.
        passed: Whether every fit ended, and the ranks look uniform. A correct method fails about once in 100 calls.
        failures: The entries whose ranks are not uniform, the worst first.
        unreliable: How many of the fits failed their own check. They are ranked with the others.
        errors: The error of each run whose fit raised one, by its number.
    """

    def __init__(
        self,
        ranks: dict[str, np.ndarray],
        likelihood_ranks: np.ndarray,
        infos: Mapping[str, SiteInfo],
        num_draws: int,
        unreliable: int,
        errors: dict[int, Exception],
        rng: np.random.Generator,
    ) -> None:
        self.ranks, self.num_draws, self.unreliable, self.errors = ranks, num_draws, unreliable, errors
        entries = [(name, index) for name, array in ranks.items() for index in np.ndindex(array.shape[1:])]
        self._names = [*(entry_name(name, infos[name].labelled(index)) for name, index in entries), LIKELIHOOD]
        table = np.column_stack([*(each.reshape(len(each), -1) for each in ranks.values()), likelihood_ranks])
        table = table[likelihood_ranks != FAILED]
        levels = (table + rng.random(table.shape)) / (num_draws + 1)
        # The distance of a rank from the middle is tested too, since it shows a wrong spread far sooner.
        self._counts = np.stack([counts_below(levels), counts_below(np.abs(2 * levels - 1))])
        self._runs, self._band = len(table), band_for(len(table), FALSE_ALARMS / (2 * len(self._names)))
        excess = self._band.excess(self._counts).max(axis=0)
        self._order = np.argsort(-excess, kind="stable")
        self.failures = [self._names[column] for column in self._order if excess[column] > 1]
        self.passed = not self.failures and not errors

    def __repr__(self) -> str:
        lines = [f"Calibration {'passed' if self.passed else 'failed'}, on {self._runs:,} fits."]
        if self.failures:
            more = f" and {len(self.failures) - 5:,} more" if len(self.failures) > 5 else ""
            lines.append(f"The ranks of {', '.join(self.failures[:5])}{more} are not uniform.")
        if self.unreliable:
            lines.append(f"{self.unreliable:,} of the fits did not call themselves reliable.")
        if self.errors:
            run, error = next(iter(self.errors.items()))
            lines.append(f"{len(self.errors):,} more raised an error, as run {run} did: {error}")
        return "\n".join(map(printable, lines))

    def plot(self, *, max_panels: int = 12) -> Any:
        """A matplotlib figure of the ranks' distribution functions, less the uniform one, the worst entries first.

        The solid line is for the ranks, and shows a bias. The dashed one is for their distance from the middle: below
        the band, the posteriors are too narrow, and above it too wide.
        """
        check_count("max_panels", max_panels)
        shown = self._order[:max_panels]
        figure = with_panels(len(shown), "Calibration.plot")

        def gaps(counts: np.ndarray) -> np.ndarray:
            return np.pad(counts / self._runs - CUTS, 1)

        levels = [0, *CUTS, 1]
        for axes, column in zip(figure.axes, shown):
            name = self._names[column]
            colour = "firebrick" if name in self.failures else "C0"
            axes.fill_between(levels, gaps(self._band.low), gaps(self._band.high), color="0.88", linewidth=0)
            axes.plot(levels, gaps(self._counts[0, column]), "-", color=colour, label="rank")
            axes.plot(levels, gaps(self._counts[1, column]), "--", color=colour, label="distance from the middle")
            axes.set_title(printable(name), fontsize="medium", parse_math=False)
            axes.spines[["right", "top"]].set_visible(False)
        figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=2, frameon=False)
        return figure
