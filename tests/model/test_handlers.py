import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.distributions import transforms
from probgrad.infer import SVI, Predictive, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.infer.reparam import LocScaleReparam, TransformReparam
from probgrad.optim import Adam

Y = np.array([0.5, -1.0, 2.0])


def model(y=Y):
    mu = pg.sample("mu", dist.Normal(0, 1))
    with pg.plate("rows", 3):
        pg.sample("y", dist.Normal(mu, 1), obs=y)
    return mu


def sites_of(fn):
    return handlers.trace(fn).get_trace()


def test_a_handler_is_a_wrapper_a_context_and_a_decorator():
    with handlers.substitute({"mu": 2.0}):
        inside = model()
    assert inside == handlers.substitute(model, {"mu": 2.0})() == handlers.substitute(data={"mu": 2.0})(model)() == 2


def test_condition_observes_and_substitute_does_not():
    assert sites_of(handlers.condition(model, {"mu": 2.0}))["mu"].is_observed
    assert not sites_of(handlers.substitute(model, {"mu": 2.0}))["mu"]["is_observed"]


def test_replay_and_block():
    first = sites_of(model)
    assert handlers.replay(model, first)() == first["mu"].value
    assert list(sites_of(handlers.block(model, hide=["mu"]))) == ["rows", "y"]
    assert list(sites_of(handlers.block(model, expose=["mu"]))) == ["mu"]
    assert not sites_of(handlers.block(model))


def test_an_integer_seed_restarts_and_a_generator_carries_on():
    seeded, carrying = handlers.seed(model, 3), handlers.seed(model, np.random.default_rng(3))
    assert seeded() == seeded() == carrying() != carrying()


def test_one_seed_handler_serves_threads_that_leave_in_any_order():
    shared, inside, left = handlers.seed(rng_seed=3), [threading.Event(), threading.Event()], threading.Event()

    def work(turn):
        assert turn == 0 or inside[0].wait(10)
        with shared:
            inside[turn].set()
            assert (left if turn else inside[1]).wait(10)
            value = model()
        left.set()
        return float(value)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [float(handlers.seed(model, 3)())] * 2


def test_an_error_leaves_no_handler_behind():
    with pytest.raises(ZeroDivisionError), handlers.substitute({"mu": 2.0}), pg.plate("rows", 3):
        raise ZeroDivisionError
    assert model().shape == () and model() != 2


def test_scale_and_mask():
    def weighted(weights, keep):
        with handlers.scale(scale=2), handlers.scale(scale=weights), handlers.mask(mask=keep):
            pg.sample("y", dist.Normal(0, 1), obs=Y)

    def score(*args):
        return pg.log_density(weighted, args, {}, {})

    terms = stats.norm.logpdf(Y)
    assert_allclose(score(0.25, True), terms.sum() / 2)
    assert_allclose(score([1, 5, 3], [True, False, True]), 2 * terms[0] + 6 * terms[2])
    assert score(1, False) == 0
    for args, message in [
        ((-1, True), "non-negative"),
        ((1, Y), "booleans"),
        ((np.ones((3, 1)), True), r"'y'.*\(3,\).*scale has shape \(3, 1\)"),
        ((1, np.ones((3, 1), bool)), r"'y'.*\(3,\).*mask has shape \(3, 1\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            score(*args)


def test_an_annealing_weight_replays():
    def annealed(weight):
        with handlers.scale(scale=weight):
            pg.factor("square", -(pg.param("x", 3.0) ** 2))

    svi = SVI(annealed, lambda weight: None, Adam(0.0), Trace_ELBO(), jit=True)
    weights = np.linspace(0, 1, 30).tolist()
    assert_allclose([svi.step(weight) for weight in weights], 9 * np.array(weights))


def test_scope_renames_sites_and_plates_for_guides_too():
    def local():
        with pg.plate("rows", 6, subsample_size=2):
            pg.sample("z", dist.Normal(0, 1))

    def twice():
        handlers.scope(local, "a")()
        with handlers.scope(prefix="b"), handlers.scope(prefix="c", divider="."):
            local()

    assert list(sites_of(twice)) == ["a/rows", "a/z", "b/c.rows", "b/c.z"]
    assert SVI(twice, AutoNormal(twice), Adam(0.1), Trace_ELBO(), jit=True).run(4).params["b/c.z_auto_loc"].shape == (
        6,
    )


@pytest.mark.parametrize("centered", [0, 0.3, 1, None])
@pytest.mark.parametrize("event", [False, True])
def test_non_centring_changes_the_density_only_by_its_jacobian(centered, event):
    loc, scale, z = np.array([1.0, -2.0]), 3.0, np.array([0.2, 0.7])

    def original():
        fn = dist.StudentT(4, loc, scale)
        with handlers.scale(scale=2), handlers.scope(prefix="s"), pg.plate("rows", 1 if event else 2):
            return pg.sample("x", fn.to_event(1) if event else fn)

    rewritten = handlers.reparam(original, {"s/x": LocScaleReparam(centered)})
    values, c = {"s/x_decentered": z[None] if event else z}, 0.5 if centered is None else centered
    x = loc + scale ** (1 - c) * (z - c * loc)
    sites = sites_of(handlers.substitute(rewritten, values))
    assert sites["s/x"].type == "deterministic"
    assert_allclose(sites["s/x"].value.ravel(), x)
    expected = 2 * (stats.t.logpdf(x, 4, loc, scale) + (1 - c) * np.log(scale)).sum()
    assert_allclose(pg.log_density(rewritten, (), {}, values), expected)


def test_non_centring_makes_a_funnel_exact_under_a_mean_field_guide():
    def funnel():
        log_scale = pg.sample("log_scale", dist.Normal(0, 1.5))
        with pg.plate("rows", 4), handlers.reparam(config={"x": LocScaleReparam(0)}):
            pg.sample("x", dist.Normal(0, np.exp(log_scale)))

    svi = SVI(funnel, AutoNormal(funnel), Adam(0.01), Trace_ELBO(8), seed=0, jit=True)
    assert_allclose(svi.run(2500).params["log_scale_auto_scale"], 1.5, rtol=0.1)
    draws = Predictive(funnel, guide=svi.guide, params=svi.params, num_samples=5)()
    assert list(draws) == ["x"] and draws["x"].shape == (5, 4)


def test_transform_reparam_and_refusals():
    def positive():
        return pg.sample("x", dist.TransformedDistribution(dist.Normal(0, 1), transforms.ExpTransform()).expand([2]))

    rewritten = handlers.reparam(positive, {"x": TransformReparam()})
    assert_array_equal(handlers.substitute(rewritten, {"x_base": np.zeros(2)})(), [1, 1])
    with pytest.raises(ValueError, match="site 'x'"):
        handlers.reparam(lambda: pg.sample("x", dist.LogNormal(0, 1)), {"x": LocScaleReparam(0)})()


def test_the_table_of_shapes():
    assert handlers.format_shapes(model, Y).splitlines() == [
        "site  kind      distribution  batch  event  value  plates",
        "mu    latent    Normal        ()     ()     ()",
        "y     observed  Normal        (3,)   ()     (3,)   rows (3)",
    ]


@pytest.mark.parametrize("wrong", [LocScaleReparam, 0])
def test_reparam_names_the_site_whose_entry_is_no_reparameteriser(wrong):
    with pytest.raises(TypeError, match="'mu' needs a reparameteriser"):
        handlers.reparam(model, config={"mu": wrong})()


@handlers.scope(prefix="a")
@handlers.condition(data={"x": 2.0})
def decorated():
    pg.param("p", 1.0)
    return pg.sample("x", dist.Normal(0, 1))


def test_a_decorated_model_can_be_pickled():
    for _ in range(2):
        copy = pickle.loads(pickle.dumps(decorated))
        assert handlers.trace(copy).get_trace()["a/x"].value == 2.0


@pytest.mark.parametrize(
    ("lists", "left"),
    [((["param"],), "a/p"), ((["a/x"],), "a/x"), ((None, ["a/x"]), "a/x"), ((None, ["param"]), "a/p")],
)
def test_block_takes_its_lists_in_either_order(lists, left):
    assert list(handlers.trace(handlers.block(decorated, None, None, *lists)).get_trace()) == [left]


def test_a_site_can_be_used_as_a_dict():
    site = handlers.trace(decorated).get_trace()["a/x"]
    site["value"] = 3.0
    assert (site.get("value"), site.get("mask", 7), "fn" in site) == (3.0, 7, True)


@pytest.mark.parametrize(("weights", "want"), [(np.array([2.0, 0.0]), -2.0), (0.0, 0.0), (pg.Tensor(0.0), 0.0)])
def test_a_weight_of_zero_leaves_out_an_impossible_row(weights, want):
    def score(rate):
        model = handlers.scale(lambda: pg.sample("wait", dist.Exponential(rate), obs=np.array([1.0, -1.0])), weights)
        return pg.log_density(model, (), {}, {})

    assert pg.value_and_grad(score)(1.0) == (want, 0.0)


def test_a_site_in_another_thread_is_refused():
    def spread_out():
        mu = pg.sample("mu", dist.Normal(0, 5))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: pg.sample("y", dist.Normal(mu, 1), obs=3.0)).result()

    with pytest.raises(ValueError, match="'y' is declared in another thread"):
        pg.fit(spread_out, seed=0)


def test_block_warns_of_a_type_that_no_site_has():
    with pytest.warns(handlers.ModelWarning, match=r"block ignores \['observe'\]"):
        handlers.block(hide_types=["observe"])
