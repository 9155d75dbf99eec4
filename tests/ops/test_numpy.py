"""NumPy calls on tensors give what they give on arrays, differentiate, and need no help from Python to replay."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.autograd.context import recording
from probgrad.autograd.tree import flatten
from tests.ops.expressions import assert_replays, calls

# Each call is written on `a` and `b`, of one shape, `v`, a vector as long as their last axis, and an axis `k`.
ON_ANY_DTYPE = """
a + b; a * v; a / (abs(b) + 1); a // b; a % b; np.fmod(a, b); np.divmod(a, b); a ** 2; abs(a) ** (b > 0); np.square(a)
a < b; a >= v; a == b; a != 1; 2 > a; np.maximum(a, b); np.minimum(a, 1); np.fmax(a, b); np.fmin(a, v)
(a > 0) & (b > 0); (a > 0) | (b > 0); (a > 0) ^ (b > 0); ~(a > 0); np.logical_xor(a, b); np.isclose(a, b, atol=1)
np.where(a > 0, a, v); np.where(b, a, 0); np.select([a > 1, b > 0], [a, b], 1); np.sign(a); np.copy(a); +a
np.clip(a, 0, 1); np.clip(a, None, 0.5); a.clip(b, None); np.clip(a, v, b); np.round(a, 1); np.round(a)
np.nan_to_num(a); a.sum(); a.sum(k); np.sum(a, axis=(0, -1)[: a.ndim], keepdims=True); a.mean(k)
np.mean(a, keepdims=True); a.prod(k); np.prod(a, keepdims=True); a.max(k); a.min(); np.amin(a, k, keepdims=True)
np.ptp(a, k); a.var(k); a.std(); a.sum(out=None); np.var(a, k, ddof=1, keepdims=True); np.average(a, -1, abs(v) + 1)
np.average(a, weights=abs(b) + 1); np.sum(a, k, where=b > 0); np.mean(a, where=b != 0); np.max(a, k, initial=0)
np.min(a, where=b > 0, initial=1); a.any(k); np.all(a > -1); np.count_nonzero(a, k); a.argmax()
np.argmin(a, k, keepdims=True); a.argsort(k, kind='stable'); np.sort(a, k); np.sort(a, None)
np.searchsorted(np.sort(v), a, 'right'); np.median(a, k); np.median(a, keepdims=True); np.quantile(a, [0, 0.3, 1], k)
np.percentile(a, 40, keepdims=True); a.cumsum(); np.cumsum(a, k); np.cumprod(a, k); np.diff(a, axis=k)
np.diff(a, 2, prepend=a[..., :1], append=b); np.diff(a > 0); np.nansum(a, k); np.nanmax(a, k); np.add.reduce(a)
np.multiply.reduce(a, k, keepdims=True); np.maximum.reduce(a, None); np.logical_or.reduce(a, k); np.add.accumulate(a, k)
np.maximum.accumulate(a, k); np.subtract.outer(a, v); np.less.outer(v, v); a.reshape(-1, 1)
a.reshape(a.shape[::-1], order='F'); a.ravel(); a.flatten('F'); a.T; a.swapaxes(0, k); np.moveaxis(a, k, 0)
np.expand_dims(a, (0, -1)); np.squeeze(a); np.broadcast_to(a, (2, *a.shape)); np.broadcast_arrays(a, v); np.flip(a, k)
np.flip(a); np.flipud(a); np.atleast_1d(a.sum()); np.atleast_2d(a, v); np.atleast_3d(a)
np.meshgrid(v, a, indexing='ij'); np.meshgrid(v, a.ravel(), sparse=True); np.concatenate([a, b], k)
np.stack([a, b], -1); np.hstack([a, b]); np.vstack((a, b)); np.dstack([a, b]); np.column_stack([v, v]); np.append(a, v)
np.append(a, b, k); np.block([[a, b], [b, a]]); np.array_split(a, 3, k); np.split(a, [1, 5], k)
np.split(a, a.shape[k], k); np.hsplit(a, 1); np.tile(a, 2); np.tile(a, (2, 1, 3, 1)); np.repeat(a, 2); a.repeat(3, k)
np.repeat(a, np.arange(len(v)), -1); np.roll(a, 2); np.roll(a, (1, -4), (0, k)); np.delete(a, 0, k)
np.delete(a, [0, -1]); np.insert(a, 1, 0, k); np.insert(v, 0, a.ravel()); np.pad(a, 1)
np.pad(a, (2, 0), constant_values=(3, 1)); np.pad(a, 2, 'edge'); np.pad(a, (5, 1), 'reflect'); np.pad(a, 3, 'wrap')
np.pad(a, 1, 'symmetric'); np.take(a, [0, -1, 0], k); np.take_along_axis(a, b.argsort(k, kind='stable'), k)
np.zeros_like(a); np.ones_like(a, dtype=bool); np.full_like(a, 2.5); np.full_like(a, v); np.zeros_like(a, shape=3)
a.astype(float); a.astype(int); a.astype(bool); np.diag(v, 1); np.diagflat(a, -2); np.diag(np.outer(a, v), -1)
np.tril(a); np.triu(a, 1); np.diagonal(a[None], 1, -1, 0); np.trace(a[..., None] * v, axis1=-2, axis2=-1)
np.diagonal(a[None], 9); a @ v; v @ a[..., None]; np.dot(a, v); a.dot(b[..., None]); np.dot(a, v[0]); np.inner(a, b)
np.vdot(a, b); np.outer(a, v); np.tensordot(a, b, 0); np.tensordot(a, b, ([k], [k])); np.tensordot(a, b, a.ndim)
np.kron(a, v); np.kron(a, b); np.vecdot(a, v); np.polyval(v, a); np.vander(v, 3); np.trapezoid(a, axis=k)
np.trapezoid(a, v); np.interp(a, np.arange(len(v)) - 0.7, v); np.convolve(a.ravel(), v)
np.convolve(v, a.ravel(), 'same'); np.correlate(v, a.ravel(), 'same'); np.correlate(a.ravel(), v); np.linalg.norm(a)
np.linalg.norm(a, 1, k); np.linalg.norm(a, np.inf, k, True); np.linalg.norm(v, 3); np.linalg.norm(v, 0)
np.resize(a, (2, 5)); np.rollaxis(a, k); np.rot90(a[None]); np.lib.stride_tricks.sliding_window_view(a, 2, -1)
np.apply_along_axis(lambda run: np.outer(run, v), k, a); np.take(a, [-9, 9], k, mode='clip')
np.take(a, 99, mode='wrap')
np.choose((b > 0) * 1, [a, v]); np.gradient(a); np.gradient(a, np.arange(len(v)) ** 2, axis=-1); divmod(a, 2); a.real
np.digitize(a, np.sort(v)); v[np.tril_indices_from(np.diag(v))[0]]; a.astype(np.result_type(a, b))
a.sum(dtype=a.dtype); np.stack([a, b], dtype=float)
np.exp(a, dtype=float); np.ones_like(a, None, 'C')
"""
ON_FLOATS = """
(a / 3) ** 4; (a / 3) ** 7.0; (a / 3) ** 8; a ** -2; abs(a) ** -0.5
np.gradient(np.tile(a, 2), 0.5, axis=(-1,), edge_order=2); np.gradient(a[None] * v[:, None, None, None], axis=(0, -1))
np.gradient(np.tile(a, 2), np.arange(2.0 * len(v), dtype=a.dtype) ** 2, axis=-1, edge_order=2)
np.logspace(a / 9, b / 9, 3, base=abs(v) + 1, axis=-1); np.astype(a, float, copy=False)
np.sum(a, initial=2); np.prod(a, k, where=b > 0, initial=2); np.std(a, where=b > -2, ddof=1); np.var(a, mean=b[..., :1])
np.average(a, -1, abs(v), True); np.average(a, k, returned=True); np.nanprod(a, k); np.nancumsum(a); np.nancumprod(a, k)
np.logspace(a / 9, 1, 3); np.gradient(a, 0.5, axis=-1)
a - b; -a; 2 ** a; abs(a) ** b; np.reciprocal(a); np.exp2(a); np.log2(abs(a)); np.log10(abs(a)); np.cbrt(a); np.fabs(a)
np.floor(a); np.ceil(a); np.trunc(a); np.rint(a); np.round(a * 100, -1); np.copysign(a, b); np.heaviside(a, b)
np.signbit(a); np.sin(a); np.tanh(a); np.sinc(a); np.sinc(a / 200); np.deg2rad(a); np.degrees(a); np.hypot(a, v)
np.arctan2(a, b); np.logaddexp(a, v); np.logaddexp2(a, b); np.logaddexp.reduce(a, k); np.logaddexp.accumulate(a, k)
np.float_power(abs(a), 1.5); np.nanmean(np.where(b > 1, np.nan, a)); np.nanstd(np.where(b > 1, np.nan, a))
np.nanmin(np.where(b > 1, np.nan, a)); np.linspace(a, v, 4); np.linspace(0, v[0], 3, endpoint=False)
np.interp(a, np.sort(v), v * v, left=0.5, right=b.sum()); np.cov(a.reshape(-1, len(v))); np.cov(v, v * v, bias=True)
np.corrcoef(a.ravel(), b.ravel()); np.cross(a[..., None] + np.arange(3), b[..., None] ** np.arange(3))
np.linalg.multi_dot([v, np.outer(v, v), v])
"""


def problems(dtype):
    rng = np.random.default_rng(0)
    for rank in (1, 2, 3):
        shape = (*rng.integers(1, 4, rank - 1), rng.integers(2, 5))
        arrays = [rng.normal(0, 2, each) for each in (shape, shape, shape[-1:])]
        if np.dtype(dtype).kind == "u":
            arrays = map(abs, arrays)
        yield [x.astype(dtype) for x in arrays], int(rng.integers(-rank, rank))


def function_of(call, k):
    return eval(f"lambda a, b, v: {call}", {"np": np, "k": k})


def quietly(f, *args):
    with warnings.catch_warnings(action="ignore"):
        return f(*args)


class Spy:
    """A recorder that notes the ops, and for which everything changes."""

    def __init__(self):
        self.names, self.escapes = set(), []

    def record(self, op, inputs, params, outputs):
        self.names.add(op.name)

    def escape(self, tensor, how):
        self.escapes.append(how)

    def changes(self, tensor):
        return True


@pytest.mark.parametrize("call", calls(ON_ANY_DTYPE) + calls(ON_FLOATS))
def test_value_shape_and_dtype_are_numpys(call):
    for dtype in ["float64", "float32"] + ["int64", "int32", "uint8"] * (call in calls(ON_ANY_DTYPE)):
        for arrays, k in problems(dtype):
            f, spy = function_of(call, k), Spy()
            expected = flatten(quietly(f, *arrays))[0]
            with recording(spy):
                actual = flatten(f(*map(pg.Tensor, arrays)))[0]
            assert "numpy_call" not in spy.names and not spy.escapes
            for got, wanted in zip(actual, expected, strict=True):
                wanted = np.asarray(wanted)
                assert isinstance(got, pg.Tensor) and got.shape == wanted.shape
                assert got.dtype == wanted.dtype or (dtype == "uint8" and got.dtype.itemsize == 8), dtype
                tolerance = 1e-4 if "float32" in (dtype, wanted.dtype) else 1e-12
                assert_allclose(got.numpy().astype(float), wanted.astype(float), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "call",
    calls("""
    np.mean(big); np.std(big); np.nanmean(big); np.nanvar(big); np.average(wide, weights=wide); np.mean(wide, dtype=int)
    np.append(small, -1); np.append(small, 100) + 200; np.stack([small[0], 300]); np.median(ends)
    np.interp(small / 200, [0, 1], ends); np.interp(small * 0, [0, 1], ends); np.gradient(ends[[0, 1, 0]])[1]
    """),
)
def test_integers_do_not_overflow_and_infinities_do_not_spread(call):
    f = eval(f"lambda big, wide, small, ends: {call}", {"np": np})
    arrays = 2**61 + 2**40 * np.arange(9), np.int32([50_000, 80_000]), np.uint8([200, 3]), np.array([-1, -np.inf])
    assert_allclose(f(*map(pg.Tensor, arrays)), quietly(f, *arrays))


@pytest.mark.parametrize("call", calls(ON_ANY_DTYPE) + calls(ON_FLOATS))
def test_first_and_second_derivatives(call):
    arrays, k = list(problems("float64"))[2]
    assert pg.gradcheck(function_of(call, k), arrays)


@pytest.mark.parametrize("call", calls(ON_ANY_DTYPE) + calls(ON_FLOATS))
def test_replay_agrees_on_new_values(call):
    arrays, k = list(problems("float64"))[2]
    assert_replays(function_of(call, k), arrays, [0.3 - x[::-1] for x in arrays])


@pytest.mark.parametrize(
    "call",
    calls("""
a.sum(0); a.sum(1); a.prod(0); np.cumsum(a, 0); np.cumprod(a, 1); a.any(0); a.all(0); np.sort(a, 0); a.argmax(1)
np.diff(a, axis=0); np.flip(a); np.roll(a, 1, 0); np.tile(a, 2); np.repeat(a, 2, 0); np.pad(a, 1); np.tril(a)
np.diagonal(a); a.T @ a; a @ a.T; np.einsum('ij,ik->jk', a, a); np.linalg.norm(a); np.split(a, 3, 1); np.tanh(a)
np.kron(a, a); np.linalg.det(a @ a.T); b.sum(); b.prod(); b.cumsum(); b.max(); b.argmax(); b.var(); np.flip(b)
np.tile(b, 2); np.repeat(b, 2); np.roll(b, 1); b.any(); np.dot(b, b); np.einsum(',', b, b); np.outer(b, b); np.median(b)
np.linalg.norm(b); b[...]; b[None]; np.clip(b, 0, 1); b.sum(0)
"""),
)
def test_empty_and_zero_dimensional_inputs(call):
    f, arrays = function_of(call, 0), (np.zeros((0, 3)), np.array(1.5), None)
    for got, wanted in zip(flatten(f(*map(pg.Tensor, arrays[:2]), None))[0], flatten(f(*arrays))[0], strict=True):
        assert got.shape == np.shape(wanted)
        assert_allclose(got.numpy(), wanted)
    pg.jacobian(f, (0, 1))(*arrays)


@pytest.mark.parametrize(
    "call",
    calls("""
-(a > 0); (a > 0) - (a < 0)
a + v; a @ a; a.sum(2); a.reshape(4); np.stack([a, v]); np.concatenate([a, v]); np.split(a, 2, 1); np.pad(a, -1)
np.diag(a[None]); np.take(a, 6); np.take_along_axis(a, np.array([[3]]), 1); np.diff(a, -1); np.dot(a, v)
np.tensordot(a, a, 1); a[:0].max(); a[:0].argmax(); np.quantile(a, 1.5); np.searchsorted(a, v); np.interp(a, v, v[:1])
np.convolve(a, v); np.repeat(a, -1); a & a; np.average(a, 1, v); a.astype(int) ** -1; np.bincount(-v.astype(int))
np.linalg.norm(v, 'fro'); np.tile(a, -1); np.roll(a, 1, 2); np.broadcast_to(a, (3,)); np.squeeze(a, 0)
np.transpose(a, (0,)); np.diagonal(v); np.vecdot(a, v); np.cumsum(a, 2); np.tril(v[0])
"""),
)
def test_what_numpy_refuses_is_refused(call):
    for make in (np.array, pg.Tensor):
        with pytest.raises((ValueError, IndexError, TypeError)):
            function_of(call, 0)(make(np.ones((2, 3))), None, make(np.ones(2)))


def test_integer_edges_match_numpy():
    a, b = np.meshgrid(*[np.array([np.iinfo(np.int64).min, -7, -1, 0, 1, 3, np.iinfo(np.int64).max])] * 2)
    for f in (np.floor_divide, np.remainder, np.fmod, np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        assert_array_equal(f(pg.Tensor(a), b).numpy(), quietly(f, a, b))
    assert_array_equal((~pg.Tensor(a)).numpy(), ~a)
    assert_array_equal(pg.Tensor(a).argmin(1).numpy(), a.argmin(1))


def test_nan_and_infinity_match_numpy():
    x = np.array([[1.0, np.nan, -np.inf, 2.0], [np.inf, 0.0, 3.0, 3.0], [np.nan] * 4])
    for f in (np.sort, np.argmax, np.argmin, np.max, np.min, np.median, np.nanmax, np.nanmean, np.nanvar, np.cumsum):
        assert_allclose(f(pg.Tensor(x), 1).numpy(), quietly(f, x, 1))
    for f in (np.nan_to_num, np.isposinf, np.isneginf, np.isinf, lambda x: np.isclose(x, x, equal_nan=True)):
        assert_array_equal(f(pg.Tensor(x)).numpy(), f(x))


def test_counting_and_binning():
    labels, weights = np.array([2, 0, 2, 5]), np.array([0.5, 1.0, 2.0, 4.0])
    for minlength in (0, 8):
        assert_array_equal(
            np.bincount(pg.Tensor(labels), minlength=minlength), np.bincount(labels, minlength=minlength)
        )
    assert_array_equal(np.bincount(labels, pg.Tensor(weights)), np.bincount(labels, weights))
    assert pg.gradcheck(lambda w: np.bincount(labels, w), weights)
    for bins in ([0.0, 1.0, 3.0], [3.0, 1.0, 0.0]):
        for right in (False, True):
            assert_array_equal(np.digitize(pg.Tensor(weights), bins, right), np.digitize(weights, bins, right))


def test_an_unsupported_call_works_on_data_and_names_itself_under_a_gradient():
    x = np.array([3.0, 1.0, 3.0])
    assert_array_equal(np.unique(pg.Tensor(x)), [1, 3])
    assert np.allclose(pg.Tensor(x, requires_grad=True), x)
    with pytest.raises(TypeError, match=r"numpy\.unwrap.*probgrad\.Function"):
        pg.grad(lambda t: np.unwrap(t).sum())(x)
    with pytest.raises(TypeError, match=r"numpy\.pad with mode"):
        pg.grad(lambda t: np.pad(t, 1, "median").sum())(x)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="these functions came with NumPy 2.2")
@pytest.mark.parametrize(
    "call",
    calls("""
np.cumulative_sum(a, axis=k, include_initial=True); np.cumulative_prod(v, include_initial=True); np.unstack(a, axis=k)
np.matvec(a, v); np.vecmat(v, a.mT); np.clip(a, min=0); np.clip(a, max=b)
"""),
)
def test_recent_additions_to_numpy(call):
    arrays, k = list(problems("float64"))[2]
    f = function_of(call, k)
    assert_allclose(f(*map(pg.Tensor, arrays)), f(*arrays), atol=1e-12)
    assert pg.gradcheck(f, arrays)


@pytest.mark.parametrize("f", [np.sin, np.cos, np.tan])
def test_circular_functions_keep_their_digits_near_zeros_and_far_out(f):
    rng = np.random.default_rng(0)
    turns = np.concatenate([np.arange(-500, 500), rng.integers(0, 600_000, 5000)])
    for x in (rng.uniform(-9, 9, 5000), turns * (np.pi / 2), np.geomspace(1e-300, 1e300, 500)):
        assert_allclose(f(pg.Tensor(x)), f(x), rtol=1e-15)
