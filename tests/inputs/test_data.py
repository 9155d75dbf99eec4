"""Data as people hold it gives the same fit as clean float arrays, and replays."""

import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.infer import SVI, NonFiniteError, Predictive, Trace_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 2, (12, 2)).astype(float), RNG.integers(0, 2, 12).astype(float)
SHUFFLED = RNG.permutation(12) + 5


def svi_of(model, jit=True):
    return SVI(model, AutoNormal(model), Adam(0.05), Trace_ELBO(), seed=0, jit=jit)


def losses(model, *args, jit=True):
    return svi_of(model, jit).run(6, *args).losses


def whole(x, y):
    w = pg.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Normal(x @ w, 1), obs=y)


def batched(x, y):
    w = pg.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    with pg.plate("rows", len(x), subsample_size=5) as rows:
        pg.sample("y", dist.Normal(pg.subsample(x, 1) @ w, 1), obs=y[rows])


def in_pandas(array):
    return (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index=SHUFFLED)


HOLDERS = {
    "list": np.ndarray.tolist,
    "int": lambda a: a.astype(int),
    "uint8": lambda a: a.astype(np.uint8),
    "bool": lambda a: a.astype(bool),
    "object": lambda a: np.vectorize(Decimal, otypes=[object])(a),
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "strided": lambda a: np.repeat(a[::-1], 2, axis=0)[::-2],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    "unmasked": np.ma.masked_invalid,
    "pandas": in_pandas,
    "Float64": lambda a: in_pandas(a).astype("Float64"),
    "Int64": lambda a: in_pandas(a).astype("Int64"),
    "boolean": lambda a: in_pandas(a).astype("boolean"),
    "category": lambda a: in_pandas(a).astype("category"),
    "mixed": lambda a: in_pandas(a).astype({0: bool} if a.ndim == 2 else int),
    "polars": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame({"a": a[:, 0], "b": a[:, 1] > 0}),
}


@pytest.mark.parametrize("model", [whole, batched])
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_holder_fits_as_clean_arrays_do(holder, model):
    assert_allclose(losses(model, HOLDERS[holder](X), HOLDERS[holder](Y)), losses(model, X, Y), rtol=1e-12)


def test_a_dict_of_columns():
    assert_allclose(losses(lambda d: batched(**d), {"x": X.tolist(), "y": in_pandas(Y)}), losses(batched, X, Y))


def table(library, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"a": rng.normal(size=8), "town": list("pqrpqrpp"), "g": rng.integers(0, 3, 8), "y": rng.normal(size=8)}
    return library.DataFrame(columns)


def by_name(df):
    w, level = pg.sample("w", dist.Normal(np.zeros(2), 1)), pg.sample("level", dist.Normal(np.zeros(3), 1))
    with pg.plate("rows", len(df), subsample_size=4):
        batch = pg.subsample(df, 1)
        pg.sample("y", dist.Normal(batch[["a", "g"]] @ w + level[batch.g], 1), obs=batch["y"].to_numpy())


def by_array(a, g, y):
    w, level = pg.sample("w", dist.Normal(np.zeros(2), 1)), pg.sample("level", dist.Normal(np.zeros(3), 1))
    with pg.plate("rows", len(y), subsample_size=4) as rows:
        pg.sample("y", dist.Normal(a[rows] * w[0] + g[rows] * w[1] + level[g[rows]], 1), obs=y[rows])


@pytest.mark.parametrize("library", [pd, pl])
def test_a_stream_of_frames_shares_one_program(library):
    runs = []
    framed, plain = svi_of(lambda df: (runs.append(1), by_name(df))), svi_of(by_array)
    for seed in range(40):
        df = table(library, seed)
        assert framed.step(df) == pytest.approx(plain.step(*[df[name].to_numpy() for name in "agy"]), rel=1e-10)
    assert len(runs) < 12 and "python:" not in framed.program


PANDAS_CALLS = [
    lambda df: (df.a - df.a.mean()) / df.a.std(),
    lambda df: np.exp(df["a"]).values,
    lambda df: (df.g > 0).astype(int).rank(),
    lambda df: df.town.astype("category").cat.codes,
    lambda df: df.town == "p",
    lambda df: pd.get_dummies(df.town).to_numpy(float)[:, 1],
    lambda df: df.groupby("town").a.transform("mean"),
    lambda df: df.drop(columns="town").values[:, 0] * df.g.nunique(),
    lambda df: df.loc[df.a > -9, "a"],
    lambda df: df[df.town != "z"].a.sort_index(),
    lambda df: df.iloc[::-1, 0],
    lambda df: pd.factorize(df.g)[0] + pd.concat([df.a, df.g], axis=1).values[:, 0],
    lambda df: (own := df.copy(), own.insert(0, "z", own.a * 2), own.z)[-1],
    lambda df: df[[name for name in df.columns if name in "ag"]].sum(axis=1),
]


@pytest.mark.parametrize("feature", PANDAS_CALLS)
def test_library_calls_on_data_follow_the_data(feature):
    def model(x, y):
        pg.sample("y", dist.Normal(pg.sample("w", dist.Normal(0, 1)) * x, 1), obs=y)

    framed, plain = svi_of(lambda df: model(feature(df), df.y)), svi_of(model)
    first = table(pd)
    frames = [first.copy() for _ in range(4)]
    frames += [first.assign(town=list("qqqrrrpq")), first.set_axis(range(8, 0, -1)), table(pd, 1), first]
    for df in frames:
        assert framed.step(df) == pytest.approx(plain.step(np.asarray(feature(df), float), df.y.to_numpy()), rel=1e-10)


def test_a_series_answers_for_itself_and_equal_ones_share_a_program():
    def model(g, y):
        level = pg.sample("level", dist.Normal(0, 1).expand([g.nunique()]))
        pg.sample("y", dist.Normal(level[g.values], 1), obs=y.to_numpy())

    df, svi = table(pd), svi_of(model)
    for _ in range(40):
        svi.step(df["g"], df["y"])
    assert svi.params["level_auto_loc"].shape == (3,) and svi.program


@pytest.mark.parametrize(
    ("y", "seen"),
    [
        (np.array([0, 1, np.nan, np.nan]), "NaN"),
        (pd.Series([0, 1, None, None], dtype="Int64"), "NaN"),
        (pd.Series([True, False, None, None], dtype="boolean"), "NaN"),
        (pl.Series([0, 1, None, None]), "NaN"),
        (np.ma.array([np.nan, 1, np.nan, 0], mask=[1, 0, 0, 0]), "NaN"),
        ([0.0, 1.0, None, 0.0], "None"),
        ([0.0, 1.0, "n/a", "?"], "'n/a'"),
        (pd.Series([0.0, 1.0, "n/a", "?"]), "'n/a'"),
    ],
)
def test_nan_or_text_names_the_site_and_the_first_index(y, seen):
    with pytest.raises((TypeError, ValueError), match=rf"ite 'y'.* {seen} at index \[2\]"):
        losses(whole, X[:4], y)


def test_text_is_refused_as_a_column_of_a_matrix_and_as_a_category():
    with pytest.raises(TypeError, match=r"Column 'town'.*'p' at index \[0\]"):
        losses(whole, table(pd), Y[:8])
    with pytest.raises(TypeError, match=r"site 'y'.*'p' at index \[0\].*integer codes"):
        losses(whole, X[:8], table(pd).town.astype("category"))


def test_nan_in_a_later_batch_is_caught_in_replay():
    svi = svi_of(whole)
    for _ in range(5):
        svi.step(X, Y)
    with pytest.raises(ValueError, match=r"'y' observes NaN at index \[3\]"):
        svi.step(X, np.where(np.arange(12) == 3, np.nan, Y))
    with pytest.raises(NonFiniteError, match=r"site 'y' is nan at index \[3\], because its loc is"):
        svi.step(np.where(np.arange(12)[:, None] == 3, np.nan, X), Y)
    assert svi.num_steps == 5


def with_gaps(seed):
    gaps = np.random.default_rng(seed).random(12) < 0.4
    return np.ma.masked_invalid(np.where(gaps, np.nan, Y)), gaps


def test_batches_whose_masks_differ_share_one_program():
    masked, dropped = svi_of(whole), svi_of(whole, jit=False)
    for seed in range(25):
        y, gaps = with_gaps(seed)
        assert masked.step(X, y) == pytest.approx(dropped.step(X[~gaps], Y[~gaps]), rel=1e-10)
    assert "python:" not in masked.program


def test_a_mask_follows_subsampling_as_an_argument_and_in_a_closure():
    y, gaps = with_gaps(0)

    def model(x, y, keep=True):
        w = pg.sample("w", dist.Normal(0, 1).expand([2]).to_event(1))
        with pg.plate("rows", 12, subsample_size=5), handlers.mask(mask=pg.subsample(keep, 0)):
            pg.sample("y", dist.Normal(pg.subsample(x, 1) @ w, 1), obs=pg.subsample(y, 0))

    expected = losses(model, X, Y, ~gaps)
    assert_allclose(losses(model, X, y), expected)
    assert_allclose(losses(lambda: model(X, y)), expected)
    assert_allclose(losses(batched, X, y), expected)
    assert_allclose(losses(lambda y: model(X, np.log(np.exp(np.stack([y, y])[0].reshape(-1))) * 1.0), y), expected)


def test_masks_within_events_and_on_counts():
    def score(fn, y):
        return float(pg.log_density(lambda y: pg.sample("y", fn, obs=y), (y,), {}, {}))

    partly = np.ma.masked_invalid([[1.0, np.nan], [2.0, 3.0]])
    rows = np.ma.masked_invalid([[np.nan, np.nan], [2.0, 3.0]])
    joint = dist.MultivariateNormal(np.zeros(2), np.eye(2))
    assert_allclose(
        score(dist.Normal(np.zeros(2), 1).to_event(1).expand([2]), partly), stats.norm.logpdf([1, 2, 3]).sum()
    )
    assert_allclose(score(joint, rows), stats.norm.logpdf([2, 3]).sum())
    assert_allclose(score(dist.Categorical(np.array([0.2, 0.8])), np.ma.masked_equal([1, -999], -999)), np.log(0.8))
    with pytest.raises(ValueError, match=r"'y'.*index \[0\].*partly masked"):
        score(joint, partly)


def test_numpy_ma_sees_the_mask():
    y, gaps = with_gaps(0)

    def model(y):
        pg.factor("f", y.mean() + np.std(y) + np.ma.count(y))

    assert_allclose(pg.log_density(model, (y,), {}, {}), Y[~gaps].mean() + Y[~gaps].std() + np.sum(~gaps))


def test_masked_covariates_are_refused():
    with pytest.raises(TypeError, match="filled"):
        losses(whole, np.ma.masked_equal(X, 0), Y)


def test_masked_entries_score_zero_and_are_imputed():
    (y, gaps), draws = with_gaps(0), {"w": np.zeros((500, 2))}
    assert_allclose(log_likelihood(whole, draws, X, y)["y"][0], np.where(gaps, 0, stats.norm.logpdf(Y)))
    predicted = Predictive(whole, draws, seed=0)(X, y)["y"]
    assert_array_equal(predicted[7, ~gaps], Y[~gaps])
    assert predicted[:, gaps].std() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("dtype", "offset"), [("<f8", 0), (">f8", 0), ("<f2", 0), ("<f8", 3), ("u1", 0)])
def test_a_memory_map_is_never_copied(tmp_path, dtype, offset):
    x = np.memmap(tmp_path / "x", dtype, "w+", offset, (1_000_000, 2))
    y = np.memmap(tmp_path / "y", dtype, "w+", offset, 1_000_000)
    x[::2], y[::3] = 1, 2
    expected = losses(batched, np.array(x, float), np.array(y, float))
    losses(batched, x, y)  # imports and caches
    tracemalloc.start()
    try:
        seen, peak = losses(batched, x, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(seen, expected, rtol=1e-6)
    assert peak < 900_000
    assert_allclose(
        losses(whole, x[:70_000], y[:70_000]), losses(whole, x[:70_000].tolist(), y[:70_000].tolist()), 1e-5
    )


def test_no_frame_library_is_imported():
    code = "import sys, probgrad.infer, probgrad.handlers; assert not {'pandas', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_hidden_markov_model_takes_masked_entries_and_nan_for_gaps():
    def walk(y):
        unit = dist.MultivariateNormal(np.zeros(1), np.eye(1))
        pg.sample("y", dist.GaussianHMM(unit, np.eye(1), unit, np.eye(1), unit, duration=3), obs=y)

    y = np.array([[0.5], [np.nan], [-1.0]])
    expected = stats.multivariate_normal(cov=[[3, 2], [2, 5]]).logpdf([0.5, -1.0])
    for gappy in (y, np.ma.masked_equal(np.nan_to_num(y, nan=99), 99)):
        assert_allclose(pg.log_density(walk, (gappy,), {}, {}), expected)
        assert np.isfinite(Predictive(walk, num_samples=2, seed=0)(gappy)["y"]).all()
