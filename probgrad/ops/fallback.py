"""NumPy calls that have no op. They work on anything that needs no gradient."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.op import Op
from probgrad.autograd.structure import Axes, core_axes, entrywise_axes
from probgrad.autograd.tensor import Shape, Tensor, accepts
from probgrad.autograd.tree import Structure, flatten, tree_map, unflatten

_TENSOR = object()  # stands in a call's arguments for the next input
# Keywords about memory, subclasses and permitted casts, which mean nothing to an immutable tensor.
_INERT = {"casting", "copy", "device", "overwrite_input", "subok"}
_PLAIN = (int, float, str, type, np.generic, np.dtype)


class _Call(NamedTuple):
    """A NumPy call with its arrays left out."""

    function: Callable[..., Any]
    structure: Structure
    leaves: tuple[Any, ...]
    spelling: str  # of the leaves, since 1, 1.0 and True are equal as keys, and so are 0.0 and -0.0

    @classmethod
    def of(cls, function: Callable[..., Any], structure: Structure, leaves: list[Any], inputs: Any) -> "_Call":
        """With a gap for each leaf that is an instance of `inputs`."""
        kept = tuple(_TENSOR if isinstance(leaf, inputs) else leaf for leaf in leaves)
        return cls(function, structure, kept, repr([leaf for leaf in kept if isinstance(leaf, _PLAIN)]))

    def __call__(self, *arrays: np.ndarray) -> Any:
        remaining = iter(arrays)
        args, kwargs = unflatten(self.structure, [next(remaining) if x is _TENSOR else x for x in self.leaves])
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return _name(self.function)


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or ("numpy" if hasattr(np, function.__name__) else "scipy.special")
    return f"{module}.{function.__name__}"


def _own_arrays(*arrays: np.ndarray, call: _Call) -> tuple[np.ndarray, ...]:
    return tuple(np.array(result) for result in flatten(call(*arrays))[0])


def _call_axes(*shapes: Shape, call: _Call) -> Axes | None:
    function = call.function
    args, kwargs = unflatten(call.structure, call.leaves)
    if isinstance(function, np.ufunc) and function.signature is None:
        is_nested = any(isinstance(each, (list, tuple)) for each in (*args, *kwargs.values()))  # a list has axes too
        return None if is_nested else core_axes(shapes, [()] * len(shapes), [()] * function.nout)
    if function in (np.isin, np.digitize) and args and args[0] is _TENSOR:  # each of its entries is looked up
        looked_up = entrywise_axes(shapes[0])
        return Axes([*looked_up.inputs, *([None] * len(shape) for shape in shapes[1:])], looked_up.outputs)
    return None


numpy_call = Op("numpy_call", _own_arrays, axes=_call_axes, registered=False)


def _is_numeric(value: Any) -> bool:
    plain = type(value) is np.ndarray or isinstance(value, np.generic)
    return plain and value.dtype.isnative and (value.dtype.kind in "biu" or value.dtype.char in "fd")


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _without_idle_keywords(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call by its op, if that lacks only keywords that change nothing, or a floating `dtype`. Otherwise None."""
    implementation = TABLE.get(function)
    if implementation is None or accepts(implementation, args, kwargs):  # then the op itself has passed the call on
        return None
    try:
        defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    except ValueError:  # some versions of NumPy give their compiled functions no signature
        defaults = {}
    kept = {name: x for name, x in kwargs.items() if name not in _INERT and x is not defaults.get(name, _TENSOR)}
    dtype = kept.pop("dtype", None)
    if len(kept) == len(kwargs) or not accepts(implementation, args, kept):
        return None
    if dtype is not None and np.dtype(dtype).kind != "f":
        return None
    if dtype is None:
        return implementation(*args, **kept)
    args = tree_map(lambda x: x.astype(dtype) if isinstance(x, Tensor) and x.dtype.kind == "f" else x, args)
    return tree_map(lambda result: result.astype(dtype), implementation(*args, **kept))


@implements(FALLBACK)
def call_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A result that a program must compute afresh is a tensor, as is any ufunc's. Others are NumPy's own."""
    leaves, structure = flatten((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    taping, recorder, _ = MODE.get()
    differentiated = taping and any(tensor.requires_grad for tensor in tensors)
    if differentiated and "out" in kwargs:
        raise TypeError("Writing into an ndarray would drop the gradient. Write `total = total + t`, not `total += t`.")
    if differentiated and (found := _without_idle_keywords(function, args, kwargs)) is not None:
        return found
    if "overwrite_input" in kwargs:  # a permission to NumPy, which a tensor cannot give
        return call_numpy(function, args, {name: x for name, x in kwargs.items() if name != "overwrite_input"})
    if not tensors:
        raise TypeError(
            f"{_name(function)} takes tensors as arguments or in lists and tuples, not in other containers."
        )
    call = _Call.of(function, structure, leaves, Tensor)
    result = call(*(_read_only(tensor._array) for tensor in tensors))
    results, result_structure = flatten(result)
    if differentiated and any(np.asarray(each).dtype.kind not in "biu" for each in results or [None]):
        extras = f" with {', '.join(kwargs)}" if kwargs else ""
        raise TypeError(
            f"probgrad cannot differentiate {_name(function)}{extras}. Write it with supported functions, give its "
            "derivative in a probgrad.Function, or call it on t.detach() if no gradient should flow."
        )

    replayable = bool(results) and all(map(_is_numeric, results)) and "out" not in kwargs
    if not (replayable and all(isinstance(x, (Tensor, *_PLAIN)) or _is_numeric(x) for x in leaves)):
        for tensor in tensors:
            tensor._escape(_name(function))
        return result
    as_tensors = isinstance(function, np.ufunc) or (recorder is not None and any(map(recorder.changes, tensors)))
    if recorder is None and not as_tensors:
        return result
    # Arrays among the arguments become inputs too, where a recording can compare them.
    arrays = Tensor, np.ndarray
    call = _Call.of(function, structure, leaves, arrays)
    outputs = numpy_call(*(leaf for leaf in leaves if isinstance(leaf, arrays)), call=call)
    if as_tensors:
        return unflatten(result_structure, outputs)
    for output in outputs:
        output._escape(_name(function))
    return result
