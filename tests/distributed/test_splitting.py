"""Which models may have their rows split. No cluster is needed to find out."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad import handlers
from probgrad.distributed import SplitError
from probgrad.distributed.shard import Problem, Shard
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.prediction.splitting import MOST_TRIAL_ROWS, RowArguments, survey
from probgrad.inputs.arguments import wrap_arguments
from probgrad.model.plate import all_rows
from tests.distributed.models import INSEPARABLE, SEPARABLE, SIZE, data, with_mean


def surveyed(model, *args):
    rest, arrays = RowArguments.split(args, {}, lambda leaf: True)
    survey(rest.trial(model, "rows", SIZE, [array[:MOST_TRIAL_ROWS] for array in arrays]), "rows", scaled=True)
    return Problem(model, rest, "rows", SIZE, os.getpid())


@pytest.mark.parametrize("name", SEPARABLE)
def test_shards_add_up_to_the_whole_density(name):
    model, arrays = SEPARABLE[name], data()
    problem = surveyed(model, *arrays)
    whole = Joint(BoundModel(all_rows(model), *wrap_arguments(arrays, {})))
    point = np.random.default_rng(1).normal(0, 0.5, whole.dim)
    shards = [Shard(problem, a, *(each[a:b] for each in arrays)) for a, b in [(0, 3), (3, 4), (4, SIZE)]]
    shards[-1].check_additive(MOST_TRIAL_ROWS)
    replies = [shard.evaluate(point[None], gradients=True) for shard in shards]
    for parts, expected in zip(zip(*replies), pg.value_and_grad(whole.log_density)(point)):
        assert_allclose(sum(parts)[0], expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("name", INSEPARABLE)
def test_what_mixes_rows_is_refused_by_name(name):
    model, message = INSEPARABLE[name]
    with pytest.raises(SplitError, match=message):
        surveyed(model, *data())


def test_a_scale_that_counts_the_rows_is_refused():
    def model(x, g, y):
        with handlers.scale(scale=1 / len(x)):
            SEPARABLE["product"](x, g, y)

    with pytest.raises(SplitError, match="number of rows"):
        surveyed(model, *data())


def test_a_branch_on_many_rows_is_caught_on_a_real_chunk():
    problem = surveyed(with_mean(lambda x, g, w: x @ w if len(x) > 200 else 2 * x @ w), *data())
    with pytest.raises(SplitError, match="rows 0 to 499 does not score the same"):
        Shard(problem, 0, *data()).check_additive(MOST_TRIAL_ROWS)


def test_rows_that_were_not_split_are_pointed_out():
    whole = data()[0]
    with pytest.raises(ValueError, match="closed over or passed whole"):
        surveyed(with_mean(lambda x, g, w: whole @ w), *data())


def test_masked_observations_split_with_their_mask():
    x, g, y = data()
    y = np.ma.masked_where(g == 0, y)
    problem = surveyed(SEPARABLE["product"], x, g, y)
    kept = [each[g > 0] for each in (x, g, y.data)]
    point = np.full((1, 4), 0.3)
    assert_allclose(Shard(problem, 0, x, g, y).evaluate(point, False), Shard(problem, 0, *kept).evaluate(point, False))
