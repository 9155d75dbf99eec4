"""The table that describes a fit, for a terminal and for a notebook."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from probgrad.infer.arrays import entry_name

ROWS = 60  # in a printed table; the largest sites are cut short to fit


def parameter_line(name: str, value: np.ndarray) -> str:
    if value.ndim > 1 or value.size > 6:
        return f"{name}: a parameter of shape {value.shape}"
    return f"{name} = {np.array2string(value, formatter={'all': '{:.6g}'.format})} (parameter)"


class Summary(Mapping[str, dict[str, np.ndarray]]):
    """Posterior statistics. Print it for a table, or index it: `summary["w"]["mean"]` has the shape of site `w`."""

    def __init__(self, draws: Mapping[str, np.ndarray], prob: float, max_rows: int | None, footer: list[str]) -> None:
        if not 0 < prob < 1:
            raise ValueError(f"prob is the mass of the interval, so it must lie between 0 and 1, not {prob}.")
        self._draws, self._max_rows, self._footer = draws, max_rows, footer
        self._levels = (1 - prob) / 2, 0.5, (1 + prob) / 2
        self.columns = ("mean", "sd", *(f"{100 * level:.6g}%" for level in self._levels))

    def __getitem__(self, site: str) -> dict[str, np.ndarray]:
        return dict(zip(self.columns, self._statistics(self._draws[site])))

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def __len__(self) -> int:
        return len(self._draws)

    def __repr__(self) -> str:
        rows = [["", *self.columns], *self._rows()]
        rows = [[name if name.isprintable() else repr(name), *cells] for name, *cells in rows]
        widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1))]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in rows
        ]
        return "\n".join([*lines, "", *self._footer] if self._draws else self._footer)

    def _repr_html_(self) -> str:
        from html import escape

        head = "".join(f"<th>{column}</th>" for column in ("", *self.columns))
        body = "".join(
            f'<tr><th style="text-align: left">{escape(name)}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
            for name, *cells in self._rows()
        )
        notes = "".join(f"<p>{escape(line)}</p>" for line in self._footer)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{notes}"

    def _statistics(self, draws: np.ndarray) -> list[np.ndarray]:
        draws = draws.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            return [draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, self._levels, axis=0)]

    def _rows(self) -> Iterator[list[str]]:
        allowance = rows_each([array[0].size for array in self._draws.values()], self._max_rows)
        for site, array in self._draws.items():
            shown = array.reshape(len(array), array[0].size)[:, :allowance]
            for index, *statistics in zip(np.ndindex(array.shape[1:]), *self._statistics(shown)):
                yield [entry_name(site, index), *_rounded(statistics)]
            if hidden := array[0].size - shown.shape[1]:
                yield [f"... {hidden:,} more"]


def rows_each(sizes: list[int], total: int | None) -> int:
    """The most entries of each site that can be shown, in `total` rows between them. It is never less than one."""
    if total is None or sum(sizes) <= total:
        return max(sizes, default=1)
    return next((most for most in range(total, 1, -1) if sum(min(size, most) for size in sizes) <= total), 1)


def _rounded(statistics: list[float]) -> list[str]:
    """One row's figures, rounded to the second digit of its spread. Further digits would be Monte Carlo noise."""
    mean, sd, low, _, high = statistics
    if sd < 1e-14 * abs(mean):  # a constant that rounding has blurred, such as a correlation matrix's diagonal
        return [f"{each:.6g}" for each in (mean, 0, mean, mean, mean)]
    spread = min(sd, high - low) or sd
    if not (0 < spread < math.inf and np.isfinite(statistics).all()):
        return [f"{each:.6g}" for each in statistics]
    last_digit = math.floor(math.log10(spread)) - 1
    if last_digit >= -6 and max(map(abs, statistics)) < 1e9:
        return [f"{each:z.{max(-last_digit, 0)}f}" for each in statistics]
    return [
        f"{each:.{min(max(math.floor(math.log10(abs(each) or spread)) - last_digit, 1), 15)}e}" for each in statistics
    ]
