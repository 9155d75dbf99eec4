"""`grad` and its family, against closed forms."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen_der, rosen_hess, rosen_hess_prod

import probgrad as pg

X, V = np.array([0.5, -1.2, 2.0, 0.3]), np.array([1.0, 0.0, -2.0, 0.5])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_every_transform_on_rosenbrocks_function():
    assert_allclose(pg.grad(rosenbrock)(X), rosen_der(X))
    assert_allclose(pg.jvp(rosenbrock, (X,), (V,))[1], rosen_der(X) @ V)
    assert_allclose(pg.vjp(rosenbrock, X)[1](2.0)[0], 2 * rosen_der(X))
    assert_allclose(pg.hessian(rosenbrock)(X), rosen_hess(X))
    assert_allclose(pg.jacobian(pg.grad(rosenbrock), forward=True)(X), rosen_hess(X))
    assert_allclose(pg.hvp(rosenbrock, X, V), rosen_hess_prod(X, V))
    assert_allclose(pg.jvp(pg.grad(rosenbrock), (X,), (V,))[1], rosen_hess_prod(X, V))
    assert_allclose(pg.grad(lambda x: pg.jvp(rosenbrock, (x,), (V,))[1])(X), rosen_hess_prod(X, V))


def test_orders_up_to_the_sixth():
    f = lambda x: np.exp(2 * x) + np.sin(x)  # noqa: E731
    for order in range(1, 7):
        f = pg.grad(f)
        assert_allclose(f(0.3).item(), 2**order * np.exp(0.6) + np.sin(0.3 + order * np.pi / 2))


def forward(f):
    return lambda x: pg.jvp(f, (x,), (1.0,))[1]


def by_value(f):
    return lambda x: pg.value_and_grad(f)(x)[1]


@pytest.mark.parametrize("inner", [pg.grad, forward, pg.jacobian, by_value])
@pytest.mark.parametrize("outer", [pg.grad, forward, pg.jacobian])
def test_nested_levels_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0).item() == 6
    assert outer(lambda x: inner(lambda y: x * y * y)(x * x))(2.0).item() == 24
    assert outer(lambda x: x * inner(lambda y: x)(x))(3.0).item() == 0
    assert outer(lambda x: inner(lambda y: y * pg.stop_gradient(x * y))(x))(3.0).item() == 0


def test_an_outer_gradient_flows_through_an_inner_value_and_its_aux():
    def f(x):
        (value, aux), _ = pg.value_and_grad(lambda y: (x * y**2, x * y), has_aux=True)(2.0)
        return value + aux + pg.vjp(lambda y: x * y, 5.0)[0]

    assert pg.grad(f)(1.0).item() == 11

    def aux_alone_depends_on_x(x):
        def inner(y):
            square = y * y
            return square, square * x

        return pg.grad(inner, has_aux=True)(3.0)[1]

    assert pg.grad(aux_alone_depends_on_x)(1.0).item() == 9


def test_containers_keep_their_structure():
    Point = namedtuple("Point", "x y")
    tree = {"p": Point(2.0, np.array([1.0, 3.0])), "unused": [np.ones(2), None], "list": [1.0, 2.0]}
    gradient = pg.grad(lambda t: t["p"].x * (t["p"].y * t["list"]).sum())(tree)
    assert gradient["p"].x.item() == 7 and gradient["p"].y.tolist() == [2, 4] and gradient["list"].tolist() == [2, 6]
    assert gradient["unused"][0].tolist() == [0, 0] and gradient["unused"][1] is None


@pytest.mark.parametrize("forward", [False, True])
def test_a_jacobian_nests_arguments_within_results(forward):
    def f(p, scale):
        return {"y": scale * p["w"] @ p["x"], "count": (p["x"] > 0).sum()}, "aux"

    p = {"w": np.arange(6.0).reshape(2, 3), "x": np.array([1.0, 2.0, 3.0])}
    blocks, aux = pg.jacobian(f, (0, 1), has_aux=True, forward=forward)(p, 2.0)
    assert aux == "aux" and blocks["count"][0]["w"].tolist() == np.zeros((2, 3)).tolist()
    assert_allclose(blocks["y"][0]["x"], 2 * p["w"])
    assert_allclose(blocks["y"][0]["w"], 2 * np.eye(2)[..., None] * p["x"])
    assert_allclose(blocks["y"][1], p["w"] @ p["x"])


def test_a_hessian_nests_arguments_within_arguments():
    p = {"a": 2.0, "b": np.array([1.0, 3.0])}
    blocks = pg.hessian(lambda p: p["a"] ** 2 * p["b"] @ p["b"])(p)
    assert blocks["a"]["a"].item() == 20 and blocks["a"]["b"].tolist() == blocks["b"]["a"].tolist() == [8, 24]
    assert blocks["b"]["b"].tolist() == [[8, 0], [0, 8]]
    assert pg.hvp(lambda p: p["a"] ** 2 * p["b"] @ p["b"], p, {"b": np.zeros(2), "a": 1.0})["b"].tolist() == [8, 24]


def test_one_array_passed_twice_is_two_arguments():
    x = pg.Tensor(3.0)
    assert [each.item() for each in pg.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]


def test_constant_and_identity_functions():
    assert pg.grad(lambda x: 3.0)(X).tolist() == [0] * 4
    assert pg.hessian(lambda x: x.sum())(X).tolist() == np.zeros((4, 4)).tolist()
    assert pg.jvp(lambda x: (x, x, 1.0), (X,), (V,))[1][1].tolist() == V.tolist()
    assert pg.grad(lambda x: x)(2).item() == 1


def test_a_pullback_serves_many_times_and_outlives_an_enclosing_sweep():
    def f(x):
        y, pullback = pg.vjp(np.sin, x)
        return y, pullback

    _, pullback = pg.grad(f, has_aux=True)(0.5)
    assert_allclose([pullback(1.0)[0].item(), pullback(2.0)[0].item()], [np.cos(0.5), 2 * np.cos(0.5)])


def test_results_are_plain_constants():
    (value, aux), gradient = pg.value_and_grad(lambda x: (np.sum(x**2), np.exp(x)), has_aux=True)(X)
    for result in (value, aux, gradient, pg.hessian(rosenbrock)(X), *pg.jvp(np.exp, (X,), (V,))):
        assert not result.requires_grad and np.isfinite(np.asarray(result)).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pg.grad(np.exp)(X), "scalar"),
        (lambda: pg.grad(lambda x: None)(X), "NoneType"),
        (lambda: pg.grad(np.sum, 1)(X), "argnums"),
        (lambda: pg.grad(np.sum, (0, -1))(X), "twice"),
        (lambda: pg.grad(np.sum, has_aux=True)(X), "has_aux"),
        (lambda: pg.grad(np.sum)("text"), "real numbers"),
        (lambda: pg.grad(np.sum)(X + 1j), "real numbers"),
        (lambda: pg.jvp(np.exp, X, V), "tuples"),
        (lambda: pg.jvp(np.exp, (X,), (V[:2],)), "shape"),
        (lambda: pg.vjp(lambda x: (x, x), X)[1](V), "structure"),
    ],
)
def test_misuse_is_explained(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_gradcheck_finds_a_wrong_derivative_at_its_order():
    def wrong_curvature(x):
        return 2 * x * x.detach() - x.detach() ** 2

    assert pg.gradcheck(wrong_curvature, X, order=1)
    with pytest.raises(AssertionError, match="Derivative 2"):
        pg.gradcheck(wrong_curvature, X)
    with pytest.raises(AssertionError, match=r"Derivative 1 .* input 1"):
        pg.gradcheck(lambda x, y: x * y.detach(), (X, V))
    with pytest.raises(AssertionError, match="nan"):
        pg.gradcheck(np.log, X)
    assert pg.gradcheck(lambda p, n: p["x"][n] ** 3 + 1e9, ({"x": X.astype(np.float32)}, 2), order=3)
