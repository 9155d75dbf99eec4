"""The base class, the wrappers, and what they say about bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints, transforms
from probgrad.ops.checks import InvalidValueError

NOT_DEFINITE = np.array([np.eye(2), [[1, 2], [2, 1]]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dist.Normal(0, 0), "Normal: scale must be positive and finite, but it is 0.0."),
        (lambda: dist.Normal(np.nan, 1), "Normal: loc must be finite, but it is nan."),
        (lambda: dist.Normal(0, [[1, 2], [-3, -4]]), "but scale[1, 0] is -3.0."),
        (
            lambda: dist.Exponential(np.float32([1, np.nan])),
            "Exponential: rate must be positive and finite, but rate[1]",
        ),
        (lambda: dist.Uniform(2, 2), "Uniform: low must be less than high, and both finite, but low is 2.0 and high"),
        (lambda: dist.Uniform([0, 5], 3), "low is 5.0 and high is 3.0 at index [1]."),
        (lambda: dist.Uniform(0, [1, np.inf]), "high is inf at index [1]."),
        (lambda: dist.Uniform(0, np.inf), "Uniform: high must be finite"),
        (lambda: dist.TruncatedNormal(low=[0, 2], high=1), "TruncatedNormal: low must be less than high, but low is 2"),
        (lambda: dist.MultivariateNormal(0, NOT_DEFINITE), "positive definite matrix, but covariance_matrix[1] is"),
        (lambda: dist.MultivariateNormal(0, precision_matrix=NOT_DEFINITE), "but precision_matrix[1] is"),
        (lambda: dist.MultivariateNormal(0, [[2, 1], [0, 2]]), "covariance_matrix must be a symmetric"),
        (lambda: dist.MultivariateNormal(0, scale_tril=[[1, 1], [0, 1]]), "scale_tril must be a lower triangular"),
        (lambda: dist.LowRankMultivariateNormal(0, np.ones((2, 1)), [1, 0]), "but cov_diag[1] is 0.0."),
    ],
)
def test_an_invalid_parameter_is_named_with_its_index_and_value(build, message):
    with pytest.raises(InvalidValueError) as caught:
        build()
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dist.Normal(np.zeros(2), np.ones(3)), r"loc has shape \(2,\), scale has shape \(3,\)"),
        (lambda: dist.Normal(np.zeros(2)).expand([3]), r"from batch shape \(2,\) to \(3,\)"),
        (lambda: dist.Normal().to_event(1), "Expand it first"),
        (lambda: dist.Normal(np.zeros(2)).mask([True] * 3), r"mask of shape \(3,\)"),
        (lambda: dist.Normal().sample((-1,)), "negative size"),
        (lambda: dist.MultivariateNormal(np.zeros(2)), "exactly one of"),
        (lambda: dist.MultivariateNormal(np.zeros(3), np.eye(2)), "has 2 rows"),
        (lambda: dist.MultivariateNormal(0, np.eye(2)).log_prob(np.zeros((2, 1))), r"event shape \(2,\)"),
        (lambda: dist.GaussianRandomWalk(1, 2.5), "num_steps must be a positive integer"),
        (lambda: dist.MixtureSameFamily(dist.Categorical([0.5, 0.5]), dist.Normal(np.zeros(3))), "there are 2 weights"),
        (lambda: dist.TransformedDistribution(dist.Normal(), transforms.OrderedTransform()), "Expand it first"),
        (lambda: dist.ImproperUniform(constraints.simplex, (), ()), "event_shape of length 1"),
    ],
)
def test_shapes_that_do_not_fit_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_validation_can_be_skipped():
    assert np.isnan(dist.Normal(0, -1, validate_args=False).log_prob(0))


def test_a_seed_or_a_generator_fixes_the_draws():
    d, rng = dist.Normal(), np.random.default_rng(3)
    assert_array_equal(d.sample(4, rng=3), d.sample([4], rng=rng))
    assert d.sample(rng=rng) != d.sample(rng=rng)


def test_a_mask_hides_missing_data_and_missing_covariates():
    mask = [True, False, True]
    score, slope = pg.value_and_grad(lambda mu: dist.Normal(mu, 1).mask(mask).log_prob([1, np.nan, 3]).sum())(0.5)
    assert_allclose([score, slope], [-5.087877066409345, 3])
    x = np.array([[1.0], [np.nan], [1.0]])
    assert_allclose(pg.grad(lambda w: dist.Normal(x @ w, 1).mask(mask).log_prob([1, 2, 3]).sum())(np.array([0.5])), [3])
    assert dist.Normal().expand([2]).mask(False).log_prob(np.nan).tolist() == [0, 0]


def test_delta():
    d = dist.Delta([[1.0, 2.0], [1.0, 3.0]], log_density=-0.5, event_dim=1)
    assert d.log_prob([1, 2]).tolist() == [-0.5, -np.inf]
    assert_array_equal(d.sample((3,))[2], d.mean)
    assert not d.variance.any()
    assert pg.grad(lambda v: dist.Delta(v).rsample((3,)).sum())(1.0) == 3
    assert not dist.Delta(pg.Tensor(1.0, requires_grad=True)).sample().requires_grad


def test_improper_uniform():
    d = dist.ImproperUniform(constraints.positive, (2,), (3,))
    assert d.log_prob([1, 2, 3]).tolist() == [0, 0]
    assert d.log_prob([[1, 2, 3], [1, -2, 3]]).tolist() == [0, -np.inf]
    with pytest.raises(NotImplementedError, match="cannot be drawn"):
        d.sample()


def test_a_family_written_as_in_numpyro():
    class Shifted(dist.Distribution):
        arg_constraints = {"by": constraints.positive}

        def __init__(self, by):
            self.by = by
            super().__init__(batch_shape=np.shape(by))

        def sample(self, sample_shape=(), rng=None):
            return dist.Normal(self.by).sample(sample_shape, rng)

    assert_array_equal(Shifted(2).expand([3]).sample(rng=0), dist.Normal(2).sample((3,), rng=0))
    with pytest.raises(InvalidValueError, match="Shifted: by must be positive"):
        Shifted(-1)
    with pytest.raises(NotImplementedError, match="no pathwise gradient"):
        Shifted(2).rsample()


@pytest.mark.parametrize("arguments", [(0, (3,)), (np.random.default_rng(0), (3,)), (np.random.default_rng(0),)])
def test_a_key_before_the_shape_is_refused(arguments):
    with pytest.raises(TypeError, match="its shape first"):
        dist.Normal().sample(*arguments)


@pytest.mark.parametrize("mask", [~np.array([1, 0]), [1.0, 0.5], [1.0, np.nan], 2])
def test_a_mask_of_other_numbers_than_0_and_1_is_refused(mask):
    with pytest.raises(ValueError, match="mask must hold booleans"):
        dist.Normal().mask(mask)
    assert dist.Normal().mask([1.0, 0.0]).log_prob(np.nan)[1] == 0
