"""Saving a `Fit`, and loading it again."""

import copy
import dataclasses
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import FileFormatError
from probgrad.infer.archive import read_archive, write_archive
from probgrad.infer.diagnostics.verdict import METHODS, Diagnostics
from probgrad.infer.results import file_format
from tests.infer import known_models as known
from tests.stress.models import _spoil

CASE = known.regression()
X, Y, _ = CASE.args


@pytest.fixture(scope="module")
def fit():
    return pg.fit(known.linear, X, Y, seed=0, num_draws=100)


def test_the_format_has_a_place_for_every_field_and_stage():
    """If this fails, add the new name to file_format.py, under a version that has not been released."""
    saved = [field for added in file_format.DIAGNOSTICS.values() for field in added]
    assert sorted(saved) == sorted(field.name for field in dataclasses.fields(Diagnostics))
    assert {stage for added in file_format.STAGES.values() for stage in added} == set(METHODS)


def test_version_1_gets_the_code_for_heavy_tails(tmp_path):
    saved = read_archive(Path(__file__).with_name("fit_v1.npz"), "Fit", 1)
    saved.meta["diagnostics"] |= {"reliable": False, "reason": "the tails are too heavy for it", "worst_site": "w[2]"}
    write_archive(tmp_path / "fit.npz", "Fit", 1, saved.meta, saved.arrays)
    diagnostics = pg.load(tmp_path / "fit.npz", known.linear).diagnostics
    assert (diagnostics.cause, diagnostics.heavy_tailed) == ("heavy_tails", ("w",))


def test_a_loaded_fit_needs_no_training_data(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = pg.load(tmp_path / "fit.npz", known.linear)
    assert str(loaded.summary()) == str(fit.summary()) and loaded.diagnostics.khat == fit.diagnostics.khat
    assert_array_equal(loaded.sample(9)["w"], fit.sample(9)["w"])
    assert_array_equal(loaded.predict(X[:2])["y"], fit.predict(X[:2])["y"])
    assert_array_equal(loaded.log_likelihood(X, Y)["y"], fit.log_likelihood()["y"])
    with pytest.raises(ValueError, match="needs the training data"):
        loaded.log_likelihood()


def test_version_1_still_loads():
    loaded = pg.load(Path(__file__).with_name("fit_v1.npz"), known.linear)
    mean, sd = CASE.moments["w"]
    assert loaded.diagnostics.reliable and loaded.stage == "importance" and loaded.num_draws == 100
    assert_allclose((loaded.summary()["w"]["mean"] - mean) / sd, 0, atol=0.3)
    assert_allclose(loaded.predict(X)["mean"], loaded.sample()["w"] @ X.T)


@pytest.mark.parametrize(
    "other",
    [
        lambda x: pg.sample("v", dist.Normal(0.0, 1.0)),
        lambda x: pg.sample("w", dist.Normal(0.0, 1.0).expand([3])),
    ],
)
def test_a_fit_of_another_model_is_refused(fit, tmp_path, other):
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(FileFormatError, match=r"fit\.npz.*'w'"):
        pg.load(tmp_path / "fit.npz", other).predict(X)


@pytest.mark.parametrize(
    ("version", "meta", "arrays", "cause"),
    [
        (3, {}, {}, "newer"),
        (2, {"diagnostics": {}}, {}, "damaged"),
        (2, {"stored": ["v"]}, {}, "damaged"),
        (2, {}, {"draws/w": np.zeros(3)}, "damaged"),
    ],
)
def test_a_bad_file_is_refused(fit, tmp_path, version, meta, arrays, cause):
    fit.save(path := tmp_path / "fit.npz")
    saved = read_archive(path, "Fit", 2)
    write_archive(path, "Fit", version, saved.meta | meta, saved.arrays | arrays)
    with pytest.raises(FileFormatError, match=rf"fit\.npz.*{cause}"):
        pg.load(path, known.linear)


def test_a_file_with_two_members_of_one_name_is_refused(tmp_path):
    write_archive(path := tmp_path / "fit.npz", "Fit", 2, {}, {"b": np.zeros(1), "c": np.ones(1)})
    path.write_bytes(path.read_bytes().replace(b"arrays/b.npy", b"arrays/c.npy"))
    with pytest.raises(FileFormatError, match="the same name"):
        read_archive(path, "Fit", 2)


def test_a_read_only_file_is_not_replaced(fit, tmp_path, monkeypatch):
    (path := tmp_path / "fit.npz").write_text("kept")
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write to anything
    with pytest.raises(PermissionError):
        fit.save(path)
    assert path.read_text() == "kept"


def every_entry(frame):
    """A model whose file has labels, columns, codings, coupled groups, pooled rows and a fingerprint."""
    with pg.groups("towns", frame.town) as towns:
        level = pg.sample("level", dist.Normal(0, 1))
    effect = pg.sample("effect", dist.Normal(0, 1).expand([2]).to_event(1))
    mean = (level - level.mean())[towns.index] + effect[np.unique(frame.arm, return_inverse=True)[1]]
    with pg.plate("rows", len(frame)):
        pg.sample("y", dist.Normal(mean + frame.x - frame.x.mean(), 1), obs=frame.y)
    pg.sample("gap", dist.Normal(np.zeros(2), 1), obs=np.ones(2), obs_mask=np.array([True, False]))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_a_spoilt_entry_is_refused_as_damage_or_does_no_harm(tmp_path):
    columns = {"town": list("abcabc"), "arm": list("ppqqpq"), "x": np.arange(6.0), "y": np.ones(6)}
    frame, path = pytest.importorskip("pandas").DataFrame(columns), tmp_path / "fit"
    pg.fit(every_entry, frame, seed=0, num_draws=20).save(path)
    sound = read_archive(path, "Fit", 2)
    assert all(sound.meta[entry] for entry in ("labels", "columns", "codings", "coupled", "pooled"))
    for seed in range(40):
        _, version, meta, arrays = copy.deepcopy(sound)
        _spoil(np.random.default_rng(seed), meta)
        write_archive(path, "Fit", version, meta, arrays)
        with suppress(FileFormatError):
            loaded = pg.load(path, every_entry)
            assert str(loaded.summary()) and loaded.sample(2).keys() <= sound.meta["sites"].keys()
            assert loaded.predict(frame[:5], num_draws=2)["y"].shape == (2, 5)
            loaded.save(path)
