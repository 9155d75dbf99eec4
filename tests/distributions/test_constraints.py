"""Equality, pickling, and bounds that are not known in advance."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.distributions import biject_to, constraints, transforms

BUILDERS = [
    lambda: constraints.positive,
    lambda: constraints.softplus_positive,
    lambda: constraints.nonnegative,
    lambda: constraints.simplex,
    lambda: constraints.lower_cholesky,
    lambda: constraints.softplus_lower_cholesky,
    lambda: constraints.interval(0, 2),
    lambda: constraints.integer_interval(0, 2),
    lambda: constraints.interval(0, np.array([1.0, 2.0])),
    lambda: constraints.independent(constraints.interval(0, 2), 1),
    lambda: constraints.multinomial(3),
    lambda: transforms.AffineTransform(0, np.array([1.0, 2.0])),
    lambda: transforms.AffineTransform(0, 2).inv,
    lambda: biject_to(constraints.corr_matrix),
    lambda: biject_to(constraints.greater_than(1)),
]


def test_what_is_built_alike_is_equal_even_after_pickling():
    copies = pickle.loads(pickle.dumps([build() for build in BUILDERS]))
    assert_array_equal([[build() == each for each in copies] for build in BUILDERS], np.eye(len(BUILDERS)))
    assert len({*copies, *(build() for build in BUILDERS)}) == len(BUILDERS)
    assert constraints.greater_than(0) == constraints.positive
    assert constraints.independent(constraints.real, 1) == constraints.real_vector


def test_a_constraint_may_define_either_check_or_call():
    class Even(constraints.Constraint):
        def __call__(self, x):
            return x % 2 == 0

    assert constraints.independent(Even(), 1).check([[2, 4], [2, 3]]).tolist() == [True, False]
    with pytest.raises(NotImplementedError, match="check"):
        constraints.Constraint()(1.0)


def test_a_bound_that_is_an_argument_may_be_or_become_infinite():
    onto = pg.jit(lambda low, high: biject_to(constraints.interval(low, high))(np.zeros(2)))
    for _ in range(3):
        assert_allclose(onto(np.zeros(2), np.ones(2)), 0.5)
    assert_allclose(onto(np.array([0, -np.inf]), np.array([np.inf, 0])), [1, -1])
    assert_allclose(biject_to(constraints.greater_than([2, -np.inf]))(np.zeros(2)), [3, 0])
