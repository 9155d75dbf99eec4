"""A file saved by a release opens whole.

Version 0.1 saved the version 1 files here, and 0.2 the others. Never save them again.

Each is compared with its own members as NumPy reads them, and with what the release went on to compute from it.
"""

import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import special, stats

import probgrad as pg
from tests.promises.released_models import TOWNS, X, Y, labelled, new_automatic_svi, new_svi, regression

FOLDER = Path(__file__).parent
NEXT_LOSSES = [2.1086461, 1.6414118, 1.6429474, 2.5035449]  # of the release, resuming from its own file
NEXT_LOSSES_OF_VERSION_2 = [38.7634541, 37.2719875, 27.8818263, 33.6767158]


def members(path):
    """The file's `meta`, and its arrays by name."""
    with np.load(path, allow_pickle=False) as file:
        arrays = {unquote(name).removeprefix("arrays/"): file[name] for name in file if name != "header"}
        return json.loads(file["header"].item())["meta"], arrays


def under(prefix, arrays):
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


@pytest.mark.filterwarnings("ignore:More chains")
@pytest.mark.parametrize("name", ["fit_version_1.npz", "fit_by_hmc_version_1.npz"])
def test_a_version_1_fit_loads_whole_and_survives_saving_again(name, tmp_path):
    meta, arrays = members(FOLDER / name)
    pg.load(FOLDER / name, regression).save(tmp_path / name)
    for fit in (pg.load(FOLDER / name, regression), pg.load(tmp_path / name, regression)):
        assert_equal(fit.sample(), under("draws/", arrays))
        assert_equal(dict(fit.params), under("params/", arrays))
        assert_array_equal(fit.trace, arrays["trace"])
        assert_equal({field: getattr(fit.diagnostics, field) for field in meta["diagnostics"]}, meta["diagnostics"])
        assert dict(fit.to_arviz().posterior["mean"].sizes) == dict(zip(("chain", "draw", "rows"), [*meta["shape"], 6]))
        assert "noise" in str(fit.summary())

        slope, shares = arrays["draws/slope/raw é"][:, None], arrays["draws/shares"][:, None]
        assert_allclose(fit.predict(X)["mean"], slope * X)
        by_component = stats.norm.logpdf(Y[:, None], (slope * X)[..., None] + [0, 2.5], arrays["params/noise"])
        assert_allclose(fit.log_likelihood(X, Y)["y"], special.logsumexp(by_component, axis=-1, b=shares))


def test_a_version_2_fit_loads_whole_and_survives_saving_again(tmp_path):
    meta, arrays = members(FOLDER / "fit_version_2.npz")
    fit = pg.load(FOLDER / "fit_version_2.npz", labelled)
    fit.save(tmp_path / "again.npz")
    meta_again, arrays_again = members(tmp_path / "again.npz")
    assert_equal({key: meta_again[key] for key in meta}, meta)
    assert_equal(arrays_again, arrays)
    assert_equal(fit.sample(), under("draws/", arrays))
    assert "level[Zürich]" in str(fit.summary())
    oslo = meta["labels"]["towns"].index("Oslo")
    assert_allclose(fit.predict(["Oslo"])["mean"][:, 0], arrays["draws/level"][:, oslo])


@pytest.mark.parametrize(
    ("name", "make", "args", "next_losses"),
    [
        ("svi_version_1.npz", new_svi, (), NEXT_LOSSES),
        ("svi_version_2.npz", new_automatic_svi, (TOWNS, Y), NEXT_LOSSES_OF_VERSION_2),
    ],
)
def test_an_svi_loads_whole_and_resumes_as_it_did(name, make, args, next_losses, tmp_path):
    meta, arrays = members(FOLDER / name)
    svi = make(seed=1).load(FOLDER / name)
    assert svi.num_steps == meta["step"] == 30
    assert_equal(svi.params, under("params/", arrays))
    svi.save(tmp_path / "again.npz")
    assert_equal(members(tmp_path / "again.npz")[1], arrays)
    assert_allclose(svi.run(len(next_losses), *args).losses, next_losses, rtol=1e-5)
