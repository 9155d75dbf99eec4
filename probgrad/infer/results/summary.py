"""The table that describes a fit: for a terminal, for a notebook, and as a data frame."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.infer.arrays import about_mean_direction, entry_name, printable
from probgrad.infer.diagnostics.mixing import rhat_and_ess
from probgrad.infer.results.extras import import_extra
from probgrad.infer.results.sites import SiteInfo

ROWS = 60  # in a printed table; the largest sites are cut short to fit
NUMBERS_AT_ONCE = 2**21  # of the draws, which bounds the memory that the statistics take
HEAVY_TAILS_NOTE = "* Heavy tails: rely on the quantiles, and not on the mean and sd."


def parameter_line(name: str, value: np.ndarray) -> str:
    if value.ndim > 1 or value.size > 6:
        return f"{name}: a parameter of shape {value.shape}"
    return f"{name} = {np.array2string(value, formatter={'all': '{:.6g}'.format})} (parameter)"


class Entries:
    """The draws of one site as a matrix with a column for each entry, and the names of the entries worth showing."""

    def __init__(self, site: str, draws: np.ndarray, info: SiteInfo | None) -> None:
        self.site, self.shape, self._info = site, draws.shape[1:], info
        self.matrix = draws.reshape(len(draws), math.prod(self.shape))
        self.shown = np.flatnonzero(~self._is_fixed())

    def _is_fixed(self) -> np.ndarray:
        """The entries that are constant by construction, such as a correlation matrix's diagonal.

        A constant is kept if it may be news: that a discrete value or an indicator is certain, or a point estimate.
        """
        matrix, info = self.matrix, self._info
        if info is None or matrix.dtype.kind != "f" or len(matrix) < 2:
            return np.zeros(matrix.shape[1], bool)
        low, high = matrix.min(axis=0), matrix.max(axis=0)
        with np.errstate(invalid="ignore"):
            is_constant = high - low <= 16 * np.finfo(matrix.dtype).eps * np.abs(high)
        is_discrete = (np.floor(low) == low).all() and (np.floor(high) == high).all()
        is_estimate = is_constant.all() and info.role != "deterministic"
        return is_constant & (not is_discrete and not is_estimate)

    def name(self, column: int | np.integer) -> str:
        index = np.unravel_index(column, self.shape)
        return entry_name(self.site, index if self._info is None else self._info.labelled(index))

    def at(self, columns: Any) -> np.ndarray:
        """The draws of these columns, as float64. Angles are unwrapped, so they may pass ±π."""
        draws = self.matrix[:, columns].astype(np.float64, copy=False)
        return about_mean_direction(draws) if self._info and self._info.is_circular else draws

    def in_blocks(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """These columns, a few at a time."""
        width = max(NUMBERS_AT_ONCE // len(self.matrix), 1)
        for start in range(0, len(columns) or 1, width):
            yield self.at(columns[start : start + width])


class Summary(Mapping[str, dict[str, np.ndarray]]):
    """Posterior statistics. Print it for a table, or index it: `summary["w"]["mean"]` has the shape of site `w`.

    The table and the data frame leave out entries that are constant by construction.
    """

    def __init__(
        self,
        draws: Mapping[str, np.ndarray],
        prob: float,
        max_rows: int | None,
        footer: list[str],
        infos: Mapping[str, SiteInfo] | None = None,
        chains: int | None = None,
        heavy_tailed: Collection[str] = (),
    ) -> None:
        if not 0 < prob < 1:
            raise ValueError(f"prob is the mass of the interval, so it must lie between 0 and 1, not {prob}.")
        self._sites = {name: Entries(name, array, (infos or {}).get(name)) for name, array in draws.items()}
        self._max_rows, self._chains = max_rows, chains
        self._heavy_tailed = [name for name in heavy_tailed if name in draws]
        self._footer = [HEAVY_TAILS_NOTE] * bool(self._heavy_tailed) + list(map(printable, footer))
        self._levels = (1 - prob) / 2, 0.5, (1 + prob) / 2
        self.columns = ("mean", "sd", *(f"{100 * level:.6g}%" for level in self._levels))

    def __getitem__(self, site: str) -> dict[str, np.ndarray]:
        entries = self._sites[site]
        figures = self._statistics(entries, np.arange(entries.matrix.shape[1]))
        return {column: each.reshape(entries.shape)[()] for column, each in zip(self.columns, figures)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)

    def __repr__(self) -> str:
        lines = aligned(self.columns, self._rows())
        return "\n".join([*lines, "", *self._footer] if self._sites else self._footer)

    def _repr_html_(self) -> str:
        return html_table(self.columns, self._rows(), self._footer)

    def to_frame(self) -> Any:
        """A pandas frame with a row for every entry, named like `level[Aix]`. After MCMC it has `ess` and `rhat` too.

        If any site has heavy tails, the column `heavy_tailed` marks the rows whose mean and sd cannot be trusted.
        """
        pandas, sites = import_extra("pandas", "Summary.to_frame"), self._sites.values()
        columns = [*self.columns, *(("ess", "rhat") if self._chains else ())]
        figures = [np.vstack([self._statistics(each, each.shown), *self._mixing(each)]) for each in sites]
        names = [each.name(column) for each in sites for column in each.shown]
        frame = pandas.DataFrame(np.hstack([np.empty((len(columns), 0)), *figures]).T, names, columns)
        if self._heavy_tailed:
            frame["heavy_tailed"] = [each.site in self._heavy_tailed for each in sites for _ in each.shown]
        return frame

    def _statistics(self, entries: Entries, columns: np.ndarray) -> np.ndarray:
        """A row for each of `self.columns`."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.hstack(
                [
                    [block.mean(axis=0), block.std(axis=0), *np.quantile(block, self._levels, axis=0)]
                    for block in entries.in_blocks(columns)
                ]
            )

    def _mixing(self, entries: Entries) -> list[np.ndarray]:
        if not self._chains:
            return []
        length = len(entries.matrix) // self._chains
        by_chain = (each.reshape(self._chains, length, each.shape[1]) for each in entries.in_blocks(entries.shown))
        rhat, ess = np.hstack([rhat_and_ess(each.swapaxes(0, 1)) for each in by_chain])
        return [ess, rhat]

    def _rows(self) -> Iterator[list[str]]:
        allowance = rows_each([len(each.shown) for each in self._sites.values()], self._max_rows)
        for site, entries in self._sites.items():
            columns, mark = entries.shown[:allowance], " *" * (site in self._heavy_tailed)
            for column, statistics in zip(columns, self._statistics(entries, columns).T):
                yield [entries.name(column) + mark, *_rounded(list(statistics))]
            if hidden := len(entries.shown) - len(columns):
                yield [f"... {hidden:,} more"]


def aligned(columns: Sequence[str], rows: Iterable[list[str]]) -> list[str]:
    """The lines of a table for a terminal. Each row is a name and then its cells, if it has any."""
    table = [[name if name.isprintable() else repr(name), *cells] for name, *cells in [["", *columns], *rows]]
    widths = [max(map(len, column)) for column in zip(*(row for row in table if len(row) > 1))]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in table]


def html_table(columns: Sequence[str], rows: Iterable[list[str]], notes: Iterable[str] = ()) -> str:
    """The same table for a notebook."""
    from html import escape

    def row(name: str, *cells: str) -> str:
        figures = "".join(f"<td>{cell}</td>" for cell in cells)
        return f'<tr><th style="text-align: left">{escape(printable(name))}</th>{figures}</tr>'

    head = "".join(f"<th>{column}</th>" for column in ("", *columns))
    body, after = "".join(row(*each) for each in rows), "".join(f"<p>{escape(line)}</p>" for line in notes)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{after}"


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
