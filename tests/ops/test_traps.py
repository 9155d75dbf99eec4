"""Gradients that autograd libraries have got wrong: kinks, ties, overflow, powers, broadcasting and axes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad.special import expit, logsumexp

SQUARE, ONE_TWO = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 2.0])

# name: (function, input, gradient of the summed result)
TRAPS = {
    "abs at zero": (abs, 0.0, 0),
    "clip on its bounds": (lambda x: np.clip(x, -1, 1), [-1.0, 1.0, 2.0], [1, 1, 0]),
    "tied max": (np.max, [1.0, 3.0, 3.0], [0, 0.5, 0.5]),
    "tied max along an axis": (lambda x: np.amax(x, 1), [[1.0, 3.0, 3.0]], [[0, 0.5, 0.5]]),
    "tied min": (np.min, [3.0, 1.0, 1.0], [0, 0.5, 0.5]),
    "tied maximum": (lambda x: np.maximum(x, 1), 1.0, 0.5),
    "max of copies": (lambda t: np.max(np.stack([t, t])), 1.0, 1),
    "a zero weight in logsumexp": (lambda b: logsumexp(np.log([3.0, 2.0]), b=b), [0.0, 1.0], [1.5, 1]),
    "what a zero weight hides": (lambda a: logsumexp(a, b=[0, 0, 2]), [np.nan, 900.0, 1.0], [0, 0, 1]),
    "sigmoid's tail": (expit, 40.0, 4.248354255291589e-18),
    "tanh's tail": (np.tanh, -30.0, 4 * np.exp(-60)),
    "tiny quotient": (lambda y: 1e-200 / y, 1e-200, -1e200),
    "power in its base": (lambda b: b**3.0, 2.0, 12),
    "power in its base, by an array": (lambda b: b ** np.array(3.0), 2.0, 12),
    "power in its exponent": (lambda x: 2**x, 3.0, 8 * np.log(2)),
    "powers of zero": (lambda x: 0**x, 2.0, 0),
    "zeroth power at zero": (lambda x: x**0, 0.0, 0),
    "square of a negative": (lambda x: x**2, -3.0, -6),
    "square of a negative, by an array": (lambda x: x ** np.array(2.0), -3.0, -6),
    "negative base": (lambda x: (-2) ** x, 2.0, np.nan),
    "broadcast product": (lambda x: x * SQUARE, [1.0, 1.0], [4, 6]),
    "broadcast quotient": (lambda y: SQUARE / y, ONE_TWO, [-4, -1.5]),
    "stretched column": (lambda y: np.zeros((2, 3)) - y, np.ones((2, 1)), [[-3], [-3]]),
    "two stretched axes": (lambda y: np.zeros((2, 3, 4)) - y, np.ones((1, 1, 4)), np.full((1, 1, 4), -6)),
    "broadcast right factor": (lambda y: np.ones((2, 3, 2)) @ y, np.ones((2, 1)), [[6], [6]]),
    "stretched left factor": (lambda x: x @ np.ones((3, 2, 1)), np.ones((1, 1, 2)), [[[3, 3]]]),
    "two batch axes": (lambda x: x @ np.ones((2, 3, 2, 1)), np.ones((1, 2)), [[6, 6]]),
    "matrix times vector": (lambda v: SQUARE @ v, ONE_TWO, [4, 6]),
    "sum along axis 1": (lambda x: x.sum(1) * ONE_TWO, SQUARE, [[1, 1], [2, 2]]),
    "sum along axis -1": (lambda x: x.sum(-1) * ONE_TWO, SQUARE, [[1, 1], [2, 2]]),
    "max along axis 1": (lambda x: np.amax(x, 1) * ONE_TWO, [[0.0, 5.0], [7.0, 0.0]], [[0, 1], [2, 0]]),
    "repeated rows": (lambda x: x[[0, 0, 1]], ONE_TWO, [2, 1]),
    "reflected padding": (lambda x: np.pad(x, (2, 0), "reflect"), [1.0, 2.0, 3.0], [1, 2, 2]),
    "replicated padding": (lambda x: np.pad(x, (2, 0), "edge"), [1.0, 2.0, 3.0], [3, 1, 1]),
    "the branch not chosen": (lambda x: np.where(x > 0, np.sqrt(x), 3 * x), [4.0, -1.0, 0.0], [0.25, 3, 3]),
    "masked NaN in a product": (lambda w: (np.array([[1, 2], [np.nan, np.inf]]) @ w)[0], ONE_TWO, [1, 2]),
    "masked NaN in a running product": (lambda x: np.cumprod(x)[1], [2.0, 3.0, np.nan], [3, 2, 0]),
    "masked NaN in a max": (lambda x: x.max(1)[0], [[1.0, 2.0], [np.nan, 0.0]], [[0, 1], [0, 0]]),
    "product with a zero": (np.prod, [5.0, 0.0, 2.0], [0, 10, 0]),
    "product with two zeros": (np.prod, [0.0, 0.0, 2.0], [0, 0, 0]),
    "norm at zero": (np.linalg.norm, [0.0, 0.0], [0, 0]),
    "3-norm at zero": (lambda x: np.linalg.norm(x, 3), [0.0, 0.0], [0, 0]),
    "hypot at zero": (lambda x: np.hypot(x, 0.0), 0.0, 0),
    "std of equal values": (np.std, [2.0, 2.0], [0, 0]),
    "logaddexp at a tie": (lambda x: np.logaddexp(x, 0.0), [0.0, -np.inf, np.inf], [0.5, 0, 1]),
    "logaddexp of two impossibilities": (lambda x: np.logaddexp(x, -np.inf), -np.inf, 0.5),
    "singular determinant": (np.linalg.det, [[1.0, 2.0], [2.0, 4.0]], [[4, -2], [-2, 1]]),
}


@pytest.mark.parametrize("name", TRAPS)
def test_gradient(name):
    f, x, expected = TRAPS[name]
    gradient = pg.grad(lambda t: f(t).sum())(x)
    assert gradient.shape == np.shape(expected)
    assert_allclose(gradient.numpy(), expected, rtol=1e-13)


def test_second_derivatives_survive_zeros():
    assert_allclose(pg.hessian(np.prod)([0.0, 0.0, 2.0]).numpy(), [[0, 2, 0], [2, 0, 0], [0, 0, 0]])
    assert pg.hessian(lambda x: np.sin(x) ** 2)(0.0).item() == 2  # the gradient that reaches sin is zero here
    assert pg.hessian(lambda x: np.logaddexp(x, 0.0))(0.0).item() == 0.25
    assert_allclose(pg.hessian(np.sinc)(0.0).item(), -(np.pi**2) / 3)


def test_the_branch_not_chosen_stays_out_of_second_derivatives():
    curvature = pg.hessian(lambda x: np.where(x > 0, np.exp(np.sqrt(x)), 3 * x).sum())(np.array([4.0, -1.0, 0.0]))
    assert_allclose(curvature, np.diag([np.exp(2) / 32, 0, 0]))
