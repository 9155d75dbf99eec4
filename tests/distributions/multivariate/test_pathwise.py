"""The five families with transport gradients.

pathwise_cases.json holds gradients at given draws, from the textbook formulas in 80-digit arithmetic, or from Pyro
where that arithmetic confirmed it.
"""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad._kernels import available_variants, use_variant
from probgrad.autograd.context import using_generator

OMT, AVF = dist.OMTMultivariateNormal, dist.AVFMultivariateNormal
DIAGONAL, SHARED = dist.MixtureOfDiagNormals, dist.MixtureOfDiagNormalsSharedCovariance
SCALE = dist.GaussianScaleMixture
MIXTURES = [DIAGONAL, SHARED, SCALE]
CASES = json.loads(Path(__file__).with_name("pathwise_cases.json").read_text())["cases"]

every_family = pytest.mark.parametrize("family", [OMT, AVF, *MIXTURES])
every_mixture = pytest.mark.parametrize("family", MIXTURES)


def parameters(family, d=3, k=3, batch=(), seed=0):
    """Overlapping components, with means off the origin and scales away from 1, where biases show."""
    rng = np.random.default_rng(seed)
    locs, logits = 1.5 + rng.normal(size=(*batch, k, d)) / d**0.5, rng.normal(size=(*batch, k))
    scales = 1.6 * np.exp(0.3 * rng.normal(size=(*batch, k, d)) / d**0.5)
    tril = np.tril(0.6 * rng.normal(size=(*batch, d, d)), -1) + scales[..., :1, :] * np.eye(d)
    return {
        OMT: [locs[..., 0, :], tril],
        AVF: [locs[..., 0, :], tril, 0.5 * rng.normal(size=(*batch, 2, 2, d))],
        DIAGONAL: [locs, scales, logits],
        SHARED: [locs, scales[..., 0, :], logits],
        SCALE: [scales[..., 0, :], logits, scales[..., -1] / 2],
    }[family]


def as_normals(family, params):
    """The weights, means and covariances of the components of one member, in NumPy functions that differentiate."""
    if family in (OMT, AVF):
        return np.ones(1), params[0][None], (params[1] @ params[1].T)[None]
    locs, scales, logits = (0.0, params[2][:, None] * params[0], params[1]) if family is SCALE else params
    zeros = np.zeros((len(logits), scales.shape[-1]))
    variances = (scales**2 + zeros)[..., None] * np.eye(zeros.shape[1])
    return np.exp(logits) / np.exp(logits).sum(), locs + zeros, variances


def gradients(family, params, z, g):
    _, pullback = pg.vjp(lambda *p: family(*p).reparameterize(z), *params)
    return [each.numpy() for each in pullback(g)]


def real_parameters(family, values):
    """Less the control variate and the upper triangle, which are no parameters of the density."""
    return [values[0], np.tril(values[1])] if family in (OMT, AVF) else list(values)


@pytest.mark.parametrize("variant", available_variants())
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_gradients_at_given_draws(case, variant):
    leaves = {name: pg.Tensor(value, requires_grad=True) for name, value in case["params"].items()}
    with use_variant(variant):
        z = getattr(dist, case["distribution"])(**leaves).reparameterize(case["z"])
        z.backward(case["grad_output"])
    assert_array_equal(z.numpy(), case["z"])
    for name, expected in case["expected"].items():
        tolerance = case["rtol"] * (np.abs(expected).max() or 1)
        assert_allclose(leaves[name].grad.numpy(), expected, rtol=0, atol=tolerance, strict=True)


@every_family
@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 1), (3, 3), (10, 4)])
def test_velocities_solve_the_transport_equation(family, d, k):
    """d log q / d theta + div v + v . grad log q = 0, for every entry of every parameter."""
    params, step = parameters(family, d, k), 1e-5
    for z in family(*params).sample((3,), rng=1).numpy():
        slope, *scores = pg.grad(lambda z, *p: family(*p).log_prob(z), range(len(params) + 1))(z, *params)
        terms = [[score.numpy() for score in scores], gradients(family, params, z, slope)]
        for axis in np.eye(d):
            terms += [gradients(family, params, z + way * step * axis, way * axis / (2 * step)) for way in (1, -1)]
        for residual in real_parameters(family, [sum(each) for each in zip(*terms)]):
            assert_allclose(residual, 0, atol=1e-7)


@every_family
def test_gradients_are_unbiased(family):
    params, direction, groups = parameters(family), np.array([0.3, -0.2, 0.35]), 100

    def expectation(params):
        weights, locs, covariances = as_normals(family, params)
        return np.sum(weights * np.cos(locs @ direction) * np.exp(-0.5 * (covariances @ direction) @ direction))

    def estimates(params):
        return np.cos(family(*params).rsample((2000,), rng=0) @ direction).mean(0).sum()

    exact = [each.numpy() for each in pg.grad(expectation)(params)]
    found = [each.numpy() for each in pg.grad(estimates)([np.stack([each] * groups) for each in params])]
    for truth, means in zip(real_parameters(family, exact), found):
        assert np.all(np.abs(means.mean(0) - truth) <= 5 * means.std(0) / groups**0.5)


@every_family
def test_a_draw_has_the_gradient_of_its_value(family):
    params = parameters(family, batch=(2,))
    z, pullback = pg.vjp(lambda *p: family(*p).rsample((5, 30), rng=0), *params)
    g = np.random.default_rng(0).normal(size=(5, 30, 2, 3))
    for drawn, given in zip(pullback(g), gradients(family, params, z, g)):
        assert_allclose(drawn.numpy(), given, rtol=1e-10, atol=1e-10)


@every_family
def test_gradients_add_over_draws_and_batch_members_are_apart(family):
    params = parameters(family, batch=(2,))
    z = family(*params).sample((70,), rng=0).numpy()  # more than one block of the kernels
    g = np.random.default_rng(0).normal(size=z.shape)
    alone = [gradients(family, [each[1] for each in params], z[i, 1], g[i, 1]) for i in range(len(z))]
    for together, parts in zip(real_parameters(family, gradients(family, params, z, g)), zip(*alone)):
        assert_allclose(together[1], sum(parts), rtol=1e-10, atol=1e-11)


@every_family
def test_each_parameter_broadcasts(family):
    single, batch = parameters(family), parameters(family, batch=(2,), seed=1)
    z, g = np.random.default_rng(0).normal(size=(2, 4, 2, 3))
    for varying in range(len(single)):
        params = [*single[:varying], batch[varying], *single[varying + 1 :]]
        spread = [np.broadcast_to(each, full.shape) for each, full in zip(params, batch)]
        assert family(*params).rsample((5, 4)).shape == (5, 4, 2, 3)
        assert_allclose(family(*params).log_prob(z).numpy(), family(*spread).log_prob(z).numpy(), strict=True)
        pairs = zip(real_parameters(family, gradients(family, params, z, g)), gradients(family, spread, z, g))
        for position, (found, each) in enumerate(pairs):
            assert_allclose(found, each if position == varying else each.sum(0), rtol=1e-10, atol=1e-12)


@every_family
@pytest.mark.parametrize("d", [1, 4])
def test_density_moments_and_draws_match_scipy(family, d):
    params, n = parameters(family, d, batch=(2,)), 20_000
    q = family(*params)
    z = q.sample((n,), rng=0).numpy()
    for member in range(2):
        weights, locs, covariances = as_normals(family, [each[member] for each in params])
        logs = [stats.multivariate_normal(m, c).logpdf(z[:9, member]) for m, c in zip(locs, covariances)]
        assert_allclose(q.log_prob(z[:9]).numpy()[:, member], special.logsumexp(logs, 0, weights[:, None]))
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        assert_allclose(q.mean.numpy()[member], weights @ locs, atol=1e-14)
        assert_allclose(q.variance.numpy()[member], weights @ (variances + locs**2) - (weights @ locs) ** 2)
        levels = stats.norm.cdf(z[:, member, -1:], locs[:, -1], variances[:, -1] ** 0.5) @ weights
        assert stats.kstest(levels, "uniform").pvalue > 1e-3


@every_family
@pytest.mark.parametrize("batch", [(), (1,), (2, 1)])
def test_expand_makes_independent_copies_of_the_same_family(family, batch):
    params = parameters(family, batch=batch)
    q = family(*params).expand((4, 2, 5))
    z = q.rsample((6,), rng=0).numpy()
    assert type(q) is family
    assert z.shape == (6, 4, 2, 5, 3)
    assert len(np.unique(z)) == z.size
    assert q.log_prob(np.zeros(3)).shape == (4, 2, 5)
    assert q.mean.shape == q.variance.shape == (4, 2, 5, 3)
    found = pg.grad(lambda p: np.sum(family(*p).expand((4, 2, 5)).rsample((6,), rng=0)))(params)
    for drawn, given in zip(found, gradients(family, params, z, np.ones(z.shape))):
        assert_allclose(drawn.numpy(), given, rtol=1e-9, atol=1e-9)
    with pytest.raises(ValueError, match="Cannot expand"):
        q.expand((3,))


@every_family
@pytest.mark.parametrize(("batch", "sample_shape"), [((), (0,)), ((0,), (2,))])
def test_no_draws_give_zero_gradients(family, batch, sample_shape):
    found = pg.grad(lambda p: family(*p).rsample(sample_shape).sum())(parameters(family, batch=batch))
    assert not any(each.numpy().any() for each in found)


@every_family
def test_float32_in_and_out(family):
    params = [each.astype(np.float32) for each in parameters(family, d=80)]
    params[1] = params[1] / 8 + np.eye(80, dtype=np.float32) if family in (OMT, AVF) else params[1]
    q = family(*params)
    z, pullback = pg.vjp(lambda *p: family(*p).rsample((4,), rng=0), *params)
    found = pullback(np.ones(z.shape))
    assert {each.dtype.name for each in (z, q.log_prob(z), q.mean, q.variance, q.reparameterize(z), *found)} == {
        "float32"
    }
    wide = gradients(family, [each.astype(float) for each in params], z.numpy().astype(float), np.ones(z.shape))
    for narrow, exact in zip(found, wide):
        assert_allclose(narrow.numpy(), exact, atol=1e-4 * np.abs(exact).max())


@every_family
def test_higher_and_forward_derivatives_are_refused(family):
    params = parameters(family)
    for position, value in enumerate(params):
        for draw in (lambda q: q.rsample(rng=0), lambda q: q.reparameterize(np.ones(3))):

            def f(x, position=position, draw=draw):
                return draw(family(*params[:position], x, *params[position + 1 :])).sum()

            with pytest.raises(NotImplementedError, match=f"{family.__name__} has first derivatives only"):
                pg.grad(lambda x, f=f: pg.grad(f)(x).sum())(value)
            with pytest.raises(NotImplementedError, match="first derivatives only"):
                pg.jvp(f, (value,), (value,))


@every_family
def test_a_masked_draw_adds_nothing(family):
    params = parameters(family)
    z, g = np.random.default_rng(0).normal(size=(2, 3, 3))
    z[1], g[1] = np.nan, 0
    for masked, without in zip(gradients(family, params, z, g), gradients(family, params, z[::2], g[::2])):
        assert_allclose(masked, without, rtol=1e-12, atol=1e-14)


@every_family
def test_memory_stays_near_the_inputs_and_outputs(family):
    n, d = 1000, 1000 if family in MIXTURES else 300
    params, g = parameters(family, d, k=32), np.ones((n, d))
    pg.grad(lambda p: family(*p).rsample().sum())(parameters(family))  # loads the kernels
    tracemalloc.start()
    try:
        pg.vjp(lambda *p: family(*p).rsample((n,)), *params)[1](g)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 2 * (g.nbytes + sum(each.nbytes for each in params))


def plain_gradients(loc, tril, z, g):
    return g.sum(0), np.tril(g.T @ np.linalg.solve(tril, (z - loc).T).T)


@pytest.mark.parametrize(("family", "d", "control"), [(OMT, 1, 1), (AVF, 1, 1), (AVF, 4, 0)])
def test_plain_reparameterisation_is_a_special_case(family, d, control):
    loc, tril, *rest = parameters(family, d)
    z, g = np.random.default_rng(0).normal(size=(2, 5, d))
    found = gradients(family, [loc, tril, *[control * each for each in rest]], z, g)
    for each, plain in zip(found, plain_gradients(loc, tril, z, g)):
        assert_allclose(each, plain, rtol=1e-12)


@pytest.mark.parametrize("n", [1, 9])
def test_the_control_variate_descends_the_square_of_the_gradient_whatever_the_sign_of_the_loss(n):
    loc, tril, control = parameters(AVF, d=5)
    z, g = np.random.default_rng(0).normal(size=(2, n, 5))
    move = 1e-6 * np.random.default_rng(1).normal(size=control.shape)
    up, down = (np.sum(gradients(AVF, [loc, tril, control + way * move], z, g)[1] ** 2) / 2 for way in (1, -1))
    slope = gradients(AVF, [loc, tril, control], z, g)[2]
    assert_allclose(np.sum(slope * move), (up - down) / 2, rtol=1e-6)
    assert_allclose(gradients(AVF, [loc, tril, control], z, -3 * g)[2], 9 * slope)


@every_mixture
def test_one_component_is_a_reparameterised_normal(family):
    params = parameters(family, k=1)
    z, g = np.random.default_rng(0).normal(size=(2, 5, 3))

    def affine(*params):
        _, locs, covariances = as_normals(family, params)
        scale = np.sqrt(np.diagonal(covariances[0]))
        return locs + scale * pg.stop_gradient((z - locs) / scale)

    for found, plain in zip(gradients(family, params, z, g), pg.vjp(affine, *params)[1](g)):
        assert_allclose(found, plain.numpy(), rtol=1e-12)


@every_mixture
def test_logit_gradients_sum_to_zero_and_a_dead_component_takes_no_part(family):
    params, position = parameters(family, k=4), 1 if family is SCALE else 2
    live = [each[1:] if len(each) == 4 else each for each in params]
    params[position][0] = -np.inf
    z = family(*params).sample((40,), rng=0).numpy()
    assert_allclose(z, family(*live).sample((40,), rng=0).numpy())
    if family is DIAGONAL:  # the smallest scales set the route, even those of a dead component
        params[1][0] = params[1].max()
    found = gradients(family, params, z, np.cos(z))
    assert abs(found[position].sum()) < 1e-13
    for each, expected in zip(found, gradients(family, live, z, np.cos(z))):
        assert_allclose(each, np.insert(expected, 0, 0, axis=0) if len(each) == 4 else expected, rtol=1e-10)
    scores = pg.grad(lambda p: family(*p).log_prob(z).sum())(params)
    assert all(np.isfinite(each.numpy()).all() for each in scores)


@pytest.mark.parametrize("family", [DIAGONAL, SHARED])
def test_the_origin_does_not_matter(family):
    locs, *rest = parameters(family)
    z, g = np.random.default_rng(0).normal(size=(2, 5, 3))
    for moved, still in zip(gradients(family, [locs + 1e4, *rest], z + 1e4, g), gradients(family, [locs, *rest], z, g)):
        assert_allclose(moved, still, atol=1e-9)


def test_equal_rows_of_scales_give_the_shared_mixture():
    locs, scales, logits = parameters(SHARED)
    z, g = np.random.default_rng(0).normal(size=(2, 5, 3))
    d_locs, d_scales, d_logits = gradients(DIAGONAL, [locs, np.tile(scales, (3, 1)), logits], z, g)
    for found, shared in zip((d_locs, d_scales.sum(0), d_logits), gradients(SHARED, [locs, scales, logits], z, g)):
        assert_allclose(found, shared, rtol=1e-12)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 7, 30, 31, 150, 151, 400, 401, 5000])
def test_the_radial_field_matches_scipys_incomplete_gamma(d):
    widths, weights = np.array([1.0, 1 + 0.5 / d**0.5]), np.array([0.3, 0.7])
    radii = stats.chi.ppf([1e-30, 1e-4, 0.3, 0.5, 0.55, 0.6, 0.9, 1 - 1e-4], d)
    z = radii[:, None] * np.eye(1, d)
    params = [np.ones(d), np.tile(np.log(weights), (len(z), 1)), widths]
    lower = stats.chi.cdf(radii[:, None], d, scale=widths)
    density = stats.chi.pdf(radii[:, None], d, scale=widths) @ weights
    speed = -weights[0] * (lower[:, 0] - lower @ weights) / density
    assert_allclose(gradients(SCALE, params, z, np.ones(z.shape))[1][:, 0], speed, rtol=1e-9)


@pytest.mark.parametrize("family", [DIAGONAL, SHARED])
def test_densities_that_overflow_leave_the_gradients_finite(family):
    locs = np.array([0, 0.001])[:, None] * np.ones(200)
    params = [locs, np.full((2, 200) if family is DIAGONAL else 200, 0.01), np.zeros(2)]
    found = [each.numpy() for each in pg.grad(lambda p: family(*p).rsample((4000,), rng=0)[:, 0].mean())(params)]
    assert all(np.isfinite(each).all() for each in found)
    assert_allclose(found[0][:, 0], 0.5, atol=0.02)


@pytest.mark.parametrize(
    ("family", "params", "message"),
    [
        (OMT, [np.zeros(2), np.ones((2, 2))], "scale_tril must be"),
        (OMT, [np.zeros(3), np.eye(2)], r"\(3,\)"),
        (AVF, [np.zeros(2), np.eye(2), np.ones((3, 1, 2))], r"control_var must have shape \(..., 2, R, D\)"),
        (AVF, [np.zeros(2), np.eye(2), np.ones((2, 2))], "control_var must"),
        (DIAGONAL, [np.zeros((2, 3)), np.ones((3, 3)), np.zeros(2)], r"coord_scale must have shape \(..., K, D\)"),
        (DIAGONAL, [np.zeros((2, 3)), np.zeros((2, 3)), np.zeros(2)], "coord_scale must be positive"),
        (SHARED, [np.zeros((2, 3)), np.ones(2), np.zeros(2)], r"coord_scale must have shape \(..., D\)"),
        (SHARED, [np.zeros((0, 3)), np.ones(3), np.zeros(0)], "at least one component"),
        (SHARED, [np.zeros((2, 3)), np.ones(3), [0, np.nan]], "component_logits give no weights"),
        (SHARED, [np.zeros((2, 3)), np.ones(3), [-np.inf, -np.inf]], "needs a finite logit"),
        (SCALE, [np.ones(3), np.zeros(3), np.ones(2)], r"component_logits must have shape \(..., K\)"),
        (SCALE, [np.ones(3), np.zeros(2), [1, -1]], "component_scale must be positive"),
    ],
)
def test_bad_parameters_are_named(family, params, message):
    with pytest.raises(ValueError, match=message):
        family(*params).sample()


@every_family
def test_a_draw_of_the_wrong_shape_is_refused(family):
    q = family(*parameters(family, batch=(2,)))
    for shape in [(), (2, 1), (5, 3)]:
        with pytest.raises(ValueError, match=family.__name__):
            q.reparameterize(np.zeros(shape))


@every_family
def test_unchecked_nan_gives_nan_and_no_crash(family):
    params = parameters(family)
    params[family is not SCALE].flat[0] = np.nan
    found = pg.grad(lambda p: np.sum(family(*p, validate_args=False).rsample((9,), rng=0) ** 2))(params)
    assert np.isnan(found[1].numpy()).any()


@every_family
def test_draws_and_given_values_replay_without_python(family):
    def gradient(params, z):
        return pg.grad(lambda p: np.sum(np.cos(family(*p).rsample((4,)) + family(*p).reparameterize(z))))(params)

    replayed = pg.jit(gradient)
    for seed in range(4):
        arguments = tuple(parameters(family, batch=(2,), seed=seed)), np.full((4, 2, 3), 0.5 * seed)
        with using_generator(seed):
            expected = gradient(*arguments)
        with using_generator(seed):
            for found, eager in zip(replayed(*arguments), expected):
                assert_allclose(found, eager, rtol=1e-10, atol=1e-12)
    assert "python" not in replayed.program


def test_a_transposed_factor_is_validated_as_it_reads():
    replayed = pg.jit(lambda upper: OMT(np.zeros(3), upper.T).rsample())
    for _ in range(4):
        replayed(np.tri(3).T.copy())
    with pytest.raises(ValueError, match="scale_tril must be"):
        replayed(np.tri(3))
