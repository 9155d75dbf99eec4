"""Roles, full shapes and plates of the sites that a fit reports."""

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.infer.joint.flat import BoundModel
from probgrad.infer.results.sites import describe_sites
from probgrad.inputs import wrap_arguments


def described(model, *args):
    bound = BoundModel(model, *wrap_arguments(args, {}))
    return describe_sites(bound, bound.trace(handlers.seed(rng_seed=0)))


def test_an_axis_as_long_as_the_minibatch_is_not_taken_for_its_rows():
    def model(x):
        w = pg.sample("w", dist.Normal(0, 1).expand([4]).to_event(1))
        with pg.plate("rows", len(x), subsample_size=4) as rows:
            z = pg.sample("z", dist.Normal(0, 1))
            pg.deterministic("inside", x[rows] * w)
        pg.deterministic("twice", 2 * w)
        pg.deterministic("outside", (x[rows] * w).T + z)
        pg.deterministic("flat", x[rows].ravel())

    found = {name: info[1:4] for name, info in described(model, np.ones((50, 4))).items()}
    assert found == {
        "w": ((4,), (None,), False),
        "z": ((50,), ("rows",), True),
        "inside": ((50, 4), ("rows", None), True),
        "twice": ((4,), (None,), False),
        "outside": ((4, 50), (None, "rows"), True),
        "flat": ((200,), (None,), True),
    }


def test_rows_are_not_stored_when_the_size_of_the_minibatch_is_written_into_the_model():
    def model(x):
        with pg.plate("rows", len(x), subsample_size=4) as rows:
            pg.deterministic("mean", x[rows].reshape(4) * pg.sample("z", dist.Normal(0, 1)))

    assert described(model, np.ones(50))["mean"].partial


def test_plates_name_the_axes_of_a_deterministic_site_only_where_they_fit_one_way():
    def model():
        with pg.plate("groups", 3):
            for name, shape in {"first": (3, 2), "last": (2, 3), "either": (3, 3)}.items():
                pg.deterministic(name, np.ones(shape))

    plates = [info.plates for info in described(model).values()]
    assert plates == [("groups", None), (None, "groups"), (None, None)]


def test_a_factor_is_told_from_an_observation_which_has_the_shape_that_it_is_scored_in():
    def model():
        with pg.plate("a", 2, dim=-2), pg.plate("b", 3, dim=-1):
            pg.sample("y", dist.Normal(0, 1), obs=np.zeros(3))
        pg.factor("penalty", np.zeros(4))

    found = described(model)
    assert found["y"][:3] == ("observed", (2, 3), ("a", "b")) and found["penalty"][:2] == ("factor", (4,))
