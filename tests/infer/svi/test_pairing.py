"""A model and its guide must scale a subsampled site alike."""

from contextlib import ExitStack

import numpy as np
import pytest

from probgrad import handlers, param, plate, sample
from probgrad.distributions import Normal
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

PLATES = {"rows": (100, 10, -1), "columns": (20, 2, -2)}


def standard_normals(*plates, scale=1.0):
    def run():
        with ExitStack() as stack:
            for name in plates:
                stack.enter_context(plate(name, *PLATES[name]))
            sample("z", Normal(np.zeros((2, 10)), 1.0))

    return handlers.scale(run, scale)


@pytest.mark.parametrize(
    ("in_model", "in_guide", "message"),
    [
        (["rows"], [], "'rows' in the model, but not in the guide"),
        (["rows", "columns"], ["rows"], "'columns' in the model, but not in the guide"),
        ([], ["rows"], "'rows' in the guide, but not in the model"),
    ],
)
def test_a_subsampled_plate_on_one_side_only_is_refused(in_model, in_guide, message):
    with pytest.raises(ValueError, match=message):
        Trace_ELBO().loss({}, standard_normals(*in_model, scale=0.5), standard_normals(*in_guide, scale=0.5), rng=0)


def test_a_guide_may_scale_by_hand_as_the_plate_would():
    loss = Trace_ELBO().loss({}, standard_normals("rows"), standard_normals(scale=10.0), rng=0)
    assert loss == pytest.approx(0.0, abs=1e-10)


def test_scales_may_differ_in_the_same_plates():
    model, guide = standard_normals("rows", scale=2.0), standard_normals("rows")
    z = handlers.trace(handlers.seed(guide, 0)).get_trace()["z"].value.numpy()
    assert Trace_ELBO().loss({}, model, guide, rng=0) == pytest.approx(5 * np.sum(z**2 + np.log(2 * np.pi)))


def by_row(y, rows=None):
    with plate("rows", len(y), 2) as chosen:
        sample("y", Normal(sample("z", Normal(0.0, 1.0)), 1.0), obs=y[chosen])


def on_rows(function):
    def chosen(y, rows):
        with handlers.substitute(data={"rows": rows}):
            function(y)

    return chosen


def by_hand(y, rows=None):
    with plate("rows", len(y), 2):
        sample("z", Normal(param("loc", np.zeros(len(y)), event_dim=0), 0.5**0.5))


def test_a_model_that_is_handed_other_rows_than_its_guide_is_reported():
    arguments = np.arange(50.0), np.array([3, 7])
    with pytest.warns(handlers.ModelWarning, match="'rows' has other rows in the model than in the guide"):
        Trace_ELBO().loss({}, on_rows(by_row), by_hand, *arguments, rng=0)
    with pytest.raises(ValueError, match="chooses the rows of site 'z' itself"):
        AutoNormal(on_rows(by_row))(*arguments)


@pytest.mark.parametrize("model", [by_row, on_rows(by_row)])
@pytest.mark.parametrize("automatic", [False, True])
def test_rows_that_are_handed_to_the_guide_are_the_models_too(model, automatic):
    y, guide = np.arange(4.0), AutoNormal(by_row) if automatic else by_hand
    guide(y)
    svi = SVI(model, on_rows(guide), Adam(0.01), Trace_ELBO(), seed=0)
    for rows in ([0, 3], [2, 1]) * 8:
        svi.run(100, y, np.array(rows))
    assert svi.params["z_auto_loc" if automatic else "loc"] == pytest.approx(y / 2, abs=0.25)
