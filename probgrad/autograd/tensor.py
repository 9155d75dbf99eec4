"""The Tensor: an immutable array that remembers how it was computed."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, RECORDING_THREADS, SEALED, note_use_by_this_thread
from probgrad.autograd.convert import to_array
from probgrad.autograd.dispatch import FALLBACK, TABLE
from probgrad.autograd.snapshots import snapshot

Shape = tuple[int, ...]

# A tensor's place on the tape: (order, op, inputs, params). An entry with no op is one of the roots below.
Entry = tuple[int, Any, tuple["Tensor", ...], Any]
next_order = itertools.count().__next__
_blank = object.__new__
LEAF = "leaf"  # requires_grad=True
ARGUMENT = "argument"  # what `grad` and its family differentiate by
FREED = "freed"  # `backward` has been through it


class DroppedGradientError(TypeError):
    """A differentiated value was about to be handed to code that cannot carry its gradient."""


def root(kind: str) -> Entry:
    return next_order(), None, (), kind


def _of_array(name: str) -> Any:
    return property(operator.attrgetter(f"_array.{name}"), doc=f"As `numpy.ndarray.{name}`.")


_ORDINARY = frozenset({float, int, bool, np.ndarray, np.float64})


def _is_foreign(kind: type, protocol: str) -> bool:
    """Whether this is an array type that overrides NumPy's `protocol`, and that cannot be read as an ndarray."""
    return hasattr(kind, protocol) and not hasattr(kind, "__array__")


def _operator(name: str) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        kind = type(other)
        if kind is not Tensor and kind not in _ORDINARY:
            if other is None or kind is str or getattr(kind, "__array_ufunc__", True) is None:
                return NotImplemented
            if _is_foreign(kind, "__array_ufunc__"):
                return getattr(np, name)(self, other)
        return TABLE[name](self, other) if name in TABLE else getattr(np, name)(self, other)

    return method


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        kind = type(other)
        if kind not in _ORDINARY and _is_foreign(kind, "__array_ufunc__"):
            return getattr(np, name)(other, self)
        return TABLE[name](other, self) if name in TABLE else getattr(np, name)(as_tensor(other), self)

    return method


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return _call(function, function, (self, *args), kwargs)

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _call(key: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function on tensors: through its op, unless it has none or the op lacks one of these arguments."""
    implementation = TABLE.get(key)
    if kwargs and kwargs.get("out", ...) is None:  # as wrappers of NumPy pass it on
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    if implementation is not None:
        try:
            return implementation(*args, **kwargs)
        except TypeError:
            if accepts(implementation, args, kwargs):
                raise
    return TABLE[FALLBACK](function, args, kwargs)


def accepts(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class Tensor:
    """An immutable array that NumPy functions accept, and through which gradients flow.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> np.sum(x * x).backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    __slots__ = ("__weakref__", "_array", "_entry", "_node", "_origin", "_weak", "grad")
    __pandas_priority__ = 5000  # makes `series * tensor` defer to us

    _array: np.ndarray
    _entry: Entry | None  # None unless a gradient can flow through this tensor
    _node: Any  # its value in the recording that saw it made, if any
    _origin: Any  # set on a draw alone: what it was made from (distributions/intermediates.py)
    _weak: bool  # it came from Python floats, and adopts the precision of what it meets
    grad: Tensor | None

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        source = data._escape("Tensor(t)", "t.detach()") if isinstance(data, Tensor) else data
        self._array = np.array(to_array(source), order="C")
        if requires_grad and self._array.dtype.kind != "f":
            self._array = self._array.astype(np.float64)
        self._entry = root(LEAF) if requires_grad else None
        self._node, self._weak, self.grad = None, False, None

    # Read in C: every op asks for these, and a Python getter would take three times as long.
    shape: Shape = _of_array("shape")
    ndim: int = _of_array("ndim")
    size: int = _of_array("size")
    dtype: np.dtype = _of_array("dtype")

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient can flow from this tensor to something that wants one."""
        return next(live_roots(self), None) is not None

    @property
    def T(self) -> Tensor:
        """As `numpy.ndarray.T`."""
        return TABLE[np.transpose](self)

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return TABLE[np.swapaxes](self, -1, -2)

    @property
    def real(self) -> Tensor:
        """The tensor itself, since none is complex."""
        return self

    @property
    def at(self) -> Any:
        """Edited copies, as in JAX: `t.at[index].set(values)` and `t.at[index].add(values)`."""
        return TABLE["at"](self)

    def backward(self, grad: Any = None, *, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `.grad` of every `requires_grad=True` tensor behind it.

        `grad` weights the entries, and is required unless there is just one. The saved values are freed
        on the way, unless `retain_graph` is set.
        """
        TABLE["backward"](self, grad, retain_graph)

    def detach(self) -> Tensor:
        """The same values, through which no gradient flows."""
        return TABLE["stop_gradient"](self)

    def _unlabelled(self) -> Tensor:
        """The same values by position alone. A stand-in for a frame or a series drops its labels."""
        return self

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        return np.array(self._escape("t.numpy()"), order="C")

    def item(self) -> Any:
        """The one value, as a Python number."""
        return self._escape("t.item()", "the tensor itself", only=ARGUMENT).item()

    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
        return self._escape("t.tolist()", "list(t)", only=ARGUMENT).tolist()

    def _escape(self, how: str, replacement: str | None = None, only: str | None = None) -> np.ndarray:
        """The array, for Python's eyes. Given a `replacement` to suggest, refuse if a gradient would be lost."""
        mode = MODE.get()
        if SEALED.get():
            replacement, only = "the tensor itself", None
        if replacement and mode.taping and any(only in (None, kind) for kind in live_roots(self)):
            raise DroppedGradientError(
                f"{how} would drop this tensor's gradient. Use {replacement}. "
                "If you want the value alone, take t.detach() first."
            )
        if RECORDING_THREADS:
            note_use_by_this_thread((self,))
        if mode.recorder is not None:
            mode.recorder.escape(self, how)
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self._escape(
            "Converting to an ndarray",
            "np.stack([t, u]) for np.array([t, u]), np.where or np.concatenate for out[i] = t, x @ t for x.dot(t), "
            "an argument of the model for a SciPy sparse matrix that it closes over, "
            "and probgrad.distributions, probgrad.special or probgrad.linalg for SciPy's functions",
        ).view()
        array.flags.writeable = False
        return np.array(array, dtype, copy=copy)

    def __float__(self) -> float:
        replacement = (
            "NumPy's function for math's (np.exp(t), not math.exp(t)), and np.stack or np.where for out[i] = t"
        )
        return float(self._escape("float(t)", replacement).item())

    def __int__(self) -> int:
        return int(self._escape("int(t)").item())

    def __index__(self) -> int:
        operator.index(self._array)  # NumPy probes with this call, and a refusal is no escape
        return operator.index(self._escape("indexing"))

    def __bool__(self) -> bool:
        return bool(self._escape("branching"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._escape("round(t)").item(), digits)

    def __hash__(self) -> int:
        # A number from the data must find its entry in a dict, as a NumPy scalar would. NaN equals no key.
        is_plain_number = self.ndim == 0 and self._entry is None and not np.isnan(self._array)
        return hash(self._escape("looking up a key").item()) if is_plain_number else id(self)

    def __format__(self, specification: str) -> str:
        array = self._array if self.dtype.kind == "f" else self._escape("formatting")  # integers go into site names
        return format(array, specification)

    def __repr__(self) -> str:
        suffix = "" if self.dtype.name in ("float64", "int64", "bool") else f", dtype={self.dtype}"
        suffix += ", requires_grad=True" if self.requires_grad else ""
        return f"Tensor({np.array2string(self._array, separator=', ', prefix='Tensor(')}{suffix})"

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._escape("pickling", "the tensor itself", only=ARGUMENT)
        return Tensor, (array, is_trainable(self)), (None, {"_weak": self._weak})

    def __deepcopy__(self, memo: Any = None) -> Tensor:
        # A value never changes, so only a leaf, which gathers its own gradient, has anything to copy.
        return alias(self, root(LEAF)) if is_trainable(self) else self

    __copy__ = __deepcopy__

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, index: Any) -> Tensor:
        return TABLE["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "Tensors are immutable. Use t.at[index].set(value), np.where, np.stack or np.concatenate, "
            "or, for data that needs no gradient, edit a copy: np.array(t)."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for operand in inputs:
            kind = type(operand)
            if kind is not Tensor and kind not in _ORDINARY and _is_foreign(kind, "__array_ufunc__"):
                return NotImplemented
        if method == "__call__":
            if kwargs and kwargs.keys() == {"dtype"} and np.dtype(kwargs["dtype"]).char in "fd":
                inputs, kwargs = tuple([TABLE["astype"](x, kwargs["dtype"]) for x in inputs]), {}
            return _call(ufunc.__name__, ufunc, inputs, kwargs)
        return _call(f"{ufunc.__name__}.{method}", getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(types) > 1 and any(_is_foreign(kind, "__array_function__") for kind in types):
            return NotImplemented
        return _call(function, function, args, kwargs)

    def __neg__(self) -> Tensor:
        return TABLE["negative"](self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return TABLE["absolute"](self)

    def __invert__(self) -> Tensor:
        return TABLE["invert"](self)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    clip, round, copy = _method(np.clip), _method(np.round), _method(np.copy)
    cumprod, cumsum = _method(np.cumprod), _method(np.cumsum)
    diagonal, trace, dot = _method(np.diagonal), _method(np.trace), _method(np.dot)
    max, min, sum, prod = _method(np.max), _method(np.min), _method(np.sum), _method(np.prod)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    nonzero, searchsorted = _method(np.nonzero), _method(np.searchsorted)
    ravel, flatten = _method(np.ravel), _method(np.ravel)
    repeat, take = _method(np.repeat), _method(np.take)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """As `numpy.ndarray.astype`."""
        return TABLE["astype"](self, dtype)

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        """As `numpy.ndarray.reshape`."""
        return _call(np.reshape, np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Tensor:
        """As `numpy.ndarray.transpose`."""
        return TABLE[np.transpose](self, (axes[0] if len(axes) == 1 else axes) if axes else None)


def wrap(array: np.ndarray, weak: bool = False) -> Tensor:
    """A constant tensor around an array that nobody will write to."""
    tensor = _blank(Tensor)
    tensor._array, tensor._weak = array, weak
    tensor._entry = tensor._node = tensor.grad = None
    return tensor


def alias(tensor: Tensor, entry: Entry | None) -> Tensor:
    """The same value, to a recording too, at another place on the tape."""
    twin = wrap(tensor._array, tensor._weak)
    twin._node, twin._entry = tensor._node, entry
    return twin


def is_taped(tensor: Tensor) -> bool:
    """Whether the tape knows how `tensor` was computed. Unlike `requires_grad`, this does not walk the tape."""
    return tensor._entry is not None


def is_trainable(tensor: Tensor) -> bool:
    """Whether `tensor` was made with `requires_grad=True`, and not computed from another."""
    return tensor._entry is not None and tensor._entry[3] is LEAF


def is_constant(tensor: Tensor) -> bool:
    """Whether `tensor` is just numbers: no gradient flows through it, and no recording saw it computed."""
    return tensor._entry is None and tensor._node is None


def as_tensor(value: Any) -> Tensor:
    """An operand as a tensor. A list that holds tensors is stacked, and a Python float is weak."""
    if isinstance(value, Tensor):
        return value
    if type(value) is float:
        return wrap(np.array(value), True)
    if isinstance(value, (list, tuple)) and _holds_tensor(value):
        return TABLE[np.stack](value)
    return wrap(snapshot(to_array(value)))


def as_float(value: Any) -> Tensor:
    """`as_tensor`, with integers and booleans as weak floats: they take on float32 if that is what they meet."""
    if type(value) is Tensor:
        tensor = value
    elif type(value) in (int, bool):
        return wrap(np.array(float(value)), True)
    else:
        tensor = as_tensor(value)._unlabelled()
    if tensor._array.dtype.kind != "f":
        tensor = tensor.astype(np.float64)
        tensor._weak = True
    return tensor


def _holds_tensor(items: Any) -> bool:
    return any(isinstance(item, Tensor) or (isinstance(item, (list, tuple)) and _holds_tensor(item)) for item in items)


def live_roots(tensor: Tensor) -> Iterator[str]:
    """The kind of each root behind `tensor` that still wants a gradient."""
    pending, seen = [tensor], set()
    while pending:
        entry = pending.pop()._entry
        if entry is not None and entry[0] not in seen:
            seen.add(entry[0])
            pending += entry[2]
            if entry[1] is None and entry[3] is not FREED:
                yield entry[3]
