"""`backward`, what the tape keeps alive, precision, threads, and the ways of losing a gradient."""

import copy
import gc
import math
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad.autograd.op import Op


def leaf(value):
    return pg.Tensor(value, requires_grad=True)


def test_backward_accumulates_and_frees():
    x = leaf([1.0, 2.0])
    y = np.sum(x * x)
    y.backward(retain_graph=True)
    y.backward()
    (3 * x).backward(np.array([1.0, 0.0]))
    assert x.grad.tolist() == [7, 8]
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        (y + x.sum()).backward()
    with pytest.raises(ValueError, match="shape"):
        (2 * x).backward()
    with pytest.raises(RuntimeError, match="requires_grad"):
        pg.Tensor(1.0).backward()


def test_backward_and_grad_mix():
    w = leaf(3.0)
    slope = pg.grad(lambda x: w * x**2)(2.0)
    assert w.grad is None
    (slope**2).backward()
    assert w.grad.item() == 96


def test_backward_within_grad_cannot_lose_the_outer_gradient():
    w = leaf(3.0)

    def f(x):
        y = w * x
        y.backward()
        return y

    assert pg.grad(f)(2.0).item() == 3 and w.grad.item() == 2


def test_no_grad():
    x = leaf(2.0)
    with pg.no_grad():
        assert not (x * x).requires_grad and float(x) == 2
        inner = pg.grad(lambda y: x * y * y)(3.0)
    assert inner.item() == 12 and not inner.requires_grad and (x * x).requires_grad
    assert pg.grad(lambda y: y * pg.no_grad()(np.exp)(y))(0.0).item() == 1
    with pytest.raises(ZeroDivisionError), pg.no_grad():
        raise ZeroDivisionError
    assert (x * x).requires_grad


def test_only_the_gradients_that_are_needed_are_computed():
    def unwanted(*unused):
        raise AssertionError("this gradient is not needed")

    product = Op("product", np.multiply, vjps=(lambda g, out, a, b: g * b, unwanted), registered=False)
    assert pg.grad(lambda x: product(x, leaf(3.0)))(2.0).item() == 3
    assert pg.grad(lambda x: (product(1.0, x), x)[1])(2.0).item() == 1


@pytest.mark.parametrize("differentiate", [lambda f: pg.grad(f)(1.0), lambda f: f(leaf(1.0)).backward()])
def test_saved_values_are_freed_as_the_sweep_passes_them(differentiate):
    later, alive = [], []

    def look(g, out, x):
        alive.extend(reference() is not None for reference in later)
        return g

    def f(x):
        x = Op("look", np.copy, vjps=(look,), registered=False)(x)
        for _ in range(5):
            x = np.sin(x)
            later.append(weakref.ref(x))
        return np.sin(x)

    gc.disable()
    try:
        differentiate(f)
    finally:
        gc.enable()
    assert alive == [False] * 5


def test_a_very_long_tape_neither_recurses_nor_crashes_when_dropped():
    def f(x, length):
        for _ in range(length):
            x = x * 1.00001
        return x

    assert_allclose(pg.grad(f)(1.0, 10_000).item(), 1.00001**10_000)  # ten times Python's recursion limit
    assert f(leaf(1.0), 100_000).requires_grad  # deep enough to overflow the C stack, if freeing it recursed


def test_threads_have_their_own_modes():
    barrier, shared = threading.Barrier(4, timeout=60), leaf(2.0)

    def work(k):
        if k == 0:
            with pg.no_grad():
                return [barrier.wait() * 0 + (shared * 2).requires_grad for _ in range(20)]
        return [pg.grad(lambda x: (barrier.wait(), shared * x**k)[1])(2.0).item() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[0] * 20, [2] * 20, [8] * 20, [24] * 20]


def test_editing_an_array_afterwards_does_not_alter_the_tape():
    data, x = np.array([1.0, 2.0]), leaf([1.0, 1.0])
    y = np.sum(x * data)
    data[:] = 0
    x.numpy()[:] = 0
    y.backward()
    assert x.grad.tolist() == [1, 2] and x.tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x.detach())[0] = 5


NARROW = np.ones(3, np.float32)


@pytest.mark.parametrize(
    "f",
    [
        lambda s: s * NARROW,
        lambda s: np.exp(-s / 2) ** 3 + NARROW,
        lambda s: np.where(NARROW > 0, s, NARROW),
        lambda s: np.clip(NARROW, -s, s),
        lambda s: np.stack([s, NARROW[0]]),
        lambda s: np.logaddexp(np.tanh(s), NARROW),
        lambda s: np.broadcast_to(s, (3,)) * NARROW,
        lambda s: np.clip(s, 0, 1) * NARROW,
        lambda s: np.where(s > 0, s, 0.0) * NARROW,
        lambda s: np.maximum(s, 0).sum() * NARROW,
    ],
)
def test_a_python_float_adopts_the_precision_that_it_meets(f):
    value, pullback = pg.vjp(f, 0.5)
    assert value.dtype == np.float32 and pullback(np.ones(value.shape))[0].dtype == np.float64


def test_a_gradient_has_its_arguments_precision():
    assert pg.grad(lambda x: np.sum(x * np.ones(3)))(NARROW).dtype == np.float32
    assert pg.hessian(lambda x: np.sum(x**4))(NARROW).dtype == np.float32
    assert (pg.Tensor(NARROW) * np.float64(2)).dtype == np.float64


def assign(t):
    np.zeros(2)[0] = t[0]


def assign_slice(t):
    np.zeros(2)[:] = t


def accumulate(t):
    total = np.zeros(2)
    total += t


@pytest.mark.parametrize(
    "escape",
    [
        *(lambda t: float(t[0]), lambda t: math.exp(t[0]), lambda t: t[0].item(), lambda t: t.tolist()),
        *(np.asarray, pg.Tensor, lambda t: np.array([t[0], t[1]]), lambda t: np.sum([t[0], t[1]])),
        *(assign, assign_slice, accumulate, lambda t: np.ones(2).dot(t), lambda t: np.full(2, t[0])),
        *(scipy.stats.norm.logpdf, scipy.special.logsumexp, scipy.special.j0, np.fft.fft, np.unique),
        *(lambda t: scipy.linalg.cholesky(np.diag(t)), lambda t: np.exp(t, out=np.zeros(2))),
        *(lambda t: np.add.at(np.zeros(2), [0, 0], t), lambda t: np.copyto(np.zeros(2), t), lambda t: complex(t[0])),
        *(lambda t: np.float64(t[0]), lambda t: math.fsum(t), lambda t: np.vectorize(math.exp)(t)),
        *(pickle.dumps, lambda t: np.array(t, object)),
    ],
)
def test_dropping_a_gradient_raises(escape):
    with pytest.raises((TypeError, ValueError)) as caught:
        pg.grad(escape)(np.array([1.0, 2.0]))
    assert any(word in f"{caught.value} {caught.value.__cause__}" for word in ("drop", "cannot differentiate"))


def test_python_may_branch_on_a_value():
    assert pg.grad(lambda x: max(x, 0.0) ** int(x) if x > 1 else -x)(3.5).item() == 3 * 3.5**2


def test_leaves_can_be_copied_and_pickled():
    for clone in (copy.deepcopy(leaf([1.0, 2.0])), pickle.loads(pickle.dumps(leaf([1.0, 2.0])))):
        assert clone.requires_grad and clone.tolist() == [1, 2]
    assert pg.grad(lambda x: copy.deepcopy(x) * copy.copy(x))(3.0).item() == 6
