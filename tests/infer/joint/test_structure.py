"""One posterior in other words has the same structure."""

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.joint.structure import find_structure

SIZE = 100
GROUP = np.random.default_rng(0).integers(SIZE, size=500)
X, Y = np.random.default_rng(1).normal(size=(2, 500))


def vector(name, distribution, size=SIZE):
    return pg.sample(name, distribution.expand([size]).to_event(1))


def flat(tau):
    u = pg.sample("u", dist.ImproperUniform(constraints.real, (), (SIZE,)))
    pg.factor("prior", -np.sum((u / tau) ** 2) / 2 - SIZE * np.log(tau))
    return u[GROUP]


def summed_out(tau):
    with pg.plate("groups", SIZE):
        wide = pg.sample("wide", dist.Bernoulli(probs=0.1), infer={"enumerate": "parallel"})
        return pg.sample("u", dist.Normal(0, tau * (1 + wide)))[GROUP]


WORDINGS = {
    "centred": lambda tau: vector("u", dist.Normal(0, tau))[GROUP],
    "not centred": lambda tau: np.take(tau * vector("u", dist.Normal(0, 1)), GROUP),
    "einsum": lambda tau: np.einsum("rg,g->r", np.eye(SIZE)[GROUP], vector("u", dist.Normal(0, tau))),
    "factor": flat,
    "summed out": summed_out,
}


def structure_of(mean):
    def model():
        pg.sample("y", dist.Normal(mean(), 1).to_event(1), obs=Y)

    joint = Joint(BoundModel(model, (), {}))
    structure = find_structure(joint)
    return structure, structure and sorted({joint.site_of(each).split("[")[0] for each in structure.globals})


@pytest.mark.parametrize("name", WORDINGS)
def test_group_effects_are_separate_however_they_are_written(name):
    structure, globals_ = structure_of(lambda: WORDINGS[name](pg.sample("tau", dist.HalfNormal(1))))
    assert globals_ == ["tau"] and structure.pattern.is_complete and structure.pattern.colours.max() == 0


def test_short_vectors_are_globals_only_if_they_act_as_scales():
    def mean():
        scales = np.exp(vector("log_scales", dist.Normal(0, 1), 3)) * vector("scales", dist.HalfNormal(1), 3)
        effects = scales[0] * vector("z", dist.Normal(0, 1), 4) + vector("drawn", dist.LogNormal(0, scales[1]), 4)
        return effects[GROUP % 4] + X * vector("slopes", dist.Normal(0, 1), 3)[GROUP % 3]

    assert structure_of(mean)[1] == ["log_scales", "scales"]


def test_a_running_total_has_no_sparse_structure():
    assert structure_of(lambda: np.cumsum(vector("steps", dist.Normal(0, 1), 500)))[0] is None
