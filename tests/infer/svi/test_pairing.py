"""A model and its guide must scale a subsampled site alike."""

from contextlib import ExitStack

import numpy as np
import pytest

from probgrad import handlers, plate, sample
from probgrad.distributions import Normal
from probgrad.infer import Trace_ELBO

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
