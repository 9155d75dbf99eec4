"""`odeint` against closed forms and SciPy's integrator at a tight tolerance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import probgrad as pg
from probgrad.integrate import odeint
from probgrad.replay import Mapped

TIMES = np.array([0.0, 0.01, 0.7, 0.7, 3.0, 9.0])


def predator_and_prey(z, t, w):
    return [(w[0] - w[1] * z[1]) * z[0], (w[2] * z[0] - w[3]) * z[1] + 0.1 * np.sin(t)]


def reference(point):
    def solve(end):
        problem = (lambda t, z: predator_and_prey(z, t, point[2:]), (0, end), point[:2])
        return solve_ivp(*problem, method="DOP853", rtol=1e-12, atol=1e-12).y[:, -1]

    return np.array([solve(end) for end in TIMES])


def test_values_and_gradients_match_scipy_in_replay_too():
    def loss(point):
        ys = odeint(predator_and_prey, point[:2], TIMES, point[2:], rtol=1e-10, atol=1e-10)
        return np.sum(np.sin(ys)), ys

    jitted, rng = pg.jit(pg.grad(loss, has_aux=True)), np.random.default_rng(0)
    for _ in range(3):
        point, direction = rng.uniform(0.5, 1.5, 6), rng.normal(size=6)
        gradient, ys = jitted(point)
    ahead, behind = (np.sum(np.sin(reference(point + step * direction))) for step in (1e-5, -1e-5))
    assert "python:" not in jitted.program
    assert_allclose(ys, reference(point), rtol=1e-8)
    assert_allclose(gradient @ direction, (ahead - behind) / 2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("start", "times"),
    [
        (3.0, [0.5, 0.5, 1.0, 4.0]),
        (3.0, [4.0, 1.0, -1.0]),
        (3.0, [2.0]),
        (0.0, [0.0, 1.0, 4.0]),  # at rest, the solution gives no hint of the steps that its derivatives need
    ],
)
def test_derivatives_in_the_state_the_rate_and_the_times(start, times):
    def solved(y0, rate, times):
        return np.sum(odeint(lambda y, t: -rate * y, y0, times))

    def exact(y0, rate, times):
        return np.sum(y0 * np.exp(-rate * (times - times[0])))

    got, expected = (pg.grad(f, (0, 1, 2))(start, 1.3, np.array(times)) for f in (solved, exact))
    for a, b in zip(got, expected):
        assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("rate", "tolerance"), [(3.0, 1e-3), (0.5, 1e-4), (0.5, 1e-6)])
def test_an_easy_solution_is_not_taken_for_one_at_rest(rate, tolerance):
    ys = odeint(lambda y, t: -rate * y, 1.0, [0.0, 1.0], rtol=tolerance, atol=tolerance, max_steps=12)
    assert_allclose(ys[1], np.exp(-rate), atol=tolerance)


def test_a_straight_solution_still_has_curved_derivatives():
    slope = pg.grad(lambda a: odeint(lambda y, t: 1 + a * np.cos(9 * t), 0.0, [0.0, 4.0])[1])(0.0)
    assert_allclose(slope, np.sin(36) / 9, rtol=1e-6)


def test_a_second_derivative():
    curvature = pg.grad(pg.grad(lambda rate: odeint(lambda y, t: -rate * y, 1.0, [0.0, 2.0])[1]))(0.7)
    assert_allclose(curvature, 4 * np.exp(-1.4), rtol=1e-6)


def test_a_nest_keeps_its_shapes_and_its_precision():
    y0 = {"x": np.ones((2, 1), "f"), "v": np.zeros((2, 1), "f")}
    ys = odeint(lambda y, t: {"v": -y["x"], "x": y["v"]}, y0, TIMES)
    assert (ys["x"].shape, ys["x"].dtype) == ((6, 2, 1), np.float32)
    assert_allclose(ys["v"][:, 1, 0], -np.sin(TIMES), atol=1e-6)


def test_a_solution_that_blows_up_is_an_invalid_point():
    def last(y0):
        return [odeint(lambda y, t: y * y, y0, [0.0, 0.5, 1.0])[-1]]

    (values,), invalid = Mapped(last, [0.1])(np.array([0.5, 3.0, np.nan, 0.99]), tolerant=True)
    assert invalid.tolist() == [False, True, True, False]
    assert_allclose(values[[0, 3]], [1.0, 99.0], rtol=1e-5)
    with pytest.raises(ValueError, match=r"stopped at t = 0\.333.*blows up"):
        last(3.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": lambda y, t: -1e7 * (y - np.cos(t))}, "10,000 steps.*stiff"),
        ({"f": lambda y, t: y[:1]}, r"shaped like y0, \(2,\), but gave \(1,\)"),
        ({"times": [0.0, 2.0, 1.0]}, "sorted, but 2 is followed by 1"),
        ({"times": [0.0, np.nan]}, "finite, not nan"),
        ({"times": 1.0}, r"shape \(\)"),
        ({"rtol": -1.0}, "tolerances"),
        ({"max_steps": 0}, "positive integer"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        odeint(**{"f": lambda y, t: -y, "y0": np.ones(2), "times": [0.0, 1.0]} | change)


def test_times_far_from_zero_lose_no_accuracy():
    elapsed = np.array([0.0, 1.0, 2.0])
    ys = odeint(lambda y, t: -y, 1.0, 1.7e9 + elapsed, rtol=1e-11, atol=1e-11)
    assert_allclose(ys, np.exp(-elapsed), rtol=1e-9)
