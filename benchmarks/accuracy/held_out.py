"""Twenty more targets of the same kinds, written after `fit` was tuned. Do not tune on them."""

import numpy as np
from exact import SUMMED_OUT, Blend, Targets, grid, linear, normal, normal_mixture, plane
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import sample
from probgrad.distributions import Normal

TARGETS = Targets()
target = TARGETS.add


@target
def ridge_ratio(rng):
    def model():
        sample("y", Normal(sample("top", Normal(1, 2)) / sample("bottom", dist.LogNormal(0, 0.7)), 0.05), obs=1.5)

    log_bottom = grid(-5, 4)
    bottom = np.exp(log_bottom)
    evidence, mean, sd = linear(1 / bottom[:, None, None], 1.5 - 1 / bottom[:, None], [2.0], 0.05)
    score = evidence + normal(log_bottom, 0, 0.7)
    return model, {"bottom": Blend(score, bottom), "top": Blend(score, 1 + mean[:, 0], sd[:, 0])}


@target
def ridge_wave(rng):
    def model():
        sample("x", Normal(3 * np.sin(2 * sample("a", Normal(0, 2))), 0.08))

    a = grid(-14, 14)
    return model, {"a": stats.norm(0, 2), "x": Blend(normal(a, 0, 2), 3 * np.sin(2 * a), 0.08)}


@target
def ridge_slow_decay(rng):
    t = np.linspace(0, 1, 10)
    y = 2 + 5 * np.exp(-0.3 * t) + rng.normal(0, 0.03, 10)

    def model():
        b, rate = sample("b", Normal(0, 10).expand([2])), sample("rate", dist.Exponential(1.0))
        sample("y", Normal(b[0] + b[1] * np.exp(-rate * t), 0.03), obs=y)

    rate = grid(0, 4, 8000)
    decay = np.exp(-rate[:, None] * t)
    evidence, mean, sd = linear(np.stack([decay**0, decay], -1), y, np.full(2, 10.0), 0.03)
    return model, {"rate": Blend(evidence - rate, rate), "b": Blend(evidence - rate, mean, sd)}


@target
def funnel_shrunk_regression(rng):
    x = rng.normal(size=(15, 6))
    y = x @ np.full(6, 0.15) + rng.normal(size=15)

    def model():
        b = sample("b", Normal(0, sample("tau", dist.Exponential(1.0))).expand([6]))
        sample("y", Normal(x @ b, 1), obs=y)

    tau = grid(0, 6, 4000)
    evidence, mean, sd = linear(x, y, tau[:, None] * np.ones(6), 1.0)
    return model, {"tau": Blend(evidence - tau, tau), "b": Blend(evidence - tau, mean, sd)}


@target
def funnel_random_walk(rng):
    y = rng.normal(size=12) + np.linspace(0, 1.5, 12)

    def model():
        step, level = sample("step", dist.HalfNormal(1)), 0.0
        for i, each in enumerate(y):
            level = sample(f"level{i}", Normal(level, step))
            sample(f"y{i}", Normal(level, 1), obs=each)

    step = grid(0, 5, 2000)
    evidence, mean, sd = linear(np.tri(12), y, step[:, None] * np.ones(12), 1.0)
    score = evidence + normal(step, 0, 1)
    return model, {"step": Blend(score, step), "level0": Blend(score, mean[:, 0], sd[:, 0])}


@target
def modes_cauchy_location(rng):
    y = np.array([-40.0, -39, 12, 13.5, 70])

    def model():
        sample("y", dist.Cauchy(sample("mu", Normal(0, 50)), 0.5), obs=y)

    mu = grid(-200, 200, 100_000)
    return model, {"mu": Blend(normal(mu, 0, 50) + stats.cauchy.logpdf(y, mu[:, None], 0.5).sum(1), mu)}


@target
def modes_two_beacons(rng):
    def model():
        east, north = sample("east", Normal(0, 10)), sample("north", Normal(4, 8))
        sample("first", Normal(np.hypot(east + 5, north), 0.15), obs=10.0)
        sample("second", Normal(np.hypot(east - 5, north), 0.15), obs=12.0)

    east, north = plane((-4, 0), (-12, 12), 900)
    score = normal(10, np.hypot(east + 5, north), 0.15) + normal(12, np.hypot(east - 5, north), 0.15)
    score += normal(east, 0, 10) + normal(north, 4, 8)
    return model, {"east": Blend(score, east), "north": Blend(score, north)}


@target
def modes_aliased_speed(rng):
    t = np.array([1.0, 2, 3, 4.02])
    y = np.cos(2.2 * t) + rng.normal(0, 0.1, 4)

    def model():
        sample("y", Normal(np.cos(sample("speed", dist.Gamma(2, 0.15)) * t), 0.1), obs=y)

    speed = grid(0, 120, 200_000)
    score = np.log(speed) - 0.15 * speed + normal(y, np.cos(speed[:, None] * t), 0.1).sum(1)
    return model, {"speed": Blend(score, speed)}


@target
def modes_robust_prior(rng):
    a, b = np.array([300.0, 1]), np.array([700.0, 1])

    def model():
        history = sample("history", dist.Categorical(np.array([0.97, 0.03])), infer=SUMMED_OUT)
        p = sample("p", dist.Beta(pg.Tensor(a)[history], pg.Tensor(b)[history]))
        sample("k", dist.Binomial(20, p), obs=12)

    score, parts = np.log([0.97, 0.03]) + stats.betabinom.logpmf(12, 20, a, b), stats.beta(a + 12, b + 8)
    return model, {"p": Blend(score, parts.mean(), parts.std())}


@target
def modes_six_signs(rng):
    y = rng.uniform(4, 9, 6)

    def model():
        sample("y", Normal(sample("x", Normal(0.5, 2).expand([6])) ** 2, 0.4), obs=y)

    x = grid(-5, 5)[:, None]
    weights = special.softmax(normal(x, 0.5, 2) + normal(y, x**2, 0.4), axis=0)
    mean = (weights * x).sum(0)
    return model, {"x": stats.norm(mean, np.sqrt((weights * (x - mean) ** 2).sum(0)))}


@target
def scale_avogadro(rng):
    y = 6.02e23 + 1e21 * rng.standard_t(5, 7)

    def model():
        sample("y", dist.StudentT(5, sample("n", Normal(5e23, 2e23)), 1e21), obs=y)

    n = grid(5.9e23, 6.15e23)
    return model, {"n": Blend(normal(n, 5e23, 2e23) + stats.t.logpdf(y, 5, n[:, None], 1e21).sum(1), n)}


@target
def scale_echo_delay(rng):
    t = np.linspace(0, 2e-6, 200)
    y = np.exp(-(((t - 1.31e-6) / 2e-8) ** 2)) + 0.9 * np.exp(-(((t - 4e-7) / 2e-8) ** 2)) + rng.normal(0, 0.2, 200)

    def model():
        sample("y", Normal(np.exp(-(((t - sample("delay", Normal(1e-6, 5e-7))) / 2e-8) ** 2)), 0.4), obs=y)

    delay = grid(-2e-6, 4e-6)
    score = normal(delay, 1e-6, 5e-7) + normal(y, np.exp(-(((t - delay[:, None]) / 2e-8) ** 2)), 0.4).sum(1)
    return model, {"delay": Blend(score, delay)}


@target
def edge_no_events(rng):
    def model():
        sample("k", dist.Poisson(sample("rate", dist.Gamma(0.1, 0.1).expand([3]))), obs=np.array([0, 0, 4]))

    return model, {"rate": stats.gamma(np.array([0.1, 0.1, 4.1]), scale=1 / 1.1)}


@target
def edge_prevalence_below_false_positives(rng):
    def model():
        p = sample("p", dist.Beta(0.5, 0.5))
        sample("k", dist.Binomial(400, 0.05 + 0.85 * p), obs=13)

    angle = grid(0, 0.6)  # the arcsine of the square root of p is uniform
    p = np.sin(angle) ** 2
    return model, {"p": Blend(stats.binom.logpmf(13, 400, 0.05 + 0.85 * p), p)}


@target
def tail_variance_of_few_readings(rng):
    y = rng.normal(0, 300, 6)

    def model():
        sample("y", Normal(0, np.sqrt(sample("variance", dist.InverseGamma(1.5, 1e4)))), obs=y)

    return model, {"variance": stats.invgamma(4.5, scale=1e4 + y @ y / 2)}


@target
def tail_rare_large_loss(rng):
    weights, means, sds = [0.99, 0.01], np.array([1e-3, 0.05]), np.array([2e-4, 0.02])
    return lambda: sample("x", normal_mixture(weights, means, sds)), {"x": Blend(np.log(weights), means, sds)}


@target
def kink_hinge(rng):
    x = np.linspace(0, 10, 25)
    y = 0.4 * np.maximum(x - 7, 0) + rng.normal(0, 0.5, 25)

    def model():
        knot, slope = sample("knot", dist.Uniform(0, 10)), sample("slope", Normal(0, 1))
        sample("y", Normal(slope * np.maximum(x - knot, 0), 0.5), obs=y)

    knot = grid(0, 10, 5000)
    score, mean, sd = linear(np.maximum(x - knot[:, None], 0)[..., None], y, [1.0], 0.5)
    return model, {"knot": Blend(score, knot), "slope": Blend(score, mean[:, 0], sd[:, 0])}


@target
def kink_delayed_start(rng):
    y = 1000 + rng.exponential(5, 6)

    def model():
        start, rate = sample("start", Normal(990, 30)), sample("rate", dist.Gamma(2, 4))
        sample(
            "y",
            dist.TransformedDistribution(dist.Exponential(rate), dist.transforms.AffineTransform(start, 1.0)),
            obs=y,
        )

    start = grid(850, y.min())
    total = 4 + (y - start[:, None]).sum(1)
    score = normal(start, 990, 30) - 8 * np.log(total)
    return model, {"start": Blend(score, start), "rate": Blend(score, 8 / total, 8**0.5 / total)}


@target
def easy_poisson_trend(rng):
    x = np.linspace(-1, 1, 40)
    y = rng.poisson(np.exp(1 + 0.7 * x))

    def model():
        sample("y", dist.Poisson(np.exp(sample("a", Normal(0, 3)) + sample("b", Normal(0, 3)) * x)), obs=y)

    a, b = plane((0, 2), (-1, 2.5), 150)
    logs = a[..., None] + b[..., None] * x
    score = normal(a, 0, 3) + normal(b, 0, 3) + (y * logs - np.exp(logs)).sum(-1)
    return model, {"a": Blend(score, a), "b": Blend(score, b)}


@target
def easy_conversion_rates(rng):
    trials = rng.integers(50, 400, 8)
    wins = rng.binomial(trials, 0.2)

    def model():
        sample("wins", dist.Binomial(trials, sample("p", dist.Beta(1, 1).expand([8]))), obs=wins)

    return model, {"p": stats.beta(1 + wins, 1 + trials - wins)}
