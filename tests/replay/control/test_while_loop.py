"""`while_loop` gives what Python's `while` gives, for any number of steps, from one program."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.replay import scan, while_loop

pytestmark = pytest.mark.filterwarnings("error")


def python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def newton(loop, a):
    return loop(lambda x: abs(x * x - a) > 1e-9 * a, lambda x: 0.5 * (x + a / x), 1.0)


def indexed(loop, a):
    table = a * np.arange(1.0, 5.0)
    return loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, np.sin(c[1]) + table[c[0]]), (np.floor(a).astype(int), a))[1]


def nested(loop, a):
    def outer(c):
        return {"x": c["x"] + newton(loop, a + c["x"]), "v": np.tanh(c["v"] * a)}

    last = loop(lambda c: c["x"] < 6, outer, {"x": a, "v": np.ones(3)})
    return last["x"] * last["v"].sum()


def in_a_scan(loop, a):
    return scan(lambda c, x: (newton(loop, c + a * x),) * 2, a, np.arange(3.0))[1].sum()


@pytest.mark.parametrize("case", [newton, indexed, nested, in_a_scan])
def test_value_and_two_derivatives_match_a_python_loop(case):
    def derivatives(loop):
        def f(a):
            return case(loop, a)

        return lambda a: (*pg.value_and_grad(f)(a), pg.grad(pg.grad(f))(a))

    jitted = pg.jit(derivatives(while_loop))
    for a in (7.0, 2.5, 0.3, 1.0, 9.0):  # some of these take no step at all
        assert_allclose(jitted(a), derivatives(python_while)(a), rtol=1e-10, atol=1e-13)
    assert "python:" not in jitted.program


def test_a_loop_may_draw_until_it_accepts():
    def truncated(loop):
        return lambda low: loop(lambda x: x < low, lambda x: dist.Normal(0.0, 1.0).sample(), -np.inf)

    def draws(function):
        with using_generator(0):
            return [function(0.1 * k) for k in range(7)]

    assert_allclose(draws(pg.jit(truncated(while_loop))), draws(truncated(python_while)), rtol=0)
    with pytest.raises(TypeError, match="draws has no derivative"):
        pg.grad(lambda m: while_loop(lambda x: x < 1, lambda x: dist.Normal(m, 1.0).rsample(), 0.0))(0.0)


def test_a_failed_check_is_reported_by_the_step_that_failed():
    with pytest.raises(ValueError, match=r"scale must be positive.*-1"):
        while_loop(lambda c: c[0] > -9, lambda c: (c[0] - 2, dist.Normal(0.0, c[0]).log_prob(0.0)), (3.0, 0.0))


def test_a_derivative_says_when_it_has_too_many_steps_to_keep():
    f = pg.jit(pg.grad(lambda x: while_loop(lambda c: c < 1, lambda c: c + x, 0.0, max_steps=10)))
    for _ in range(4):
        assert float(f(0.125)) == 8
    with pytest.raises(RuntimeError, match="larger `max_steps`"):
        f(0.01)


def test_a_body_that_branches_in_python_runs_there():
    assert int(while_loop(lambda n: n != 1, lambda n: 3 * n + 1 if n % 2 else n // 2, 6)) == 1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_a_loop_without_end_hears_ctrl_c():
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            while_loop(lambda x: x < 2, np.sin, 1.0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize(
    ("test", "body", "message"),
    [
        (lambda c: c < 1, lambda c: c + 1, r"test must be one boolean, but has shape \(2,\)"),
        (lambda c: None, lambda c: c + 1, "not NoneType"),
        (lambda c: c[0] < 1, lambda c: c[:1], "while_loop's carry must keep its shapes"),
    ],
)
def test_mistakes_are_named(test, body, message):
    with pytest.raises(TypeError, match=message):
        while_loop(test, body, np.zeros(2))
