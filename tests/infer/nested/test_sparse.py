"""Probing and factorising a sparse Hessian, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from probgrad._kernels import KernelFailure, kernel
from probgrad.infer.nested.sparse import Pattern


def band(size, width):
    return sum(np.eye(size, k=k) for k in range(1, width + 1))


def tree(size, rng):
    links = np.zeros((size, size))
    links[np.arange(1, size), rng.integers(np.arange(1, size))] = 1
    return links


def with_hubs(links, count):
    links[:count] = 1
    return links


GRAPHS = {  # each with the most colours and the most entries of the factor that it should need
    "separate": (lambda rng: np.zeros((50, 50)), 1, 0),
    "chain": (lambda rng: band(200, 1), 3, 199),
    "band": (lambda rng: band(200, 3), 7, 600),
    "pairs": (lambda rng: np.eye(200, k=100), 2, 100),
    "tree": (lambda rng: tree(200, rng), 8, 300),
    "hubs": (lambda rng: with_hubs(band(300, 1), 3), 6, 1200),
    "grid": (lambda rng: np.kron(np.eye(20), band(20, 1)) + np.kron(band(20, 1), np.eye(20)), 8, 4500),
    "dense": (lambda rng: np.ones((12, 12)), 12, 66),
}


def precision(links, rng):
    weights = np.triu((links + links.T > 0) * rng.normal(size=links.shape), 1)
    weights += weights.T
    return weights + np.diag(np.abs(weights).sum(axis=1) + rng.uniform(0.1, 1, len(links)))


def factor_of(matrix, pattern, rng):
    steps = rng.uniform(0.5, 2, len(matrix))
    return pattern.factor(pattern.probes(steps) @ matrix, steps)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_few_products_give_the_exact_factor(name):
    (build, colours, entries), rng = GRAPHS[name], np.random.default_rng(0)
    links = build(rng)
    pattern = Pattern.of(sparse.csr_array(links > 0))
    assert pattern.is_complete and pattern.colours.max() < colours and len(pattern.rows) <= entries
    matrix = precision(links, rng)[np.ix_(pattern.order, pattern.order)]
    factor, given = factor_of(matrix, pattern, rng), rng.normal(size=(3, len(matrix)))
    assert not factor.is_damped
    assert_allclose(factor.solve(given) @ matrix, given, atol=1e-11)
    assert_allclose(2 * factor.stiffness.sum(), np.linalg.slogdet(matrix)[1])
    root = factor.colour(np.eye(len(matrix)))
    assert_allclose(root.T @ root, np.linalg.inv(matrix), atol=1e-11)


def test_crossed_groups_keep_only_their_diagonal():
    rng = np.random.default_rng(0)
    links = np.zeros((400, 400))
    links[:200, 200:] = rng.random((200, 200)) < 0.4
    pattern, matrix = Pattern.of(sparse.csr_array(links > 0)), precision(links, rng)
    assert not pattern.is_complete and pattern.colours.max() < 4
    assert_allclose(factor_of(matrix, pattern, rng).scales, matrix.diagonal() ** -0.5)


def test_a_large_dense_block_has_no_pattern():
    assert Pattern.of(sparse.csr_array(np.ones((70, 70), bool))) is None


def test_an_indefinite_matrix_is_damped_until_a_step_goes_uphill():
    rng = np.random.default_rng(0)
    pattern = Pattern.of(sparse.csr_array(band(30, 1) > 0))
    matrix = (precision(band(30, 1), rng) - 2 * np.eye(30))[np.ix_(pattern.order, pattern.order)]
    factor = factor_of(matrix, pattern, rng)
    assert factor.is_damped and np.linalg.eigvalsh(factor.solve(np.eye(30))).min() > 0


@pytest.mark.parametrize(("starts", "rows"), [([0, 1, 1], [2]), ([0, 2, 1], [1]), ([0, 1, 1], [-1]), ([-1, 1, 1], [1])])
def test_the_kernels_refuse_a_pattern_that_reaches_outside(starts, rows):
    for name in ("solve_forward", "solve_backward"):
        with pytest.raises(KernelFailure):
            kernel(f"sparse.{name}")(np.array(starts), np.array(rows), np.ones(1), np.ones(2))
