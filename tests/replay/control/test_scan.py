from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.autograd.op import REGISTRY
from probgrad.special import logsumexp


def python_scan(f, init, xs, reverse=False):
    carry, ys = init, []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def garch(scan, w, xs, reverse):
    return scan(
        lambda v, x: (w[0, 0] ** 2 + w[0, 1] * x[0] ** 2 - v / 3 + w[1, 1] * v,) * 2, w[1, 0], xs, reverse=reverse
    )


def smoothing(scan, w, xs, reverse):
    return scan(lambda level, x: (level + w[0] * (x - level), (x - level) ** 2), xs[0], xs, reverse=reverse)


def hidden_markov(scan, w, xs, reverse):
    def step(forward, x):
        forward = logsumexp(forward[:, None] + w, axis=0) + dist.Normal(w[0], np.exp(w[1])).log_prob(x)
        return forward, forward[0]

    return scan(step, w[2], xs, reverse=reverse)


def recurrent_network(scan, w, xs, reverse):
    wide = np.tile(w, (4, 4))  # large enough that its gradient is carried, not stacked
    return scan(
        lambda h, x: (np.tanh(wide @ h + np.concatenate([x @ w, w @ x, x, x])), h[:3] @ w),
        np.zeros(12),
        xs,
        reverse=reverse,
    )


def nested(scan, w, xs, reverse):
    def outer(carry, x):
        last, ys = scan(lambda c, v: (np.sin(c * w[0, 0] + v), c), carry, x)
        return last * w[1, 1], ys

    return scan(outer, w[2, 2], xs, reverse=reverse)


def counting(scan, w, xs, reverse):
    def step(carry, x):
        count, total = carry
        return (count + 1, total * 0.5 + pg.Tensor([1.0, 2.0, 3.0])[count % 3] * x @ w), total

    (_, total), ys = scan(step, (0, np.zeros(3)), xs, reverse=reverse)
    return total, ys


def partly_constant(scan, w, xs, reverse):
    def step(carry, x):
        with pg.no_grad():
            frozen = np.cos(carry)
        return carry * frozen + pg.stop_gradient(x[0]) * w[0, 0] + x[1], w[1]

    return scan(step, w[2, 2], xs, reverse=reverse)


def inner_gradient(scan, w, xs, reverse):
    slope = pg.grad(lambda c, x: np.sum(np.sin(c * x) * w[0]))
    return scan(lambda c, x: (c - 0.1 * slope(c, x), c), w[1], xs, reverse=reverse)


def level_and_trend(scan, w, xs, reverse):
    def step(carry, x):
        level, trend = carry
        new = np.where(x[1] > 0, level + trend, w[0, 0] * x[0] + (1 - w[0, 0]) * (level + trend))
        return (new, w[0, 1] * (new - level) - trend / (2 + w[0, 2])), level + trend

    last, ys = scan(step, (w[1, 0], w[1, 1]), xs, reverse=reverse)
    return np.stack(last), ys


def state_space(scan, w, xs, reverse):
    return scan(lambda z, x: (w @ z[::-1] - z @ w * x + z.sum(), z), xs[0], xs, reverse=reverse)


def lagged(scan, w, xs, reverse):
    def step(carry, x):
        lags, previous, unchanged = carry
        new = lags @ w[0] + previous * w[1, 1] + unchanged
        return (np.concatenate([new[None], lags[:-1]]), x[0], unchanged), new

    (lags, previous, unchanged), ys = scan(step, (w[2], w[1, 0], w[1, 2]), xs, reverse=reverse)
    return lags + previous * unchanged, ys


def learning(scan, w, xs, reverse):
    def step(values, x):
        choice = np.argmax(x) - 1
        return values.at[choice].add(w[0, 0] * (x[0] - values[choice])) + 0.1 * values[[2, 0, 0]], values[choice]

    return scan(step, w[1], xs, reverse=reverse)


def predator_and_prey(scan, w, xs, reverse):
    def step(z, x):
        return z + 0.1 * np.stack([(w[0, 0] - w[0, 1] * z[1]) * z[0], (x[0] * z[0] - w[0, 2]) * z[1]]), z

    return scan(step, w[1, :2], xs, reverse=reverse)


COUPLED = [level_and_trend, state_space, lagged, learning]
BODIES = [garch, smoothing, hidden_markov, recurrent_network, nested, counting, partly_constant, inner_gradient]
BODIES += [*COUPLED, predator_and_prey]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", BODIES)
def test_value_and_two_derivatives_match_a_python_loop(case, reverse):
    rng = np.random.default_rng(0)
    w, xs, direction = 0.4 * rng.normal(size=(3, 3)), rng.normal(size=(6, 3)), rng.normal(size=(3, 3))

    def derivatives(scan):
        def loss(w, xs):
            last, ys = case(scan, w, xs, reverse)
            return np.sum(last**2) + np.sum(np.sin(ys) * np.arange(6).reshape(6, *[1] * (ys.ndim - 1)))

        def everything(w, xs):
            value, gradients = pg.value_and_grad(loss, (0, 1))(w, xs)
            return value, *gradients, pg.hvp(lambda w: loss(w, xs), w, direction)

        return everything

    expected, jitted = derivatives(python_scan)(w, xs), pg.jit(derivatives(pg.scan))
    for _ in range(3):
        for got, wanted in zip(jitted(w, xs), expected):
            assert_allclose(got, wanted, rtol=1e-10, atol=1e-12)
    assert "python:" not in jitted.program


@pytest.mark.parametrize("case", [garch, hidden_markov])
def test_tracing_and_program_size_do_not_grow_with_the_sequence(case):
    def size(length):
        calls = []

        def counted(f, *args, **kwargs):
            return pg.scan(lambda c, x: calls.append(1) or f(c, x), *args, **kwargs)

        jitted = pg.jit(pg.grad(lambda w, xs: np.sum(case(counted, w, xs, False)[1])))
        jitted(np.full((3, 3), 0.1), np.ones((length, 3)))
        return len(calls), len(jitted.program.splitlines())

    (calls, short), (long_calls, long) = size(100), size(100_000)
    assert calls == long_calls == 1
    assert long < 3 * short  # a long array's work is tiled, with a copy for the ragged last tile


def test_only_the_work_that_needs_the_carry_stays_in_the_loop():
    jitted = pg.jit(lambda xs: pg.scan(lambda c, x: (np.tanh(c + np.exp(x)), np.log1p(c * c)), 0.0, xs))
    jitted(np.ones(50))
    inside = [line.split("=")[-1].split("(")[0].strip() for line in jitted.program.splitlines() if line[:4] == "    "]
    assert inside == ["add", "tanh"]


def test_containers_lengths_and_dtypes():
    last, ys = pg.scan(lambda c, x: ({"n": c["n"] + x[0] * x[1]}, None), {"n": 0}, (np.ones(4, "f"), np.ones(4, "f")))
    assert (float(last["n"]), ys) == (4.0, None)
    last, ys = pg.scan(lambda c, _: (c * 2, c), 1, None, length=4)
    assert (int(last), ys.tolist()) == (16, [1, 2, 4, 8])
    last, ys = pg.scan(lambda c, x: (c + x, c), 0.0, np.ones((0, 2), "f"))
    assert (last.tolist(), last.dtype, ys.shape) == ([0, 0], np.float32, (0, 2))


def test_a_failed_check_is_reported_by_the_step_that_failed():
    with pytest.raises(ValueError, match=r"Normal: scale must be positive.*-1"):
        pg.scan(lambda c, x: (c - 2, dist.Normal(0.0, c).log_prob(x)), 3.0, np.zeros(4))
    with pytest.raises(IndexError, match="index 7"):
        pg.scan(lambda c, i: (c * pg.Tensor([1.0, 2.0])[i], None), 1.0, np.array([0, 1, 7]))


def test_branching_on_the_carry_runs_in_python():
    def f(xs):
        return pg.scan(lambda c, x: (c + x if c < 2 else c * 0.0, None), 0.0, xs)[0]

    with pytest.warns(pg.ReplayWarning, match="np.where"):
        assert float(pg.jit(f)(np.ones(4))) == 1.0


@pytest.mark.parametrize(
    ("f", "xs", "message"),
    [
        (lambda c, x: c + x, np.ones(3), r"must return \(carry, y\)"),
        (lambda c, x: (np.concatenate([c, c]), None), np.ones(3), "must keep its shapes"),
        (lambda c, x: ((c, c), None), np.ones(3), "must keep its shapes"),
        (lambda c, x: (c, None), (np.ones(3), np.ones(4)), "one number of steps"),
        (lambda c, x: (c, None), None, "one number of steps"),
    ],
)
def test_mistakes_are_named(f, xs, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        pg.scan(f, np.zeros(2), xs)


@pytest.mark.parametrize("case", [*COUPLED, predator_and_prey])
def test_what_is_affine_in_a_few_numbers_needs_no_loop(case):
    jitted = pg.jit(pg.grad(lambda w, xs: np.sum(case(pg.scan, w, xs, False)[1] ** 2)))
    for _ in range(3):
        jitted(np.full((3, 3), 0.1, np.float32), np.full((37, 3), 0.1, np.float32))
    assert jitted.program.count("coupled_recurrence(") == (2 if case in COUPLED else 1)


def test_an_infinity_in_one_carry_stays_out_of_the_others():
    last, _ = pg.scan(lambda c, x: ((c[0] + x, 0.5 * c[1] + x), None), (-np.inf, 0.0), np.ones(3))
    assert_allclose(last, [-np.inf, 1.75])


def test_a_bad_index_into_a_small_carry_is_reported():
    def total(choices):
        return pg.scan(lambda c, choice: (c + c[choice], None), np.ones(3), choices)[0]

    jitted = pg.jit(total)
    for _ in range(5):
        assert_allclose(jitted(np.array([0, -1])), [4.0, 4.0, 4.0])
    for function in (total, jitted):
        with pytest.raises(IndexError):
            function(np.array([0, 3]))


def random_walk(c, w):
    return np.sin(c) * w + dist.Normal(0.0, w).rsample() * dist.Uniform(0.0, 1.0).sample()


def gamma_chain(c, w):
    return dist.Gamma(2 + np.sin(c), w).rsample() * (1 + dist.Poisson(2 + np.sin(c)).sample()) / 9


def drawing_twice_over(c, w):
    return pg.scan(lambda c, _: (gamma_chain(c, w), None), c, length=2)[0] + dist.Normal(0.0, w).rsample()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("move", [random_walk, gamma_chain, drawing_twice_over])
def test_a_body_may_draw_and_has_the_derivative_of_a_python_loop(move, reverse):
    def results(scan, wrapper):
        def total(w):
            return np.sum(scan(lambda c, x: (move(c, w) + x,) * 2, w, np.linspace(0, 1, 5), reverse=reverse)[1] ** 2)

        function = wrapper(pg.value_and_grad(total))
        with using_generator(0):
            return [function(0.8) for _ in range(3)]

    assert_allclose(results(pg.scan, pg.jit), results(python_scan, lambda f: f), rtol=1e-10)


def test_noise_is_drawn_first_so_that_an_autoregression_is_one_kernel():
    jitted = pg.jit(lambda w: pg.scan(lambda c, _: (dist.Normal(w * c, 1.0).rsample(),) * 2, 0.0, length=50)[1])
    jitted(0.5)
    assert "recurrence(" in jitted.program


@pytest.mark.parametrize("reverse", [False, True])
def test_a_carry_of_previous_rows_needs_no_loop(reverse):
    def total(scan, w, xs):
        def step(carry, x):
            last, before, same = carry
            return (np.exp(x), last, same), np.tanh(w * last * before + same)

        (last, before, _), ys = scan(step, (w, 1.0, w), xs, reverse=reverse)
        return np.sum(ys * np.arange(6)) + last * before

    xs, jitted = np.linspace(-1, 1, 6), pg.jit(pg.grad(partial(total, pg.scan), (0, 1)))
    for got, expected in zip(jitted(0.3, xs), pg.grad(partial(total, python_scan), (0, 1))(0.3, xs)):
        assert_allclose(got, expected)
    assert "repeat" not in jitted.program


def test_a_fault_in_a_batch_rule_is_not_hidden_by_running_in_python(monkeypatch):
    monkeypatch.setattr(REGISTRY["exp"], "batch", lambda *args: np.ones(2)[5])
    with pytest.raises(IndexError, match="index 5"):
        pg.scan(lambda c, x: (c, np.exp(x)), 0.0, np.ones(3))


def test_a_view_under_no_grad_is_not_taken_for_the_same_view_with_a_gradient():
    def outer(w, _):
        def inner(c, _):
            with pg.no_grad():
                frozen = w[0]
            return np.sin(c * frozen) + w[0], None

        return w * scan(inner, 1.0, np.zeros(2))[0], None

    slopes = []
    for scan in (pg.scan, lambda f, init, xs: python_scan(lambda c, x: (f(c, x)[0], 0.0), init, xs)):
        slopes.append(pg.grad(lambda w, scan=scan: scan(outer, w, np.zeros(2))[0].sum())(np.array([0.3, 0.7])))
    assert_allclose(*slopes)


def test_a_derivative_does_not_keep_a_large_value_of_a_small_loop():
    grid = np.linspace(0, 1, 3000)
    jitted = pg.jit(pg.grad(lambda w: pg.scan(lambda c, _: (np.exp(-c * grid).mean() + w, None), w, length=300)[0]))
    jitted(0.5)
    assert jitted._replayer.latest.machine.assembly.arena_bytes < 20 * grid.nbytes


@pytest.mark.parametrize("select", [np.max, np.min, lambda v: np.clip(v, 0.5, 1.5)])
def test_a_selection_finds_its_input_though_that_is_computed_again(select):
    def step(c, x):
        chosen = select(v := np.log(1 + np.exp(c * x + 0.3)))
        return v - 0.5 * chosen, chosen

    xs = np.random.default_rng(0).normal(size=(40, 2))
    got, expected = (pg.grad(lambda xs, f=f: f(step, np.ones(2), xs)[1].sum())(xs) for f in (pg.scan, python_scan))
    assert_allclose(got, expected, atol=1e-12)
