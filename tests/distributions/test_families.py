"""What every family must do, over the rows of `table.py`."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.distributions import biject_to, constraints
from tests.distributions.table import all_cases

CASES = all_cases()
DRAWS = 10_000
UNLIKELY = 1e-5  # a p-value that a right sampler is not expected to reach anywhere in the table


def cases(condition=lambda case: True):
    return pytest.mark.parametrize("case", [case for case in CASES if condition(case)], ids=str)


def statistic(owner, name):
    """As an array, be it a method or an attribute."""
    found = getattr(owner, name)
    return np.asarray(found() if callable(found) else found)


def statistics(case, d):
    return {name: statistic(d, name) for name in ("mean", "variance", "entropy") if case.has(name)}


def member(draws, index):
    return np.asarray(draws)[(slice(None), *index)]


def reference_log_prob(reference, value):
    return (reference.logpmf if hasattr(reference, "logpmf") else reference.logpdf)(value)


@cases()
def test_density_matches_the_reference(case):
    d = case.build()
    values = d.sample((6,), rng=0)
    scores = d.log_prob(values.numpy())
    assert_allclose(d.log_prob(values), scores, rtol=1e-9, atol=1e-12)  # a draw may be scored from its intermediates
    for index, reference in case.members():
        expected = [reference_log_prob(reference, value) for value in member(values, index)]
        assert_allclose(member(scores, index), expected, rtol=1e-10, atol=1e-12)


@cases(lambda case: len(case.outside))
def test_a_value_outside_the_support_scores_minus_infinity(case):
    d = case.build()
    for value in case.outside:
        assert_array_equal(d.log_prob(value), np.full(d.batch_shape, -np.inf))


@cases(lambda case: case.lacks)
def test_what_a_family_lacks_is_refused(case):
    d = case.build()
    for name in case.lacks:
        with pytest.raises(NotImplementedError, match=type(d).__name__):
            getattr(d, name)(0.5) if name in ("cdf", "icdf") else statistic(d, name)


@cases()
def test_moments_and_entropy_match_the_reference(case):
    d = case.build()
    for name, found in statistics(case, d).items():
        assert found.shape == (d.batch_shape if name == "entropy" else d.shape())
        in_scipy = "var" if name == "variance" else name
        for index, reference in case.members():
            if hasattr(reference, in_scipy):
                assert_allclose(found[index], statistic(reference, in_scipy), rtol=1e-8, atol=1e-12, err_msg=name)


@cases()
def test_moments_and_entropy_match_the_draws(case):
    d = case.build()
    draws, found = d.sample((DRAWS,), rng=1).numpy(), statistics(case, d)
    assert np.all(d.support.check(draws))
    checks = [(-d.log_prob(draws).numpy(), found["entropy"])] if case.has("entropy") else []
    if case.has("variance") and d.support is not constraints.circular:
        mean, variance = found["mean"], found["variance"]
        finite = np.isfinite(variance)
        checks += [(draws[:, finite], mean[finite]), ((draws - mean)[:, finite] ** 2, variance[finite])]
    for terms, expected in checks:
        assert np.all(abs(terms.mean(0) - expected) <= 5 * terms.std(0) / DRAWS**0.5 + 1e-10)


def counts_p_value(draws, reference):
    """A chi-squared test in which the rare outcomes share one cell."""
    outcomes, seen = np.unique(draws, return_counts=True, axis=0)
    expected = len(draws) * np.exp(
        reference_log_prob(reference, outcomes)
        if draws.ndim == 1
        else [reference_log_prob(reference, outcome) for outcome in outcomes]
    )
    common = expected >= 10
    seen, expected = [np.append(cells[common], len(draws) - cells[common].sum()) for cells in (seen, expected)]
    return stats.chi2.sf(np.sum((seen - expected) ** 2 / np.maximum(expected, 1)), common.sum())


@cases()
def test_draws_fit_the_reference(case):
    d, rng = case.build(), np.random.default_rng(2)
    batch = d.sample((DRAWS,), rng=rng)
    for index, reference in case.members():
        draws = member(batch, index)
        if d.is_discrete:
            assert counts_p_value(draws, reference) > UNLIKELY
        elif not d.event_shape:
            assert stats.ks_1samp(draws, reference.cdf, method="asymp").pvalue > UNLIKELY
        else:
            directions = rng.normal(size=(draws[0].size, 3))
            ours, theirs = (x.reshape(DRAWS, -1) @ directions for x in (draws, reference.rvs(DRAWS, random_state=rng)))
            assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > UNLIKELY


@cases()
def test_members_of_a_batch_are_drawn_independently(case):
    d = case.build().expand_by((2,))
    draws = d.sample((2000,), rng=3).numpy().reshape(2000, np.prod(d.batch_shape), -1)
    ranks = stats.rankdata(draws @ np.arange(1.0, draws.shape[-1] + 1), axis=0)
    ranks = ranks[:, ranks.std(0) > 0]
    assert abs(np.corrcoef(ranks.T) - np.eye(ranks.shape[1])).max() < 5 / 2000**0.5


@cases(lambda case: case.has("cdf"))
def test_cdf_matches_the_reference_inside_and_outside_the_support(case):
    d = case.build()
    values = [*d.sample((4,), rng=4).numpy(), *case.outside, -np.inf, np.inf]
    values = np.stack([np.broadcast_to(value, d.batch_shape) for value in values])
    for index, reference in case.members():
        assert_allclose(member(d.cdf(values), index), reference.cdf(member(values, index)), rtol=1e-9)
    assert_allclose(d.cdf(values) + d.sf(values), 1, rtol=1e-12)
    assert_allclose(np.exp(d.log_cdf(values)), d.cdf(values), rtol=1e-11)
    assert_allclose(np.exp(d.log_sf(values)), d.sf(values), rtol=1e-11)
    assert np.isnan(d.log_cdf(np.nan) + d.log_sf(np.nan)).all()


@cases(lambda case: case.has("cdf") and case.parameters)
def test_log_tails_have_the_right_slopes(case):
    d, (build, free) = case.build(), case.unconstrained()
    value = d.sample((2,), rng=5)

    def tails(*free):
        both = np.stack([build(*free).log_cdf(value), build(*free).log_sf(value)])
        return np.where(np.isfinite(both), both, 0.0)

    assert pg.gradcheck(tails, free, order=1)


@cases(lambda case: case.has("icdf"))
def test_icdf_matches_the_reference(case):
    d, levels = case.build(), np.array([0, 1, 1e-4, 0.23, 0.51, 0.92, 1 - 1e-4, -0.1, 1.1, np.nan])
    column = levels.reshape(-1, *[1] * len(d.batch_shape))
    quantiles, first = d.icdf(column), 2 * d.is_discrete  # SciPy puts a count's quantile at 0 below the support
    for index, reference in case.members():
        assert_allclose(member(quantiles, index)[first:], reference.ppf(levels)[first:], rtol=1e-9, atol=1e-14)
    assert_allclose(d.isf(1 - column), quantiles, rtol=1e-9, atol=1e-14)
    if d.is_discrete:
        counts = d.sample((20,), rng=0)
        assert_array_equal(d.icdf(d.cdf(counts)), counts)


@cases(lambda case: case.parameters)
def test_density_has_the_right_derivatives(case):
    d, (build, free) = case.build(), case.unconstrained()
    value = d.sample((2,), rng=5)
    if d.is_discrete:
        assert pg.gradcheck(lambda *free: build(*free).log_prob(value), free)
    else:
        onto = biject_to(d.support)
        assert pg.gradcheck(lambda x, *free: build(*free).log_prob(onto(x)), [onto.inv(value).numpy(), *free])


@cases(lambda case: case.build().has_rsample)
def test_rsample_gradients_are_unbiased(case):
    d, (build, free), rng = case.build(), case.unconstrained(), np.random.default_rng(6)
    assert_array_equal(d.rsample((3,), rng=0), d.sample((3,), rng=0))
    if not getattr(constraints.entrywise(d.support), "is_fixed", True):
        # The score function misses a support that moves. These samplers are smooth in their noise instead.
        assert pg.gradcheck(lambda *free: build(*free).rsample((5,), rng=0), free, order=1)
        return
    weights, directions = rng.normal(size=d.shape()), [rng.normal(size=x.shape) for x in free]

    def payoff(x):
        return (weights * np.tanh(x)).sum(tuple(range(1 + len(d.batch_shape), x.ndim)))

    centre = payoff(d.sample((500,), rng=rng).numpy()).mean(0)

    def pathwise_less_score(distance):
        moved = build(*(x + distance * v for x, v in zip(free, directions)))
        x = moved.rsample((4000 if d.event_dim < 2 else 1000,), rng=rng)
        return (payoff(x) - (payoff(x.detach()) - centre) * moved.log_prob(x.detach())).mean(0)

    gaps = np.array([pg.grad(lambda t: pathwise_less_score(t).sum())(0.0).numpy() for _ in range(16)])
    assert stats.ttest_1samp(gaps, 0).pvalue > UNLIKELY * 10


@cases(lambda case: case.parameters)
def test_no_gradient_flows_through_sample(case):
    d = case.build(**{name: pg.Tensor(value, requires_grad=True) for name, value in case.parameters.items()})
    assert not d.sample().requires_grad
    assert d.log_prob(d.sample()).requires_grad


@cases()
@pytest.mark.parametrize("sample_shape", [(), (0,), (2, 1)])
def test_shapes(case, sample_shape):
    plain = case.build()
    for d in (plain, plain.expand((3, *plain.batch_shape)), plain.to_event()):
        value = d.sample(sample_shape, rng=0)
        assert value.shape == d.shape(sample_shape) == sample_shape + d.batch_shape + d.event_shape
        assert d.log_prob(value).shape == d.support.check(value).shape == sample_shape + d.batch_shape


@cases(lambda case: case.parameters)
def test_float32_stays_float32(case):
    d = case.build(**{name: value.astype(np.float32) for name, value in case.parameters.items()})
    value = d.sample((3,), rng=7)
    assert d.is_discrete or value.dtype == np.float32
    for result in (d.log_prob(value), *statistics(case, d).values()):
        assert result.dtype == np.float32
    assert_allclose(d.log_prob(value), case.build().log_prob(value), rtol=2e-4, atol=2e-4)
    if not d.event_shape:
        assert d.log_prob(np.ones(d.batch_shape, int)).dtype == np.float32


@cases(lambda case: not case.build().event_shape)
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int64, np.uint64])
def test_integer_values_score_as_their_floats(case, dtype):
    d = case.build()
    values = np.array([0, 1, 2, 127, 255]).astype(dtype).reshape(-1, *[1] * len(d.batch_shape))
    assert_array_equal(d.log_prob(values), d.log_prob(values.astype(float)))


@cases()
@pytest.mark.parametrize("padding", [np.nan, np.inf, -1.0])
def test_masked_values_reach_neither_score_nor_derivatives(case, padding):
    build, free = case.unconstrained()
    d = case.build()
    kept = d.sample(rng=8).numpy()
    padded, mask = np.stack([kept, np.full(kept.shape, padding)]), np.arange(2) == 0

    def masked(free):
        return build(*free).mask(mask.reshape(2, *[1] * len(d.batch_shape))).log_prob(padded).sum()

    score, gradients = pg.value_and_grad(masked)(tuple(free))
    expected_score, expected = pg.value_and_grad(lambda free: build(*free).log_prob(kept).sum())(tuple(free))
    for got, wanted in zip([score, *gradients], [expected_score, *expected]):
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
    if np.isnan(padding):
        assert all(np.isfinite(each).all() for each in pg.hvp(masked, tuple(free), gradients))


@cases(lambda case: isinstance(case.family, type))
def test_an_invalid_parameter_is_named(case):
    for name, value in case.parameters.items():
        if case.domain(name).check(np.full_like(value, -7.0)).any():
            continue
        with pytest.raises(ValueError, match=rf"(?s){case.family.__name__}: {name} must be .* is .*-7\."):
            case.build(**{name: np.full_like(value, -7.0)})


@cases()
def test_density_gradient_and_draws_replay(case):
    build, free = case.unconstrained()

    def objective(free):
        d = build(*free)
        value = d.rsample((3,)) if d.has_rsample else d.sample((3,))
        return d.log_prob(value).sum() + value.sum()

    step = pg.value_and_grad(objective)
    replayed = pg.jit(step)
    for seed in range(4):
        moved = tuple(np.asarray(x + 0.01 * seed) for x in free)
        with using_generator(seed):
            expected_score, expected = step(moved)
        with using_generator(seed), warnings.catch_warnings(action="error", category=pg.ReplayWarning):
            score, gradients = replayed(moved)
        for got, wanted in zip([score, *gradients], [expected_score, *expected]):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)
    assert "python:" not in replayed.program


@cases()
def test_prints_and_pickles(case):
    d = case.build()
    assert "object at" not in repr(d)
    assert "\n" not in repr(d)
    assert_array_equal(pickle.loads(pickle.dumps(d)).sample(rng=0), d.sample(rng=0))
    assert pickle.loads(pickle.dumps(d.support)) == d.support


def test_every_family_has_a_row():
    exported = [getattr(dist, name) for name in dist.__all__]
    families = {each for each in exported if isinstance(each, type) and issubclass(each, dist.Distribution)}
    tested_apart = {dist.Distribution, dist.Delta, dist.ImproperUniform, dist.MaskedDistribution}
    tested_apart |= {each for each in families if each.__module__.endswith(("spellings", "censored", "hurdle"))}
    assert families - tested_apart <= {family for case in CASES for family in type(case.build()).__mro__}
