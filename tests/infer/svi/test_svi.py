"""SVI against closed forms, and how it stops, continues and fails."""

import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, NonFiniteError, Trace_ELBO
from probgrad.infer.autoguide import AutoMultivariateNormal, AutoNormal
from probgrad.optim import SGD, Adam, ClippedAdam, cosine_decay

Y = np.random.default_rng(0).normal(2, 1, 20)


def model(y, batch=None):
    mu = pg.sample("mu", dist.Normal(0, 1))
    with pg.plate("rows", len(y), subsample_size=batch):
        pg.sample("y", dist.Normal(mu, 1), obs=pg.subsample(y, 0))


def guide(y, batch=None):
    pg.sample("mu", dist.Normal(pg.param("loc", 0.0), pg.param("scale", 1.0, constraints.positive)))


def no_guide(*args):
    pass


def svi_of(model=model, guide=guide, optim=None, particles=1, **options):
    return SVI(model, guide, optim or Adam(0.05), Trace_ELBO(particles), **{"seed": 0, "jit": True} | options)


@pytest.mark.parametrize("batch", [None, 5])
def test_the_conjugate_posterior_and_evidence_are_recovered(batch):
    svi = svi_of(optim=Adam(cosine_decay(0.05, 3000)), particles=8)
    params, losses = svi.run(3000, Y, batch=batch)
    assert_allclose([params["loc"], params["scale"]], [Y.sum() / 21, 21**-0.5], atol=0.02)
    assert_allclose(losses[-1000:].mean(), -stats.multivariate_normal.logpdf(Y, cov=np.eye(20) + 1), atol=0.3)


def test_a_full_covariance_is_recovered():
    x = np.column_stack([np.ones(20), np.linspace(0, 1, 20)])

    def line():
        pg.sample("y", dist.Normal(x @ pg.sample("w", dist.Normal(np.zeros(2), 1)), 1), obs=Y)

    params = svi_of(line, AutoMultivariateNormal(line), Adam(cosine_decay(0.05, 4000)), 8).run(4000).params
    covariance = np.linalg.inv(np.eye(2) + x.T @ x)
    assert_allclose(params["auto_loc"], covariance @ x.T @ Y, atol=0.03)
    assert_allclose(params["auto_scale_tril"] @ params["auto_scale_tril"].T, covariance, atol=0.02)


def test_eager_and_replayed_runs_agree():
    assert_allclose(svi_of(jit=False).run(40, Y, 5).losses, svi_of().run(40, Y, 5).losses, rtol=1e-11)


def test_step_and_run_continue_each_other_bit_for_bit_and_evaluate_leaves_no_mark():
    svi, losses = svi_of(), []
    for count in (0, 1, 7, 20):
        expected = svi.evaluate(Y, 5)
        svi.evaluate(Y[:9])
        losses += [svi.step(Y, 5) for _ in range(3)]
        assert losses[-3] == expected
        losses += list(svi.run(count, Y, 5).losses)
    assert_array_equal(losses, svi_of().run(40, Y, 5).losses)
    assert svi.num_steps == 40


def test_the_model_and_the_guide_see_the_same_rows():
    def local(y):
        with pg.plate("rows", len(y)) as rows:
            pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(0, 1)), 1), obs=y[rows])

    def point(y):
        with pg.plate("rows", len(y), subsample_size=4):
            pg.sample("z", dist.Delta(pg.param("at", np.zeros(len(y)), event_dim=0)))

    assert_allclose(svi_of(local, point, SGD(0.05)).run(600, Y).params["at"], Y / 2, atol=1e-9)


def test_a_minibatch_step_never_touches_all_the_rows():
    endless, svi = np.broadcast_to(1.0, 10**11), svi_of()  # reading it would take minutes, and copying it 800 GB
    svi.run(3, Y, 5)
    tracemalloc.start()
    try:
        svi.run(20, endless, 5), svi.step(endless, 5)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("constraint", "start", "target", "expected"),
    [
        (constraints.positive, 1.0, 3.0, 3.0),
        (constraints.positive, 1.0, -3.0, 0.0),
        (constraints.interval(-1.0, 2.0), 0.0, 5.0, 2.0),
        (constraints.simplex, np.ones(3) / 3, [0.2, 0.3, 0.5], [0.2, 0.3, 0.5]),
        (constraints.lower_cholesky, np.eye(2), [[2, 9], [-1, 3]], [[2, 0], [-1, 3]]),
    ],
)
def test_parameters_start_where_told_and_keep_to_their_constraints(constraint, start, target, expected):
    svi = svi_of(lambda: pg.factor("f", -((pg.param("x", start, constraint) - np.array(target)) ** 2)), no_guide)
    assert_allclose(svi.run(0).params["x"], start, atol=1e-12)
    assert_allclose(svi.run(3000).params["x"], expected, atol=0.02)


@pytest.mark.parametrize("jit", [True, False])
def test_a_bound_may_be_another_parameter(jit):
    def ordered():
        low = pg.param("low", 0.0)
        high = pg.param("high", 1.0, constraints.greater_than(low))
        pg.factor("f", -((low - 5) ** 2) - (high - 7) ** 2)

    svi = svi_of(ordered, no_guide, Adam(0.2), jit=jit)
    params = svi.run(12).params
    assert_allclose((params["low"] - 5) ** 2 + (params["high"] - 7) ** 2, svi.evaluate())


def test_results_are_the_callers_own():
    svi = svi_of()
    before = float(svi.run(3, Y).params["loc"])
    svi.params["loc"][...] = 99
    assert svi.params["loc"] == before


def test_fits_share_no_state_even_across_threads():
    optim, loss = Adam(0.05), Trace_ELBO()

    def fit(seed):
        svi = SVI(model, guide, optim, loss, seed=seed)
        return [*(svi.step(Y + seed, 5) for _ in range(20)), *svi.run(2000, Y + seed, 5).losses]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(4))) == list(map(fit, range(4)))


def test_the_progress_bar_appears_only_when_wanted(capsys):
    svi_of().run(50, Y), svi_of(progress=False).run(50, Y)
    assert capsys.readouterr() == ("", "")
    svi_of(progress=True).run(50, Y)
    shown = capsys.readouterr().err
    assert "50/50" in shown and "loss" in shown


class Logger:
    def write(self, text):
        return len(text)

    def flush(self):
        pass


@pytest.mark.parametrize("stream", [None, Logger()])
@pytest.mark.parametrize("progress", [None, True, False])
def test_stderr_need_not_be_a_file(monkeypatch, stream, progress):
    monkeypatch.setattr(sys, "stderr", stream)
    assert len(svi_of(progress=progress).run(3, Y).losses) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda svi: setattr(svi, "optim", Adam(1e-4)),
        lambda svi: setattr(svi, "optim", SGD(1e-3)),
        lambda svi: setattr(svi.optim, "step_size", 1e-4),
        lambda svi: setattr(svi.loss, "num_particles", 2),
        lambda svi: setattr(svi, "model", pg.handlers.scale(model, 2.0)),
    ],
)
def test_a_step_sees_settings_that_were_changed_since_the_last(change):
    def losses(jit):
        svi = svi_of(jit=jit)
        before = [svi.step(Y) for _ in range(4)]
        change(svi)
        return before + [svi.step(Y) for _ in range(3)]

    assert_allclose(losses(True), losses(False), rtol=1e-10)


@pytest.mark.parametrize("optim", [SGD(0.5, max_norm=1), ClippedAdam(0.5)])
def test_a_gradient_that_will_be_clipped_may_be_too_large_to_square(optim):
    svi = svi_of(lambda: pg.factor("f", 1e200 * pg.param("x", 0.0)), no_guide, optim)
    assert_allclose(svi.run(4).params["x"], 2.0)


def test_init_params_replace_the_sites_own_starts():
    assert_allclose(list(svi_of(init_params={"scale": 0.25}).run(0, Y).params.values()), [0, 0.25])
    fitted = svi_of(guide=AutoNormal(model)).run(5, Y).params
    again = svi_of(guide=AutoNormal(model), init_params=fitted, seed=1).run(0, Y).params
    assert_allclose(list(again.values()), list(fitted.values()))


@pytest.mark.parametrize(("stop_at", "calls", "taken"), [(8, [4, 8], 8), (99, [4, 8], 10), (4, [4], 4)])
def test_run_until_calls_back_and_stops_without_changing_the_steps(stop_at, calls, taken):
    seen = []

    def callback(svi):
        svi.evaluate(Y)
        seen.append(svi.num_steps)
        return svi.num_steps >= stop_at

    result = svi_of().run_until(10, callback, Y, every=4, batch=5)
    assert seen == calls
    np.testing.assert_equal(tuple(result), tuple(svi_of().run(taken, Y, batch=5)))


def test_a_models_delta_needs_no_site_in_the_guide():
    def shifted(y):
        pg.sample("y", dist.Normal(pg.sample("d", dist.Delta(pg.sample("mu", dist.Normal(0, 1)))), 1), obs=y)

    assert_allclose(svi_of(shifted).run(3, Y).losses, svi_of().run(3, Y).losses)


def twice(*again):
    return svi_of(lambda: (pg.param("a", 1.0), pg.param("a", *again)), no_guide).step()


def test_ctrl_c_stops_a_long_run_and_the_fit_carries_on_exactly():
    svi, finished = svi_of(particles=50), threading.Event()

    def interrupt():
        while not finished.wait(0.001):
            if svi.num_steps > 100:
                return signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            svi.run(2_000_000, Y, 5)
    finally:
        finished.set()
        signal.signal(signal.SIGINT, previous)
    done = svi.num_steps
    assert 100 < done < 1_000_000
    assert_array_equal(svi.run(5, Y, 5).losses, svi_of(particles=50).run(done + 5, Y, 5).losses[done:])


@pytest.mark.parametrize("jit", [True, False])
def test_a_non_finite_loss_names_the_step_and_the_site_and_keeps_the_parameters(jit):
    def cliff():
        x = pg.param("x", 0.0)
        pg.factor("slope", x)
        pg.sample("edge", dist.Uniform(x - 10.5, x + 1), obs=0.0)

    svi = svi_of(cliff, no_guide, SGD(1.0), jit=jit)
    with pytest.raises(NonFiniteError, match=r"step 11\b.*site 'edge' is -inf.*outside its support"):
        svi.run(50)
    assert svi.num_steps == 11 and svi.params["x"] == pytest.approx(11)


@pytest.mark.parametrize("by_run", [True, False])
def test_an_update_that_overflows_a_parameter_is_undone(by_run):
    def runaway():
        pg.factor("f", np.log(pg.param("x", 1.0, constraints.positive)))

    svi = svi_of(runaway, no_guide, SGD(20.0))
    with pytest.raises(NonFiniteError, match=r"step 36.*site 'f'.*back at step 35"):
        for _ in range(50):
            svi.run(50) if by_run else svi.step()
    assert_allclose(svi.params["x"], np.exp(700))


@pytest.mark.parametrize(("term", "fault"), [(np.sqrt, "not finite"), (lambda x: 1e200 * x, "too large")])
def test_a_bad_gradient_names_its_site_and_parameter(term, fault):
    svi = svi_of(lambda: (pg.factor("fine", pg.param("a", 1.0)), pg.factor("root", term(pg.param("x", 0.0)))), no_guide)
    with pytest.raises(NonFiniteError, match=rf"step 0.*site 'root' is {fault}.*\['x'\]"):
        svi.run(5)
    assert svi.params == {"a": 1, "x": 0}


def test_an_invalid_parameter_names_the_step_and_the_site_with_a_shared_generator():
    def unconstrained(y):
        pg.sample("y", dist.Normal(0, pg.sample("sd", dist.Normal(1, 1))), obs=y)

    rng = np.random.default_rng(0)
    svi = svi_of(unconstrained, lambda y: pg.sample("sd", dist.Normal(pg.param("m", 2.0), 1)), SGD(0), seed=rng)
    with pytest.raises(ValueError, match=r"site 'y'.*scale must be.*step \d+"):
        for _ in range(1000):
            svi.step(rng.normal(size=3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: svi_of(optim=Adam), "optim must be"),
        (lambda: twice(np.ones(3)), r"'a' is declared with shape \(\), and again with shape \(3,\)"),
        (lambda: twice(1.0, constraints.positive), "'a' is declared with the constraint real, and again with positive"),
        (lambda: svi_of(init_params={"lock": 1.0}).step(Y), r"values for \['lock'\]"),
        (lambda: svi_of(init_params={"loc": [1.0, 2.0]}).step(Y), r"'loc' shape \(2,\)"),
        (lambda: svi_of(init_params={"scale": -1.0}).step(Y), "'scale' must start strictly"),
        (lambda: svi_of().run_until(5, Y), "a function of the SVI"),
        (lambda: svi_of().run(Y), "number of steps first"),
        (lambda: svi_of(no_guide, no_guide).step(), "nothing to optimise"),
        (lambda: svi_of(lambda: pg.param("s", 0.0, constraints.positive), no_guide).step(), "'s' must start strictly"),
        (lambda: svi_of(guide=AutoNormal(model)).step([1.0, np.inf]), r"site 'y' is -inf at index \[1\]"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises((TypeError, ValueError, NonFiniteError), match=message):
        call()
