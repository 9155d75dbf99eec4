"""Marked sites inside scan, held to the same model written as a Python loop, which variable elimination sums out."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.infer import SVI, Predictive, TraceEnum_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.model.enumeration import Enumeration, EnumerationError
from probgrad.optim import Adam

scan = pg.scan
RNG = np.random.default_rng(0)
T, MARKED = 4, {"enumerate": "parallel"}
THREE, TWO = pg.Tensor(RNG.dirichlet(np.ones(3), (2, 3))), pg.Tensor(RNG.dirichlet(np.ones(2), (3, 2)))
Y, WIDE = RNG.normal(1, 1, T), RNG.normal(1, 1, (T, 2))


def python_scan(f, carry, xs, reverse=False):
    for t in reversed(range(len(xs))) if reverse else range(len(xs)):
        with handlers.scope(prefix=str(t), hide_types=["plate"]):
            carry, _ = f(carry, xs[t])


def state(name, probs):
    return pg.sample(name, dist.Categorical(probs), infer=MARKED)


def observe(mean, y):
    pg.sample("y", dist.Normal(mean, 1), obs=y)


def simple(loop, w, ys=Y, reverse=False):
    def step(z, y):
        z = state("z", THREE[0][z])
        observe(w * z, y)
        return z, None

    loop(step, 0, ys, reverse=reverse)


def backwards(loop, w):
    simple(loop, w, reverse=True)


def in_a_plate(loop, w):
    with pg.plate("series", 2):
        simple(loop, w, WIDE)


def with_gaps(loop, w):
    simple(loop, w, np.ma.array(Y, mask=[0, 1, 0, 0]))


def with_a_plate_inside(loop, w):
    def step(z, y):
        z = state("z", THREE[0][z])
        with pg.plate("channels", 2):
            observe(w * z + state("noise", TWO[z, 0]), y)
        return z, None

    loop(step, 0, WIDE)


def from_a_marked_start(loop, w):
    simple(lambda f, init, xs, reverse: loop(f, state("first", THREE[1, 1]), xs), w)


def with_a_start_for_each_series(loop, w):
    with pg.plate("series", 2):
        simple(lambda f, init, xs, reverse: loop(f, np.array([2, 1]), xs), w, WIDE)


def padded(loop, w):
    def step(carry, y):
        z, t = carry
        with pg.plate("series", 2), handlers.mask(mask=t < np.array([2, 4])):
            z = state("z", THREE[0][z])
            observe(w * z, y)
        return (z, t + 1), None

    loop(step, (np.zeros(2, int), 0), WIDE)


def coupled(loop, w):
    def step(carry, y):
        a = state("a", THREE[carry[1], carry[0]])
        b = state("b", TWO[a, carry[1]])
        observe(w * a - b + 0.3 * carry[2] + 0.1 * carry[0], y)
        return (a, b, y), None

    loop(step, (2, 1, 0.0), Y)


def carrying_probabilities(loop, w):
    def step(probs, y):
        z = state("z", probs)
        observe(w * z + state("jump", TWO[z, 0]), y)
        return THREE[1][z], None

    loop(step, np.array([0.2, 0.3, 0.5]), Y)


def mixture_of_chains(loop, w, context=nullcontext, ys=Y):
    def step(z, y):
        z = state("z", THREE[kind, z])
        observe(w * z + kind, y)
        return z, None

    with context():
        kind = state("kind", np.array([0.4, 0.6]))
        loop(step, 0, ys)


def a_kind_for_each_series(loop, w):
    mixture_of_chains(loop, w, lambda: pg.plate("series", 2), WIDE)


def mixture_of_recurrences(loop, w):
    def step(level, y):
        observe(level, y)
        return w * level + kind * y, None

    kind = state("kind", np.array([0.4, 0.6]))
    loop(step, 0.5, Y)


def independent_steps(loop, w):
    loop(lambda carry, y: (observe(w * state("z", THREE[0, 0]), y), None), None, Y)


def masked_from_outside(loop, w):
    if loop is python_scan:
        return with_gaps(loop, w)
    with handlers.mask(mask=np.arange(T) != 1):
        simple(loop, w)


def with_a_scan_inside(loop, w):
    def step(z, ys):
        z = state("z", THREE[0][z])
        loop(lambda last, y: (y, observe(w * z + 0.5 * last, y)), 0.0, ys)
        return z, None

    loop(step, 0, WIDE)


def scaled_twice_over(loop, w):
    for name in "ab":
        with handlers.scope(prefix=name), handlers.scale(scale=2.0):
            simple(loop, w)


MODELS = [
    simple, backwards, in_a_plate, with_gaps, with_a_plate_inside, padded, coupled, carrying_probabilities,
    masked_from_outside, with_a_scan_inside, from_a_marked_start, with_a_start_for_each_series,
    mixture_of_chains, a_kind_for_each_series, mixture_of_recurrences, independent_steps, scaled_twice_over,
]  # fmt: skip


def enumerated(model, *args):
    with handlers.trace() as sites, Enumeration(model, args, {}, {}) as enumeration:
        model(*args)
    return enumeration, sites


def evidence(w, model, loop):
    enumeration, sites = enumerated(model, loop, w)
    return enumeration.log_density(sites)


@pytest.mark.parametrize("model", MODELS)
def test_the_sum_and_its_gradient_match_the_python_loop(model):
    assert_allclose(*[pg.value_and_grad(evidence)(0.8, model, loop) for loop in (scan, python_scan)])


@pytest.mark.parametrize("model", [backwards, with_a_plate_inside, coupled, a_kind_for_each_series])
def test_marginals_and_draws_match_the_python_loop(model):
    scanned, looped = (Enumeration.marginals(*enumerated(model, loop, 0.8)) for loop in (scan, python_scan))
    draws = Predictive(lambda: model(scan, pg.param("w")), params={"w": 0.8}, num_samples=3000, seed=0)()
    for name, marginal in scanned.items():
        want = looped[name] if name in looped else np.stack([looped[f"{t}/{name}"] for t in range(T)])
        assert_allclose(np.reshape(marginal, want.shape), want)
        shares = (draws[name][..., None] == np.arange(want.shape[-1])).mean(0)
        assert_allclose(shares.reshape(want.shape), want, atol=0.035)


def hidden_markov(y=None, length=None):
    simple(lambda f, init, xs, reverse: scan(f, init, xs, length), pg.sample("w", dist.Normal(1, 0.3)), y)


def test_a_fit_matches_the_forward_algorithm_and_forecasts_from_its_paths():
    grid, moves = np.linspace(-1, 3, 400), THREE[0].numpy()
    belief = np.outer(stats.norm(1, 0.3).pdf(grid), [1, 0, 0])
    for y in Y:
        belief = belief @ moves * stats.norm(np.outer(grid, range(3))).pdf(y)
    belief /= belief.sum()
    fit = pg.fit(hidden_markov, Y, seed=0)
    assert_allclose(fit.sample()["w"].mean(), grid @ belief.sum(1), atol=0.02)
    assert_allclose(fit.predict(length=T + 1)["y"][:, T].mean(), grid @ belief @ moves @ np.arange(3), atol=0.07)


def test_replay_agrees_with_eager_steps():
    eager, replayed = (
        SVI(hidden_markov, AutoNormal(hidden_markov), Adam(0.05), TraceEnum_ELBO(), seed=0, jit=jit).run(4, Y).losses
        for jit in (False, True)
    )
    assert_allclose(replayed, eager)


def test_what_the_forward_algorithm_cannot_sum_is_refused():
    def accumulating():
        def step(total, y):
            total = total + state("z", THREE[0, 0])
            return total, observe(total, y)

        scan(step, 0, Y)

    def used_outside():
        observe(scan(lambda z, _: (state("z", THREE[0][z]),) * 2, 0, None, T)[1], Y)

    with pytest.raises(EnumerationError, match="more than one step back"):
        enumerated(accumulating)
    with pytest.raises(EnumerationError, match="'y' depends on the marked site 'z' from outside its scan"):
        enumerated(used_outside)
