from collections.abc import Mapping
from typing import Any

from probgrad.autograd.tensor import Tensor

NO_PARAMS: Mapping[str, Any]

def publish(op: Any, inputs: tuple[Tensor, ...], params: Mapping[str, Any], result: Any, weak: bool) -> Tensor: ...
def apply(op: Any, inputs: tuple[Tensor, ...], params: Mapping[str, Any] = ..., weak: bool = False) -> Any: ...
def call_elementwise(op: Any, *operands: Any) -> Any: ...
