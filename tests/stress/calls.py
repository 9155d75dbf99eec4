"""Random calls of the array functions, the layers and the distributions. Arguments are chosen by parameter name."""

import inspect
import warnings
from functools import cache

import numpy as np
import scipy.linalg
import scipy.special

import probgrad as pg
import probgrad.special
from probgrad.autograd.convert import to_array
from probgrad.autograd.dispatch import TABLE
from probgrad.nn import functional
from tests.distributions.table import all_cases
from tests.stress.arrays import (
    Refused,
    any_array,
    any_shape,
    assert_same,
    attempt,
    check_replay,
    leaves,
    pick,
    related_shape,
    with_gradients,
)

SMALL = [0, 1, 1, 1, 2, 2, 3, -1, -2, 5]
AXES = [0, 0, -1, -1, 1, -2, 2, 7, None, (), (0, 1), (-1, 0), (0, 0)]
SHAPES = [(), (-1,), (2, -1), (3, 3), (0,), (1, 2, 3), 2, 0, -2]
WINDOWS = [*[1, 1, 2, 2, 3] * 4, 0, -1, (2, 1), (1, 2, 2), 40, 2**62]
OPTIONS = {
    "axis axes axis1 axis2 source destination dim": AXES,
    "k n offset shift decimals ddof N kth minlength num repeats reps groups indices_or_sections pad_width": SMALL,
    "shape newshape normalized_shape output_size pad": SHAPES,
    "kernel_size stride dilation": WINDOWS,
    "padding output_padding": [*[0] * 20, *WINDOWS, "same"],
    "keepdims lower upper ceil_mode return_indices training count_include_pad full_matrices rowvar": [True, False],
    "unit_diagonal log_target return_sign endpoint trans": [True, False],
    "ord": [None, 1, 2, np.inf, -np.inf, 0, -1, 3, "fro"],
    "q p label_smoothing": [0.0, 0.3, 1.0, 2, -1.0, np.nan],
    "mode": ["constant", "reflect", "wrap", "edge", "clip", "same", "valid", "full", "circular", "replicate"],
    "reduction": ["none", "sum", "mean"],
    "side": ["left", "right"],
    "ignore_index padding_idx": [0, 1, -1, 99],
}
CHOICES = {name: options for names, options in OPTIONS.items() for name in names.split()}
OPTIONAL_ARRAYS = {"weights", "weight", "bias", "b", "pos_weight", "a_min", "a_max", "prepend", "where"}
SEQUENCES = {"arrays", "tup"}
INTEGERS = {"indices", "target"}


def any_call(rng, function, shape):
    """Some arrays, and a function that hands them, with some options, to a callable like `function`."""
    arrays, slots = [], {}

    def new_array(name):
        dtype = "i8" if name in INTEGERS and rng.random() < 0.6 else "?" if name == "where" else None
        arrays.append(any_array(rng, related_shape(rng, shape) if arrays else shape, dtype))
        return len(arrays) - 1

    if isinstance(function, np.ufunc):
        arrays = [any_array(rng, related_shape(rng, shape)) for _ in range(function.nin)]
        return arrays, lambda callee, *given: callee(*given)
    for name, parameter in inspect.signature(function).parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD or not (required or rng.random() < 0.5):
            continue
        if name in CHOICES and arrays:
            slots[name] = required, lambda given, option=pick(rng, CHOICES[name]): option  # noqa: B008
        elif name in SEQUENCES:
            places = [new_array(name) for _ in range(2)]
            slots[name] = required, lambda given, places=places: [given[k] for k in places]
        elif required or name in OPTIONAL_ARRAYS:
            slots[name] = required, lambda given, place=new_array(name): given[place]  # noqa: B008

    def call(callee, *given):
        args = [read(given) for required, read in slots.values() if required]
        return callee(*args, **{name: read(given) for name, (required, read) in slots.items() if not required})

    return arrays, call


@cache
def array_functions():
    """Pairs of a function that takes tensors, and its original."""
    ufuncs = [getattr(np, key, None) for key in TABLE if isinstance(key, str)]
    pairs = [(f, f) for f in ufuncs if isinstance(f, np.ufunc)]
    pairs += [(f, f) for f in TABLE if callable(f) and "empty" not in f.__name__ and _has_signature(f)]
    for ours, theirs in ((probgrad.special, scipy.special), (pg.linalg, scipy.linalg)):
        pairs += [(getattr(ours, name), getattr(theirs, name)) for name in ours.__all__ if hasattr(theirs, name)]
    return pairs


def _has_signature(function):
    return not isinstance(attempt(inspect.signature, function), Refused)


def _is_ordinary(array):
    return bool(np.all((np.abs(array.astype(float)) < 100) & ((array == 0) | (np.abs(array.astype(float)) > 1e-20))))


def _original(call, function, arrays):
    try:
        with warnings.catch_warnings(action="ignore"):
            return call(function, *map(to_array, arrays))
    except Exception as error:
        return Refused(error)


NOT_UNIQUE = {"svd", "qr", "eigh", "argsort", "searchsorted", "interp"}  # signs, ties, or input that must be sorted
# The original is itself odd at some edge (stdtrit(df, 0) is +inf), or at a pole one has inf and the other NaN.
AT_EDGES = {"stdtr", "stdtrit", "gammaln", "cho_factor", "trapezoid", "betaln", "gradient"}
ILL_CONDITIONED = {"inv", "solve", "pinv", "slogdet", "matrix_power", "cholesky", "cho_solve", "solve_triangular"}


def arrays_case(rng, note):
    """NumPy's and SciPy's functions give on tensors what they give on arrays, eagerly and replayed."""
    ours, theirs = pick(rng, array_functions())
    name, shape = theirs.__name__, any_shape(rng)
    if "linalg" in getattr(theirs, "__module__", "") and rng.random() < 0.7:
        shape = (*shape[:-2], *shape[-1:] * 2)
    arrays, call = any_call(rng, theirs if isinstance(theirs, np.ufunc) else ours, shape)
    note(name, call(lambda *args, **kwargs: (args, kwargs), *arrays))
    ordinary = all(map(_is_ordinary, arrays))
    if not ordinary and name in ("bincount", "polygamma", "multigammaln"):
        return  # a huge entry asks for that much memory or time, of NumPy and SciPy too
    got = attempt(call, ours, *map(pg.Tensor, arrays))
    if isinstance(got, Refused):
        return
    exact = ordinary or isinstance(theirs, np.ufunc)
    if exact and name not in NOT_UNIQUE | AT_EDGES | ILL_CONDITIONED and (name, shape) != ("logsumexp", ()):
        floating = any(each.dtype.kind == "f" for each in leaves(got)) and all(x.dtype.kind != "f" for x in arrays)
        expected = _original(call, theirs, [x.astype(float) for x in arrays] if floating else arrays)  # not float16
        if not isinstance(expected, Refused):
            assert_same(got, expected, 2e-3 if any(each.itemsize < 8 for each in arrays) else 1e-8)
    _check_replay(with_gradients(lambda *tensors: call(ours, *tensors)), arrays, ordinary)


def _check_replay(function, arrays, compare):
    """Beyond ordinary numbers, replay's algebra may overflow elsewhere than eager code does: it need only survive."""
    if compare:
        check_replay(function, *arrays, tolerance=2e-3 if any(each.itemsize < 8 for each in arrays) else 1e-7)
        return
    jitted = pg.jit(function)
    for _ in range(3):
        attempt(jitted, *arrays)


def any_index(rng, shape):
    def entry(size):
        bound = [None, None, 0, 1, -1, size, -size - 2, 2**62]
        return pick(
            rng,
            [
                int(rng.integers(-size - 1, size + 1)),
                slice(pick(rng, bound), pick(rng, bound), pick(rng, [None, 1, 2, -1, -3, 2**62])),
                slice(None),
                None,
                ...,
                bool(rng.integers(2)),
                rng.random(size) < 0.5,
                rng.integers(-size, max(size, 1), any_shape(rng, rng.integers(3))),
                any_array(rng, (pick(rng, [1, 2]),), pick(rng, ["i8", "u8", "i1", "u1", ">i4"])),
            ],
        )

    return tuple(entry(size) for size in (*shape, 1)[: rng.integers(1, len(shape) + 2)])


def indexing_case(rng, note):
    """Reading and adding at an index agree with NumPy, and so does whether the index is refused."""
    x = any_array(rng, any_shape(rng), extreme=0)
    index = any_index(rng, x.shape)
    note("index", x, index)
    places = [k for k, entry in enumerate(index) if isinstance(entry, np.ndarray)]

    def read(x, *arrays):
        given = dict(zip(places, arrays))
        return x[tuple(given.get(k, entry) for k, entry in enumerate(index))]

    arrays = [x, *(index[k] for k in places)]
    got, expected = attempt(read, *map(pg.Tensor, arrays)), _original(lambda f, *a: f(*a), read, arrays)
    if isinstance(expected, Refused):
        assert isinstance(got, Refused) or got.size == 0
    elif isinstance(got, Refused):
        assert expected.size == 0 or isinstance(got.error, OverflowError), got.error
    else:
        assert_same(got, expected)
        check_replay(with_gradients(read), *arrays)
        added = x.astype(float)
        np.add.at(added, index, 2.0)
        assert_same(pg.Tensor(x.astype(float)).at[index].add(2.0), added)


def layers_case(rng, note):
    name = pick(rng, functional.__all__)
    function = getattr(functional, name)
    rank = int(name[-2]) + 2 if name[-2:] in ("1d", "2d", "3d") and rng.random() < 0.9 else None
    shape = any_shape(rng, rank)
    arrays, call = any_call(rng, function, pick(rng, [shape, (3,) * len(shape)]))
    note(name, call(lambda *args, **kwargs: (args, kwargs), *arrays))
    if not isinstance(attempt(call, function, *map(pg.Tensor, arrays)), Refused):
        _check_replay(with_gradients(lambda *xs: call(function, *xs)), arrays, all(map(_is_ordinary, arrays)))


_cases = cache(all_cases)


def _disturbed(rng, array):
    array = np.array(array, float)
    kind = rng.integers(8)
    if kind == 0:
        return any_array(rng, related_shape(rng, array.shape))
    if kind == 1 and array.size:
        array.flat[rng.integers(array.size)] *= pick(rng, [np.nan, np.inf, -1, 0, 1e300, 1e-300, 1e18, 1e9, 1e-9])
    if kind == 2:
        return np.broadcast_to(array, (pick(rng, [0, 1, 9]), *array.shape))
    return array.astype("f4") if kind == 3 else array


def distributions_case(rng, note):
    case = pick(rng, _cases())
    parameters = {name: _disturbed(rng, value) for name, value in case.parameters.items()}
    sample_shape = pick(rng, [(), (), (0,), (3,), (2, 1)])
    value = _disturbed(rng, attempt(case.build().sample).numpy())
    checks = {"validate_args": False} if rng.random() < 0.25 else {}
    note(str(case), parameters, sample_shape, value, checks)
    distribution = attempt(case.build, **parameters, **checks)
    if isinstance(distribution, Refused):
        return
    draw = attempt(distribution.sample, sample_shape)
    if not isinstance(draw, Refused):
        assert draw.shape == (*sample_shape, *distribution.batch_shape, *distribution.event_shape)
    for name in ("mean", "variance"):
        attempt(getattr, distribution, name)
    attempt(distribution.entropy)
    attempt(distribution.cdf, value)
    attempt(distribution.icdf, value)

    def density_and_draw(value, *arrays):
        built = case.build(**dict(zip(parameters, arrays)), **checks)
        return built.log_prob(value), built.rsample(sample_shape) if built.has_rsample else built.sample(sample_shape)

    arrays = [value, *parameters.values()]
    ordinary = not checks and all(map(_is_ordinary, arrays))
    density = attempt(distribution.log_prob, value)
    if ordinary and not isinstance(density, Refused):
        assert not np.isnan(leaves(density)[0]).any()
    _check_replay(with_gradients(density_and_draw), arrays, ordinary)
