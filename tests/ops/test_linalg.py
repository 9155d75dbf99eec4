"""Linear algebra against NumPy and SciPy, on both sides of the size at which LAPACK takes over."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad.autograd.tree import flatten
from tests.ops.expressions import assert_replays, calls

# `s` is positive definite and `a` is square, each perhaps a stack; `r` is not square, and `b` fits on their right.
NUMPY = """
cholesky(s); cholesky(s, upper=True); solve(a, b); solve(a, b[:, 0]); solve(a, np.stack([b, b + 1])[:, None]); inv(a)
slogdet(a); det(a); eigvalsh(s); eigvalsh(a, 'U'); eigh(s)[1] ** 2; matrix_power(a, 5); matrix_power(a, -2)
matrix_power(a, 0); svdvals(r); svd(r, full_matrices=False); svd(r.mT, False); svd(a); qr(r); qr(r.mT); qr(a, 'r')
pinv(r); pinv(r.mT); pinv(a); norm(r, 2, (-2, -1)); norm(r, 'nuc', (-1, -2)); norm(r, -1, (-2, -1), True)
matrix_norm(r, ord=np.inf); matrix_norm(r); trace(a)
"""
SCIPY = """
cholesky(s); cholesky(s, lower=True); cho_solve(cho_factor(s), b); cho_solve((cholesky(s, True), True), b[:, 0])
solve(a, b); solve(s, b, assume_a='pos'); solve_triangular(s, b); solve_triangular(s, b[:, 0], 'T', True)
eigvalsh(a, lower=False); solve_triangular(s, b, trans=1, unit_diagonal=True); block_diag(a, r, b[0]); expm(a)
expm(9 * (a - a.T)); expm(0 * a); toeplitz(b[:, 0], b[0])
"""


def problem(n, batch=()):
    rng = np.random.default_rng(n)
    rotation, other = (np.linalg.qr(rng.normal(size=(*batch, n, n)))[0] for _ in range(2))
    spectrum = np.linspace(0.6, 1.6, n)
    r = np.concatenate([rotation * spectrum @ other, rng.normal(size=(*batch, 2, n)) / 9], -2)
    return rotation * spectrum @ rotation.mT, rotation * spectrum @ other, r, rng.normal(size=(n, 3))


def compare(call, ours, theirs, arrays):
    f, reference = (eval(f"lambda s, a, r, b: {call}", {**vars(module), "np": np}) for module in (ours, theirs))
    expected = flatten(reference(*arrays))[0]
    for got, wanted in zip(flatten(f(*map(pg.Tensor, arrays)))[0], expected, strict=True):
        assert got.shape == np.shape(wanted)
        assert_allclose(got.numpy(), wanted, atol=1e-10)
    narrow = flatten(f(*(pg.Tensor(x.astype(np.float32)) for x in arrays)))[0]
    for got, wanted in zip(narrow, expected, strict=True):
        assert got.dtype == np.float32
        assert_allclose(abs(got.numpy()), abs(wanted), rtol=1e-3, atol=1e-3)
    assert pg.gradcheck(f, arrays, step=1e-7)
    assert_replays(f, arrays, [1.1 * x for x in arrays])


@pytest.mark.parametrize(("n", "batch"), [(1, ()), (3, (2,)), (34, ())])
@pytest.mark.parametrize("call", calls(NUMPY))
def test_numpys_functions(call, n, batch):
    compare(call, np.linalg, np.linalg, problem(n, batch))


@pytest.mark.parametrize("n", [4, 34])
@pytest.mark.parametrize("call", calls(SCIPY))
def test_scipys_functions(call, n):
    compare(call, pg.linalg, scipy.linalg, problem(n))


@pytest.mark.parametrize(("shape", "columns"), [((6, 3), ()), ((6, 3), (2,)), ((2, 4), ())])
def test_least_squares(shape, columns):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape), rng.normal(size=(shape[0], *columns))
    for got, wanted in zip(np.linalg.lstsq(pg.Tensor(a), b), np.linalg.lstsq(a, b), strict=True):
        assert got.shape == wanted.shape
        assert_allclose(got, wanted)
    assert pg.gradcheck(np.linalg.lstsq, (a, b))


def test_a_negative_rcond_means_machine_precision():
    a, b = np.array([[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]]), np.array([2.0, 4.0, 6.0])
    solution, _, rank, _ = np.linalg.lstsq(pg.Tensor(a), b, rcond=-1)
    assert_allclose(solution, [2.0, 0.0], atol=1e-14)
    assert rank == 1


def test_a_gaussian_process_gradient_matches_its_closed_form():
    x = np.linspace(0, 9, 150)
    y, distances = np.sin(x), np.subtract.outer(x, x) ** 2

    def covariance(length):
        return np.exp(-distances / length) + 0.1 * np.eye(len(x))

    def log_likelihood(length):
        factor = np.linalg.cholesky(covariance(length))
        return -0.5 * y @ pg.linalg.cho_solve((factor, True), y) - np.log(np.diag(factor)).sum()

    inverse = np.linalg.inv(covariance(2.0))
    expected = 0.5 * np.sum((np.outer(inverse @ y, inverse @ y) - inverse) * np.exp(-distances / 2) * distances / 4)
    assert_allclose(pg.grad(log_likelihood)(2.0).item(), expected, rtol=1e-10)


def test_repeated_eigenvalues_leave_spectral_functions_differentiable():
    assert_allclose(pg.grad(lambda a: np.linalg.eigvalsh(a).sum())(np.eye(3)).numpy(), np.eye(3))
    assert_allclose(pg.grad(lambda a: np.linalg.norm(a, "nuc"))(np.eye(3)).numpy(), np.eye(3))
    assert pg.gradcheck(np.linalg.pinv, np.eye(3, 2))


@pytest.mark.parametrize("n", [4, 40])
def test_a_failed_factorisation_raises_and_says_which(n):
    stack = pg.Tensor(np.stack([np.eye(n), np.diag(np.arange(n))]))
    with pytest.raises(np.linalg.LinAlgError, match=r"Matrix 1 .* not positive definite"):
        np.linalg.cholesky(stack)
    for f in (np.linalg.inv, lambda a: pg.linalg.solve_triangular(a, np.ones((n, 2)))):
        with pytest.raises(np.linalg.LinAlgError, match=r"Matrix 1 .* singular"):
            f(stack)
    for f in (np.linalg.cholesky, np.linalg.eigh, np.linalg.svd):
        for poison in (np.nan, np.inf):
            with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
                f(stack[0].at[-1, 0].set(poison))
    assert [each.tolist() for each in np.linalg.slogdet(stack)] == [[1, 0], [0, -np.inf]]
    assert np.isnan(np.linalg.det(stack * np.nan).numpy()).all()


def test_bad_shapes_are_explained():
    with pytest.raises(np.linalg.LinAlgError, match=r"square.*\(2, 3\)"):
        np.linalg.cholesky(pg.Tensor(np.ones((2, 3))))
    with pytest.raises(ValueError, match=r"b\[\.\.\., None\]"):
        pg.linalg.solve(np.eye(3), np.ones((5, 3)))
    with pytest.raises(TypeError, match="pair"):
        pg.linalg.cho_solve(np.eye(2), np.ones(2))


def test_small_problems_do_not_import_scipy():
    script = (
        "import sys, numpy as np, probgrad as pg\n"
        "pg.grad(lambda a: np.linalg.inv(np.linalg.cholesky(a)).sum() + np.linalg.slogdet(a)[1])(np.eye(8))\n"
        "assert 'scipy.linalg' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((4,), (5, 4)), ((4, 1), (1, 5)), ((2, 1, 1), (5, 3)), ((1,), (5,)), ((4,), (0, 1)), ((4,), ())]
)
def test_right_hand_sides_that_share_a_matrix(of_a, of_b):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(*of_a, 3, 3)) + 4 * np.eye(3), rng.normal(size=(*of_b, 3, 2))
    assert_allclose(np.linalg.solve(pg.Tensor(a), b), np.linalg.solve(a, b), rtol=1e-11, strict=True)
    assert pg.gradcheck(np.linalg.solve, (a, b))


@pytest.mark.parametrize(("f", "shape"), [(lambda a: np.linalg.svd(a).U, (2, 4)), (lambda a: np.median(a, 1), (0, 2))])
def test_a_gradient_through_a_call_that_its_op_passes_on_to_numpy_is_refused(f, shape):
    with pytest.raises(TypeError, match="cannot differentiate"):
        pg.grad(lambda a: f(a).sum())(np.ones(shape))
