"""Cross-validation and the evidence, against the closed forms of a linear model."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer.assessment import compare
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.results import Training, loo

pytestmark = pytest.mark.filterwarnings("error::probgrad.FitWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
X[0] = [60.0, 0.0]  # extreme leverage
Y = X @ [1.0, -1.0] + RNG.normal(size=30) + 25 * (np.arange(30) == 0)


def linear(x, y, batch=None):
    w = pg.sample("w", dist.Normal(0, 2).expand([x.shape[1]]).to_event(1))
    with pg.plate("rows", len(x), subsample_size=batch) as rows:
        pg.sample("y", dist.Normal(x[rows] @ w, 1), obs=y[rows])


def exact_evidence(x, y):
    return stats.multivariate_normal(cov=4 * x @ x.T + np.eye(len(x))).logpdf(y)


def exact_loo(x, y):
    return exact_evidence(x, y) - [exact_evidence(np.delete(x, row, 0), np.delete(y, row)) for row in range(len(x))]


@pytest.fixture(scope="module")
def fit():
    return pg.fit(linear, X, Y, seed=0)


def test_loo_refits_the_row_of_extreme_leverage(fit, monkeypatch):
    monkeypatch.setattr(loo, "NUMBERS_AT_ONCE", 4000 * 16)
    found, exact = fit.loo(seed=0), exact_loo(X, Y)
    assert_allclose(found.pointwise, exact, atol=0.05)
    assert_allclose([found.elpd, found.se], [exact.sum(), exact.std(ddof=1) * 30**0.5], atol=0.15)
    assert (
        list(found.refitted) == [0]
        and found.khat[0] > 0.7 > found.khat[1:].max()
        and "Refits were made for 1" in str(found)
    )
    with pytest.warns(pg.FitWarning, match=r"1 of the estimates.*y\[0\].*max_refits"):
        assert list(fit.loo(max_refits=0).doubtful) == [0]


def test_loo_skips_masked_rows_and_refits_a_model_that_subsamples():
    kept = np.arange(30) % 3 < 2
    found = pg.fit(linear, X, np.ma.masked_array(Y, ~kept), 5, seed=0).loo(seed=0)
    assert_allclose(found.pointwise, exact_loo(X[kept], Y[kept]), atol=0.07)


def test_the_bridge_finds_a_density_far_narrower_than_its_prediction():
    rng = np.random.default_rng(0)
    without, including = rng.normal(0, 300, 4000), rng.normal(0, 1, 4000)
    value, error = Evidence.bridged(stats.norm.logpdf(without), stats.norm.logpdf(including))
    assert abs(value - stats.norm.logpdf(0, 0, 300)) < 3 * error < 0.6


def test_a_factor_is_scored_only_when_it_is_named():
    def model(x, y):
        w = pg.sample("w", dist.Normal(0, 2).expand([2]).to_event(1))
        pg.factor("rows", dist.Normal(x @ w, 1).log_prob(y))

    fit = pg.fit(model, X[1:], Y[1:], seed=0)
    with pytest.raises(ValueError, match=r"sites=\['rows'\]"):
        fit.loo()
    assert_allclose(fit.loo(sites=["rows"]).pointwise, exact_loo(X[1:], Y[1:]), atol=0.05)


def test_the_evidence_is_within_its_error(fit):
    value, se = fit.log_evidence()
    assert abs(value - exact_evidence(X, Y)) < 4 * se + 1e-6 < 0.05


@pytest.mark.parametrize(("studies", "stage"), [(12, "mixture"), (45, "hmc")])
def test_the_evidence_counts_the_neck_of_a_funnel(studies, stage):
    def centred(se, y):
        tau = pg.sample("tau", dist.HalfNormal(0.5))
        with pg.plate("studies", len(y)):
            pg.sample("y", dist.Normal(pg.sample("theta", dist.Normal(0, tau)), se), obs=y)

    rng, tau = np.random.default_rng(1), np.linspace(0, 3, 3001)
    se = rng.uniform(0.3, 1, studies)
    y = rng.normal(0, np.hypot(se, 0.3))
    joint = stats.halfnorm.pdf(tau, scale=0.5) * stats.norm.pdf(y, 0, np.hypot(tau[:, None], se)).prod(axis=1)
    found = pg.fit(centred, se, y, seed=0)
    value, error = found.log_evidence()
    assert found.stage == stage and abs(value - np.log(np.trapezoid(joint, tau))) < 3 * error < 0.2


def test_a_flat_prior_has_no_evidence():
    def model():
        pg.sample("y", dist.Normal(pg.sample("mu", dist.ImproperUniform(constraints.real, (), ())), 1), obs=1.0)

    with pytest.raises(ValueError, match="'mu' has a flat"):
        pg.fit(model, seed=0, num_draws=10).log_evidence()


def test_compare_ranks_by_paired_differences_and_refuses_other_data():
    x, y = X[1:], Y[1:]
    fits = {"one": pg.fit(linear, x[:, :1], y, seed=0), "both": pg.fit(linear, x, y, seed=0)}
    frame, gaps = compare(fits).to_frame(), exact_loo(x[:, :1], y) - exact_loo(x, y)
    assert_array_equal(frame.index, ["both", "one"])
    assert_allclose(frame[["elpd_diff", "se_diff"]], [[0, 0], [gaps.sum(), gaps.std(ddof=1) * 29**0.5]], atol=0.2)
    with pytest.raises(ValueError, match="'one' and 'reversed' are of different data"):
        compare({"one": fits["one"], "reversed": pg.fit(linear, x[::-1], y[::-1], seed=0)})


def test_screening_leaves_only_the_influential_rows_to_be_smoothed(fit, monkeypatch):
    monkeypatch.setattr(loo, "SCREENED_FROM", 0)
    monkeypatch.setattr(loo, "NUMBERS_AT_ONCE", 2**15)
    result = fit.loo(seed=0)
    assert result.khat[0] > 0.7 and np.isnan(result.khat).sum() > 20
    assert_allclose(result.pointwise, exact_loo(X, Y), atol=0.1)


def test_a_refit_mutes_no_other_threads_warnings():
    def model(x, y):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warnings.warn, "from another thread").result()
        linear(x, y)

    training = Training((X, Y), {}, refit=lambda model, *args, **options: model(*args))
    with pytest.warns(UserWarning, match="from another thread"):
        training.refit_quietly(model, RNG)


def test_censored_rows_are_left_out_like_any_other():
    def survival(time, censored):
        rate = pg.sample("rate", dist.Gamma(2, 2))
        with pg.plate("rows", len(time)):
            pg.sample("time", dist.RightCensoredDistribution(dist.Exponential(rate), censored), obs=time)

    time = np.minimum(np.linspace(0.1, 2, 20), 1.2)
    died = time < 1.2
    events, exposure = 2 + died.sum() - died, 2 + time.sum() - time
    exact = events * np.log(exposure / (exposure + time)) + died * np.log(events / (exposure + time))
    assert_allclose(pg.fit(survival, time, ~died, seed=0).loo().pointwise, exact, atol=0.02)
    with pytest.raises(ValueError, match="'time' is censored"):
        pg.calibrate(survival, time, ~died)
