import numpy as np
import pytest
import scipy.stats

from probgrad._kernels import available_variants, kernel, use_variant


@pytest.mark.parametrize("variant", available_variants())
@pytest.mark.parametrize("n", [1, 2, 5, 131])
def test_normal_draws_are_normal_and_independent_in_every_position(n, variant):
    rng = np.random.default_rng(n)
    with use_variant(variant):
        draws = np.array([kernel("normals.standard_normal")(n=n, dtype="f8", rng=rng) for _ in range(6000)])
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert np.abs(draws.mean(0)).max() < 4.5 / np.sqrt(len(draws))
    for moments in (draws, draws**2, np.sign(draws)):
        assert np.abs(np.corrcoef(moments.T) - np.eye(n)).max() < 5.5 / np.sqrt(len(draws))


def test_normal_draws_have_the_right_tails():
    draws = kernel("normals.standard_normal")(n=4_000_000, dtype="f8", rng=np.random.default_rng(0))
    edges = np.array([-np.inf, -4, -3, -2, -1, -0.1, 0, 0.1, 1, 2, 3, 4, np.inf])
    expected = np.diff(scipy.stats.norm.cdf(edges)) * len(draws)
    assert scipy.stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3


def test_subsampled_rows_are_distinct_and_uniform_in_every_position():
    rng = np.random.default_rng(0)
    rows = np.array([kernel("draws.distinct_rows")(size=7, n=5, rng=rng) for _ in range(7000)])
    assert all(len(set(each)) == 5 for each in rows)
    assert min(scipy.stats.chisquare(np.bincount(column, minlength=7)).pvalue for column in rows.T) > 1e-3
