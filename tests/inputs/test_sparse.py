"""SciPy's sparse matrices as arguments, against the same matrices made dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

RNG = np.random.default_rng(0)
DENSE = RNG.poisson(0.5, (9, 4)) * (np.arange(9) % 4 > 0)[:, None]  # some rows are empty, the first and last too
W, ROWS = RNG.normal(size=(4, 4)), np.array([5, 0, -2, 5])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, w, rows: x @ w[0],
        lambda x, w, rows: np.matmul(x, np.stack([w, 2 * w])),
        lambda x, w, rows: w @ x.T,
        lambda x, w, rows: (x @ w[0]) @ x,
        lambda x, w, rows: x[rows] @ w,
        lambda x, w, rows: x[rows, :].T @ w + np.log1p(x[rows]),
        lambda x, w, rows: (2 * x / 3).dot(w) + np.asarray(x.sum(axis=0)).ravel(),
        lambda x, w, rows: (x[rows] / 3) @ w - (-x + x.transpose().T).reshape(4, 9) @ np.ones((9, 4)),
    ],
)
def test_products_and_their_gradients_are_those_of_the_dense_matrix(kind, product):
    slope = pg.jit(pg.value_and_grad(lambda w, x, rows: np.sin(product(x, w, rows)).sum()))
    for dense in (DENSE, DENSE, DENSE, 2 * DENSE[::-1]):
        for got, expected in zip(slope(W, kind(dense), ROWS), slope(W, dense, ROWS)):
            assert_allclose(got, expected, atol=1e-12)


def test_scipy_answers_the_rest_and_the_old_classes_multiply_as_matrices():
    def function(x, w):
        return x * w + sparse.issparse(x) * x.getnnz() + sparse.hstack([x, x]).shape[1] + x[2:, 1:].toarray().max()

    x = sparse.csr_matrix(DENSE)
    assert_allclose(pg.jit(function)(x, W), function(x, W))


def counts(x, y):
    w = pg.sample("w", dist.Normal(0, 0.1).expand([x.shape[1], 2]).to_event(2))
    with pg.plate("rows", x.shape[0], subsample_size=4) as rows:
        rate = np.exp(x[rows] @ w).sum(-1, keepdims=True)
        pg.sample("y", dist.Poisson(rate).expand([len(rows), y.shape[1]]).to_event(1), obs=pg.subsample(y, 1))


def losses(*args):
    svi = SVI(counts, AutoNormal(counts), Adam(0.01), Trace_ELBO(), seed=0, jit=True)
    found = svi.run(6, *args).losses
    assert "python:" not in svi.program
    return found


def test_minibatches_replay_and_score_as_dense_ones():
    x, draws = sparse.csr_array(DENSE), {"w": RNG.normal(size=(3, 4, 2))}
    assert_allclose(losses(x, x), losses(DENSE, DENSE))
    assert_allclose(log_likelihood(counts, draws, x, x)["y"], log_likelihood(counts, draws, DENSE, DENSE)["y"])


def test_a_large_matrix_is_never_made_dense():
    x = sparse.eye_array(100_000, 5000, format="csr")
    tracemalloc.start()
    try:
        losses(x, x)
        assert_allclose(pg.jit(lambda x, w: x @ w)(x, np.ones(5000)).sum(), 5000)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match=r"sparse matrix of shape \(100000, 5000\) dense"):
        pg.jit(np.exp)(x)


def test_size_counts_the_stored_entries_as_scipys_does():
    found = pg.jit(lambda x, w: (x.size * w, np.ravel(x * w)))(sparse.eye_array(3, format="csr"), 2.0)
    assert_allclose(found[0], 6.0)
    assert_allclose(found[1], 2 * np.eye(3).ravel())
