"""Derivatives at zeros, ties and singular matrices, and the cost of many small slices."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.linalg
from probgrad import special
from tests.ops.expressions import assert_replays, calls

DOSE = np.array([0.0, 1.0, 10.0])
SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


@pytest.mark.parametrize(
    "call",
    calls("""
    (dose / k) ** 0.6; np.sqrt(k * dose); np.cbrt(dose * k); np.sqrt(dose**k); np.sqrt(np.maximum(dose - k, 0))
    np.exp(-np.sqrt(np.square(dose / k) + (2 * dose / k) ** 2)); np.arccos(1 - dose / 10 / k)
    special.gammainc(0.5, k * dose); special.betainc(0.5, 2.0, dose / 10 / k); special.xlogy(k * dose, k * dose)
    np.sqrt(np.outer(dose, [1, 2]) @ (k ** np.arange(2)))
    np.sqrt((k ** np.arange(3)) @ np.outer([1, 0, 2], np.tile(dose, 30)))
    """),
)
def test_a_zero_in_the_data_absorbs_the_infinite_slope_of_a_root(call):
    f = eval(f"lambda k, dose: np.sum({call})", {"np": np, "special": special})
    assert pg.gradcheck(lambda k: f(k, DOSE), (3.0,), order=1)
    assert_replays(lambda k: f(k, DOSE), [np.array(3.0)], [np.array(2.0)])


def test_a_quantile_has_a_slope_in_its_level_at_a_data_point():
    assert_allclose(pg.grad(lambda q: np.quantile(DOSE, q).sum())(np.array([0.0, 0.5, 1.0])), [2, 18, 18])


@pytest.mark.parametrize(
    "call",
    calls("""
    np.vstack([x, x], dtype=float); np.einsum('i,i', x, x, dtype=float, casting='safe')
    np.broadcast_to(x, 3, subok=True)
    np.median(x, overwrite_input=True); np.linspace(x, 1, 3, retstep=False); np.cov(x, fweights=None)
    """),
)
def test_keywords_that_change_nothing_do_not_stop_a_gradient(call):
    f = eval(f"lambda x: {call}", {"np": np})
    assert_allclose(pg.vjp(f, DOSE)[0], f(DOSE.copy()))
    assert pg.gradcheck(f, (DOSE,), order=1)


def test_logsumexp_gives_the_sign_of_a_negative_sum():
    assert_allclose(special.logsumexp(DOSE, b=[1, 1, -1], return_sign=True), [np.log(np.exp(10) - np.e - 1), -1])


def test_a_zero_that_moves_absorbs_nothing():
    assert np.isnan(pg.grad(lambda x: np.cbrt(x * x * x))(0.0))  # and not 0


@pytest.mark.parametrize("rank", range(6))
def test_det_has_every_derivative_at_any_rank(rank):
    rng = np.random.default_rng(rank)
    a = rng.integers(-2, 3, (5, rank)) @ rng.integers(-2, 3, (rank, 5)) * 1.0
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(5)] for i in range(5)]
    signs = (-1.0) ** np.add.outer(range(5), range(5))
    assert_allclose(pg.grad(np.linalg.det)(a), signs * np.linalg.det(minors), atol=1e-9)
    assert pg.gradcheck(np.linalg.det, (a,), order=3)


def test_det_neither_cancels_nor_overflows_on_the_way():
    s = np.arange(3.0)
    smooth = np.exp(-0.5 * (s[:, None] - s) ** 2 / 3000**2) + 1e-10 * np.eye(3)
    for a in (smooth, np.diag([1e200, 1e200, 1e-300])):
        assert_allclose(np.linalg.det(pg.Tensor(a)), np.linalg.det(a), rtol=1e-4)


def test_a_derivative_through_vectors_of_repeated_values_warns():
    def root(t):
        values, vectors = np.linalg.eigh(np.eye(2) + t * SWAP)
        return ((vectors * np.sqrt(values)) @ vectors.T)[0, 1]

    def nuclear(t):
        return np.log(np.linalg.svdvals(np.eye(2) + t * SWAP)).sum()

    for derivative in (pg.grad(root), pg.grad(pg.grad(nuclear))):
        with pytest.warns(RuntimeWarning, match="repeated"):
            derivative(0.0)


@pytest.mark.filterwarnings("error")
def test_the_vector_of_a_single_eigenvalue_has_a_derivative_whatever_the_others_do():
    def leading(v):
        values, vectors = np.linalg.eigh(np.eye(3) + np.outer(v, v))
        return values[-1] * vectors[0, -1] ** 2

    assert pg.gradcheck(leading, (np.array([1.0, 2.0, 0.5]),), order=1)


@pytest.mark.parametrize(
    "call",
    calls("""
    la.eigh(a, eigvals_only=True); la.eigvalsh(a, b, lower=False); abs(la.eigh(a, b, subset_by_index=[1, 2])[1])
    la.solve(a, b, assume_a='sym'); la.solve(a, b, transposed=True, overwrite_b=True); la.inv(a, check_finite=False)
    la.pinv(a, rtol=0.5); la.pinv(a, atol=3.0, return_rank=True)[1]; la.pinv(dummies); np.linalg.pinv(a, rcond=None)
    np.linalg.pinv(a, hermitian=True, rtol=0.5); np.linalg.pinv(dummies[:40].astype('f'))
    np.linalg.svd(a, compute_uv=False, hermitian=True); np.linalg.lstsq(dummies[:40].astype('f'), np.arange(40.0))[0]
    """),
)
def test_scipys_and_numpys_keywords_and_cutoffs(call):
    a, b = np.array([[2.0, 1, 0.3], [0.5, 3, 1], [0.1, 0.2, 5]]), np.eye(3) + 0.2
    dummies = np.c_[np.ones(20_000), np.eye(10)[np.arange(20_000) % 10]]  # one column more than its rank
    f = eval(f"lambda la, a, b, dummies: {call}", {"np": np})
    assert_allclose(f(probgrad.linalg, *map(pg.Tensor, (a, b, dummies))), f(scipy.linalg, a, b, dummies), atol=1e-5)


@pytest.mark.parametrize("pick", ["z[t]", "z[t, 1]", "z[t::-60, ::-1]", "z[order[t]]", "z[order[t : t + 2]]"])
def test_the_gradients_of_many_small_slices_are_added_in_one_scatter(pick):
    order, picked = pg.Tensor(np.arange(100) * 7 % 100 - 50), eval(f"lambda z, t, order: {pick}")
    z = np.random.default_rng(0).normal(size=(100, 2))

    def f(z):
        return sum(np.sin(picked(z, t // 2, order) * t).sum() for t in range(12)) + z.mean()

    assert pg.gradcheck(f, (z,))
    slope = pg.jit(pg.grad(f))
    assert_allclose([slope(z) for _ in range(3)][-1], pg.grad(f)(z))
    assert slope.program.count("scatter_add") == 1
