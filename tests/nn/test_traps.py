"""Kinks, ties, overflow and cancellation: the inputs at which activations and losses are usually got wrong."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.nn.functional as F

INF, TAIL = math.inf, math.exp(-40)


def slope(f):
    return pg.grad(lambda x: np.sum(f(x)))


def derivative(f, x, order, dtype=np.float64):
    for _ in range(order):
        f = slope(f)
    return f(pg.Tensor(np.array(x, dtype))).numpy()


def against(loss, target, **options):
    return lambda x: loss(x, np.array(target, x.dtype if np.array(target).dtype.kind == "f" else int), **options)


# name: (f, x, {order: derivative of the summed output})
KINKS = {
    "elu": (lambda x: F.elu(x, 2), 0, {1: 2, 2: 0}),
    "leaky_relu": (lambda x: F.leaky_relu(x, 0.1), 0, {1: 0.1}),
    "prelu": (lambda x: F.prelu(x, 0.25), 0, {1: 0.25}),
    "hardtanh": (F.hardtanh, [-1, 1], {1: [0, 0]}),
    "relu": (F.relu, 0, {1: 0}),
    "l1": (against(F.l1_loss, 0.0), 0, {1: 0}),
    "threshold": (lambda x: F.threshold(x, 0.5, 7), 0.5, {0: 7, 1: 0}),
    "hardshrink": (F.hardshrink, [-0.5, 0.5], {0: [0, 0], 1: [0, 0]}),
    "softshrink": (F.softshrink, [-0.5, 0.5], {0: [0, 0], 1: [0, 0]}),
    "smooth_l1": (against(F.smooth_l1_loss, [0.0] * 3, reduction="sum"), [-1, 0.5, 1], {1: [-1, 0.5, 1], 2: [0, 1, 0]}),
    "max_pool tie": (lambda x: F.max_pool1d(x, 2), [[3, 3]], {1: [[1, 0]]}),
}
TAILS = {
    "elu": (F.elu, [89, 800], {1: [1, 1], 2: [0, 0]}),
    "logsigmoid high": (F.logsigmoid, 800, {1: 0, 2: 0}),
    "logsigmoid curvature": (F.logsigmoid, 400, {2: -math.exp(-400)}),
    "logsigmoid low": (F.logsigmoid, -800, {0: -800, 1: 1}),
    "softplus low": (F.softplus, -40, {1: TAIL, 2: TAIL}),
    "softplus at 20": (F.softplus, 20, {2: math.exp(-20) / (1 + math.exp(-20)) ** 2}),
    "softplus threshold": (lambda x: F.softplus(x, 2, 1), [0, 1], {0: [math.log(2) / 2, 1], 1: [0.5, 1], 2: [0.5, 0]}),
    "sigmoid": (F.sigmoid, 40, {1: TAIL}),
    "glu": (F.glu, [2, 40], {1: [1, 2 * TAIL]}),
    "silu": (F.silu, [-INF, INF], {0: [0, INF], 1: [0, 1], 2: [0, 0]}),
    "gelu": (F.gelu, [-INF, INF], {0: [0, INF], 1: [0, 1], 2: [0, 0]}),
    "gelu tanh": (lambda x: F.gelu(x, "tanh"), [-1e30, 1e30], {0: [0, 1e30], 1: [0, 1], 2: [0, 0]}),
    "soft_margin far": (against(F.soft_margin_loss, 1.0), -800, {0: 800, 1: -1, 2: 0}),
    "soft_margin": (against(F.soft_margin_loss, 1.0), -40, {2: TAIL}),
    "cross_entropy large": (against(F.cross_entropy, [0.0, 1.0]), [1000, 0], {0: 1000, 1: [1, -1]}),
    "cross_entropy large label": (against(F.cross_entropy, 1), [1000, 0], {0: 1000, 1: [1, -1]}),
    "cross_entropy sure": (against(F.cross_entropy, 0), [40, 0], {1: [-TAIL, TAIL]}),
    "cross_entropy impossible": (against(F.cross_entropy, [1.0, 0.0]), [0, -INF], {0: 0, 1: [0, 0]}),
    "kl_div": (against(F.kl_div, [0.0, 1.0], reduction="sum"), [-INF, 0], {0: 0, 1: [0, -1]}),
    "kl_div log": (against(F.kl_div, [-INF, 0.0], reduction="sum", log_target=True), [-INF, 0], {0: 0, 1: [0, -1]}),
    "bce": (against(F.binary_cross_entropy, 1.0), 0, {0: INF}),
    "bce sure": (against(F.binary_cross_entropy, [0.0, 1.0], reduction="sum"), [0, 1], {0: 0, 1: [1, -1]}),
    "bce logits": (against(F.binary_cross_entropy_with_logits, 1.0), -800, {0: 800, 1: -1}),
    "bce logits sure": (against(F.binary_cross_entropy_with_logits, 1.0), 40, {0: TAIL, 1: -TAIL, 2: TAIL}),
}
CONVENTIONS = {
    "scaled": (lambda x: 3 * against(F.cross_entropy, [1.0, 0.0])(x), [0, 0], {1: [-1.5, 1.5]}),
    "unnormalised target": (against(F.cross_entropy, [2.0, 0.0]), [0, 0], {1: [-1, 1]}),
    "cross_entropy target": (lambda y: F.cross_entropy(np.zeros(2, y.dtype), y), [1, 0], {1: [math.log(2)] * 2}),
    "spatial": (against(F.cross_entropy, [[0, 1]]), np.zeros((1, 2, 2)), {1: [[[-0.25, 0.25], [0.25, -0.25]]]}),
    "mse target": (lambda y: F.mse_loss(np.array([1, 2], y.dtype), y), [0, 0], {1: [-1, -2]}),
    "kl mean": (against(F.kl_div, [[0.0, 1.0]]), [[-1, -2]], {0: 1}),
    "kl batchmean": (against(F.kl_div, [[0.0, 1.0]], reduction="batchmean"), [[-1, -2]], {0: 2}),
    "nll weights": (
        against(F.nll_loss, [0, 1, 1], weight=[1, 3]),
        np.zeros((3, 2)),
        {1: [[-1 / 7, 0], [0, -3 / 7], [0, -3 / 7]]},
    ),
    "nll ignored": (against(F.nll_loss, [0, -100]), np.ones((2, 2)), {1: [[-1, 0], [0, 0]]}),
    "nll all ignored": (against(F.nll_loss, [-100]), [[1, 1]], {0: math.nan, 1: [[0, 0]]}),
    "nll all ignored, weights": (against(F.nll_loss, [-100], weight=[1, 3]), [[1, 1]], {0: math.nan, 1: [[0, 0]]}),
    "ignored NaN": (against(F.cross_entropy, [0, -100]), [[0, 0], [math.nan, 0]], {1: [[-0.5, 0.5], [0, 0]]}),
    "embedding": (lambda w: F.embedding([0, 0, 1], w), [[5], [6]], {1: [[2], [1]]}),
    "reflect": (lambda x: F.pad(x, (2, 0), "reflect"), [1, 2, 3], {0: [3, 2, 1, 2, 3], 1: [1, 2, 2]}),
    "replicate": (lambda x: F.pad(x, (2, 0), "replicate"), [1, 2, 3], {0: [1, 1, 1, 2, 3], 1: [3, 1, 1]}),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2, padding=1), np.ones((1, 2, 2)), {0: 0.25, 1: 0.25}),
}
ROWS = [
    pytest.param(*row, id=f"{group}: {name}")
    for group, rows in [("kink", KINKS), ("tail", TAILS), ("convention", CONVENTIONS)]
    for name, row in rows.items()
]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 1e-6)])
@pytest.mark.parametrize(("f", "x", "expected"), ROWS)
def test_known_derivatives(f, x, expected, dtype, rtol):
    for order, wanted in expected.items():
        got = derivative(f, x, order, dtype)
        assert got.dtype == dtype
        assert_allclose(got, np.array(wanted, dtype), rtol=rtol, err_msg=f"order {order}")


def test_glu_in_forward_and_reverse_mode():
    a, b, da, db, g, dg = np.random.default_rng(0).normal(size=(6, 5))
    x, dx, s, t = np.r_[a, b], np.r_[da, db], 1 / (1 + np.exp(-b)), 1 / (1 + np.exp(b))
    u = s * t

    def backward(x, g):
        return pg.vjp(F.glu, x)[1](g)[0]

    assert_allclose(pg.jvp(F.glu, (x,), (dx,)), [a * s, da * s + a * u * db])
    assert_allclose(backward(x, g), np.r_[g * s, g * a * u])
    expected = np.r_[dg * s + g * u * db, dg * a * u + g * u * da + g * a * u * (t - s) * db]
    assert_allclose(pg.jvp(backward, (x, g), (dx, dg))[1], expected)
    hessian = pg.hessian(lambda x: F.glu(x)[0])(np.array([2.0, 1.0]))
    assert_allclose(hessian, [[0, 0.1966], [0.1966, -0.1817]], atol=5e-5)


@pytest.mark.parametrize(
    "f",
    [
        F.glu,
        lambda x: F.softmax(x, 1),
        lambda x: F.log_softmax(x, 1),
        lambda x: F.cross_entropy(x, [0, 1], reduction="none"),
        lambda x: F.multilabel_margin_loss(x, [[0, -1], [1, -1]], reduction="none"),
        lambda x: F.conv1d(x[:, None], np.ones((1, 1, 2))),
    ],
)
@pytest.mark.parametrize("poison", [math.nan, INF, -INF])
def test_a_row_that_is_not_used_gets_no_gradient(f, poison):
    x = np.array([[0.5, 1.0], [poison, poison]])
    assert_array_equal(slope(lambda x: f(x)[0])(x)[1], 0)
    assert_array_equal(slope(lambda x: slope(lambda x: f(x)[0])(x)[0] ** 2)(x)[1], 0)


@pytest.mark.parametrize("f", [F.relu, F.hardtanh, F.hardshrink, F.softshrink, lambda x: F.max_pool1d(x, 3)])
def test_nan_is_not_hidden(f):
    assert np.isnan(f(np.array([[1.0, math.nan, 2.0]]))).any()


def test_labels_in_the_shape_of_the_scores_do_not_pass_for_probabilities():
    scores, labels = np.array([0.5, -1.0, 2.0]), np.array([0, 1, 1])
    with pytest.warns(UserWarning, match=r"one class.*binary_cross_entropy_with_logits"):
        F.cross_entropy(scores[:, None], labels[:, None])
    with pytest.raises(ValueError, match=r"one-hot.*binary_cross_entropy_with_logits"):
        F.cross_entropy(scores, labels)
    assert F.cross_entropy(scores, np.array([0, 1, 0])).item() == pytest.approx(F.cross_entropy(scores, 1).item())


@pytest.mark.parametrize(("loss", "power"), [(F.l1_loss, 1), (F.mse_loss, 2)])
def test_a_weighted_mean_divides_by_the_weights(loss, power):
    x, weight = np.array([1.0, -2.0, 3.0]), np.array([0.5, 2.0, 0.0])
    assert loss(x, np.zeros(3), weight=weight).item() == pytest.approx(np.average(abs(x) ** power, weights=weight))
