from collections.abc import Sequence
from typing import Any

from probgrad.autograd.tensor import Tensor

class Path:
    outputs: Sequence[Tensor]
    sources: Sequence[Tensor] | None
    leaves: list[Tensor]
    nested: bool
    def __init__(self, outputs: Sequence[Tensor], sources: Sequence[Tensor] | None = None) -> None: ...
    def sweep(self, seeds: Sequence[Tensor], release: bool, leave: Any = None) -> dict[int, Any]: ...
