"""sample, param, plate, subsample, factor and log_density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.handlers import ShapeError


def score(model, *args, **values):
    return pg.log_density(model, args, {}, values)


def test_log_density_adds_every_site_and_no_jacobian():
    def model(y):
        sigma = pg.sample("sigma", dist.HalfNormal(2))
        pg.factor("penalty", -pg.deterministic("double", 2 * sigma) * np.ones(2))
        pg.sample("y", dist.Normal(pg.param("mu", 0.0), sigma), obs=y)

    y = np.array([0.5, -1.0])
    expected = stats.halfnorm.logpdf(1.5, scale=2) - 6 + stats.norm.logpdf(y, 0.3, 1.5).sum()
    assert_allclose(score(model, y, sigma=1.5, mu=0.3), expected)
    assert pg.gradcheck(lambda sigma, mu: score(model, y, sigma=sigma, mu=mu), (1.5, 0.3))
    with pytest.raises(ValueError, match="no value for the latent site 'sigma'"):
        score(model, y)
    with pytest.raises(ValueError, match=r"\['sgima'\]"):
        score(model, y, sigma=1.0, sgima=1.0)
    with pytest.raises(ShapeError, match=r"'sigma' has shape \(\).*\(2,\)"):
        score(model, y, sigma=np.ones(2))


@pytest.mark.parametrize("hidden", [np.nan, np.inf, -7.0])
def test_what_is_masked_reaches_neither_value_nor_gradient(hidden):
    def model(family):
        pg.sample("y", family(pg.param("mu", 0.0), 1).mask([True, False, True]), obs=[1, hidden, 3])

    assert_allclose(pg.value_and_grad(lambda mu: score(model, dist.Normal, mu=mu))(0.5), (-5.087877066409345, 3))
    assert_allclose(pg.grad(lambda mu: score(model, dist.LogNormal, mu=mu))(0.5), np.log(3) - 1)


def test_subsampling_scales_the_likelihood_alone_and_nested_plates_multiply():
    def model(columns):
        mu = pg.sample("mu", dist.Normal(0, 1))
        with pg.plate("rows", 10, subsample_size=4), pg.plate("columns", columns, subsample_size=2):
            pg.sample("y", dist.Normal(mu, 1), obs=pg.subsample(np.ones((columns, 10)), 0))

    assert_allclose(score(model, 1, mu=0.0), -15.1083238652514)
    assert_allclose(score(model, 7, mu=0.0), stats.norm.logpdf(0) + 70 * stats.norm.logpdf(1))


@pytest.mark.parametrize(
    ("mean", "observed", "size"),
    [((3,), (3, 1), 3), ((3,), (3, 1), None), ((3, 1), (3,), 3), ((3, 1), (3,), None), ((), (3, 1), 3)],
)
def test_a_column_against_a_flat_array_is_refused(mean, observed, size):
    def model():
        with handlers.scale(scale=1) if size is None else pg.plate("rows", size):
            pg.sample("y", dist.Normal(np.zeros(mean), 1), obs=np.zeros(observed))

    with pytest.raises(ShapeError, match="'y'") as error:
        model()
    assert f"observes shape {observed}" in str(error.value) and f"batch shape {mean}" in str(error.value)


@pytest.mark.parametrize(("mean", "observed"), [((), (3, 1)), ((3,), (4, 3)), ((4, 1), (4, 3)), ((3,), ())])
def test_honest_broadcasting_is_allowed(mean, observed):
    count = np.zeros(np.broadcast_shapes(mean, observed)).size
    total = score(lambda: pg.sample("y", dist.Normal(np.zeros(mean), 1), obs=np.zeros(observed)))
    assert_allclose(total, count * stats.norm.logpdf(0))


def test_plates_take_axes_from_the_right_and_draw_independently():
    with handlers.seed(rng_seed=0), pg.plate("a", 2) as a, pg.plate("b", 3, dim=-3), pg.plate("c", 4):
        x = pg.sample("x", dist.Dirichlet(np.ones(5)))
    assert_array_equal(a, [0, 1])
    assert x.shape == (3, 4, 2, 5) and len(np.unique(x)) == x.size


def test_subsamples_are_uniform_without_replacement_and_subsample_follows_them():
    data, counts = np.arange(24).reshape(2, 6, 2), np.zeros(6)
    with handlers.seed(rng_seed=0):
        for _ in range(300):
            with pg.plate("rows", 6, subsample_size=3) as rows:
                assert_array_equal(pg.subsample(data, 1), data[:, np.asarray(rows)])
            counts[np.asarray(rows)] += 1
    assert counts.sum() == 900 and np.all(np.abs(counts - 150) < 35)


def in_plate(statement, **options):
    with pg.plate("rows", 5, **options):
        statement()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: pg.plate("rows", 2.5), "'rows': size"),
        (lambda: pg.plate("rows", 5, subsample_size=0), "'rows': subsample_size"),
        (lambda: pg.plate("rows", 5, dim=0), "must be negative"),
        (lambda: in_plate(lambda: in_plate(print)), "inside plate 'rows'"),
        (lambda: in_plate(lambda: pg.sample("x", dist.Normal(np.zeros(4), 1))), r"'x'.*\(4,\).*size 5.*to_event"),
        (lambda: in_plate(lambda: pg.sample("x", dist.Normal(np.zeros(5), 1)), subsample_size=2), "probgrad.subsample"),
        (
            lambda: in_plate(lambda: pg.sample("x", dist.Normal(0, 1), np.ones(5)), subsample_size=2),
            "probgrad.subsample",
        ),
        (lambda: in_plate(lambda: pg.subsample(np.ones((5, 2)), 0), subsample_size=2), "event_dim=0"),
        (lambda: [pg.sample("x", dist.Normal(0, 1)) for _ in range(2)], "'x' is used twice"),
        (lambda: [pg.param("x", 1.0), pg.deterministic("x", 1.0)], "'x' is used twice"),
        (lambda: [pg.plate("rows", 2), pg.plate("rows", 3)], "'rows' has size 2 in one place and 3"),
        (lambda: pg.param("x"), "'x' has no value"),
        (lambda: pg.param("x", 1.0, "positive"), "'x' needs a constraint"),
        (lambda: pg.sample("x", stats.norm()), "'x' needs a distribution"),
    ],
)
def test_mistakes_are_located(model, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        handlers.trace(model).get_trace()
