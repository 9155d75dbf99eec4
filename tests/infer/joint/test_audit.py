"""Models that run, but mean something other than they seem to; and their near twins, which must draw no warning."""

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.handlers import LocScaleReparam, ModelWarning
from probgrad.infer.joint.audit import audit_model
from probgrad.infer.joint.latents import find_latents
from probgrad.inputs import wrap_arguments

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")
SEEN = np.array([True, False, True])


def check(model, *args):
    audit_model(model, *wrap_arguments(args, {}))


def simple():
    sigma = pg.sample("sigma", dist.HalfNormal(1))
    pg.sample("height", dist.Normal(pg.param("shift", 0.0), pg.deterministic("double", 2 * sigma)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (handlers.condition(simple, {"hieght": 1.0}), "'hieght'.*Did you mean 'height'"),
        (handlers.condition(simple, {"y": 1.0}), "'y': no site"),
        (handlers.condition(simple, {"double": 1.0}), "deterministic"),
        (handlers.condition(simple, {"shift": 1.0}), "param"),
        (handlers.condition(handlers.scope(simple, "a"), {"height": 1.0}), "'a/height'"),
        (handlers.substitute(simple, {"sigmma": 1.0}), "substitute ignores 'sigmma'"),
        (handlers.block(simple, hide=["sigmma"]), "block ignores 'sigmma'"),
        (handlers.reparam(simple, {"theta": LocScaleReparam(0)}), "reparam ignores 'theta'"),
    ],
)
def test_a_name_that_does_nothing_is_reported(model, message):
    with pytest.warns(ModelWarning, match=message) as caught:
        check(model)
    assert caught[0].filename == __file__


def test_names_may_be_spare_or_spread_over_handlers():
    def looped():
        for name in "ab":
            with handlers.condition({"a": 0.0, "b": 1.0}):
                pg.sample(name, dist.Normal(0, 1))

    check(looped)
    check(handlers.substitute(simple, {"shift": 1.0, "height_q": 0.0, "sigma_auto_loc": 0.0}))
    check(handlers.condition(simple, {"sigma": 1.0, "double": 2.0}))
    check(handlers.scope(handlers.condition(simple, {"height": 1.0}), "a"))


@pytest.mark.parametrize("way", ["plate", "bare", "event", "factor"])
def test_a_table_of_means_is_reported(way):
    def model(x, y):
        fn = dist.Normal(y + x, 1)
        if way in ("bare", "event"):
            return pg.sample("y", fn.to_event(way == "event"), obs=y)
        with pg.plate("rows", 4):
            return pg.factor("y", fn.log_prob(y)) if way == "factor" else pg.sample("y", fn, obs=y)

    check(model, np.zeros(4), np.zeros(4))
    with pytest.warns(ModelWarning, match=r"'y' scores a table of shape \(4, 4\)"):
        check(model, np.zeros((4, 1)), np.zeros(4))


@pytest.mark.parametrize("first", [dist.Normal(0, 1), dist.Bernoulli(0.999), dist.Poisson(3.0)])
def test_what_lies_under_a_mask_must_not_reach_another_site(first):
    def model(x, y):
        with pg.plate("rows", 3):
            pg.sample("y", dist.Normal(pg.sample("x", first, obs=x), 1), obs=y)

    gappy = np.ma.array([1.0, -99.0, 0.0], mask=~SEEN)
    check(model, gappy, gappy)
    with pytest.warns(ModelWarning, match="'y' depends on .* mask of site 'x'"):
        check(model, gappy, np.ones(3))


@pytest.mark.parametrize(("rows_read", "keeps_prior"), [(SEEN, True), (np.ones(3, bool), False)])
def test_masked_latents_keep_their_prior_only_if_nothing_reads_them(rows_read, keeps_prior):
    def model():
        with pg.plate("rows", 3):
            z = pg.sample("z", dist.Gamma(2, 1).mask(SEEN))
            pg.sample("y", dist.Normal(z, 1).mask(rows_read), obs=np.ones(3))

    (latent,), _ = find_latents(model, (), {})
    assert latent.keeps_prior == keeps_prior


def test_too_many_latents_or_plates_are_refused_before_any_work():
    with pytest.raises(ValueError, match=r"'x'.*too many"):
        pg.fit(lambda: pg.sample("x", dist.Normal(0, 1).expand([10**6, 10**6])))
    with pytest.raises(ValueError, match="at most 28 batch axes"):
        pg.plate("deep", 2, dim=-(10**9))


@pytest.mark.parametrize("form", [np.asarray, np.ma.array])
def test_data_that_no_site_observes_are_reported(form):
    def model(x, y, observes):
        with pg.plate("rows", 3):
            z = pg.sample("z", dist.Normal(x, 1))
            pg.sample("y", dist.Normal(z, 1), obs=y if observes else None)

    check(model, np.ones(3), form(np.ones(3)), True)
    check(model, np.ones(3), None, True)
    with pytest.warns(ModelWarning, match="'y' is latent.*obs="):
        check(model, np.ones(3), form(np.ones(3)), False)
