"""Bijections, against Jacobians by differences, and the constraints that they map onto."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.distributions import biject_to, transforms
from probgrad.distributions import constraints as c

LOWS, HIGHS = np.array([-np.inf, 1, -np.inf, 1, 0, 0]), np.array([np.inf, np.inf, 2, 2, 5, 1])
SUPPORTS = [
    *(getattr(c, name) for name in c.__all__ if isinstance(getattr(c, name), c.Constraint)),
    c.interval(-1, 3),
    c.interval(-np.arange(6.0), 3),
    c.greater_than(2),
    c.less_than(np.arange(6.0)),
    c.independent(c.positive, 1),
    c.interval(LOWS, HIGHS),
]
TRANSFORMS = [
    *(
        biject_to(support)
        for support in SUPPORTS
        if not support.is_discrete and support not in (c.real_matrix, c.circular)
    ),
    transforms.TanhTransform(),
    transforms.AffineTransform(1.0, np.linspace(-2, 3.1, 6)),
    transforms.AffineTransform(1, -2, domain=c.real_vector),
    transforms.LowerCholeskyAffine(np.ones(6), np.tri(6) + np.eye(6)),
    transforms.ComposeTransform([transforms.SoftplusTransform(), transforms.PowerTransform(-1.5)]),
    transforms.ComposeTransform([transforms.AffineTransform(0, 2), transforms.StickBreakingTransform()]),
    transforms.ComposeTransform([transforms.LowerCholeskyTransform(), transforms.AffineTransform(0, 1)]),
    transforms.ComposeTransform([transforms.SigmoidTransform(), transforms.ExpTransform().inv]),
]
every_transform = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda each: type(each).__name__)
X = np.random.default_rng(0).normal(size=(2, 6))


def free_coordinates(y):
    """The six entries of an event that determine the rest."""
    y = np.asarray(y)
    return y[:6] if y.ndim == 1 else y[np.tril_indices(len(y), 0 if len(y) == 3 else -1)]


@every_transform
def test_round_trip_and_shapes(transform):
    y = transform(X)
    assert np.all(transform.codomain.check(y))
    assert_allclose(transform.inv(y), X, atol=1e-11)
    assert transform.forward_shape(X.shape) == y.shape == transform.inv.inverse_shape(X.shape)
    assert transform.inverse_shape(y.shape) == X.shape
    assert transform.inv.inv is transform
    assert "object at" not in repr(transform)


@every_transform
def test_log_jacobian_matches_differences(transform):
    found = transform.log_abs_det_jacobian(X, transform(X)).numpy()
    assert found.shape == X.shape[: 2 - transform.domain.event_dim]
    assert_allclose(transform.inv.log_abs_det_jacobian(transform(X), X), -found)
    for x, terms in zip(X, found):
        columns = [free_coordinates(transform(x + h) - transform(x - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
        assert_allclose(terms.sum(), np.linalg.slogdet(columns)[1], atol=1e-6)


@every_transform
def test_derivatives(transform):
    assert pg.gradcheck(lambda x: (transform(x), transform.log_abs_det_jacobian(x, transform(x))), [X])


@pytest.mark.parametrize("support", [each for each in SUPPORTS if each.name and not each.is_discrete], ids=repr)
def test_float32_stays_float32(support):
    transform, x = biject_to(support), X.astype(np.float32)
    y = transform(x)
    assert y.dtype == transform.inv(y).dtype == (transform.log_abs_det_jacobian(x, y) + np.float32(0)).dtype == x.dtype


@pytest.mark.parametrize("support", [each for each in SUPPORTS if not each.is_discrete], ids=repr)
@pytest.mark.parametrize("far", [-50.0, 50.0])
def test_log_jacobian_and_its_gradient_survive_saturation(support, far):
    transform = biject_to(support)
    score, gradient = pg.value_and_grad(lambda x: transform.log_abs_det_jacobian(x, transform(x)).sum())(X + far)
    assert np.isfinite(score)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("transform", "x", "expected"),
    [
        (transforms.SigmoidTransform(), 50.0, -50.0),
        (transforms.TanhTransform(), -30.0, -58.61370563888011),
        (transforms.SoftplusTransform(), -800.0, -800.0),
        (transforms.ExpTransform(), -800.0, -800.0),
        (biject_to(c.interval(0, np.e)), 800.0, -799.0),
        (transforms.StickBreakingTransform(), [800.0], -800.0),
        (transforms.CorrCholeskyTransform(), [-30.0], -58.61370563888011),
        (transforms.ScaledUnitLowerCholeskyTransform(), [0.0, 800.0, -800.0], -1600.0),
    ],
)
def test_log_jacobian_where_the_output_has_saturated(transform, x, expected):
    assert_allclose(transform.log_abs_det_jacobian(x, transform(x)), expected, rtol=1e-14)


def test_saturated_values_stay_inside_their_bounds():
    assert np.all(c.open_interval(0, 1).check(transforms.SigmoidTransform()([-800.0, 800.0])))
    for bounds in np.sort(np.random.default_rng(0).normal(size=(50, 2))):
        assert np.all(c.interval(*bounds).check(biject_to(c.interval(*bounds))([-800.0, 800.0])))


def test_a_tiny_remainder_of_the_simplex_is_inverted():
    transform = transforms.StickBreakingTransform()
    assert_allclose(transform(np.zeros(3)), 0.25)
    assert_allclose(transform.inv(transform([60.0, -2.0, 40.0])), [60, -2, 40])


def test_bounds_may_depend_on_other_variables():
    def moved(low, x):
        transform = biject_to(c.interval(low, 2 * low))
        return transform(x), transform.log_abs_det_jacobian(x, transform(x))

    assert pg.gradcheck(moved, [np.array([0.5, 2.0]), np.array(0.3)])


@pytest.mark.parametrize("support", [c.simplex, c.ordered_vector, c.lower_cholesky, c.corr_cholesky], ids=repr)
def test_events_of_size_one(support):
    transform, y = biject_to(support), np.ones((1,) * support.event_dim)
    assert_allclose(transform(transform.inv(y)), y)
    assert transform.log_abs_det_jacobian(transform.inv(y), y) == 0


@pytest.mark.parametrize(
    ("support", "inside", "outside"),
    [
        (c.real, [-1e300], [np.inf, np.nan]),
        (c.extended_real, [-np.inf, np.inf], [np.nan]),
        (c.positive, [5e-324], [0.0, np.inf]),
        (c.nonnegative, [0.0], [-5e-324, np.inf]),
        (c.unit_interval, [0.0, 1.0], [1.0000001]),
        (c.less_than_eq(2), [2.0], [-np.inf, 2.5]),
        (c.boolean, [0, 1], [0.5, 2]),
        (c.integer_greater_than(2), [2, 1e18], [1, 2.5, np.inf, np.nan]),
        (c.multinomial(3), [[1, 2]], [[1, 1], [4, -1], [1.5, 1.5]]),
        (c.simplex, [[0, 1]], [[0.5, 0.6], [-0.1, 1.1], [np.nan, 1]]),
        (c.ordered_vector, [[-1, 1]], [[1, 1], [1, np.inf]]),
        (c.positive_ordered_vector, [[1, 2]], [[-1, 1]]),
        (c.lower_cholesky, [[[1, 0], [-3, 2]]], [[[1, 1e-9], [0, 1]], [[1, 0], [1, 0]], [[1, 0], [np.nan, 1]]]),
        (c.corr_cholesky, [[[1, 0], [0.6, 0.8]]], [[[1, 0], [0.6, 0.9]]]),
        (c.positive_definite, [[[2, 1], [1, 2]]], [[[1, 2], [2, 1]], [[2, 1], [0, 2]], [[np.nan, 0], [0, 1]]]),
    ],
    ids=lambda each: repr(each) if isinstance(each, c.Constraint) else "",
)
def test_membership(support, inside, outside):
    expected = [True] * len(inside) + [False] * len(outside)
    assert_array_equal(support.check(inside + outside), expected)
    if support.event_dim == 0:
        assert [support.holds(each) for each in inside + outside] == expected


def test_named_constraints_keep_their_identity_when_pickled():
    assert pickle.loads(pickle.dumps(c.softplus_positive)) is c.softplus_positive


def test_a_constraint_of_ones_own():
    class Negative(c.Constraint):
        pass

    with pytest.raises(NotImplementedError, match=r"biject_to\.register"):
        biject_to(Negative())
    biject_to.register(Negative)(lambda constraint: biject_to(c.less_than(0)))
    assert biject_to(Negative())(0.0) == -1


def test_refusals():
    with pytest.raises(NotImplementedError, match="discrete"):
        biject_to(c.independent(c.boolean, 1))
    with pytest.raises(ValueError, match="4 numbers do not fill a triangle"):
        biject_to(c.lower_cholesky)(np.zeros(4))
    with pytest.raises(ValueError, match=r"last 1 axes, but got shape \(\)"):
        biject_to(c.simplex).inv(1.0)
    with pytest.raises(ValueError, match="lower bound must be less"):
        biject_to(c.interval(2, 1))
    with pytest.raises(TypeError, match="takes a constraint"):
        biject_to(c.interval)


def test_the_map_onto_zero_sums_keeps_lengths():
    onto, x = biject_to(c.zero_sum(2)), X.reshape(2, 2, 3)
    y = onto(x)
    assert y.shape == onto.forward_shape(x.shape) == (2, 3, 4)
    assert_allclose(np.concatenate([y.sum(1), y.sum(2)], 1), 0, atol=1e-15)
    assert_allclose((y**2).sum((1, 2)), (X**2).sum(1))
    assert_allclose(onto.inv(y), x)
