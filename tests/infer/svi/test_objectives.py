"""Each objective's value and gradient, against closed forms and brute-force sums."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.distributions import constraints, transforms
from probgrad.infer import SVI, RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO, init_to_value
from probgrad.infer.autoguide import AutoDelta, AutoMultivariateNormal, AutoNormal
from probgrad.optim import Adam
from probgrad.optim.optimisers import Optimizer

MARK = {"enumerate": "parallel"}
Y = np.array([0.4, -1.1, 2.3])


class Spy(Optimizer):
    """Leaves the parameters alone, and keeps the sum and the sum of squares of their gradients."""

    slots = ("sum", "squares")

    def _update(self, step, size, x, g, total, squares):
        return x, total + g, squares + g * g


class Measured:
    """The losses of many replayed steps at the starting parameters, and the moments of their flat gradients."""

    def __init__(self, model, guide, loss, *args, steps=20_000):
        svi = SVI(model, guide, Spy(0.0), loss, seed=0, jit=True, progress=False)
        self.losses = svi.run(steps, *args).losses
        assert "python:" not in svi.program
        total, squares = svi._current.slots["sum"], svi._current.slots["squares"]
        self.gradient = np.concatenate([total[name] for name in svi.params], None) / steps
        self.variance = np.concatenate([squares[name] for name in svi.params], None) / steps - self.gradient**2

    def agrees_with(self, exact, at):
        """Within 4.5 standard errors of the function `exact` and of its central differences."""
        steps, at = len(self.losses), np.asarray(at, float)
        slopes = [(exact(at + h) - exact(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))]
        assert abs(self.losses.mean() - exact(at)) <= 4.5 * self.losses.std() / steps**0.5 + 1e-9
        assert np.all(np.abs(self.gradient - slopes) <= 4.5 * np.sqrt(np.abs(self.variance) / steps) + 1e-7)


def conjugate(size=None):
    mean = pg.sample("mean", dist.Normal(0.0, 2.0))
    with pg.plate("rows", 3, size):
        pg.sample("y", dist.Normal(mean, 1.0), obs=pg.subsample(Y, 0))


def normal_guide(size=None):
    pg.sample("mean", dist.Normal(pg.param("loc", 0.3), np.exp(pg.param("log_scale", -0.5))))


def conjugate_loss(at):
    loc, scale = at[0], np.exp(at[1])
    expected = stats.norm.logpdf(loc, 0, 2) - scale**2 / 8 + np.sum(stats.norm.logpdf(Y, loc) - scale**2 / 2)
    return -expected - stats.norm.entropy(0, scale)


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize(
    "loss",
    [Trace_ELBO(), Trace_ELBO(3), Trace_ELBO(stick_the_landing=True), TraceMeanField_ELBO(), TraceEnum_ELBO(2)],
)
def test_a_conjugate_model(loss, size):
    Measured(conjugate, normal_guide, loss, size).agrees_with(conjugate_loss, [0.3, -0.5])


def test_a_continuous_site_with_no_pathwise_gradient():
    class Opaque(dist.Normal):
        has_rsample = False

    def guide():
        pg.sample("mean", Opaque(pg.param("loc", 0.3), np.exp(pg.param("log_scale", -0.5))))

    Measured(conjugate, guide, Trace_ELBO()).agrees_with(conjugate_loss, [0.3, -0.5])


# Discrete sites: a global coin, a coin for each row, and variations on what depends on what.


def coins(size, variant):
    top = pg.sample("top", dist.Bernoulli(0.3))
    with pg.plate("rows", 3, size):
        z = pg.sample("z", dist.Bernoulli(0.2 + 0.5 * top))
        pg.sample("y", dist.Normal(2.0 * z - top, 1.0), obs=pg.subsample(Y, 0))
    if variant == "pooled":
        pg.sample("count", dist.Normal(z.sum(), 0.7), obs=1.0)


def coins_guide(size, variant):
    first, logits = pg.param("first", 0.4), pg.param("logits", np.array([0.5, -0.3, 0.1]))
    top = 0 if variant == "top last" else pg.sample("top", dist.Bernoulli(logits=first))
    with pg.plate("rows", 3, size):
        z = pg.sample("z", dist.Bernoulli(logits=pg.subsample(logits, 0) + top))
    if variant == "top last":
        pg.sample("top", dist.Bernoulli(logits=first + 2.0 * z.sum() - 3.0))


def coins_loss(at, variant):
    loss = 0.0
    for top, *z in itertools.product([0, 1], repeat=4):
        z, last = np.array(z), variant == "top last"
        log_q = stats.bernoulli.logpmf(top, special.expit(at[0] + last * (2.0 * z.sum() - 3.0)))
        log_q += stats.bernoulli.logpmf(z, special.expit(at[1:] + top * (not last))).sum()
        log_p = stats.bernoulli.logpmf(top, 0.3) + stats.bernoulli.logpmf(z, 0.2 + 0.5 * top).sum()
        log_p += stats.norm.logpdf(Y, 2.0 * z - top).sum() + (variant == "pooled") * stats.norm.logpdf(1, z.sum(), 0.7)
        loss += np.exp(log_q) * (log_q - log_p)
    return loss


@pytest.mark.parametrize(
    ("loss", "size", "variant"),
    [
        (Trace_ELBO(), None, "plain"),
        (Trace_ELBO(baseline_beta=None), None, "plain"),
        (Trace_ELBO(2), 2, "plain"),
        (Trace_ELBO(), None, "pooled"),
        (Trace_ELBO(), None, "top last"),
        (TraceMeanField_ELBO(), 2, "plain"),
        (TraceMeanField_ELBO(), None, "top last"),
        (TraceEnum_ELBO(), None, "pooled"),
    ],
)
def test_the_score_function_is_unbiased(loss, size, variant):
    measured = Measured(coins, coins_guide, loss, size, variant, steps=40_000)
    measured.agrees_with(lambda at: coins_loss(at, variant), [0.4, 0.5, -0.3, 0.1])


def test_a_rows_noise_does_not_grow_with_the_plate_and_the_baseline_lowers_it():
    def model(y):
        with pg.plate("rows", len(y)):
            pg.sample("y", dist.Normal(pg.sample("z", dist.Bernoulli(0.5)), 1.0), obs=y)

    def guide(y):
        with pg.plate("rows", len(y)):
            pg.sample("z", dist.Bernoulli(logits=pg.param("logits", np.zeros(len(y)))))

    few, many, plain = (
        Measured(model, guide, Trace_ELBO(baseline_beta=beta), np.full(rows, 3.0), steps=4000).variance.mean()
        for rows, beta in [(2, 0.9), (100, 0.9), (100, None)]
    )
    assert many < 1.2 * few
    assert many < plain / 20


def test_baselines_are_not_among_the_parameters():
    svi = SVI(coins, coins_guide, Adam(0.01), Trace_ELBO(), seed=0)
    assert list(svi.run(3, None, "plain").params) == ["first", "logits"]


def test_baselines_are_saved(tmp_path):
    first, resumed = (SVI(coins, coins_guide, Adam(0.05), Trace_ELBO(), seed=seed) for seed in (0, 1))
    first.run(30, 2, "plain")
    first.save(tmp_path / "fit.npz")
    resumed.load(tmp_path / "fit.npz")
    assert np.array_equal(resumed.run(30, 2, "plain").losses, first.run(30, 2, "plain").losses)


def pair():
    a = pg.sample("a", dist.Normal(1.0, 1.0))
    pg.sample("b", dist.Normal(a, 0.5))
    pg.sample("c", dist.LogNormal(0.0, 0.3))


def exact_pair_guide():
    """The prior itself, with `b` conditional on `a`, and `c` by a transform."""
    a = pg.sample("a", dist.Normal(pg.param("loc", 1.0), pg.param("scale", 1.0, constraints.positive)))
    pg.sample("b", dist.Normal(pg.param("slope", 1.0) * a, 0.5))
    base = dist.Normal(pg.param("shift", 0.0), pg.param("spread", 0.3))
    pg.sample("c", dist.TransformedDistribution(base, transforms.ExpTransform()))


def isotropic():
    pg.sample("x", dist.Normal(0.0, 0.1).expand([2]).to_event(1))
    pg.sample("s", dist.LogNormal(0.0, 0.1))


@pytest.mark.parametrize("automatic", [None, AutoNormal, AutoMultivariateNormal])
def test_sticking_the_landing_has_no_noise_at_the_posterior(automatic):
    start = init_to_value(values={"x": 0.0, "s": 1.0})
    model, guide = (isotropic, automatic(isotropic, init_loc_fn=start)) if automatic else (pair, exact_pair_guide)
    stuck = Measured(model, guide, Trace_ELBO(stick_the_landing=True), steps=50)
    assert_allclose([stuck.gradient, stuck.variance], 0.0, atol=1e-12)
    assert Measured(model, guide, Trace_ELBO(), steps=50).variance.max() > 0.1


def test_sticking_the_landing_keeps_the_terms_whose_mean_is_not_zero():
    def model():
        pg.sample("edge", dist.Normal(0.0, 1.0))
        pg.sample("flow", dist.Normal(0.0, 1.0))

    def guide():
        width, stretch = pg.param("width", 1.5), pg.param("stretch", 0.6)
        pg.sample("edge", dist.Uniform(0.0, width))
        noise = pg.sample("noise", dist.Normal(0.0, 1.0), infer={"is_auxiliary": True})
        pg.sample("flow", dist.Delta(stretch * noise, -np.log(stretch)))

    def exact(at):
        return at[0] ** 2 / 6 - np.log(at[0]) + np.log(2 * np.pi) / 2 + (at[1] ** 2 - 1) / 2 - np.log(at[1])

    Measured(model, guide, Trace_ELBO(stick_the_landing=True)).agrees_with(exact, [1.5, 0.6])


@pytest.mark.parametrize("size", [None, 2])
def test_mean_field_divergences_are_exact_under_an_automatic_guide(size):
    def model():
        pg.sample("w", dist.Normal(1.0, 2.0).expand([2]).to_event(1))
        with pg.plate("rows", 4, size):
            pg.sample("z", dist.Normal(1.0, 2.0))

    guide = AutoNormal(model, init_loc_fn=init_to_value(values={"w": 0.0, "z": 0.0}), init_scale=0.5)
    losses = Measured(model, guide, TraceMeanField_ELBO(), steps=20).losses
    assert_allclose(losses, 6 * (np.log(4.0) + (0.25 + 1.0) / 8 - 0.5))


def test_mean_field_is_unbiased_when_the_guide_runs_in_another_order():
    def model():
        pg.sample("b", dist.Normal(pg.sample("a", dist.Normal(0.0, 1.0)), 1.0))

    def guide():
        pg.sample("a", dist.Normal(pg.param("slope", 0.8) * pg.sample("b", dist.Normal(0.0, 1.0)), 1.0))

    measured = Measured(model, guide, TraceMeanField_ELBO())
    measured.agrees_with(lambda at: (at[0] ** 2 + (1 - at[0]) ** 2) / 2, [0.8])


def two_particle_bound(log_weight, at, alpha):
    """By Gauss-Hermite quadrature over both draws."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    z = at[0] + np.exp(at[1]) * nodes
    powers = (1 - alpha) * (log_weight(z) - stats.norm.logpdf(z, at[0], np.exp(at[1])))
    return -weights @ (np.logaddexp.outer(powers, powers) - np.log(2)) @ weights / (2 * np.pi) / (1 - alpha)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.5])
def test_renyi(alpha):
    def log_joint(z):
        return stats.norm.logpdf(z, 0, 2) + stats.norm.logpdf(Y[:, None], z).sum(0)

    measured = Measured(conjugate, normal_guide, RenyiELBO(alpha))
    measured.agrees_with(lambda at: two_particle_bound(log_joint, at, alpha), [0.3, -0.5])


@pytest.mark.parametrize("size", [None, 2])
def test_renyi_bounds_each_row_of_a_plate_that_encloses_every_site(size):
    def model():
        with pg.plate("rows", 3, size):
            pg.sample("y", dist.Normal(pg.sample("mean", dist.Normal(0.0, 2.0)), 1.0), obs=pg.subsample(Y, 0))

    def guide():
        with pg.plate("rows", 3, size):
            normal_guide()

    def exact(at):
        joints = [lambda z, y=y: stats.norm.logpdf(z, 0, 2) + stats.norm.logpdf(y, z) for y in Y]
        return sum(two_particle_bound(each, at, 0.0) for each in joints)

    Measured(model, guide, RenyiELBO()).agrees_with(exact, [0.3, -0.5])


def test_many_importance_weighted_particles_reach_the_evidence():
    evidence = stats.multivariate_normal.logpdf(Y, cov=np.eye(3) + 4.0)
    loss = RenyiELBO(0.0, 50_000).loss({"loc": 0.3, "log_scale": 0.0}, conjugate, normal_guide, rng=0)
    assert_allclose(loss, -evidence, atol=0.02)


def test_loss_takes_no_step_and_follows_its_seed():
    params = {"loc": 1.0, "log_scale": -1.0}
    first, again = (Trace_ELBO(20_000).loss(params, conjugate, normal_guide, rng=1) for _ in range(2))
    assert first == again
    assert_allclose(first, conjugate_loss([1.0, -1.0]), atol=0.03)
    with pytest.raises(ValueError, match="no value for parameter 'log_scale'"):
        Trace_ELBO().loss({"loc": 1.0}, conjugate, normal_guide)


def mixture(size=None):
    locs = pg.sample("locs", dist.Normal(0.0, 2.0).expand([2]).to_event(1))
    with pg.plate("rows", 3, size):
        z = pg.sample("z", dist.Categorical(np.array([0.3, 0.7])), infer=MARK)
        pg.deterministic("centre", locs[z])
        pg.sample("y", dist.Normal(locs[z], 1.0), obs=pg.subsample(Y, 0))


def responsibilities(locs):
    return stats.norm.pdf(Y[:, None], locs) * [0.3, 0.7]


@pytest.mark.parametrize("size", [None, 2])
def test_enumeration_gives_the_marginal_density(size):
    def exact(locs):
        return -np.log(responsibilities(locs).sum(1)).sum() - stats.norm.logpdf(locs, 0, 2).sum()

    guide = AutoDelta(mixture, init_loc_fn=init_to_value(values={"locs": [-1.0, 1.5]}))
    Measured(mixture, guide, TraceEnum_ELBO(), size, steps=5000).agrees_with(exact, [-1.0, 1.5])


def test_the_posterior_of_summed_out_sites_covers_all_rows():
    guide, params = AutoDelta(mixture), {"locs_auto_loc": np.array([-1.0, 1.5])}
    expected = responsibilities(params["locs_auto_loc"])
    expected /= expected.sum(1, keepdims=True)
    assert_allclose(TraceEnum_ELBO().compute_marginals(params, mixture, guide, 2, num_samples=3)["z"], expected)
    draws = guide.sample_posterior(params, sample_shape=(20_000,), rng=0)
    assert_allclose(draws["z"].mean(0), expected[:, 1], atol=0.015)
    assert_allclose(draws["centre"], params["locs_auto_loc"][draws["z"]])


def test_a_drawn_site_may_depend_on_a_summed_out_one():
    def model():
        with pg.plate("rows", 3):
            z = pg.sample("z", dist.Bernoulli(0.7), infer=MARK)
            pg.sample("x", dist.Normal(2.0 * z, 1.0))

    def guide():
        with pg.plate("rows", 3):
            pg.sample("x", dist.Delta(pg.param("x_loc", Y)))

    def exact(x):
        return -np.log(0.3 * stats.norm.pdf(x) + 0.7 * stats.norm.pdf(x, 2.0)).sum()

    Measured(model, guide, TraceEnum_ELBO(max_plate_nesting=2), steps=4).agrees_with(exact, Y)


def test_an_impossible_value_of_a_summed_out_site_is_not_blamed():
    def model():
        z = pg.sample("z", dist.Categorical(np.array([0.0, 0.5, 0.5])), infer=MARK)
        pg.sample("count", dist.Poisson(pg.param("rate", 1.0) + z), obs=-1)

    with pytest.raises(FloatingPointError, match="log density of site 'count' is -inf"):
        SVI(model, lambda: None, Adam(0.1), TraceEnum_ELBO()).step()


def with_loc(body):
    return lambda *args: body(pg.param("loc", 0.0))


def two_sites(loc):
    pg.sample("mean", dist.Normal(loc, 1.0))
    pg.sample("extra", dist.Normal(loc, 1.0))


def local(size=2):
    with pg.plate("rows", 3, size):
        pg.sample("z", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize("loss", [Trace_ELBO(), TraceMeanField_ELBO(), TraceEnum_ELBO(), RenyiELBO()])
@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        (conjugate, lambda loc: None, "guide has no site 'mean', which is latent in the model"),
        (conjugate, two_sites, "guide samples site 'extra', but the model has no latent site called 'extra'"),
        (handlers.condition(conjugate, {"mean": 0.0}), two_sites, "samples site 'mean', but the model observes"),
        (
            conjugate,
            lambda loc: pg.sample("mean", dist.Normal(loc, 1.0).expand([2])),
            r"'mean' has shape \(\) in the model, but \(2,\) in the guide",
        ),
        (conjugate, lambda loc: pg.sample("mean", dist.Bernoulli(logits=loc)), "'mean' has support real in the model"),
        (local, lambda loc: pg.sample("z", dist.Normal(loc, 1.0).expand([2])), "'z' is in the subsampled plate 'rows'"),
    ],
)
def test_a_guide_that_does_not_fit_is_refused_by_name(model, body, message, loss):
    with pytest.raises(ValueError, match=message):
        SVI(model, with_loc(body), Adam(0.1), loss).step()


@pytest.mark.parametrize("seed", range(4))
def test_a_guide_that_leaves_the_support_is_named(seed):
    def model():
        pg.sample("y", dist.Normal(0.0, pg.sample("sigma", dist.HalfNormal(1.0))), obs=0.5)

    guide = with_loc(lambda loc: pg.sample("sigma", dist.Normal(loc + 1.0, 1.0)))
    with pytest.raises((ValueError, FloatingPointError), match=r"'sigma'.*outside its support"):
        SVI(model, guide, Adam(0.001), Trace_ELBO(), seed=seed).run(200)


@pytest.mark.parametrize(
    ("model", "guide", "loss", "args", "message"),
    [
        (
            mixture,
            AutoNormal(mixture),
            Trace_ELBO(),
            (),
            "'z' is marked to be summed out, which needs .*TraceEnum_ELBO",
        ),
        (coins, AutoNormal(coins), Trace_ELBO(), (None, "plain"), "'top' is a discrete latent.*enumerate"),
        (coins, coins_guide, RenyiELBO(), (None, "plain"), "needs a pathwise gradient, which site 'top'"),
        (conjugate, normal_guide, RenyiELBO(), (2,), "cannot subsample plate 'rows'"),
    ],
)
def test_an_objective_that_does_not_fit_is_refused(model, guide, loss, args, message):
    with pytest.raises(ValueError, match=message):
        SVI(model, guide, Adam(0.1), loss).step(*args)
