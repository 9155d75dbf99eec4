"""`MCMC`, `NUTS` and `Fit.extend`, as a user meets them."""

import _thread
import signal
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import MCMC, NUTS, init_to_median, init_to_value

Y = np.array([0.3, 1.9, 1.1, 2.4, 0.8])
MEAN, SD = Y.sum() / 6, 6**-0.5


def location(y, subsample_size=None):
    mu = pg.sample("mu", dist.Normal(0, 1))
    pg.deterministic("twice", 2 * mu)
    with pg.plate("rows", len(y), subsample_size=subsample_size) as rows:
        pg.sample("y", dist.Normal(mu, 1), obs=y[rows])


def sampled(model, *args, kernel=None, **options):
    mcmc = MCMC(NUTS(model, **kernel or {}), **{"num_warmup": 100, "num_samples": 2000, "seed": 0} | options)
    mcmc.run(*args)
    return mcmc


def assert_exact(draws):
    assert_allclose([draws.mean(), draws.std()], [MEAN, SD], atol=0.05)


def test_a_numpyro_script(capsys):
    kernel = NUTS(
        location, target_accept_prob=0.9, dense_mass=True, max_tree_depth=(5, 8), init_strategy=init_to_median
    )
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1001, num_chains=3, thinning=2, progress_bar=False, seed=0)
    mcmc.run(y=Y, extra_fields=("potential_energy", "mean_accept_prob"))
    draws, fields = mcmc.get_samples(), mcmc.get_extra_fields(group_by_chain=True)
    assert list(draws) == ["mu", "twice"]
    assert_exact(draws["mu"])
    assert_array_equal(mcmc.get_samples(group_by_chain=True)["twice"], 2 * draws["mu"].reshape(3, 500))
    assert {each.shape for each in fields.values()} == {(3, 500)}
    assert fields["diverging"].dtype == bool and fields["num_steps"].dtype.kind == "i"
    assert_allclose(fields["mean_accept_prob"][:, -1], 0.9, atol=0.06)
    joint = stats.norm.logpdf(draws["mu"]) + stats.norm.logpdf(Y[:, None], draws["mu"]).sum(axis=0)
    assert_allclose(fields["potential_energy"].ravel(), -joint)
    mcmc.print_summary()
    header, row, _, footer = capsys.readouterr().out.strip().splitlines()
    assert header.split() == ["mean", "std", "median", "5.0%", "95.0%", "n_eff", "r_hat"]
    assert_allclose(np.array(row.split()[1:6], float), [MEAN, SD, MEAN, MEAN - 1.64 * SD, MEAN + 1.64 * SD], atol=0.12)
    assert footer == "Number of divergences: 0"


def test_to_fit_keeps_the_chains_and_their_statistics(tmp_path):
    y = Y.copy()
    mcmc = sampled(location, y, num_chains=2)
    y[:] = 50  # too late to matter
    mcmc.to_fit().save(tmp_path / "fit.npz")
    fit = pg.load(tmp_path / "fit.npz", location)
    assert fit.diagnostics.reliable and fit.stage == "hmc"
    assert_array_equal(fit.sample()["mu"], mcmc.get_samples()["mu"])
    assert_array_equal(fit._posterior.sample_stats["energy"], mcmc.get_extra_fields()["energy"])
    assert_exact(fit.extend(2000, Y, seed=0).sample()["mu"])


def test_a_seed_fixes_the_draws_and_a_second_run_gives_new_ones():
    first, second = (sampled(location, Y, num_samples=500) for _ in range(2))
    assert_array_equal(first.get_samples()["mu"], second.get_samples()["mu"])
    second.run(Y)
    assert not np.isin(second.get_samples()["mu"], first.get_samples()["mu"]).any()


def test_summed_out_sites_are_drawn_too():
    def model():
        wide = pg.sample("wide", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
        pg.sample("y", dist.Normal(pg.sample("x", dist.Normal(0, 1 + 2 * wide)), 1), obs=2.5)

    odds = 0.3 * stats.norm.pdf(2.5, 0, 10**0.5) / (0.7 * stats.norm.pdf(2.5, 0, 2**0.5))
    assert_allclose(sampled(model, num_chains=4).get_samples()["wide"].mean(), odds / (1 + odds), atol=0.03)


def test_a_subsampled_model_is_scored_on_all_its_rows():
    assert_exact(sampled(location, Y, 2).get_samples()["mu"])


@pytest.mark.filterwarnings("ignore::probgrad.FitWarning")  # the run is short, as Python is slow
def test_a_model_that_cannot_be_replayed():
    def model():
        x = pg.sample("x", dist.Normal(0, 1))
        pg.factor("tilt", x if x > -100 else 0.0)

    with pytest.warns(pg.ReplayWarning):
        assert_allclose(sampled(model, num_warmup=30, num_samples=150).get_samples()["x"].mean(), 1, atol=0.4)


def test_a_start_that_is_hopelessly_far():
    def model():
        pg.sample("k", dist.Poisson(np.exp(pg.sample("x", dist.Normal(0, 100)))), obs=10_000)

    draws = sampled(model, kernel={"init_strategy": init_to_value(values={"x": 60.0})}).get_samples()["x"]
    assert_allclose([draws.mean(), draws.std()], [np.log(10_000), 0.01], atol=0.002)


def two_modes():
    pg.sample("y", dist.Normal(pg.sample("x", dist.Normal(0, 5)) ** 2, 0.3), obs=9.0)


def test_chains_in_different_modes_warn():
    with pytest.warns(pg.FitWarning, match="did not mix.*'x'"):
        sampled(two_modes, num_chains=8, num_samples=200)


def test_to_fit_finds_the_mode_that_one_chain_missed():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mcmc = sampled(two_modes, kernel={"init_strategy": init_to_value(values={"x": 3.0})})
    with pytest.warns(pg.FitWarning, match="mode"):
        assert not mcmc.to_fit().diagnostics.reliable


def test_extend_corrects_a_gaussian():
    def skewed():
        pg.sample("x", dist.Gamma(1.0, 1.0))

    with pytest.warns(pg.FitWarning):
        rough = pg.fit(skewed, seed=0, last_stage="gaussian")
    fit = rough.extend(7999, seed=0)
    assert (rough.stage, fit.stage, fit.num_draws) == ("gaussian", "hmc", 8000) and fit.diagnostics.reliable
    assert_allclose(np.mean(fit.sample()["x"] < 0.05), stats.expon.cdf(0.05), atol=0.015)


def test_ctrl_c_stops_a_run_and_keeps_the_last_one(request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    mcmc = sampled(location, Y)
    before, mcmc.num_warmup = mcmc.get_samples()["mu"], 10**7
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        mcmc.run(Y)
    assert_array_equal(mcmc.get_samples()["mu"], before)


@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        (lambda: pg.sample("y", dist.Exponential(pg.sample("x", dist.Gamma(2, 1))), obs=-1.0), pg.FitError, "'y'"),
        (lambda: pg.sample("x", dist.ImproperUniform(dist.constraints.real, (), ())), pg.FitError, "improper"),
        (lambda: pg.sample("k", dist.Poisson(3.0)), ValueError, "discrete"),
        (lambda: pg.sample("y", dist.Normal(0, 1), obs=1.0), ValueError, "nothing to sample"),
    ],
)
def test_models_that_cannot_be_sampled(model, error, words):
    with pytest.raises(error, match=words):
        sampled(model, num_samples=200)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: NUTS(None), "model function"),
        (lambda: NUTS(location, target_accept_prob=1), "target_accept_prob"),
        (lambda: NUTS(location, max_tree_depth=0), "max_tree_depth"),
        (lambda: NUTS(location, max_tree_depth=64), "max_tree_depth"),
        (lambda: MCMC(location, num_warmup=1, num_samples=1), r"MCMC\(NUTS"),
        (lambda: MCMC(NUTS(location), num_warmup=-1, num_samples=1), "num_warmup"),
        (lambda: MCMC(NUTS(location), num_warmup=1, num_samples=2, thinning=3), "num_samples"),
        (lambda: MCMC(NUTS(location), num_warmup=1, num_samples=1).get_samples(), r"run\(\)"),
        (lambda: MCMC(NUTS(location), num_warmup=1, num_samples=1).run(Y, extra_fields=("z",)), "extra_fields"),
        (lambda: sampled(location, Y, kernel={"init_strategy": init_to_value(values={"m": 0})}), "'m'"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        call()


def test_costly_chains_do_not_wait_for_a_heavy_tail_and_name_every_one(monkeypatch):
    def model():
        pg.sample("light", dist.Normal(0, 1).expand([40]))
        pg.sample("first", dist.StudentT(2.5).expand([12]))
        pg.sample("second", dist.StudentT(2.5).expand([12]))

    monkeypatch.setattr("probgrad.infer.mcmc.automatic.AFFORDABLE", 1e8)
    monkeypatch.setattr("probgrad.infer.mcmc.automatic.TOO_DEAR", 1e8)
    with pytest.warns(pg.FitWarning, match="heavy"):
        diagnostics = pg.fit(model, seed=0).diagnostics
    assert diagnostics.stage == "hmc" and diagnostics.quantiles_reliable
    assert sorted(diagnostics.heavy_tailed) == ["first", "second"]


def test_the_table_summarises_an_angle_across_the_seam(capsys):
    mcmc = MCMC(NUTS(lambda: pg.sample("angle", dist.VonMises(3.1, 100.0))), num_warmup=200, num_samples=1000, seed=0)
    mcmc.run()
    mcmc.print_summary()
    mean, sd = map(float, capsys.readouterr().out.split("angle")[1].split()[:2])
    assert (mean, sd) == pytest.approx((3.1, 0.1), abs=0.021)
