"""What a kernel reads and writes. Eager calls and programs are both checked against this before anything runs."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from enum import IntEnum
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Status(IntEnum):
    """What a kernel returns; types.pxd is the Cython side."""

    OK = 0
    INVALID = 1
    BAD_INDEX = 2
    CALLBACK_FAILED = 3
    TOO_MANY_ROUNDS = 4  # these two come from the executor alone
    INTERRUPTED = 5


# While this is set, an eager kernel that fails returns zeros. It serves to trace code that is not really being run.
SHAPES_ONLY: ContextVar[bool] = ContextVar("probgrad.shapes_only", default=False)


class KernelFailure(Exception):
    """A kernel refused its input. The op that called it turns this into an error that users can act on."""

    def __init__(self, status: int, position: int) -> None:
        super().__init__(f"{Status(status).name} in batch member {position}")
        self.status, self.position = Status(status), position


class Operand(NamedTuple):
    name: str
    type: str  # a dtype's name, or that of a fused type
    role: str  # "in", "out", "updated", "scratch" or "generator"
    by_value: bool
    shape: Sequence[str]  # expressions in the kernel's dimensions
    strides: Sequence[str] | None  # None: contiguous

    @property
    def is_fused(self) -> bool:
        return self.type in ("real", "number", "word", "anything")

    def dtype(self, special: np.dtype | None) -> np.dtype:
        return np.dtype(special if self.is_fused else self.type)

    def accepts(self, dtype: np.dtype, special: np.dtype | None) -> bool:
        expected = self.dtype(special)
        return dtype.itemsize == expected.itemsize if self.type == "word" else dtype == expected


@cache
def _compiled(expression: str) -> Any:
    return compile(expression, "<kernel shape>", "eval")


def evaluate(expressions: Sequence[str], dims: dict[str, int]) -> Shape:
    """The value of shape expressions, which come from the kernels' own source."""
    return tuple(dims[each] if each in dims else eval(_compiled(each), {}, dims) for each in expressions)


class Binding(NamedTuple):
    """A signature applied to particular inputs: leading axes broadcast, as in a generalised ufunc."""

    dims: dict[str, int]
    batch: Shape
    shapes: tuple[Shape, ...]  # of each operand, less the batch


class Signature:
    def __init__(self, name: str, description: Mapping[str, Any], addresses: Sequence[int]) -> None:
        self.name = name
        self.elementwise: bool = description["elementwise"]
        self.dims: list[str] = ["n"] if self.elementwise else description["dims"]
        self.operands = [Operand(**each) for each in description["operands"]]
        self.inputs = [each for each in self.operands if each.role == "in"]
        self.outputs = [each for each in self.operands if each.role == "out"]
        self.moves_words = any(each.type == "word" for each in self.operands)  # any dtype will do, by its width
        # precision -> (which inputs are single numbers, a bit each) -> the address of the adapter
        self.entries: dict[np.dtype | None, dict[int, int]] = {}
        self.unrolled: list[str] = description.get("unrolled", [])  # dimensions with an adapter for each small value
        self._unrolled_entries: dict[tuple[Any, ...], int] = {}
        for (dtype, case), address in zip(description["entries"], addresses):
            special = np.dtype(dtype) if dtype else None
            if isinstance(case, int):
                self.entries.setdefault(special, {})[case] = address
            else:
                self._unrolled_entries[special, *case] = address
        # The inputs that have a loop for a single number. The last mask is for when all are, and is no loop.
        self.scalar_inputs = reduce(or_, sorted(next(iter(self.entries.values())))[:-1], 0)

    def entry(self, special: np.dtype | None, mask: int, dims: Mapping[str, int]) -> int:
        """The address of the fastest adapter for a call."""
        case = special, *[dims[name] for name in self.unrolled]
        return self._unrolled_entries.get(case) or self.entries[special][mask]

    def specialise(self, dtypes: Sequence[np.dtype], otherwise: np.dtype | None = None) -> np.dtype | None:
        """The precision to run at, given the inputs' dtypes; `otherwise` serves if only an output is fused."""
        for operand, dtype in zip(self.inputs, dtypes):
            if operand.is_fused:
                return np.dtype(f"u{dtype.itemsize}") if operand.type == "word" else dtype
        return None if None in self.entries else np.dtype(otherwise)

    def bind(self, shapes: Sequence[Shape], given: Mapping[str, int]) -> Binding:
        """Infer the dimensions that are not `given` from the inputs' shapes, and check every input against them."""
        dims, leading = dict(given), []
        for operand, shape in zip(self.inputs, shapes, strict=True):
            split = len(shape) - len(operand.shape)
            if split < 0:
                raise self._mismatch(operand, shapes)
            leading.append(shape[:split])
            for expression, size in zip(operand.shape, shape[split:]):
                if expression in self.dims:
                    dims.setdefault(expression, size)
        for operand, shape, outer in zip(self.inputs, shapes, leading):
            if shape[len(outer) :] != evaluate(operand.shape, dims):
                raise self._mismatch(operand, shapes)
        cores = tuple(evaluate(operand.shape, dims) for operand in self.operands)
        return Binding(dims, np.broadcast_shapes(*leading), cores)

    def _mismatch(self, operand: Operand, shapes: Sequence[Shape]) -> ValueError:
        expected = ", ".join(f"{each.name} ({', '.join(['...', *each.shape])})" for each in self.inputs)
        seen = ", ".join(map(str, shapes))
        return ValueError(f"{self.name}: {operand.name} has the wrong shape. Expected {expected}, but got {seen}.")
