from collections.abc import Sequence
from typing import Any

import numpy as np

def cpu_variants() -> list[str]: ...

class ElementwiseLoops:
    def __init__(
        self, entries: dict[int, int], input_dtypes: Sequence[np.dtype], output_dtypes: Sequence[np.dtype]
    ) -> None: ...
    def __call__(self, *arrays: np.ndarray) -> Any: ...

def call_batched(
    address: int, arrays: list[Any], dims: tuple[int, ...], batch: tuple[int, ...], core_ranks: tuple[int | None, ...]
) -> None: ...
