"""The draws of several chains, kept within a bound on memory."""

from collections.abc import Iterator

import numpy as np

from probgrad.infer.arrays import Array

MAX_BYTES = 2**29
AMPLE_DRAWS = 2**14  # if the bound has no room for this many in double precision, draws are kept in single
NUMBERS_AT_ONCE = 2**20  # in a piece of `Storage.columns`


class Storage:
    """Every `stride`-th position of each chain, and the statistics of every iteration.

    When the positions outgrow `max_bytes` or `max_kept` iterations, every other one is dropped and the stride doubles.
    In single precision they are kept as offsets from the first, so that a narrow posterior far from zero keeps its
    digits.
    """

    def __init__(self, dim: int, stride: int = 1, max_bytes: float = MAX_BYTES, max_kept: float = np.inf) -> None:
        self.dim, self.stride = dim, stride
        self.iterations = 0  # that were offered, kept or not
        self._max_bytes, self._max_kept = max_bytes, max_kept
        self._is_single = 8 * dim * AMPLE_DRAWS > max_bytes
        self._origin: Array | None = None
        self._blocks: list[np.ndarray] = []  # each (iterations, chains, D)
        self._statistics: list[dict[str, np.ndarray]] = []

    def __len__(self) -> int:
        """How many iterations are kept."""
        return self.iterations // self.stride

    @property
    def chains(self) -> int:
        return self._blocks[0].shape[1]

    @property
    def kept(self) -> slice:
        """Which of the iterations are kept."""
        return slice(self.stride - 1, None, self.stride)

    def add(self, positions: Array, statistics: dict[str, np.ndarray]) -> None:
        """Take the next `positions` (iterations, chains, D), and `statistics` of shape (iterations, chains)."""
        block = positions[(-1 - self.iterations) % self.stride :: self.stride]
        if self._is_single:
            if self._origin is None:
                self._origin = positions[0, 0].copy()
            block = block - self._origin
        self._blocks.append(block.astype(np.float32 if self._is_single else np.float64, order="C"))
        self._statistics.append(statistics)
        self.iterations += len(positions)
        row_bytes = self.chains * self.dim * self._blocks[0].itemsize
        while len(self) > max(min(self._max_kept, self._max_bytes / row_bytes), 1):
            self._halve()

    def _halve(self) -> None:
        before = 0
        for number, block in enumerate(self._blocks):
            self._blocks[number] = block[(before + 1) % 2 :: 2].copy()
            before += len(block)
        self.stride *= 2

    def read(self, coordinates: slice | np.ndarray = slice(None), iterations: np.ndarray | None = None) -> Array:
        """(kept iterations, chains, coordinates), in double precision. `iterations`, ascending, picks among them."""
        parts, before = [], 0
        for block in self._blocks:
            part = block[:, :, coordinates]
            if iterations is not None:
                part = part[iterations[(before <= iterations) & (iterations < before + len(block))] - before]
            parts.append(part)
            before += len(block)
        draws = np.concatenate(parts, dtype=np.float64)
        if self._origin is not None:
            draws += self._origin[coordinates]
        return draws

    def spread(self, count: int, start: int = 0) -> np.ndarray:
        """At most `count` of the kept iterations from `start` on, evenly spaced and ending with the last."""
        available = len(self) - start
        count = min(count, available)
        return start + (np.arange(1, count + 1) * available // max(count, 1) - 1)

    def columns(self) -> Iterator[tuple[slice, Array]]:
        """All the kept draws, a few coordinates at a time: which those are, and `read` of them."""
        width = max(1, NUMBERS_AT_ONCE // max(len(self) * self.chains, 1))
        for start in range(0, self.dim, width):
            yield slice(start, start + width), self.read(slice(start, start + width))

    def statistics(self) -> dict[str, np.ndarray]:
        """By name, each (iterations, chains). Index one with `kept` to match it to the draws."""
        return {name: np.concatenate([each[name] for each in self._statistics]) for name in self._statistics[0]}
