"""Awkward arrays, and what counts as an acceptable answer to them."""

import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.autograd.context import using_generator
from probgrad.autograd.tree import flatten

SIZES = [0, 1, 1, 2, 2, 3, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
DTYPES = ["f8"] * 8 + ["f4"] * 3 + ["i8"] * 2 + ["?", "u1", "i1", "i4", "u8", "f2", ">f8", ">i4"]
EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e30, -1e30, 1e300, 1e-300, 5e-324, 2.0**63, -745.0]
CLEAR = (ValueError, TypeError, IndexError, OverflowError, NotImplementedError, MemoryError)
# Python's own wording, which means that a bad argument got past the checks and tripped over something further in.
UNCLEAR = ("tuple index out of", "list index out of", "values to unpack", "zip()", "of the kernel", "pop from")


class Refused:
    """The outcome of a call that raised a clear error."""

    def __init__(self, error):
        self.error = error


def pick(rng, options):
    return options[rng.integers(len(options))]


def any_shape(rng, ndim=None):
    ndim = pick(rng, [0, 1, 1, 2, 2, 2, 3, 4]) if ndim is None else ndim
    return tuple(pick(rng, SIZES if ndim < 3 else SIZES[:10]) for _ in range(ndim))


def related_shape(rng, shape):
    """Usually one that broadcasts with `shape`."""
    shrunk = tuple(size if rng.random() < 0.7 else 1 for size in shape)[rng.integers(len(shape) + 1) :]
    return pick(rng, [shape, shape, shape, shrunk, shrunk, shape[::-1], any_shape(rng)])


def any_layout(rng, array):
    """The same values, transposed in memory, reversed, spaced out, unaligned or read-only."""
    kind = rng.integers(9) if array.ndim else 8
    if kind == 0:
        return np.asfortranarray(array)
    if kind == 1:
        return np.flip(np.flip(array).copy())
    if kind == 2:
        return np.repeat(array, 2, -1)[..., ::2]
    if kind == 3:
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, array.size, 1).reshape(array.shape)
    if kind == 4:
        return np.broadcast_to(array[:1], array.shape)
    return array


def any_array(rng, shape, dtype=None, extreme=0.25):
    dtype = np.dtype(dtype or pick(rng, DTYPES))
    if dtype.kind == "f":
        array = np.array(pick(rng, [rng.normal, rng.normal, rng.uniform, rng.exponential])(size=shape))
        extremes = EXTREMES
    else:
        array = np.array(rng.integers(-3 * (dtype.kind == "i"), pick(rng, [2, 5]), shape), dtype)
        extremes = [True] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    if array.size and rng.random() < extreme:
        for position in rng.integers(array.size, size=2):
            array.flat[position] = pick(rng, extremes)
    with np.errstate(over="ignore"):
        return any_layout(rng, array.astype(dtype))


def attempt(function, *args, **kwargs):
    """The result, or `Refused`. An error that users could not act on is raised."""
    try:
        with warnings.catch_warnings(action="ignore"), using_generator(0):
            return function(*args, **kwargs)
    except CLEAR as error:
        if any(words in str(error) for words in UNCLEAR):
            raise
        return Refused(error)


def leaves(nest):
    return [leaf.numpy() if isinstance(leaf, pg.Tensor) else np.asarray(leaf) for leaf in flatten(nest)[0]]


def assert_same(got, expected, tolerance=1e-9):
    """Equal shapes, and values that agree to rounding on the scale of the largest."""
    got, expected = leaves(got), leaves(expected)
    assert [each.shape for each in got] == [each.shape for each in expected]
    for a, b in zip(got, expected):
        if "f" not in (a.dtype.kind, b.dtype.kind):
            assert_array_equal(a, b)
            continue
        rtol = max(tolerance, *({2: 3e-2, 4: 2e-3}.get(each.itemsize, 0) for each in (a, b)))
        a, b = a.astype(float), b.astype(float)
        assert_allclose(a, b, rtol=rtol, atol=rtol * (1 + np.abs(b[np.isfinite(b)]).max(initial=0)))


def check_replay(function, *arrays, tolerance=1e-9):
    """The third call of a jitted function, which is the first to be replayed, does what an eager one does."""
    expected, jitted = attempt(function, *map(pg.Tensor, arrays)), pg.jit(function)
    for _ in range(3):
        got = attempt(jitted, *arrays)
    assert isinstance(got, Refused) == isinstance(expected, Refused), getattr(got, "error", None)
    if not isinstance(got, Refused):
        assert [each.dtype for each in leaves(got)] == [each.dtype for each in leaves(expected)]
        assert_same(got, expected, tolerance)


def with_gradients(function):
    """`function`, also returning the gradient of its summed results in each floating argument."""

    def both(*tensors):
        floating = tuple(k for k, tensor in enumerate(tensors) if tensor.dtype.kind == "f")

        def total(*tensors):
            results = [each for each in flatten(function(*tensors))[0] if isinstance(each, pg.Tensor)]
            return sum((each.sum() for each in results if each.dtype.kind == "f"), pg.Tensor(0.0))

        return function(*tensors), pg.grad(total, floating)(*tensors) if floating else ()

    return both
