from collections.abc import Callable
from typing import Any

import numpy as np

LOOP: int
EXIT: int
CALLBACK: int
ALL_ROUNDS: int
FIRST_ROUNDS: int
LAST_ROUNDS: int
RUN_SPAN: int
SCRATCH: int

class Executor:
    error: BaseException | None
    def __init__(self, code: np.ndarray, dims: np.ndarray, homes: np.ndarray, callbacks: list[Any]) -> None: ...
    def bind(self, first: int, addresses: list[int]) -> None: ...
    def location(self, slot: int) -> int: ...
    def run(
        self,
        share: Callable[[int, int], int] | None,
        start: int,
        stop: int,
        count: int = 1,
        feeds: list[tuple[int, np.ndarray]] = ...,
        results: list[tuple[int, np.ndarray]] = ...,
        invalid: np.ndarray | None = None,
    ) -> tuple[int, int]: ...
    def run_rounds(self, position: int, start: int, stop: int, scratch: int) -> int: ...

def address(source: np.ndarray | np.random.BitGenerator) -> int: ...
