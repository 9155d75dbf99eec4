"""Small posteriors on which `fit` was tuned, each chosen to mislead an approximation in one way.

A name begins with its kind. Those that begin `tail_extreme` have a finite variance that 4,000 exact draws would
usually miss, so a warning is the right answer.
"""

import itertools

import numpy as np
from exact import SUMMED_OUT, Blend, Targets, grid, linear, normal, normal_mixture, plane
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import sample
from probgrad.distributions import Normal

TARGETS = Targets()
target = TARGETS.add


# Curved ridges and products that the data do not identify.


@target
def ridge_banana(rng):
    def model():
        sample("x", Normal(2 * sample("a", Normal(0, 1)) ** 2, 0.1))

    a = grid(-9, 9)
    return model, {"a": stats.norm(), "x": Blend(normal(a, 0, 1), 2 * a**2, 0.1)}


@target
def ridge_product(rng):
    def model():
        sample("y", Normal(sample("a", Normal(0.2, 1)) * sample("b", Normal(0, 2)), 0.1), obs=2.0)

    a = grid(-8, 8)
    evidence, mean, sd = linear(a[:, None, None], np.array([2.0]), [2.0], 0.1)
    score = evidence + normal(a, 0.2, 1)
    return model, {"a": Blend(score, a), "b": Blend(score, mean[:, 0], sd[:, 0])}


@target
def ridge_abundance_and_detection(rng):
    counts = rng.poisson(60, 20)

    def model():
        rate = sample("abundance", dist.Gamma(2, 0.01)) * sample("detection", dist.Beta(2, 2))
        sample("counts", dist.Poisson(rate), obs=counts)

    p = grid(0, 1)
    shape, rate = 2 + counts.sum(), 0.01 + len(counts) * p
    score = stats.beta.logpdf(p, 2, 2) + counts.sum() * np.log(p) - shape * np.log(rate)
    return model, {"detection": Blend(score, p), "abundance": Blend(score, shape / rate, shape**0.5 / rate)}


@target
def ridge_range_to_a_beacon(rng):
    def model():
        east, north = sample("east", Normal(2, 4)), sample("north", Normal(0, 4))
        sample("range", Normal(np.sqrt(east**2 + north**2), 0.1), obs=5.0)

    east, north = plane((-6, 6), (-6, 6))
    score = normal(east, 2, 4) + normal(north, 0, 4) + normal(5, np.hypot(east, north), 0.1)
    return model, {"east": Blend(score, east), "north": Blend(score, north)}


@target
def ridge_saturation_not_reached(rng):
    dose = np.linspace(0.1, 1, 12)
    y = 10 * dose / (6 + dose) + rng.normal(0, 0.05, 12)

    def model():
        top, half = sample("top", Normal(0, 30)), sample("half", dist.HalfNormal(20))
        sample("y", Normal(top * dose / (half + dose), 0.05), obs=y)

    half = grid(0, 150)
    evidence, mean, sd = linear((dose / (half[:, None] + dose))[..., None], y, [30.0], 0.05)
    score = evidence + normal(half, 0, 20)
    return model, {"half": Blend(score, half), "top": Blend(score, mean[:, 0], sd[:, 0])}


# Funnels.


@target
def funnel_neal(rng):
    def model():
        sample("x", Normal(0, np.exp(sample("v", Normal(0, 1.5)) / 2)).expand([9]))

    v = grid(-12, 15)
    return model, {"v": stats.norm(0, 1.5), "x": Blend(normal(v, 0, 1.5), np.zeros((1, 9)), np.exp(v / 2)[:, None])}


def centred_groups(y, errors, scale):
    def model():
        mu, tau = sample("mu", Normal(0, scale)), sample("tau", dist.HalfNormal(scale))
        sample("y", Normal(sample("theta", Normal(mu, tau).expand([len(y)])), errors), obs=y)

    mu, tau = plane((-5 * scale, 5 * scale), (0, 6 * scale), 200)
    m, t = mu[..., None], tau[..., None]
    score = normal(mu, 0, scale) + normal(tau, 0, scale) + normal(y, m, np.hypot(t, errors)).sum(-1)
    pull = t**2 / (t**2 + errors**2)
    theta = Blend(score, m + pull * (y - m), np.sqrt(pull) * errors)
    return model, {"mu": Blend(score, mu), "tau": Blend(score, tau), "theta": theta}


@target
def funnel_eight_schools(rng):
    return centred_groups(np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), 5)


@target
def funnel_twenty_four_groups(rng):
    return centred_groups(rng.normal(1, 1.7, 24), np.ones(24), 1)


@target
def funnel_two_close_readings(rng):
    y = np.array([1.0, 1.02])

    def model():
        sample("y", Normal(sample("mu", Normal(0, 5)), sample("sigma", dist.HalfNormal(2))), obs=y)

    log_sigma = grid(-8, 3)
    sigma = np.exp(log_sigma)
    evidence, mean, sd = linear(np.ones((2, 1)), y, [5.0], sigma)
    score = evidence + normal(sigma, 0, 2) + log_sigma
    return model, {"sigma": Blend(score, sigma), "mu": Blend(score, mean[:, 0], sd[:, 0])}


# Several modes of unequal mass.


@target
def modes_squared(rng):
    def model():
        sample("y", Normal((sample("x", Normal(40, 20)) - 30) ** 2, 5), obs=100.0)

    x = grid(0, 60)
    return model, {"x": Blend(normal(x, 40, 20) + normal(100, (x - 30) ** 2, 5), x)}


@target
def modes_frequency(rng):
    t = rng.uniform(0, 20, 60)
    y = np.sin(9.1 * t) + rng.normal(0, 0.5, 60)

    def model():
        sample("y", Normal(np.sin(sample("frequency", dist.Uniform(0, 10)) * t), 0.5), obs=y)

    frequency = grid(0, 10)
    return model, {"frequency": Blend(normal(y, np.sin(frequency[:, None] * t), 0.5).sum(1), frequency)}


@target
def modes_two_cycles(rng):
    t = np.arange(200.0) - 100
    y = 6 + 1.5 * np.sin(2 * np.pi * t / 11) + 1.4 * np.cos(2 * np.pi * t / 7.3) + rng.normal(0, 1, 200)

    def model():
        angle, b = 2 * np.pi * t / sample("period", dist.Uniform(5, 20)), sample("b", Normal(0, 5).expand([3]))
        sample("y", Normal(b[0] + b[1] * np.sin(angle) + b[2] * np.cos(angle), 1.5), obs=y)

    period = grid(5, 20, 5000)
    angle = 2 * np.pi * t / period[:, None]
    score, mean, sd = linear(np.stack([angle**0, np.sin(angle), np.cos(angle)], -1), y, np.full(3, 5.0), 1.5)
    return model, {"period": Blend(score, period), "b": Blend(score, mean, sd)}


@target
def modes_spike_and_slab(rng):
    sds = np.array([0.001, 2])

    def model():
        sample("y", Normal(sample("x", normal_mixture([0.5, 0.5], np.zeros(2), sds)), 1), obs=1.5)

    score, mean, sd = linear(np.ones((1, 1)), np.array([1.5]), sds[:, None], 1.0)
    return model, {"x": Blend(score, mean[:, 0], sd[:, 0])}


@target
def modes_variable_selection(rng):
    x, sds = rng.normal(size=(30, 4)), np.array([0.01, 1])
    y = x @ [1, 0.4, 0.3, 0] + rng.normal(size=30)

    def model():
        sample("y", Normal(x @ sample("b", normal_mixture([0.5, 0.5], np.zeros(2), sds).expand([4])), 1), obs=y)

    return model, {"b": Blend(*linear(x, y, np.array(list(itertools.product(sds, repeat=4))), 1.0))}


@target
def modes_summed_out_regime(rng):
    chances = np.array([0.4, 0.3, 0.2, 0.1])

    def model():
        regime = sample("regime", dist.Categorical(chances), infer=SUMMED_OUT)
        sample("y", Normal(sample("level", Normal(10.0 * regime, 1)), 20), obs=18.0)

    k = np.arange(4)
    score = np.log(chances) + normal(18, 10 * k, 401**0.5)
    return model, {"regime": Blend(score, k), "level": Blend(score, (4000 * k + 18) / 401, (400 / 401) ** 0.5)}


@target
def modes_three_clusters(rng):
    weights, y = np.array([0.4, 0.35, 0.25]), np.repeat([10.0, 21, 33], [2, 5, 2]) + rng.normal(size=9)

    def model():
        sample("y", normal_mixture(weights, sample("mu", Normal(20, 10).expand([3])), 1.0), obs=y)

    labels = np.array(list(itertools.product(range(3), repeat=9)))
    evidence, mean, sd = linear(np.eye(3)[labels], y - 20, np.full(3, 10.0), 1.0)
    return model, {"mu": Blend(evidence + np.log(weights)[labels].sum(1), mean + 20, sd)}


# Priors far from the origin, or on tiny or huge scales.


@target
def scale_timestamp(rng):
    offsets = 400 + 30 * rng.standard_t(4, 8)

    def model():
        sample("y", dist.StudentT(4, sample("time", Normal(1.7e9, 3600)), 30), obs=1.7e9 + offsets)

    t = grid(-1000, 2000)
    return model, {"time": Blend(normal(t, 0, 3600) + stats.t.logpdf(offsets, 4, t[:, None], 30).sum(1), 1.7e9 + t)}


@target
def scale_picofarads(rng):
    y = 4.7e-12 + 2e-13 * rng.standard_t(3, 6)

    def model():
        sample("y", dist.StudentT(3, sample("c", dist.StudentT(5, 5e-12, 1e-12)), 2e-13), obs=y)

    c = grid(0, 1e-11)
    score = stats.t.logpdf(c, 5, 5e-12, 1e-12) + stats.t.logpdf(y, 3, c[:, None], 2e-13).sum(1)
    return model, {"c": Blend(score, c)}


@target
def scale_spectral_line(rng):
    nm = np.linspace(400, 700, 150)
    y = 3 * np.exp(-0.5 * ((nm - 656) / 4) ** 2) + rng.normal(0, 0.5, 150)

    def model():
        centre, height = sample("centre", Normal(550, 80)), sample("height", Normal(0, 5))
        sample("y", Normal(height * np.exp(-0.5 * ((nm - centre) / 4) ** 2), 0.5), obs=y)

    centre = grid(300, 800, 5000)
    evidence, mean, sd = linear(np.exp(-0.5 * ((nm - centre[:, None]) / 4) ** 2)[..., None], y, [5.0], 0.5)
    score = evidence + normal(centre, 550, 80)
    return model, {"centre": Blend(score, centre), "height": Blend(score, mean[:, 0], sd[:, 0])}


@target
def scale_mixed_units(rng):
    units = np.logspace(-9, 9, 10)

    def model():
        sample("size", dist.Gamma(2, 1 / units))
        sample("place", dist.Logistic(50 * units, units))

    return model, {"size": stats.gamma(2, scale=units), "place": stats.logistic(50 * units, units)}


# Mass at the edge of a support.


@target
def edge_all_or_nothing(rng):
    return lambda: sample("p", dist.Beta(0.02, 0.02)), {"p": stats.beta(0.02, 0.02)}


@target
def edge_no_failures(rng):
    def model():
        sample("passed", dist.Binomial(50, sample("p", dist.Beta(0.15, 0.15))), obs=50)

    return model, {"p": stats.beta(50.15, 0.15)}


@target
def edge_empty_categories(rng):
    counts = np.array([12, 0, 3, 0, 0, 1])

    def model():
        sample("counts", dist.Multinomial(16, sample("p", dist.Dirichlet(np.full(6, 0.2)))), obs=counts)

    return model, {"p": stats.beta(counts + 0.2, 17 - counts)}


@target
def edge_negative_readings(rng):
    y = np.array([-3.0, -1, 0.2, -8, 1])

    def model():
        sample("y", Normal(sample("amount", dist.Exponential(1.0).expand([5])), 0.5), obs=y)

    return model, {"amount": stats.truncnorm((0.25 - y) / 0.5, np.inf, y - 0.25, 0.5)}


# Heavy tails with a finite variance.


@target
def tail_student_in_millions(rng):
    return lambda: sample("x", dist.StudentT(5, 3e7, 2e6)), {"x": stats.t(5, 3e7, 2e6)}


@target
def tail_small_lognormal(rng):
    return lambda: sample("x", dist.LogNormal(-12, 0.8)), {"x": stats.lognorm(0.8, scale=np.exp(-12))}


@target
def tail_contaminated(rng):
    weights, sds = [0.96, 0.04], np.array([1.0, 25])
    return lambda: sample("x", normal_mixture(weights, np.zeros(2), sds)), {"x": Blend(np.log(weights), 0.0, sds)}


@target
def tail_extreme_small_lognormal(rng):
    return lambda: sample("x", dist.LogNormal(-15, 3)), {"x": stats.lognorm(3, scale=np.exp(-15))}


@target
def tail_extreme_small_pareto(rng):
    return lambda: sample("x", dist.Pareto(1e-6, 2.1)), {"x": stats.pareto(2.1, scale=1e-6)}


# Kinks and hard edges.


@target
def kink_upper_bound(rng):
    y = rng.uniform(0, 70, 20)

    def model():
        sample("y", dist.Uniform(0, sample("top", dist.Exponential(0.01))), obs=y)

    top = grid(y.max(), 500)
    return model, {"top": Blend(-20 * np.log(top) - 0.01 * top, top)}


@target
def kink_lasso(rng):
    y = rng.normal(0, 1.5, 12)

    def model():
        for i, each in enumerate(y):
            sample(f"y{i}", Normal(sample(f"b{i}", dist.Laplace(0, 0.3)), 1), obs=each)

    b = grid(-8, 8, 4000)
    return model, {f"b{i}": Blend(normal(each, b, 1) - np.abs(b) / 0.3, b) for i, each in enumerate(y)}


@target
def kink_change_point(rng):
    t = np.arange(100.0)
    y = np.where(t < 83, 0, 1.5) + rng.normal(size=100)

    def model():
        change, jump = sample("change", dist.Uniform(0, 100)), sample("jump", Normal(0, 3))
        sample("y", Normal(np.where(t < change, 0.0, jump), 1), obs=y)

    change = grid(0, 100, 5000)
    score, mean, sd = linear((t >= change[:, None])[..., None], y, [3.0], 1.0)
    return model, {"change": Blend(score, change), "jump": Blend(score, mean[:, 0], sd[:, 0])}


@target
def kink_budget(rng):
    def model():
        a, b = sample("a", Normal(3, 1)), sample("b", Normal(4, 2))
        pg.factor("affordable", np.where(a + b < 4, 0.0, -np.inf))

    total = grid(-15, 4)
    score, sd = normal(total, 7, 5**0.5), 0.8**0.5
    return model, {"a": Blend(score, 3 + 0.2 * (total - 7), sd), "b": Blend(score, 4 + 0.8 * (total - 7), sd)}


@target
def kink_tolerance_band(rng):
    load = np.linspace(0, 4, 6)
    y = 510 + 3 * load + rng.uniform(-2, 2, 6)

    def model():
        length = sample("rest", Normal(500, 20)) + sample("stretch", Normal(0, 5)) * load
        sample("y", dist.Uniform(length - 2, length + 2), obs=y)

    rest, stretch = plane((505, 515), (0, 6))
    inside = (np.abs(y - rest[..., None] - stretch[..., None] * load) < 2).all(-1)
    score = np.where(inside, normal(rest, 500, 20) + normal(stretch, 0, 5), -np.inf)
    return model, {"rest": Blend(score, rest), "stretch": Blend(score, stretch)}


# Easy ones, to count false alarms and cost.


def regression(rng, rows, columns):
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = x @ rng.normal(size=columns) + rng.normal(size=rows)

    def model():
        sample("y", Normal(x @ sample("b", Normal(0, 2).expand([columns])), 1), obs=y)

    return model, {"b": stats.norm(*linear(x, y, np.full(columns, 2.0), 1.0)[1:])}


@target
def easy_regression(rng):
    return regression(rng, 100, 4)


@target
def easy_wide_regression(rng):
    return regression(rng, 300, 30)


@target
def easy_coin(rng):
    return lambda: sample("k", dist.Binomial(40, sample("p", dist.Beta(2, 2))), obs=13), {"p": stats.beta(15, 29)}


@target
def easy_rates(rng):
    counts = rng.poisson(15, 10)

    def model():
        sample("counts", dist.Poisson(sample("rate", dist.Gamma(2, 0.1).expand([10]))), obs=counts)

    return model, {"rate": stats.gamma(2 + counts, scale=1 / 1.1)}


@target
def easy_logistic(rng):
    x = rng.normal(size=80)
    y = 1.0 * (rng.random(80) < special.expit(x - 0.5))

    def model():
        sample("y", dist.Bernoulli(logits=sample("a", Normal(0, 2)) + sample("b", Normal(0, 2)) * x), obs=y)

    a, b = plane((-3, 3), (-2, 5), 120)
    logits = a[..., None] + b[..., None] * x
    score = normal(a, 0, 2) + normal(b, 0, 2) + special.log_expit((2 * y - 1) * logits).sum(-1)
    return model, {"a": Blend(score, a), "b": Blend(score, b)}


@target
def easy_regression_with_unknown_noise(rng):
    x = np.column_stack([np.ones(60), rng.normal(size=(60, 2))])
    y = x @ [3, 1, -2] + rng.normal(0, 1.5, 60)

    def model():
        sample("y", Normal(x @ sample("b", Normal(0, 5).expand([3])), sample("sigma", dist.HalfNormal(3))), obs=y)

    sigma = grid(0.5, 5, 1000)
    evidence, mean, sd = linear(x, y, np.full(3, 5.0), sigma)
    score = evidence + normal(sigma, 0, 3)
    return model, {"sigma": Blend(score, sigma), "b": Blend(score, mean, sd)}


@target
def easy_shares(rng):
    counts = np.array([30, 12, 45, 8, 25])

    def model():
        sample("counts", dist.Multinomial(120, sample("p", dist.Dirichlet(np.ones(5)))), obs=counts)

    return model, {"p": stats.beta(counts + 1, 124 - counts)}


@target
def easy_robust_mean(rng):
    y = 2 + rng.standard_t(4, 40)

    def model():
        sample("y", dist.StudentT(4, sample("mu", Normal(0, 10)), 1), obs=y)

    mu = grid(-2, 6, 2000)
    return model, {"mu": Blend(normal(mu, 0, 10) + stats.t.logpdf(y, 4, mu[:, None]).sum(1), mu)}
