"""A sparse Hessian: which directions to probe it in, the order to factorise it in, and its factor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from probgrad._kernels import KernelFailure, kernel
from probgrad.infer.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_COLOURS = 64  # each costs a gradient in every Hessian
SLIGHT_FILL = 1.5  # a factor that has under this many times the matrix's entries needs no better order
MOST_FILL = 64  # entries of the factor for each coordinate
FIRST_DAMPING, LAST_DAMPING = 1e-3, 1e12

_colour, _fill_in, _factorise, _solve_forward, _solve_backward = (
    kernel(f"sparse.{name}") for name in ("colour", "fill_in", "factorise", "solve_forward", "solve_backward")
)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the factor of a Hessian has entries, and how to measure the Hessian there.

    Coordinates are numbered in the order of elimination. The product of the Hessian with the sum of one colour's
    coordinates shows their diagonal, and some other entries. If the pattern is not complete, some were left out.
    """

    order: np.ndarray  # the original number of each coordinate
    colours: np.ndarray
    starts: np.ndarray  # column j has entries in rows[starts[j] : starts[j + 1]], all below the diagonal
    rows: np.ndarray
    columns: np.ndarray  # of each entry
    measured: np.ndarray  # the entries that the Hessian itself has; the others are fill-in
    probed: np.ndarray  # for each measured entry, the coordinate whose colour shows it
    read: np.ndarray  # ... and the coordinate of the product in which it shows
    is_complete: bool

    @classmethod
    def of(cls, links: csr_array, is_complete: bool = True) -> Pattern | None:
        """For a Hessian that is zero outside of `links` and their transpose. None if it is too dense to probe.

        If all of it cannot be probed and factorised cheaply, only its diagonal is kept.
        """
        from scipy.sparse import triu

        upper = triu(links + links.T, 1, format="csr")
        links = (upper + upper.T).tocsr()
        by_degree = np.argsort(-np.diff(links.indptr), kind="stable")
        rank = np.argsort(by_degree)
        ranked = _permuted(links, by_degree)
        colours = _coloured(ranked, off_diagonal=True)
        eliminated = None if colours is None else _eliminated(links, by_degree)
        if colours is None or eliminated is None:
            colours = _coloured(ranked, off_diagonal=False)
            return None if colours is None else cls.diagonal(colours[rank], is_complete=False)

        order, starts, rows = eliminated
        size = len(order)
        columns = np.repeat(np.arange(size), np.diff(starts))
        own = triu(_permuted(links, order), 1, format="coo")
        first, second = own.row.astype(np.int64), own.col.astype(np.int64)
        measured = np.searchsorted(columns * size + rows, first * size + second)
        first_has_more = rank[order[first]] < rank[order[second]]  # an entry shows at its end with fewer neighbours
        probed, read = np.where(first_has_more, (first, second), (second, first))
        return cls(order, colours[rank[order]], starts, rows, columns, measured, probed, read, is_complete)

    @classmethod
    def diagonal(cls, colours: np.ndarray, is_complete: bool = True) -> Pattern:
        size, none = len(colours), np.empty(0, np.int64)
        return cls(np.arange(size), colours, np.zeros(size + 1, np.int64), none, none, none, none, none, is_complete)

    def probes(self, steps: Array) -> Array:
        """A row for each colour, that moves its coordinates by their `steps`."""
        return np.where(self.colours == np.arange(self.colours.max(initial=-1) + 1)[:, None], steps, 0.0)

    def factor(self, products: Array, steps: Array) -> Factor:
        """The factor of the Hessian whose products with `probes(steps)` are given, damped until it has one."""
        diagonal = products[self.colours, np.arange(len(steps))] / steps
        below = np.zeros(len(self.rows))
        below[self.measured] = products[self.colours[self.probed], self.read] / steps[self.probed]
        damped, damping = diagonal, 0.0
        while damping <= LAST_DAMPING:
            try:
                pivots, entries = _factorise(self.starts, self.rows, damped, below)
                return Factor(self, entries, 0.5 * np.log(pivots), is_damped=damping > 0)
            except KernelFailure:
                damping = 10 * damping or FIRST_DAMPING
                damped = np.where(diagonal == 0, 1.0, np.abs(diagonal)) * (1 + damping)
        return Factor(self, np.zeros(len(below)), np.zeros(len(steps)), is_damped=True)


@dataclass(frozen=True, eq=False)
class Factor:
    """The precision L diag(exp(2 stiffness)) Lᵀ, where L is the identity plus the entries `below` its diagonal.

    Methods act on each row of their argument. The arrays may have a row for each of those, too.
    """

    pattern: Pattern
    below: Array
    stiffness: Array
    is_damped: bool = False  # the Hessian was not positive definite, and this is the factor of one near it

    @cached_property
    def scales(self) -> Array:
        """The standard deviation of each coordinate, given those that are eliminated after it."""
        return np.exp(-self.stiffness)

    def forward(self, rows: Array) -> Array:
        """L⁻¹ x."""
        pattern = self.pattern
        return _solve_forward(pattern.starts, pattern.rows, self.below, rows) if len(pattern.rows) else rows

    def backward(self, rows: Array) -> Array:
        """L⁻ᵀ x."""
        pattern = self.pattern
        return _solve_backward(pattern.starts, pattern.rows, self.below, rows) if len(pattern.rows) else rows

    def colour(self, z: Array) -> Array:
        """Offsets that have this precision, from standard normal `z`."""
        return self.backward(z * self.scales)

    def whiten_gradient(self, gradients: Array) -> Array:
        """The transpose of `colour`: a gradient with respect to z."""
        return self.forward(gradients) * self.scales

    def solve(self, rows: Array) -> Array:
        """The inverse of the precision, times each row."""
        return self.colour(self.whiten_gradient(rows))


def _permuted(links: csr_array, order: np.ndarray) -> csr_array:
    return links[order][:, order].sorted_indices()


def _as_arrays(links: csr_array) -> tuple[np.ndarray, np.ndarray]:
    return links.indptr.astype(np.int64), links.indices.astype(np.int64)


def _coloured(links: csr_array, off_diagonal: bool) -> np.ndarray | None:
    try:
        return _colour(*_as_arrays(links), n=links.shape[0], palette=MOST_COLOURS, off_diagonal=int(off_diagonal))
    except KernelFailure:
        return None


def _eliminated(links: csr_array, by_degree: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """An order of elimination, and the starts and rows of the factor in that order, unless it fills in too much.

    Fewest neighbours first suits nested groups, chains and bands. Anything else is ordered by minimum degree.
    """
    entries = links.nnz // 2
    order = by_degree[::-1]
    if (filled := _filled(links, order, int(SLIGHT_FILL * entries))) is None:
        order = _by_minimum_degree(links, order)
        filled = _filled(links, order, MOST_FILL * len(order))
    return None if filled is None else (order, *filled)


def _filled(links: csr_array, order: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray] | None:
    from scipy.sparse import csr_array

    try:
        starts, rows = _fill_in(*_as_arrays(_permuted(links, order)), n=len(order), room=room)
    except KernelFailure:
        return None
    return _as_arrays(csr_array((np.ones(starts[-1], bool), rows[: starts[-1]], starts), links.shape).sorted_indices())


def _by_minimum_degree(links: csr_array, order: np.ndarray) -> np.ndarray:
    """Reorder all but the last few of `order`, which have so many neighbours that they would slow the search."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import spilu

    count = np.count_nonzero(np.diff(links.indptr) <= max(2 * MOST_COLOURS, len(order) ** 0.5))
    among = _permuted(links, order[:count]).astype(float)
    # SciPy offers its ordering only with a factorisation. An incomplete one that keeps nothing is the cheapest.
    dominant = (among + diags_array(np.diff(among.indptr) + 1.0)).tocsc()
    found = spilu(dominant, drop_tol=1.0, fill_factor=1.0, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.concatenate([order[np.argsort(found.perm_c)], order[count:]])
