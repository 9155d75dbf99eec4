"""The statements and handlers that scripts bring from NumPyro and Pyro."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.infer import Predictive
from probgrad.infer.joint import BoundModel, Joint

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")
X, Y = np.array([0.5, np.nan, -1.0]), np.array([1.0, 3.0, -2.0])


def test_obs_mask_infers_the_gaps():
    def model(x, y):
        with pg.plate("rows", len(x)):
            pg.sample("y", dist.Normal(2 * pg.sample("x", dist.Normal(0, 1), obs=x, obs_mask=~np.isnan(x)), 1), obs=y)

    assert list(handlers.trace(model).get_trace(X, Y)) == ["rows", "x_observed", "x_unobserved", "x", "y"]
    want = stats.norm.logpdf([0.5, 0.7, -1]).sum() + stats.norm([1, 1.4, -2]).logpdf(Y).sum()
    assert_allclose(pg.log_density(model, (X, Y), {}, {"x_unobserved": np.full(3, 0.7)}), want)
    fit = pg.fit(model, X, Y, seed=0)
    assert_allclose(fit.predict(np.array([np.nan, 1.0]), None)["x"].std(0), [1, 0], atol=0.04)
    x = fit.sample()["x"]
    assert_allclose([x.mean(0), x.std(0)], [[0.5, 1.2, -1], [0, 0.2**0.5, 0]], atol=0.03)


@pytest.mark.parametrize(
    "fn", [dist.Gamma(2.0, 3.0), dist.Dirichlet(np.ones(3)), dist.HalfNormal(1).expand([2]).to_event()]
)
def test_the_padding_of_obs_mask_is_a_standard_normal(fn):
    value = fn.sample(rng=0)
    joint = Joint(BoundModel(lambda: pg.sample("x", fn, obs=value, obs_mask=np.array(True)), (), {}))
    point = np.linspace(0.3, 1, joint.dim)
    assert_allclose(joint.log_density(pg.Tensor(point)), fn.log_prob(value) + stats.norm.logpdf(point).sum())


def test_obs_mask_bridges_a_gap_in_an_autoregression():
    def model(y):
        def step(last, y):
            return pg.sample("y", dist.Normal(last, 1), obs=y, obs_mask=~np.isnan(y)), None

        pg.scan(step, 0.0, y)

    gap = pg.fit(model, X, seed=0).sample()["y"][:, 1]
    assert_allclose([gap.mean(), gap.var()], [-0.25, 0.5], atol=0.04)


def test_config_enumerate_sums_out_discrete_gaps():
    @handlers.config_enumerate
    def model():
        with pg.plate("rows", 3):
            z = pg.sample("z", dist.Bernoulli(0.3), obs=np.array([1, -9, 0]), obs_mask=~np.isnan(X))
            pg.sample("y", dist.Normal(2 * z, 1), obs=Y)

    each = np.array([0.7, 0.3]) * stats.norm([0, 2]).pdf(Y[:, None])
    want = np.log(each[0, 1] * each[1].sum() * each[2, 0])
    assert_allclose(Joint(BoundModel(model, (), {})).log_density(pg.Tensor(np.zeros(0))), want)


def chain(y=None):
    x = pg.sample("x", dist.Normal(0, 1))
    pg.sample("y", dist.Normal(x, 0.1), obs=y)


def test_do_sets_what_the_children_see_and_leaves_the_site_itself():
    draws = Predictive(handlers.do(chain, {"x": 5.0}), num_samples=2000, seed=0)()
    assert_allclose([draws["x"].mean(), draws["x"].std(), draws["y"].mean()], [0, 1, 5], atol=0.07)
    both = handlers.condition(handlers.do(chain, {"x": 5.0}), {"x": 1.0})
    assert_allclose(pg.log_density(both, (5.1,), {}, {}), stats.norm.logpdf(1) + stats.norm(5, 0.1).logpdf(5.1))


def test_uncondition_draws_as_many_rows_as_the_data_have():
    y = Predictive(handlers.uncondition(chain), {"x": np.full(500, 2.0)}, seed=0)(X)["y"]
    assert y.shape == (500, 3)
    assert_allclose(np.cov(y.T), 0.01 * np.eye(3), atol=0.002)


def test_plate_stack_and_the_names_of_a_parameters_start():
    with handlers.trace() as sites, pg.plate_stack("grid", [2, 3], rightmost_dim=-2):
        assert pg.sample("x", dist.Normal(pg.param("a", init_value=1.0), pg.param("b", init_tensor=2.0))).shape == (
            2,
            3,
            1,
        )
    assert [(frame.name, frame.size) for frame in sites["x"].cond_indep_stack] == [("grid_1", 2), ("grid_0", 3)]
    with pytest.raises(TypeError, match="only one"):
        pg.param("a", 1.0, init_value=1.0)


def test_vindex_agrees_with_a_loop():
    x, i, j = np.arange(120.0).reshape(2, 3, 4, 5), np.array([[2], [0], [1]]), np.array([4, 1])
    batched, plain = pg.Vindex(x)[..., i, 1:, j], pg.Vindex(x)[1, i, :, j]
    for a, b in itertools.product(range(3), range(2)):
        assert_array_equal(batched[a, b], x[b, i[a, 0], 1:, j[b]])
        assert_array_equal(plain[a, b], x[1, i[a, 0], :, j[b]])
    assert_array_equal(pg.Vindex(x)[1], x[1])
    with pytest.raises(IndexError, match="leading"):
        pg.Vindex(x)[i, ..., j]
