"""Rewritten sites, under the handlers and engines that give sites their values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.handlers import LocScaleReparam, ShapeError
from probgrad.infer import Predictive
from probgrad.model.enumeration import Enumeration

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")
NONCENTRE = {"effect": LocScaleReparam(0)}


def grouped(size=3):
    with pg.plate("groups", size), handlers.reparam(config=NONCENTRE):
        pg.deterministic("twice", 2 * pg.sample("effect", dist.Normal(1.0, 2.0)))


@pytest.mark.parametrize("prefix", ["", "a/"])
def test_a_rewritten_site_takes_a_value_under_its_own_name(prefix):
    model = handlers.scope(grouped, "a") if prefix else grouped
    effect = np.array([3.0, 4.0, 5.0])
    want = stats.norm(1, 2).logpdf(effect).sum()
    assert_allclose(pg.log_density(handlers.condition(model, {f"{prefix}effect": effect}), (), {}, {}), want)
    assert_allclose(pg.log_density(model, (), {}, {f"{prefix}effect": effect}), want)
    assert_allclose(Predictive(model, {f"{prefix}effect": effect[None]})()[f"{prefix}twice"], [2 * effect])


def test_a_function_can_observe_a_rewritten_site():
    model = handlers.condition(grouped, condition_fn=lambda site: np.ones(3) if site.name == "effect" else None)
    assert_allclose(pg.log_density(model, (), {}, {}), 3 * stats.norm(1, 2).logpdf(1))


def test_a_value_for_the_new_site_comes_first():
    both = {"effect": np.full(3, 100.0), "effect_decentered": np.ones(3)}
    assert_allclose(pg.log_density(grouped, (), {}, both), 3 * stats.norm.logpdf(1))
    assert_allclose(Predictive(grouped, {name: each[None] for name, each in both.items()})()["twice"], [[6, 6, 6]])


def test_effects_left_over_from_other_groups_do_not_stop_fresh_ones():
    fresh = Predictive(grouped, {"effect": np.zeros((2000, 3))}, seed=0)(5)["effect"]
    assert fresh.shape == (2000, 5)
    assert_allclose([fresh.mean(), fresh.std()], [1, 2], atol=0.06)


@pytest.mark.parametrize("wrap", [np.asarray, pg.Tensor])
def test_each_group_may_have_its_own_centredness(wrap):
    def model():
        with pg.plate("groups", 3):
            return pg.sample("effect", dist.Normal(1.0, 2.0))

    centred, x = np.array([0, 0.5, 1]), np.array([0.3, -0.2, 0.7])
    partly = handlers.reparam(model, {"effect": LocScaleReparam(wrap(centred))})
    values = {"effect_decentered": x}
    assert_allclose(pg.log_density(partly, (), {}, values), stats.norm(centred, 2**centred).logpdf(x).sum())
    assert_allclose(handlers.substitute(partly, values)(), 1 + 2 ** (1 - centred) * (x - centred))
    with pytest.raises(ShapeError, match="centered"):
        handlers.reparam(model, {"effect": LocScaleReparam(wrap(centred[:, None]))})()


def test_a_noncentred_vector_may_depend_on_a_marked_site():
    loc, noise = np.array([[0.0, 1.0], [2.0, -1.0]]), np.arange(6.0).reshape(3, 2) / 5

    def model():
        with pg.plate("rows", 3):
            c = pg.sample("c", dist.Categorical(np.array([0.3, 0.7])), infer={"enumerate": "parallel"})
            with handlers.reparam(config=NONCENTRE):
                effect = pg.sample("effect", dist.Normal(pg.Tensor(loc)[c], 1).to_event(1))
            pg.sample("y", dist.Normal(effect, 1).to_event(1), obs=np.ones((3, 2)))

    values = {"effect_decentered": noise}
    with handlers.trace() as sites, Enumeration(model, (), {}, values) as enumeration, handlers.substitute(values):
        model()
    by_class = stats.norm(loc[:, None] + noise).pdf(1).prod(-1)
    assert_allclose(
        enumeration.log_density(sites), np.log([0.3, 0.7] @ by_class).sum() + stats.norm.logpdf(noise).sum()
    )
