"""A fit on other data than it was fitted to: labels, codes, the order of columns, and a model that has changed."""

import datetime
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.model.groups import groups
from probgrad.model.site import ModelWarning

pytestmark = pytest.mark.filterwarnings("error::probgrad.model.site.ModelWarning")

TOWNS = pd.DataFrame({"town": ["Nice", "Aix", "Metz"] * 4, "y": [20.0, 0.0, 10.0] * 4})


def by_groups(town, y=None):
    spread = pg.sample("spread", dist.LogNormal(3, 0.1))
    towns = groups("towns", town)
    with towns:
        level = pg.sample("level", dist.Normal(0, spread))
    with pg.plate("rows", len(town)):
        pg.sample("y", dist.Normal(pg.deterministic("mean", level[towns.index]), 0.1), obs=y)


@pytest.fixture(scope="module")
def fit():
    return pg.fit(by_groups, TOWNS.town, TOWNS.y, seed=0, num_draws=1000)


DAYS = [datetime.date(2024, 1, day) for day in (3, 1, 3)]
WAITS = [datetime.timedelta(hours=hours) for hours in (3, 1, 3)]


@pytest.mark.parametrize(
    ("labels", "distinct"),
    [
        (["b", "a", "b"], ("a", "b")),
        (np.array([b"b", b"a", b"b"]), ("a", "b")),
        (np.array([7.0, 3.0, 7.0]), (3, 7)),
        ([7, 3, 7], (3, 7)),
        ([("b", 1), ("a", 2), ("b", 1)], ("(a, 2)", "(b, 1)")),
        (np.array(["b", 1, "b"], object), (1, "b")),
        (pd.Series(pd.Categorical(["a", "z", "a"], ["z", "unused", "a"])), ("z", "a")),
        (pd.Series([7, 3, 7], dtype="Int64"), (3, 7)),
        (pl.Series(["b", "a", "b"]), ("a", "b")),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ("a", "b")),
        *[(make(DAYS), ("2024-01-01", "2024-01-03")) for make in (list, pl.Series, pd.to_datetime)],
        *[(make(np.float32([0.2, 0.1, 0.2])), (0.1, 0.2)) for make in (np.array, pl.Series, pd.Series)],
        *[(make(WAITS), ("1:00:00", "3:00:00")) for make in (list, pl.Series, pd.to_timedelta)],
        (np.array([3, 1, 3], "timedelta64[h]"), ("1:00:00", "3:00:00")),
    ],
)
def test_groups_take_labels_of_any_ordinary_type(labels, distinct):
    found = []
    pg.jit(lambda labels: found.append(groups("g", labels)))(labels)
    assert found[0].labels == distinct
    assert_array_equal(found[0].index, [1, 0, 1])
    assert_array_equal(found[0].first_rows, [1, 0])


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None],
        [1.0, None],
        np.array([1, np.nan]),
        pd.Series(["a", None]),
        pl.Series([1, None]),
        np.ma.masked_equal([1, 9], 9),
    ],
)
def test_a_missing_label_is_refused_by_its_row(labels):
    with pytest.raises(ValueError, match="'g': row 1 has no label"):
        pg.jit(lambda labels: groups("g", labels).index)(labels)


def test_labels_reach_the_summary_and_the_file(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    for each in (fit, pg.load(tmp_path / "fit.npz", by_groups)):
        frame = each.summary(["level"]).to_frame()
        assert list(frame.index) == ["level[Aix]", "level[Metz]", "level[Nice]"]
        assert_allclose(frame["mean"], [0, 10, 20], atol=0.02)
        assert "level[Metz]" in str(each.summary())
        assert_array_equal(each.predict(["Nice", "Metz"])["mean"], fit.sample()["level"][:, [2, 1]])


def test_an_unseen_label_gets_one_fresh_effect_for_each_draw(fit):
    mean, draws = fit.predict(pl.Series(["Caen", "Nice", "Caen", "Pau"]), seed=0)["mean"], fit.sample()
    assert_array_equal(mean[:, 1], draws["level"][:, 2])
    assert_array_equal(mean[:, 0], mean[:, 2])
    standardised = mean[:, [0, 3]].T / draws["spread"]
    assert_allclose(np.cov(standardised), np.eye(2), atol=0.15)
    with pytest.warns(ModelWarning, match="'nice ' is taken for a new group"):
        fit.predict(["nice "], num_draws=1)


def test_data_in_the_order_of_the_rows_are_not_observed_by_sorted_group():
    def model(y):
        with groups("schools", ["b", "a"]):
            pg.sample("y", dist.Normal(0, 1), obs=y)

    with pytest.warns(ModelWarning, match="first_rows"):
        model(np.zeros(2))


CODERS = {
    "codes": lambda level, town: level[town.astype("category").cat.codes],
    "factorize": lambda level, town: level[pd.factorize(town, sort=True)[0]],
    "dummies": lambda level, town: pd.get_dummies(town).to_numpy(float) @ level,
}


def by_codes(coder):
    def model(df):
        level = pg.sample("level", dist.Normal(0, 100).expand([3]))
        pg.sample("y", dist.Normal(CODERS[coder](level, df.town), 1), obs=df.y if "y" in df else None)

    return model


@pytest.mark.parametrize("coder", CODERS)
def test_a_label_that_gets_another_groups_code_is_reported(coder, tmp_path):
    pg.fit(by_codes(coder), TOWNS, seed=0, num_draws=10).save(tmp_path / "fit.npz")
    loaded = pg.load(tmp_path / "fit.npz", by_codes(coder))
    loaded.predict(pd.DataFrame({"town": ["Metz", "Nice", "Aix"]}))
    with pytest.warns(ModelWarning, match=r"row 0 of df\['town'\], the label 'Metz'"):
        loaded.predict(pd.DataFrame({"town": ["Metz", "Nice", "Pau"]}))


def test_a_missing_label_that_joins_the_last_group_is_reported():
    with pytest.warns(ModelWarning, match="Row 4 is indexed by -1"):
        pg.fit(by_codes("codes"), TOWNS.assign(town=TOWNS.town.mask(TOWNS.index == 4)), seed=0, num_draws=10)


def linear(x, y=None):
    w = pg.sample("w", dist.Normal(0, 10).expand([2]))
    sigma = pg.sample("sigma", dist.LogNormal(0, 0.1))
    pg.sample("y", dist.Normal(pg.deterministic("mean", x @ w), sigma), obs=y)


X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["age", "dose"])


@pytest.fixture(scope="module")
def regression():
    x, y = X.copy(), 5 * X.age.to_numpy()
    fit = pg.fit(linear, x, y, seed=0, num_draws=50)
    x["age"], y[:] = 0.0, 0.0  # the fit must have kept its own
    return fit


def test_columns_in_another_order_are_put_back(regression):
    for x in (X[["dose", "age"]], pl.DataFrame({"dose": X.dose.to_numpy(), "age": X.age.to_numpy()})):
        assert_allclose(regression.predict(x=x)["mean"], regression.sample()["w"] @ X.to_numpy().T)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_new_column_is_reported_if_it_takes_a_fitted_ones_place(frame):
    def model(df, columns):
        w = pg.sample("w", dist.Normal(0, 1).expand([2]).to_event(1))
        pg.deterministic("mean", (df[list(columns)] if columns else df) @ w)

    fitted, new = frame({"a": [1.0], "b": [2.0], "y": [0.0]}), frame({"a": [1.0], "b": [2.0], "name": [7.0]})
    pg.fit(model, fitted, "ab", seed=0).predict(new, "ab")
    with pytest.warns(ModelWarning, match=r"reads the columns \['name'\] of 'df'"):
        pg.fit(model, fitted[["a", "b"]], "", seed=0).predict(new[["b", "name"]], "")


def test_a_fit_keeps_its_data_through_edits_and_pickling(regression):
    copy = pickle.loads(pickle.dumps(regression))
    assert_allclose(copy.log_likelihood()["y"], regression.log_likelihood(X, 5 * X.age)["y"])


def test_threads_that_share_a_fit_get_their_own_draws(regression):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: regression.predict(X)["y"].tobytes(), range(12)))) == 12


def test_simulate_ignores_the_observations_it_is_given(regression):
    expected = regression.predict(X, seed=0)["y"]
    assert_array_equal(regression.simulate(seed=0)["y"], expected)
    assert_array_equal(regression.simulate(X, np.full(30, np.nan), seed=0)["y"], expected)


def changed(sigma, likelihood=dist.Normal):
    return lambda x: pg.sample("y", likelihood(x @ pg.sample("w", dist.Normal(0, 10).expand([2])), sigma()))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (changed(lambda: pg.deterministic("sigma", pg.sample("s", dist.HalfNormal(1)))), r"'sigma' depends on \['s'\]"),
        (changed(lambda: pg.deterministic("sigma", 1.0)), "'sigma' was a latent site"),
        (changed(lambda: np.exp(pg.sample("sigma", dist.Normal(0, 1)))), "'sigma' was LogNormal, and is now Normal"),
        (changed(lambda: pg.sample("sigma", dist.LogNormal(0, 1)), dist.Cauchy), "'y' was Normal, and is now Cauchy"),
    ],
)
def test_a_loaded_fit_notices_a_changed_model(regression, tmp_path, model, change):
    regression.save(tmp_path / "fit.npz")
    pg.load(tmp_path / "fit.npz", handlers.condition(linear, {"sigma": 1.0})).predict(X)
    with pytest.warns(ModelWarning, match=change):
        pg.load(tmp_path / "fit.npz", model).predict(X)


def test_groups_whose_values_are_mixed_or_lie_outside_the_plate_are_reported():
    def model(town, y, way):
        towns = groups("towns", town)
        with towns if way == "centred" else handlers.Handler():
            level = pg.sample("level", dist.Normal(0, 20).expand([towns.size]))
        pg.sample("y", dist.Normal((level - level.mean())[towns.index], 1), obs=y)

    for way, message in [("centred", "mixes the values of the groups 'towns'"), ("outside", "another group's values")]:
        fit = pg.fit(model, TOWNS.town, TOWNS.y, way, seed=0, num_draws=10)
        fit.predict(["Nice", "Aix", "Metz"], None, way)
        with pytest.warns(ModelWarning, match=message):
            fit.predict(["Nice", "Pau", "Metz"], None, way)


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda level, index, x: (level - level[0])[index], "mixes the values"),
        (lambda level, index, x: np.concatenate([level[:-1], np.zeros(1)])[index], "mixes the values"),
        (lambda level, index, x: level[index] + index, "mixes the values"),
        (lambda level, index, x: level[index] + x / x.max(), "depends on the other rows"),
        (lambda level, index, x: level[index] + np.cumsum(x), None),
    ],
)
def test_fewer_groups_are_reported_if_they_change_what_a_row_reads(effect, message):
    def model(town, x, y=None):
        with groups("towns", town) as towns:
            level = pg.sample("level", dist.Normal(0, 5))
        pg.sample("y", dist.Normal(effect(level, towns.index, x), 1), obs=y)

    x = np.linspace(0.1, 1, 12)
    fit = pg.fit(model, list("aaaabbbbcccc"), x, x, seed=0, num_draws=10)
    with pytest.warns(ModelWarning, match=message) if message else warnings.catch_warnings(action="error"):
        fit.predict(["b", "b"], x[:2])


def test_a_maximum_is_reported_in_a_model_that_counts_its_groups():
    def model(code, x, y=None):
        with pg.plate("towns", int(code.max()) + 1):
            level = pg.sample("level", dist.Normal(0, 5))
        pg.sample("y", dist.Normal(level[code] + x / x.max(), 1), obs=y)

    code, x = np.arange(30) % 5, np.linspace(0.1, 1, 30)
    with pytest.warns(ModelWarning, match="depends on the other rows"):
        pg.fit(model, code, x, x, seed=0, num_draws=10).predict(code[:5], x[:5])
