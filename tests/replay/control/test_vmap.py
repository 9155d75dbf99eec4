"""`vmap` against a Python loop over the members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.replay.control.cond import cond
from probgrad.replay.control.vmap import vmap
from probgrad.replay.control.while_loop import while_loop
from tests.ops.expressions import assert_replays

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))


class Cube(pg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * ctx.saved_tensors[0] ** 2 * g


FUNCTIONS = {
    "arithmetic": lambda x, w: np.tanh(w @ x) * x.sum() + w[0],
    "linalg": lambda x, w: np.linalg.solve(w, x) * np.linalg.slogdet(w + np.outer(x, x))[1],
    "indexing": lambda x, w: w[np.argmax(x)].at[np.argmin(x)].add(np.sort(x)[1]),
    "unused": lambda x, w: w * 2,
    "grad": pg.grad(lambda x, w: np.sin(w @ x).prod(), 1),
    "hessian": pg.hessian(lambda x, w: np.sin(w @ x).sum()),
    "jit": pg.jit(lambda x, w: np.exp(x) @ w),
    "scan": lambda x, w: pg.scan(lambda h, u: (np.tanh(w @ h + u), h), x, x)[1],
    "reversed scan": lambda x, w: pg.scan(lambda h, u: (np.sin(h * u[0]), h * x), 1.0, w, reverse=True)[1],
    "affine scan": lambda x, w: pg.scan(lambda h, u: (w[0, 0] * h + u, h), 0.0, x)[1],
    "cond": lambda x, w: cond(x[0] > 0, lambda: np.linalg.cholesky(x[0] * np.eye(3)), lambda: w * x),
    "while": lambda x, w: while_loop(lambda h: h.sum() < 20, lambda h: 2 * h + w[0] ** 2, x**2),
    "vmap": lambda x, w: vmap(lambda row, u: row @ x * u)(w, x),
    "function": lambda x, w: Cube.apply(w @ x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_a_loop_in_value_and_gradient_and_replays(name):
    f = FUNCTIONS[name]
    mapped = vmap(f, (0, None))

    def looped(xs, w):
        return np.stack([f(x, w) for x in xs])

    (got, pull), (wanted, pull_looped) = pg.vjp(mapped, X, W), pg.vjp(looped, X, W)
    assert_allclose(got, wanted, rtol=1e-11)
    for a, b in zip(pull(np.cos(wanted)), pull_looped(np.cos(wanted))):
        assert_allclose(a, b, rtol=1e-9, atol=1e-12)
    assert_replays(mapped, (X, W), (0.3 - X, W.T.copy()))


def test_it_works_inside_scan():
    def steps(over_rows):
        return lambda w: pg.scan(lambda h, u: (over_rows(lambda row: np.tanh(w @ row * u))(h), None), X, W)[0].sum()

    def by_hand(f):
        return lambda rows: np.stack([f(row) for row in rows])

    assert_allclose(pg.grad(steps(vmap))(W), pg.grad(steps(by_hand))(W), rtol=1e-11)


def test_axes_nest_as_arguments_and_results_do():
    def f(pair, label, scale):
        return {"sum": (pair["a"] + pair["b"]) * scale, "shared": (label == "yes") * pair["b"]}

    result = vmap(f, ({"a": -1, "b": None}, None), {"sum": 1, "shared": None})({"b": W[0], "a": X.T}, "yes", scale=X)
    assert_allclose(result["sum"], ((X + W[0]) * X).T)
    assert_allclose(result["shared"], W[0])


def test_the_function_runs_once_and_the_program_has_no_loop_over_members():
    calls = []
    mapped = pg.jit(vmap(lambda x, w: calls.append(None) or np.tanh(x @ w), (0, None)))
    mapped(np.ones((500, 20)), np.ones((20, 20)))
    assert len(calls) == 1 and "repeat 500" not in mapped.program


def test_no_members_and_python_branches():
    assert vmap(lambda x: np.linalg.cholesky(np.diag(x)))(np.zeros((0, 3))).shape == (0, 3, 3)
    assert_allclose(vmap(lambda x: x if x > 0 else -x)([1.0, -2.0]), [1, 2])


def test_each_member_has_draws_of_its_own_with_their_gradients():
    def draws(scale):
        with using_generator(0):
            return vmap(lambda loc: dist.Normal(loc, scale).rsample())(np.zeros(5))

    with using_generator(0):
        noise = np.stack([dist.Normal(0, 1).sample() for _ in range(5)])
    assert_allclose(draws(2.0), 2 * noise)
    assert_allclose(pg.jacobian(draws)(2.0), noise)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vmap(lambda x, p: x)(X, {"w": W}), r"args\[0\] has 4 along axis 0, args\[1\]\['w'\] has 3"),
        (lambda: vmap(np.add)(X, 1.0), r"axis 0 of args\[1\], which has shape \(\)"),
        (lambda: vmap(np.add, (0,))(X, X), r"in_axes gives \(0,\) for args"),
        (lambda: vmap(np.exp, None)(X), "needs an array"),
        (lambda: vmap(np.exp, out_axes=None)(X), "may differ between the members"),
        (lambda: vmap(np.exp, out_axes=2)(X), "only 2 axes"),
        (lambda: vmap(lambda scale: dist.Normal(0, scale).mean)([1.0, -3.0]), "scale"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
