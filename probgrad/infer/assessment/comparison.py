"""Ranking models of the same data by how well each predicts an observation from all the others."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from probgrad.autograd.doubts import warn_of
from probgrad.infer.arrays import printable
from probgrad.infer.diagnostics.verdict import FitWarning
from probgrad.infer.fitting.result import Fit
from probgrad.infer.results.extras import import_extra
from probgrad.infer.results.loo import Loo, standard_error_of_sum
from probgrad.infer.results.summary import aligned, html_table

COLUMNS = ("elpd", "se", "elpd_diff", "se_diff", "p_loo", "refitted", "doubtful")


class Comparison(Mapping[str, Loo]):
    """Each model's `Loo` by name, the best first. Print it for a table.

    `elpd_diff` is a model's elpd less the best one's, and `se_diff` its standard error, from the differences row by
    row. A difference within about two standard errors is no evidence for either model.
    """

    def __init__(self, results: Mapping[str, Loo]) -> None:
        self._results = dict(sorted(results.items(), key=lambda item: -item[1].elpd))

    def __getitem__(self, name: str) -> Loo:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return "\n".join(aligned(COLUMNS, self._rows()))

    def _repr_html_(self) -> str:
        return html_table(COLUMNS, self._rows())

    def to_frame(self) -> Any:
        """The table as a pandas frame, indexed by name."""
        return import_extra("pandas", "Comparison.to_frame").DataFrame(self._figures(), list(self), COLUMNS)

    def _figures(self) -> list[tuple[float, ...]]:
        best, rows = next(iter(self.values())), []
        for loo in self.values():
            gaps = loo.pointwise - best.pointwise
            difference = float(gaps.sum()), standard_error_of_sum(gaps)
            rows.append((loo.elpd, loo.se, *difference, loo.p_loo, len(loo.refitted), len(loo.doubtful)))
        return rows  # type: ignore[return-value]

    def _rows(self) -> list[list[str]]:
        cells = [[f"{each:.1f}" if isinstance(each, float) else str(each) for each in row] for row in self._figures()]
        return [[printable(str(name)), *row] for name, row in zip(self, cells)]


def compare(fits: Mapping[str, Fit | Loo]) -> Comparison:
    """Rank fits to the same data by leave-one-out cross-validation, the best first.

    For other options than `loo`'s defaults, pass the result of `fit.loo(...)` in place of a fit.

    Raises:
        ValueError: The fits are not to the same observations, in the same order.
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(each, (Fit, Loo)) for each in fits.values()):
        raise TypeError("compare takes a dict of fits by name, such as {'pooled': first, 'by group': second}.")
    results: dict[str, Loo] = {}
    for name, fit in fits.items():
        results[name] = fit if isinstance(fit, Loo) else fit.loo()
        first = next(iter(results))
        if difference := _difference_in_data(results[first], results[name]):
            raise ValueError(
                f"The fits {first!r} and {name!r} are of different data: {difference}. Densities can be compared only "
                "for the same rows, in the same order and units. In place of log(y), observe y under a LogNormal."
            )
    ahead, others = ([name for name, each in results.items() if each._is_sequential is kind] for kind in (True, False))
    if ahead and others:
        warn_of(
            f"{ahead[0]!r} predicts each observation from the earlier ones. If {others[0]!r} has latent states, it "
            "uses the later ones too, and is favoured. Compare their evidence, or their forecasts of held-out steps.",
            FitWarning,
        )
    return Comparison(results)


def _difference_in_data(first: Loo, second: Loo) -> str:
    if len(first.pointwise) != len(second.pointwise):
        return f"one has {len(first.pointwise):,} observations, and the other {len(second.pointwise):,}"
    if first._data is None or second._data is None:  # a factor does not show what it scores
        return ""
    is_same = first._data.shape == second._data.shape and np.allclose(first._data, second._data, 2e-7, 0, True)
    return "" if is_same else "their observed values differ"  # by more than rounding to float32
