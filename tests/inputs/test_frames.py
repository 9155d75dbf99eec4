"""A stand-in for a frame gives what the real one would, or warns. Under `jit` a function sees what a model sees."""

import collections
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

COLUMNS = {
    "g": [2, 1, 2, 0],
    "x": [3.0, 1.0, 2.0, 6.0],
    "z": [10.0, 20.0, 30.0, 50.0],
    "gappy": [1.0, np.nan, 3.0, 2.0],
    "grad": [1.0, 0.0, 1.0, 1.0],
    "town": ["b", "a", "b", "c"],
    "id": [2**60 + k for k in range(4)],
}
PANDAS = pd.DataFrame(COLUMNS, index=[3, 0, 2, 1]).assign(count=pd.array([1, None, 3, 4], "Int64"))
POLARS = pl.DataFrame(COLUMNS | {"count": [1, None, 3, 4], "pairs": np.ones((4, 2))})


def replayed(function, *args):
    jitted = pg.jit(function)
    return np.asarray([jitted(*args) for _ in range(3)][-1], float)


@pytest.mark.parametrize(
    ("df", "function"),
    [
        (PANDAS, lambda df: df.grad),
        (PANDAS, lambda df: df.id - 2**60),
        (PANDAS, lambda df: df.g.value_counts()[df.g]),
        (PANDAS, lambda df: df.g.value_counts()[np.array([0, 2])]),
        (PANDAS, lambda df: 1.0 * df.g.value_counts()[2]),
        (PANDAS, lambda df: df.x[df.g]),
        (PANDAS, lambda df: df.x - df.x.sort_values()),
        (PANDAS, lambda df: df.x.sort_values() * df.groupby("town").z.transform("mean")),
        (PANDAS, lambda df: np.maximum(df.x[::-1], df.gappy.fillna(9))),
        (PANDAS, lambda df: df[["x", "z"]] - df[["z", "x"]].mean()),
        (PANDAS, lambda df: df[["x", "z"]] + df[["z", "x"]]),
        (PANDAS, lambda df: df[["x", "z"]] @ pd.Series({"z": 1.0, "x": 0.0})),
        (PANDAS, lambda df: df[["x", "z"]].dot(pd.Series({"z": 1.0, "x": 0.0}))),
        (PANDAS, lambda df: df[["x", "z"]].T.mean()),
        (PANDAS, lambda df: df[["x", "z"]].cumprod()),
        (PANDAS, lambda df: (df[["x", "z"]] > 8).any()),
        (PANDAS, lambda df: 1.0 * df.gappy.argmax() + df.x.round().std()),
        (PANDAS, lambda df: df[df["count"] != 3].x),
        (PANDAS, lambda df: df[df.x.sort_values() > 2].z),
        (PANDAS, lambda df: df[lambda each: each.x > 1].z),
        (PANDAS, lambda df: sum(df[name] for name in df[["x", "z"]])),
        (POLARS, lambda df: df[:, "x"]),
        (POLARS, lambda df: df["gappy"] > 0),
        (POLARS, lambda df: df.filter(df["count"] != 3)["x"]),
        (POLARS, lambda df: df[["x", "z"]] * df["x"]),
        (POLARS, lambda df: df["pairs"].to_numpy().sum(1) * df["x"]),
        (POLARS, lambda df: df.filter(df["town"].is_in(df["town"].head(1).to_list()))["x"]),
        (POLARS, lambda df: 1.0 * len(pl.concat([df["town"], df["town"]])) + isinstance(df["town"], pl.Series)),
        (POLARS, lambda df: np.unique(df["town"], return_inverse=True)[1] * 1.0),
    ],
)
def test_named_columns_mean_what_they_mean_to_the_library(df, function):
    assert_allclose(replayed(function, df), np.asarray(function(df), float))


def test_a_float_argument_does_not_turn_a_column_into_an_array():
    assert_allclose(replayed(lambda df, dose: (dose * df.x).std(), PANDAS, 2.0), 2 * PANDAS.x.std())


@pytest.mark.parametrize(
    "indicator",
    [lambda df: df["town"] == "b", lambda df: df["town"].str.contains("b"), lambda df: df["town"].is_in(["b"])],
)
def test_a_result_from_polars_text_meets_a_latent(indicator):
    slope = pg.jit(lambda df, w: pg.grad(lambda w: (indicator(df) * w).sum())(w))
    assert_array_equal(slope(POLARS, np.ones(4)), [1, 0, 1, 0])


def test_a_distribution_pairs_its_parameters_and_its_value_by_position():
    def score(loc, value):
        return dist.MultivariateNormal(loc, np.diag([1.0, 2, 3, 4])).log_prob(value)

    expected = score(np.sort(COLUMNS["x"]), np.array(COLUMNS["z"]))
    assert_allclose(replayed(lambda df: score(df.x.sort_values(), df.z), PANDAS), expected)


def test_rows_that_an_array_picks_are_paired_by_position():
    winner, loser = np.array([0, 1, 2, 3]), np.array([1, 0, 3, 2])
    assert_array_equal(replayed(lambda df, i, j: df.x[i] - df.x[j], PANDAS, winner, loser), [2, -2, -4, 4])


@pytest.mark.parametrize(
    ("function", "args", "by_position"),
    [
        (lambda df: df.mean(), [PANDAS[["x", "z"]]], 15.25),
        (lambda df: df[0], [pd.DataFrame(np.array([[1, 1], [0, 2]]))], [1, 1]),
        (lambda df: 1.0 * len([*df]), [POLARS[["x", "z"]]], 4),
        (lambda a, b: a - b, [PANDAS.x, PANDAS.x[::-1]], [-3, -1, 1, 3]),
        (lambda x, g: x[g], [PANDAS.x, PANDAS.g], [2, 1, 2, 3]),
        (lambda df: df.x[0], [PANDAS], 3),
        (lambda df: df.x[1:] - df.x[:-1], [PANDAS], [-2, 1, 4]),
        (lambda x: x * x, [np.eye(2).view(np.matrix)], np.eye(2)),
    ],
)
def test_what_is_read_by_position_against_the_library_warns_at_the_users_line(function, args, by_position):
    with pytest.warns(RuntimeWarning, match="read as an array") as caught:
        assert_array_equal(replayed(function, *args), by_position)
    assert caught[-1].filename == __file__


def test_two_frames_share_a_program_while_their_labels_agree():
    runs = []
    gap = pg.jit(lambda a, b: (runs.append(1), a.x - b.z)[1])
    for start in range(20):
        df = PANDAS.set_axis(range(start, start + 4))
        assert_array_equal(gap(df, df), df.x - df.z)
    assert len(runs) < 8
    assert_array_equal(gap(df, df[::-1]), df.x - df.z)


def test_xarray_broadcasts_by_name():
    xarray = pytest.importorskip("xarray")
    table = xarray.DataArray(np.arange(9.0).reshape(3, 3), {"a": [1, 2, 3]}, ("a", "b"))
    for function in (lambda t, u: t - u, lambda t, u: t.T - t + t.mean("b"), lambda t, u: t.sel(a=2) * u.sum()):
        for other in (2 * table, table[:, 0], table[0], table[::-1]):
            assert_array_equal(replayed(function, table, other), function(table, other))


def later(dates):
    dates += 5


@pytest.mark.parametrize(
    ("make", "read", "edit"),
    [
        (lambda: np.arange(3).astype("M8[D]"), lambda a: a.astype(float), later),
        (lambda: np.array(["a", "b"]), lambda a: 1.0 * (a == "a"), lambda a: a.fill("a")),
        (lambda: pd.Series(["a", "b"]), lambda a: 1.0 * (a == "a").values, lambda a: a.update({1: "a"})),
        (lambda: PANDAS.copy(), lambda a: a.x * (a.town == "a"), lambda a: a.update({"town": {3: "a"}})),
        (lambda: collections.Counter("ab"), lambda a: 1.0 * a["a"], lambda a: a.update("aa")),
        (lambda: {1, 2}, lambda a: 1.0 * len(a), lambda a: a.add(3)),
        (lambda: types.SimpleNamespace(x=np.ones(2)), lambda a: a.x * 2, lambda a: a.x.fill(3)),
    ],
)
def test_an_argument_that_is_edited_between_calls_is_read_again(make, read, edit):
    jitted, data = pg.jit(read), make()
    for _ in range(5):
        before = np.array(jitted(data))
    edit(data)
    assert not np.array_equal(before, read(data))
    assert_array_equal(jitted(data), read(data))


def test_the_cell_that_made_a_column_text_is_the_one_named():
    with pytest.raises(TypeError, match=r"'pending' at index \[2\]"):
        pg.Tensor(pd.Series(["1.5", None, "pending", "2"]))


def test_arithmetic_on_masked_data_masks_what_numpy_masks():
    y = np.ma.masked_invalid([2.0, np.nan, 0.0, -1.0])
    for function in (np.log, np.sqrt, lambda y: 1 / y, lambda y: y**0.5, np.exp):
        with np.errstate(all="ignore"):
            assert_allclose(replayed(lambda y: function(y).filled(9.0), y), function(y).filled(9.0))  # noqa: B023
