"""The kinds of op that replay without Python: elementwise kernels, array kernels and views."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad import _kernels
from probgrad.autograd import tape
from probgrad.autograd.dispatch import TABLE
from probgrad.autograd.op import Effect, Op
from probgrad.autograd.structure import EVERY_INPUT, Axes, Batch, by_broadcasting, core_axes
from probgrad.autograd.tensor import Shape, Tensor, as_tensor, is_constant, wrap

FLOAT32, FLOAT64, INT64, UINT64, BOOL = map(np.dtype, ("float32", "float64", "int64", "uint64", "bool"))
_PYTHON_NUMBERS = (float, int, bool)
_dtype_of = operator.attrgetter("_array.dtype")


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    """NumPy's promotion over tensors and Python numbers, in which weak tensors count as Python floats.

    A Python integer that a narrow integer type cannot hold widens it to int64, where NumPy would raise or wrap.
    """
    dtype = np.result_type(*[(0.0 if x._weak else x._array.dtype) if isinstance(x, Tensor) else x for x in operands])
    if dtype.kind in "iu" and dtype != INT64:
        limits = np.iinfo(dtype)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
            return INT64
    return dtype


def with_dtype(operand: Any, dtype: np.dtype) -> Tensor:
    if not isinstance(operand, Tensor):
        return wrap(np.array(operand, dtype))
    if operand._array.dtype == dtype:
        return operand
    return TABLE["as_signed"](operand) if (operand.dtype, dtype) == (UINT64, INT64) else TABLE["astype"](operand, dtype)


def promote(*operands: Any, floating: bool = False) -> list[Tensor]:
    """The operands as tensors of one dtype."""
    operands = _tensors_or_numbers(operands)
    dtype = common_dtype(operands)
    return [with_dtype(operand, FLOAT64 if floating and dtype.kind != "f" else dtype) for operand in operands]


def as_inexact(operand: Any) -> Tensor:
    """The operand as a tensor, with integers and booleans as float64, in which NumPy averages them."""
    x = as_tensor(operand)
    return x if x._array.dtype.kind == "f" else with_dtype(x, FLOAT64)


def _tensors_or_numbers(operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x if type(x) in _PYTHON_NUMBERS else as_tensor(x) for x in operands])


def _for_kernel(kernel: _kernels.Kernel, operands: Sequence[Any]) -> tuple[tuple[Tensor, ...], np.dtype | None]:
    """The operands in the dtypes that `kernel` declares, and the dtype that NumPy would have computed in."""
    signature = kernel.signature
    if len(operands) != len(signature.inputs):
        raise TypeError(f"{signature.name} takes {len(signature.inputs)} operands, not {len(operands)}")
    operands = _tensors_or_numbers(operands)
    fused = [x for x, declared in zip(operands, signature.inputs) if declared.is_fused]
    natural = working = common_dtype(fused) if fused else None
    if natural is not None and natural not in signature.entries and not signature.moves_words:
        working = INT64 if INT64 in signature.entries else FLOAT64
    return tuple([with_dtype(x, each.dtype(working)) for x, each in zip(operands, signature.inputs)]), natural


class Elementwise(Op):
    """An op that broadcasts its inputs, and whose `kernel` computes each entry from the matching entries alone.

    The derivative is usually given as `partials`: for each input, None or `partial(out, *inputs)`, the local slope.
    `flat_where_zero` maps an input to another at whose zeros the output does not depend on it, as in a product.
    For the tests, `domain` bounds random inputs (one interval, or one each), and `probes` are inputs at which a
    naive formula breaks (numbers, or a tuple each), where the value alone is checked.
    """

    def __init__(
        self,
        name: str,
        kernel: str,
        *,
        partials: Sequence[Callable[..., Any] | None] | None = None,
        flat_where_zero: Mapping[int, int] | None = None,
        domain: Any = (-3.0, 3.0),
        probes: Sequence[Any] = (),
        **definition: Any,
    ) -> None:
        self.kernel = _kernels.kernel(kernel)
        self.domain, self.probes = domain, probes
        self.joints: list[tuple[Elementwise, int]] = []  # ops that compute this one among others, and as which output
        if partials is not None:
            definition["vjps"] = [partial and _chain_rule(partial) for partial in partials]
            if flat_where_zero:
                definition["steep_vjps"] = _heeding_zeros(partials, flat_where_zero)
        super().__init__(name, self.kernel, axes=self._axes, batch=by_broadcasting(), **definition)

    def _axes(self, *shapes: Shape) -> Axes:
        return core_axes(shapes, [()] * len(shapes), [()] * len(self.kernel.signature.outputs))

    @staticmethod
    def together(kernel: str, *siblings: Elementwise) -> None:
        """Declare that `kernel` has one output for each of these ops, which take the same inputs.

        A program that needs several of them on the same inputs calls it once, and so shares their common work.
        """
        name = kernel.partition(".")[2]
        joint = Elementwise(
            name,
            kernel,
            domain=siblings[0].domain,
            examples=siblings[0].examples,
            reference=lambda *arrays: tuple(op.value(*arrays) for op in siblings),
            order=0,
        )
        for position, op in enumerate(siblings):
            op.joints.append((joint, position))

    __call__ = tape.call_elementwise  # type: ignore[assignment]

    def _promoting(self, operands: Sequence[Any]) -> Any:
        inputs, natural = _for_kernel(self.kernel, operands)
        numbers = [x for x, cast in zip(operands, inputs) if cast.dtype != BOOL]  # a condition has no precision
        weak = bool(numbers) and all(type(x) in _PYTHON_NUMBERS or getattr(x, "_weak", False) for x in numbers)
        out = self.apply(inputs)
        if type(out) is tuple:
            return out
        out._weak = weak and out.dtype == FLOAT64
        # Narrow integers and booleans are computed as int64, and then wrap round just as NumPy's do.
        return with_dtype(out, natural) if natural is not None and out.dtype == INT64 else out


def _chain_rule(partial: Callable[..., Any], product: str = "chain") -> Callable[..., Tensor]:
    return lambda g, out, *inputs: TABLE[product](g, partial(out, *inputs))


def _heeding_zeros(partials: Sequence[Any], flat_where_zero: Mapping[int, int]) -> Callable[..., Any]:
    """Rules in which a zero of the data absorbs an infinite gradient, so that `sqrt(dose * k)` has a slope in `k`.

    A zero that is itself being differentiated absorbs nothing: `cbrt(x * x * x)` does not have slope 0.
    """

    def rules(needs: Sequence[bool], *inputs: Tensor) -> list[Callable[..., Tensor]]:
        def may_be_flat(position: int) -> bool:
            other = flat_where_zero.get(position)
            if other is None or needs[other]:
                return False
            x = inputs[other]
            return not (x.size == 1 and is_constant(x) and x._array.all())

        return [_chain_rule(each, "chain_gradients" if may_be_flat(k) else "chain") for k, each in enumerate(partials)]

    return rules


class ArrayKernel(Op):
    """An op whose `kernel` works on whole trailing axes; leading axes broadcast, as in a generalised ufunc.

    Its params are the kernel's dimensions that the inputs leave open, and `dtype` if no input settles that.
    A kernel that takes a bit generator needs `effect=Effect.DRAW`. If the kernel can fail,
    `failure(error, *arrays, **params)` returns the exception to raise, and the op counts as a check.
    `separate` names the kernel's dimensions along which it treats each position alone, as it does its leading axes.
    If the outputs lack one of those, `joined_by` is the reduction that the kernel does along it.
    """

    def __init__(
        self,
        name: str,
        kernel: str,
        *,
        failure: Callable[..., Exception] | None = None,
        separate: Sequence[str] = (),
        joined_by: Op | None = None,
        **definition: Any,
    ) -> None:
        self.kernel, self.failure = _kernels.kernel(kernel), failure
        self._separate, self._joined_by = separate, joined_by
        self._need_no_cast: set[tuple[np.dtype, ...]] = set()
        self.draws = definition.get("effect") is Effect.DRAW
        if failure is not None:
            definition.setdefault("effect", Effect.CHECK)
        if not self.draws:  # a draw depends on its place in the generator's stream
            definition = {"axes": self._axes, "batch": self._batch, **definition}
        super().__init__(name, self._run, **definition)

    def _axes(self, *shapes: Shape, **params: Any) -> Axes:
        signature = self.kernel.signature
        inputs, outputs = ([operand.shape for operand in side] for side in (signature.inputs, signature.outputs))
        return core_axes(shapes, inputs, outputs, self._separate, self._joined_by)

    def _batch(self, op: Op, batch: Batch, /, **params: Any) -> Any:
        return by_broadcasting([len(operand.shape) for operand in self.kernel.signature.inputs])(op, batch, **params)

    def __call__(self, *operands: Any, **params: Any) -> Any:
        try:
            dtypes = tuple(map(_dtype_of, operands))
        except AttributeError:  # not all are tensors
            dtypes = None
        if dtypes in self._need_no_cast:
            return self.apply(operands, params)
        inputs = _for_kernel(self.kernel, operands)[0]
        if dtypes is not None and all(map(operator.is_, inputs, operands)):
            self._need_no_cast.add(dtypes)
        return self.apply(inputs, params)

    _run = tape.run_kernel


class View(Op):
    """An op of one input whose `value` only rearranges strides, which costs nothing in a program."""

    def __init__(self, name: str, value: Callable[..., Any], **definition: Any) -> None:
        super().__init__(name, value, **{"linear": [(0,)], "moves": (0,), **definition})

    __call__ = tape.call_view  # type: ignore[assignment]


class Rewired(Op):
    """An op whose value is its first input. The others are there for its derivative alone."""

    def __init__(self, name: str, **definition: Any) -> None:
        super().__init__(name, lambda x, *others: x.copy(), moves=EVERY_INPUT, **definition)
