"""What can be done with a `Fit`."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer.results import sites
from probgrad.infer.results.summary import Summary
from tests.infer import known_models as known

CASE = known.regression()
X, Y, _ = CASE.args


@pytest.fixture(scope="module")
def fit():
    return pg.fit(known.linear, X, Y, seed=0)


@pytest.mark.parametrize("n", [0, 1, 4000, 10_001])
def test_sample_serves_any_n_with_sites_that_agree(fit, n):
    draws = fit.sample(n)
    assert {name: array.shape for name, array in draws.items()} == {"w": (n, 4), "mean": (n, 50)}
    assert_allclose(draws["mean"], draws["w"] @ X.T)


def test_sample_moves_on_and_gives_copies(fit):
    assert not np.array_equal(fit.sample(5)["w"], fit.sample(5)["w"])
    fit.sample()["w"][:] = 0.0
    assert fit.sample(sites=["w"])["w"].all()


def test_a_site_too_large_to_store_is_computed_on_demand(monkeypatch):
    monkeypatch.setattr(sites, "POLICY", replace(sites.POLICY, stored_derived_numbers=1000))
    fit = pg.fit(known.linear, X, Y, seed=0)
    assert list(fit.summary()) == ["w"]
    draws = fit.sample(7)
    assert_allclose(draws["mean"], draws["w"] @ X.T)


def test_summary_has_the_figures_and_fits_on_a_screen(fit):
    summary, w = fit.summary(max_rows=20), fit.sample()["w"]
    assert_allclose(summary["w"]["sd"], w.std(0))
    assert_allclose(fit.summary(prob=0.5)["w"]["75%"], np.quantile(w, 0.75, axis=0))
    lines = str(summary).splitlines()
    assert lines[0].split() == ["mean", "sd", "5%", "50%", "95%"]
    assert lines[2].split()[:2] == ["w[1]", f"{w[:, 1].mean():.2f}"]
    assert lines[21] == "... 34 more" and lines[-1].startswith("Reliable")


def test_summary_escapes_names_and_keeps_the_digits_that_matter():
    noise = np.tile([-1.0, 1.0], 50)
    draws = {"<b>\n": 2000 + 1e-3 * noise, "tiny": 1e-9 * (5 + noise), "fixed": np.ones(100), "none": np.ones((100, 0))}
    summary = Summary(draws, 0.9, None, ["<i>"])
    assert "<b>" not in summary._repr_html_() and "<i>" not in summary._repr_html_()
    assert "&lt;b&gt;" in summary._repr_html_()
    assert re.search(r"'<b>\\n' +2000\.0000+ .*\ntiny +5\.0+e-09 .*\nfixed +1 +0 ", str(summary))


def test_predict_at_new_data(fit):
    new = np.array([[1.0, 9.0, 9.0, 9.0]])
    predicted, mean = fit.predict(new, seed=0), fit.sample()["w"] @ new.T
    assert_allclose(predicted["mean"], mean)
    assert_allclose((predicted["y"] - mean).std(), 1.0, atol=0.04)
    assert fit.predict(x=new, num_draws=3)["y"].shape == (3, 1)


def test_log_likelihood(fit):
    expected = stats.norm(fit.sample()["mean"]).logpdf(Y)
    assert_allclose(fit.log_likelihood()["y"], expected)
    assert_allclose(fit.log_likelihood(X[:3], y=Y[:3])["y"], expected[:, :3])


def test_assignments_are_summed_out_of_the_likelihood_and_drawn_afresh_to_predict():
    case = known.mixture()
    fit, y = pg.fit(case.model, *case.args, seed=0), case.args[1]
    weight = fit.sample()["weight"][:, None]
    expected = np.log((1 - weight) * stats.norm(0).pdf(y) + weight * stats.norm(2).pdf(y))
    assert_allclose(fit.log_likelihood()["y"], expected)
    for size in (3, len(y)):
        assert_allclose(fit.predict(size)["z"].mean(0), weight.mean(), atol=0.03)


def test_plot(fit):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    figure = fit.plot(max_panels=7)
    figure.canvas.draw()
    assert [axes.get_title() for axes in figure.axes] == [
        "w[0]",
        "w[1]",
        "w[2]",
        "mean[0]",
        "mean[1]",
        "mean[2]",
        "ELBO",
    ]
    matplotlib.pyplot.close(figure)


def test_arviz_has_plates_as_dimensions_and_real_chains(fit):
    arviz = pytest.importorskip("arviz")
    data = fit.to_arviz()
    assert data.posterior["mean"].dims == data.log_likelihood["y"].dims == ("chain", "draw", "rows")
    assert_array_equal(data.posterior["w"][0], fit.sample()["w"])
    assert arviz.loo(data) is not None

    def model():
        with pg.plate("draw", 30), pg.plate("outer", 2):
            pg.sample("x", dist.Exponential(1.0))

    x = pg.fit(model, seed=0).to_arviz().posterior["x"]
    assert x.dims == ("chain", "draw", "outer", "draw_dim") and x.shape[0] > 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.sample(-1), "n must be"),
        (lambda fit: fit.sample(sites=["v"]), r"\['v'\].*\['w', 'mean'\]"),
        (lambda fit: fit.summary(prob=90), "between 0 and 1"),
    ],
)
def test_bad_input(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_a_constant_blurred_by_rounding_prints_as_a_constant():
    table = Summary({"one": 1 + 2.0**-52 * np.array([-1, 0, 1, 0])}, 0.9, None, [])
    assert str(table).splitlines()[1].split() == ["one", "1", "0", "1", "1", "1"]


def test_the_frame_leaves_out_only_what_is_constant_by_construction():
    def model():
        factor = pg.sample("factor", dist.LKJCholesky(2, 20.0))
        pg.deterministic("corr", factor @ factor.T)
        pg.deterministic("is_small", np.where(factor[1] < 2, 1.0, 0.0))

    frame = pg.fit(model, seed=0, num_draws=50).summary().to_frame()
    expected = ["factor[1, 0]", "factor[1, 1]", "corr[0, 1]", "corr[1, 0]", "is_small[0]", "is_small[1]"]
    assert list(frame.index) == expected and list(frame) == ["mean", "sd", "5%", "50%", "95%"]


def test_chains_give_each_row_its_ess_and_rhat_and_heavy_tails_are_marked():
    draws = np.random.default_rng(0).normal(size=(400, 2)) + np.outer(np.arange(400) < 100, [0, 3])
    summary = Summary({"x": draws.astype(np.float32), "y": draws[:, 0]}, 0.9, None, [], chains=4, heavy_tailed=["y"])
    frame = summary.to_frame()
    assert frame.rhat["x[0]"] < 1.02 < 1.3 < frame.rhat["x[1]"] and frame.ess["x[0]"] > 250 > frame.ess["x[1]"]
    assert list(frame.heavy_tailed) == [False, False, True] and "y *" in str(summary) and "x[0] *" not in str(summary)


def test_angles_are_summarised_about_their_mean_direction():
    info = sites.SiteInfo("latent", (), (), False, is_circular=True)
    summary = Summary({"angle": np.array([3.0, 3.2 - 2 * np.pi])}, 0.9, None, [], {"angle": info})
    assert_allclose([summary["angle"]["mean"], summary["angle"]["sd"]], [3.1, 0.1])


def test_a_result_too_large_for_memory_is_thinned_with_a_warning(fit, monkeypatch):
    monkeypatch.setattr("probgrad.infer.fitting.result.MOST_BY_DEFAULT", 10_000)
    monkeypatch.setattr("probgrad.infer.fitting.result.THINNED_TO", 1000)
    with pytest.warns(UserWarning, match="only 20 of the 4,000 draws"):
        assert fit.log_likelihood()["y"].shape == (20, 50)
    assert fit.predict(X, num_draws=300)["y"].shape == (300, 50)


def test_a_control_character_in_a_name_is_shown_as_text():
    fit = pg.fit(lambda: pg.sample("\x1b[31mx", dist.Normal(0, 1)), seed=0, num_draws=10)
    assert "\x1b" not in repr(fit) + str(fit.summary()) + fit.summary()._repr_html_()


def test_extend_works_in_a_process_that_has_imported_nothing_else():
    model = "lambda: pg.sample('x', dist.Normal())"
    code = f"import probgrad as pg, probgrad.distributions as dist; print(pg.fit({model}, seed=0).extend(2000).stage)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "hmc\n"
