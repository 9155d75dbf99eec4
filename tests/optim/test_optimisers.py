"""Each update rule against its formula in NumPy, alone and inside a replayed SVI."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad import optim
from probgrad.infer import SVI, Trace_ELBO

START, CURVATURE = np.array([1.0, -2.0, 0.0, 3.0]), np.array([1.0, 4.0, 2.0, 0.5])


def adam(t, g, m, v):
    m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g**2
    return m / (1 - 0.8 ** (t + 1)) / (np.sqrt(v / (1 - 0.9 ** (t + 1))) + 1e-3), m, v


def rmsprop(t, g, m, v):
    v = 0.7 * v + 0.3 * g**2
    return g / np.sqrt(v + 1e-3), m, v


def adagrad(t, g, m, v):
    v = v + g**2
    m = 0.6 * m + 0.4 * g / np.sqrt(np.where(v > 0, v, 1))
    return m, m, v


RULES = {
    "Adam": ({"b1": 0.8, "b2": 0.9, "eps": 1e-3}, adam),
    "ClippedAdam": ({"b1": 0.8, "b2": 0.9, "eps": 1e-3, "clip_norm": 1}, lambda t, g, *s: adam(t, g.clip(-1, 1), *s)),
    "SGD": ({}, lambda t, g, m, v: (g, m, v)),
    "Momentum": ({"mass": 0.5}, lambda t, g, m, v: (0.5 * m + g, 0.5 * m + g, v)),
    "RMSProp": ({"gamma": 0.7, "eps": 1e-3}, rmsprop),
    "Adagrad": ({"momentum": 0.6}, adagrad),
}


def reference(rule, steps, size, max_norm):
    x, m, v = START, 0.0, 0.0
    for t in range(steps):
        g = CURVATURE * x
        direction, m, v = rule(t, g * min(1, (max_norm or np.inf) / np.linalg.norm(g)), m, v)
        x = x - size(t) * direction
    return x


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-11), (np.float32, 1e-4)])
@pytest.mark.parametrize("elaborate", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_rules_match_their_formulas(name, elaborate, dtype, rtol):
    (settings, rule), max_norm = RULES[name], 6.0 if elaborate else None
    optimiser = getattr(optim, name)(
        optim.exponential_decay(0.1, 4, 0.5) if elaborate else 0.1, **settings, max_norm=max_norm
    )
    expected = reference(rule, 9, lambda t: 0.1 * 0.5 ** (elaborate * t / 4), max_norm)
    start, curvature = START.astype(dtype), CURVATURE.astype(dtype)

    def loss(nest):
        return 0.5 * np.sum(curvature * np.concatenate([nest["a"], nest["b"][0]]) ** 2)

    step = pg.jit(lambda state: optimiser.update(pg.grad(loss)(optimiser.get_params(state)), state))
    state = optimiser.init({"a": start[:1], "b": (start[1:],)})
    for _ in range(9):
        state = step(state)
    found = np.concatenate([state.params["a"], state.params["b"][0]])
    assert_allclose(found, expected, rtol)

    def model():
        pg.factor("loss", -loss({"a": pg.param("a", start[:1]), "b": [pg.param("b", start[1:])]}))

    svi = SVI(model, lambda: None, optimiser, Trace_ELBO(), jit=True)
    params = svi.run(9).params
    assert_allclose(np.concatenate([params["a"], params["b"]]), expected, rtol)
    assert found.dtype == params["b"].dtype == dtype
    assert "python:" not in svi.program + step.program


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.exponential_decay(1.0, 2, 0.25), [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]),
        (optim.linear_decay(1.0, 4, 0.2), [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (optim.cosine_decay(1.0, 3), [1, 0.75, 0.25, 0, 0, 0]),
        (optim.piecewise_constant([1, 4], [1.0, 0.5, 0.1]), [1, 0.5, 0.5, 0.5, 0.1, 0.1]),
        (optim.warmup(2.0, 4), [0.5, 1, 1.5, 2, 2, 2]),
        (optim.warmup(optim.linear_decay(1.0, 4), 2), [0.5, 0.75, 0.5, 0.25, 0, 0]),
    ],
)
def test_schedules(schedule, expected):
    assert_allclose([schedule(step) for step in range(6)], expected, atol=1e-15)
    svi = SVI(lambda: pg.factor("slope", pg.param("x", 0.0)), lambda: None, optim.SGD(schedule), Trace_ELBO(), jit=True)
    assert_allclose(svi.run(6).params["x"], sum(expected))
    assert "python:" not in svi.program


def test_a_schedule_that_goes_negative_stops_the_fit():
    sgd = optim.SGD(lambda step: 1 - step / 5)
    svi = SVI(lambda: pg.factor("slope", pg.param("x", 0.0)), lambda: None, sgd, Trace_ELBO())
    with pytest.raises(ValueError, match=r"step size of -0\.\d+ at step 6"):
        svi.run(20)
    assert_allclose(svi.params["x"], 3.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam({"lr": 0.1}), "step_size"),
        (lambda: optim.Adam(0.1, b2=1.0), "b2"),
        (lambda: optim.SGD(np.nan), "step_size"),
        (lambda: optim.ClippedAdam(0.1, clip_norm=0), "clip_norm"),
        (lambda: optim.piecewise_constant([3, 2], [1, 1, 1]), "rising"),
        (lambda: optim.SGD(0.1).update(np.ones(3), optim.SGD(0.1).init(np.ones((3, 1)))), r"\(3, 1\).*\(3,\)"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("size", "dtype"), [(1e200, float), (3e307, float), (1e37, np.float32)])
def test_a_gradient_whose_square_overflows_is_clipped_or_refused(size, dtype):
    gradient, start = np.array([3 * size, 4 * size], dtype), np.zeros(2, dtype)
    sgd = optim.SGD(1.0, max_norm=1)
    assert_allclose(sgd.update(gradient, sgd.init(start)).params, [-0.6, -0.8], rtol=1e-6)
    for each in (optim.Adam(1.0), optim.RMSProp(1.0), optim.Adagrad(1.0)):
        with pytest.raises(FloatingPointError, match="max_norm"):
            each.update(gradient, each.init(start))


def test_schedules_can_be_pickled():
    rising = optim.warmup(optim.piecewise_constant([2], [1.0, 0.5]), 8)
    for schedule in (rising, optim.linear_decay(1, 9), optim.cosine_decay(1, 9), optim.exponential_decay(1, 9, 0.5)):
        assert pickle.loads(pickle.dumps(schedule))(3) == schedule(3)


def test_lazy_adam_is_adam_where_there_is_a_gradient_and_waits_elsewhere():
    lazy = optim.LazyAdam(0.1, 0.8, 0.9, 1e-3)
    state, x, m, v = lazy.init(START), START.copy(), np.zeros(4), np.zeros(4)
    for t, rows in enumerate([[0, 1], [1, 3], [0], [0, 1, 3]]):
        g = np.where(np.isin(np.arange(4), rows), CURVATURE * x, 0.0)
        state = lazy.update(g, state)
        direction, m[rows], v[rows] = adam(t, g[rows], m[rows], v[rows])
        x[rows] -= 0.1 * direction
    assert_allclose(state.params, x, rtol=1e-12)
