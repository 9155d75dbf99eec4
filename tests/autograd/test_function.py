"""Users' own ops."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import probgrad as pg
from tests.ops.expressions import assert_replays

X = np.array([0.4, 1.3, 2.0])


def function(forward, backward):
    return type("Mine", (pg.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


class Root(pg.Function):
    """The y for which y + y^power = x."""

    @staticmethod
    def forward(ctx, x, power):
        y = scipy.optimize.newton(lambda y: y + y**power - x, np.ones_like(x), lambda y: 1 + power * y ** (power - 1))
        ctx.save_for_backward(y)
        ctx.power = power
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        return g / (1 + ctx.power * y ** (ctx.power - 1)), None


class Polar(pg.Function):
    @staticmethod
    def forward(ctx, point):
        ctx.x, ctx.y = point["x"], point["y"]
        return np.hypot(ctx.x, ctx.y), np.arctan2(ctx.y, ctx.x), np.sign(ctx.x).astype(int)

    @staticmethod
    def backward(ctx, g_radius, g_angle, g_side):
        radius = np.hypot(ctx.x, ctx.y)
        along, across = g_radius / radius, g_angle / radius**2
        return {"x": along * ctx.x - across * ctx.y, "y": along * ctx.y + across * ctx.x}


def save(ctx, x):
    ctx.x = x
    return np.sin(x)


def save_slope(ctx, x):
    ctx.peak = float(np.abs(np.cos(x)).max())
    ctx.slope = np.cos(x) / ctx.peak
    return np.sin(x)


FIRST_ORDER_SINES = [
    function(save, lambda ctx, g: g * np.cos(np.asarray(ctx.x))),
    function(save, lambda ctx, g: g * np.cos(ctx.x.numpy())),
    function(save, lambda ctx, g: g.numpy() * np.cos(ctx.x)),
    function(save, lambda ctx, g: g * scipy.special.cosdg(np.degrees(ctx.x))),
    function(save, lambda ctx, g: scipy.linalg.solve(np.diag(1 / np.cos(ctx.x)), g)),
    function(save_slope, lambda ctx, g: g * ctx.slope * ctx.peak),
]


def test_a_backward_pass_in_tensor_operations_gives_every_order():
    assert pg.gradcheck(Root.apply, (X, 3), order=3)
    assert pg.gradcheck(Polar.apply, ({"x": X, "y": 0.7},))
    assert pg.gradcheck(lambda x: Polar.apply({"x": x, "y": X})[1], X)


@pytest.mark.parametrize("sine", FIRST_ORDER_SINES)
def test_any_other_backward_pass_refuses_higher_orders(sine):
    assert_allclose(pg.grad(lambda x: sine(x).sum())(X), np.cos(X))
    weight = pg.Tensor(2.0, requires_grad=True)  # the backward pass is taped, but nobody differentiates it
    assert_allclose(pg.grad(lambda x: weight * sine(x).sum())(X).numpy(), 2 * np.cos(X))
    with pytest.raises(NotImplementedError, match=r"Mine\.backward"):
        pg.hessian(lambda x: np.sum(sine(x) ** 2))(X)


@pytest.mark.parametrize("f", [*FIRST_ORDER_SINES, lambda x: Root.apply(x, 3), lambda x: Polar.apply({"x": x, "y": X})])
def test_both_passes_replay_on_new_values(f):
    assert_replays(f, [X], [X + 0.5])


def test_second_derivatives_replay():
    assert_replays(pg.grad(lambda x: Root.apply(x, 3).sum()), [X], [X + 0.5])


def test_a_replay_cannot_use_a_stale_context():
    def forward(ctx, x):
        ctx.position = int(x.argmax())
        return x.max()

    slope = pg.jit(pg.grad(function(forward, lambda ctx, g: g * np.eye(3)[ctx.position])))
    for _ in range(4):
        assert slope(X).tolist() == [0, 0, 1]
    assert slope(-X).tolist() == [1, 0, 0]


def test_backward_is_told_which_gradients_are_needed():
    seen = []
    product = function(lambda ctx, a, b, c: a * b, lambda ctx, g: (seen.append(ctx.needs_input_grad), g, None))
    assert pg.grad(lambda b: product(X, b, "setting").sum())(2.0).item() == 3
    assert seen == [(False, True, False)]


def test_forward_can_neither_edit_its_arguments_nor_keep_a_hold_on_its_result():
    with pytest.raises(ValueError, match="read-only"):
        function(lambda ctx, x: x.fill(0), None)(X)
    buffer = np.ones(3)
    result = function(lambda ctx, x: buffer, None)(X)
    buffer[:] = 0
    assert result.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda ctx, x: None, None, "must return an array"),
        (save, lambda ctx, g: (g, g), "each of 1 arguments"),
        (save, lambda ctx, g: g[:2], r"shape \(2,\)"),
        (save, lambda ctx, g: g.sum(), r"shape \(\)"),
        (save, pg.Function.backward, "needs a static method backward"),
    ],
)
def test_mistakes_are_explained(forward, backward, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        pg.grad(lambda x: function(forward, backward)(x).sum())(X)


def test_a_result_that_changes_shape_is_not_forced_into_the_recorded_one():
    positive = function(lambda ctx, x: x[x > 0], None)
    positives = pg.jit(lambda x: positive(x).sum())
    assert [positives(x).item() for x in (X, X, X - 1.5)] == [X.sum(), X.sum(), 0.5]
