"""`cond` gives what an `if` gives, and under replay it runs and checks only the branch that is taken."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.replay import cond, enclosing_construct, scan, while_loop

pytestmark = pytest.mark.filterwarnings("error")
POINTS = [1.5, -0.7, -2.0, 0.4, 3.0, -1.1, 0.9]  # enough calls that both branches are replayed
TABLE = pg.Tensor([1.0, 2.0, 3.0])


def python_if(pred, if_true, if_false, *operands):
    return (if_true if pred else if_false)(*operands)


CASES = {
    "a slope that is NaN": lambda cond, x: cond(x > 0, np.sqrt, lambda x: x**3, x),
    "a check": lambda cond, x: cond(x > 0, lambda: dist.Normal(0.0, x).log_prob(1.0), lambda: 0),
    "a factorisation": lambda cond, x: cond(x > 0, lambda: np.linalg.cholesky(x * np.eye(2)).sum(), lambda: x * x),
    "an index": lambda cond, x: cond(x < 1, lambda: x * TABLE[np.floor(x + 2).astype(int)], lambda: np.sin(x)),
    "nested": lambda cond, x: cond(x > 0, lambda: cond(x > 1, lambda: np.log(x - 1), lambda: x), lambda: np.exp(x)),
    "a nest": lambda cond, x: cond(x > 0, lambda: {"a": x, "b": x * x}, lambda: {"b": np.cos(x), "a": 1.0})["b"],
    "a loop without end": lambda cond, x: cond(
        x > 0, lambda: while_loop(lambda c: c < 50, lambda c: c * (1 + x), x), lambda: x
    ),
    "in a scan": lambda cond, x: scan(
        lambda c, s: (cond(c * s > 0, lambda: np.log1p(c * s) - x, lambda: c * x + s), None), x, np.linspace(-1, 2, 5)
    )[0],
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_value_and_two_derivatives_match_an_if(case):
    def derivatives(cond):
        def f(x):
            return case(cond, x)

        return lambda x: (*pg.value_and_grad(f)(x), pg.grad(pg.grad(f))(x))

    jitted = pg.jit(derivatives(cond))
    for x in POINTS:
        assert_allclose(jitted(x), derivatives(python_if)(x), rtol=1e-12)
    assert "exit" in jitted.program
    assert "python:" not in jitted.program


def test_the_branch_that_is_taken_is_checked():
    f = pg.jit(lambda flag, scale: cond(flag > 0, lambda: dist.Normal(0.0, scale).log_prob(0.0), lambda: scale))
    for _ in range(4):
        assert float(f(0.0, -1.0)) == -1.0
    with pytest.raises(ValueError, match="scale must be positive"):
        f(1.0, -1.0)


def test_only_the_branch_that_is_taken_draws():
    def f(x):
        noisy = cond(x > 0, lambda: dist.Gamma(x, 1.0).rsample(), lambda: dist.Normal(x * x, 1.0).rsample((2,)).sum())
        return noisy * dist.Normal(0.0, 1.0).sample()

    def results(function):
        with using_generator(0):
            return [function(x) for x in POINTS]

    assert_allclose(results(pg.jit(pg.value_and_grad(f))), results(pg.value_and_grad(f)), rtol=1e-12)


def test_a_value_that_leaks_from_a_branch_stops_replay():
    def f(x):
        cache = []
        return cond(x > 0, lambda: cache.append(np.exp(x)) or x, lambda: x) + cache[0]

    jitted = pg.jit(f)
    with pytest.warns(pg.ReplayWarning, match="used outside it"):
        jitted(1.0)
    assert_allclose(jitted(2.0), 2 + np.exp(2))


def test_a_branch_that_cannot_be_traced_falls_back_to_an_if():
    with pytest.warns(pg.ReplayWarning, match="ZeroDivisionError"):
        assert float(pg.jit(lambda x: cond(x > 0, lambda: x, lambda: 1 / 0))(2.0)) == 2.0


def test_a_body_knows_what_encloses_it():
    seen = []
    cond(True, lambda: scan(lambda c, _: (seen.append(enclosing_construct()) or c, None), 0.0, length=2), lambda: 0)
    assert seen == ["cond"]
    assert enclosing_construct() is None


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: cond(x * np.ones(2) > 0, lambda: x, lambda: x), r"one boolean, but has shape \(2,\)"),
        (lambda x: cond(x > 0, lambda: x, lambda: x * np.ones(2)), r"same shapes, but gave \[\(\)\] and \[\(2,\)\]"),
        (lambda x: cond(x > 0, lambda: (x, x), lambda: x), "must have the structure"),
        (lambda x: cond(x > 0, lambda: x, lambda: (x, x)), "same nest"),
    ],
)
def test_mistakes_are_named(f, message):
    with pytest.raises(TypeError, match=message):
        pg.jit(f)(1.0)
