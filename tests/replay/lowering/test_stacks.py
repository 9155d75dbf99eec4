"""Kernels that stand in for others when there are many tiny matrices, or many small counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.linalg import solve_triangular
from tests.replay.lowering.test_blocks import replayed


@pytest.mark.parametrize(("shape", "dtype"), [((40, 1, 1), "d"), ((2, 33, 3, 3), "f"), ((50, 2, 7, 7), "d")])
def test_a_long_stack_is_factorised_and_solved_along_its_length(shape, dtype):
    roots, b = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    a = roots @ roots.mT + np.eye(shape[-1], dtype=dtype)

    def f(a, b):
        factor = np.linalg.cholesky(a)
        upper = solve_triangular(factor.mT, b[..., :2], unit_diagonal=True)
        return np.sin(solve_triangular(factor, b, lower=True)).sum() + np.sin(upper).sum()

    (value, slopes), jitted = replayed(pg.value_and_grad(f, (0, 1)), a, b)
    assert f"[{shape[-1]}, {shape[-1]}, {max(shape)}]" in jitted.program
    tolerance = 1e-4 if dtype == "f" else 1e-11
    assert_allclose(value, f(pg.Tensor(a), pg.Tensor(b)), rtol=tolerance)
    for got, expected in zip(slopes, pg.grad(f, (0, 1))(a, b)):
        assert_allclose(got, expected, atol=tolerance)
    a.reshape(-1, *shape[-2:])[17, -1, -1] = -1
    with pytest.raises(np.linalg.LinAlgError, match="Matrix 17"):
        jitted(a, b)


@pytest.mark.parametrize("odd", [3.0, 49.0, 50.0, 1e6, -1.0, 2.5, np.inf])
def test_overdispersed_counts_share_their_log_gammas(odd):
    y = np.append(np.random.default_rng(0).poisson(4, 99), odd)

    def scores(shape, y):
        return dist.NegativeBinomial2(4.0, shape, validate_args=False).log_prob(y)

    def f(shape, y):
        return scores(shape, y), pg.grad(lambda shape: scores(shape, y)[:-1].sum())(shape)

    (values, slope), jitted = replayed(f, np.array(2.5), y)
    assert jitted.program.count("steps_by_table(") == 2
    assert_allclose(values, stats.nbinom.logpmf(y, 2.5, 2.5 / 6.5) if odd % 1 == 0 else scores(2.5, y), rtol=1e-11)
    assert_allclose(slope, f(pg.Tensor(2.5), pg.Tensor(y))[1], rtol=1e-12)
