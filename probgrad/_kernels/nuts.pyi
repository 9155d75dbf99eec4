from typing import Any

import numpy as np

MAX_DEPTH: int
STATISTICS: tuple[str, ...]

class Chain:
    step_size: float
    split_error: float
    max_splits: int
    left: int
    gradients: int
    pending: np.ndarray
    def __init__(
        self,
        dim: int,
        max_depth: int,
        bit_generator: np.random.BitGenerator,
        standard_normal: int,
        low_rank_product: int,
    ) -> None: ...
    def set_metric(self, scale: np.ndarray, basis: np.ndarray, stretches: np.ndarray) -> None: ...
    def place(self, position: np.ndarray, value: float, gradient: np.ndarray) -> None: ...
    def tune(self, target_accept: float) -> None: ...
    def start(self, positions: np.ndarray, table: np.ndarray, max_depth: int) -> None: ...
    def tell(self, value: float, gradient: np.ndarray) -> None: ...
    def run(self, program: Any, most: int) -> bool: ...
