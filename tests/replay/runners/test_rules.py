"""Replay never changes an answer: whatever a model does, its fit is the eager one."""

import copy
import inspect
import math
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.inputs import Arguments
from probgrad.optim import Adam
from probgrad.replay.runners import replayer

SETUP_RUNS = 2  # of the model, by an SVI before its first step
Y = np.array([0.5, 1.5, -1.0, 2.0, 0.0, 1.0])


def guide(*args, **kwargs):
    pg.sample("z", dist.Normal(pg.param("loc", 0.1), pg.param("scale", 0.5, dist.constraints.positive)))


class Pair:
    """An eager and a replayed fit of y ~ Normal(mean(z, ...), 1), which are held equal at every turn."""

    def __init__(self, mean, reset=lambda: None):
        self.calls, self.reset = 0, reset

        def model(*args, **kwargs):
            self.calls += 1
            pg.sample("y", dist.Normal(mean(pg.sample("z", dist.Normal(0.0, 1.0)), *args, **kwargs), 1.0), obs=0.7)

        self.eager, self.replayed = (
            SVI(model, guide, Adam(0.05), Trace_ELBO(), seed=3, jit=j) for j in (False, "auto")
        )

    def both(self, action):
        self.reset()
        calls, expected = self.calls, action(self.eager)
        self.reset()
        self.calls = calls
        assert_allclose(action(self.replayed), expected, rtol=1e-10)
        assert_allclose(self.replayed.params["loc"], self.eager.params["loc"], rtol=1e-10)

    def run(self, steps, *args, **kwargs):
        self.both(lambda svi: svi.run(steps, *args, **kwargs).losses)
        return self

    def steps(self, batches):
        self.both(lambda svi: [svi.step(*batch) for batch in batches])
        return self


def test_arguments_arrive_as_tensors_or_as_they_were():
    seen = []

    def mean(z, *args, **kwargs):
        seen.append([type(each).__name__ for each in (*args[:-1], args[-1]["a"][0], kwargs["k"])])
        return z + (np.float32(1) * args[2]).astype(args[2].dtype).sum()

    Pair(mean).run(5, Y, [1, 2], 0.5, 3, "text", None, {"a": (Y,)}, k=[[1.0], [2.0]])
    assert {tuple(each) for each in seen} == {("Tensor",) * 3 + ("int", "str", "NoneType", "Tensor", "Tensor")}
    assert pg.jit(lambda weight, x: weight * x)(0.5, np.ones(2, "f")).dtype == np.float32


def test_new_values_of_the_same_shape_reuse_the_program():
    rng = np.random.default_rng(0)
    pair = Pair(lambda z, x, weight: weight * (x * z).sum()).steps([(rng.normal(size=4), k / 40) for k in range(40)])
    assert pair.calls == SETUP_RUNS + len([1, 2, 4, 8, 16, 32])


def test_other_changes_record_again():
    batches = [(np.ones(size, dtype), power) for size in (2, 3) for dtype in "fd" for power in (1, 2)]
    Pair(lambda z, x, power: (x * z**power).sum()).steps(batches * 6)


def test_an_argument_changed_in_place_is_seen():
    x = np.ones(3)
    pair = Pair(lambda z, x: z * np.exp(x).sum())
    for value in (1.0, -1.0, 0.3, 0.0, 0.1, 0.2):
        x[:] = value
        pair.steps([(x,)])
    x[:] = 0.5
    pair.run(9, x)


def test_a_plates_indices_replay():
    def mean(z, x):
        with pg.plate("rows", len(x), subsample_size=2) as rows:
            return z * x[rows].sum()

    assert Pair(mean).run(50, Y).calls == SETUP_RUNS + 2


DATA_ALONE = {
    "unique": lambda z, g, y: z * len(np.unique(g)),
    "int": lambda z, g, y: z * np.ones(int(g.max()) + 1).sum(),
    "mask": lambda z, g, y: z * y[~np.isnan(y)].mean(),
    "branch": lambda z, g, y: z if np.nansum(y) > 2 else -z,
    "ndarray index": lambda z, g, y: z * np.arange(9.0)[g].sum(),
    "dict": lambda z, g, y: z * dict(enumerate([2.0, 3.0, 5.0, 7.0]))[g[-1]],
    "scipy": lambda z, g, y: z * scipy.stats.norm.cdf(g).sum(),
    "math": lambda z, g, y: z * math.exp(y[0]),
}


@pytest.mark.parametrize("mean", DATA_ALONE.values(), ids=DATA_ALONE)
def test_python_on_data_alone_is_kept_only_while_the_data_agrees(mean):
    first = np.array([0, 1, 1]), np.array([1.0, np.nan, 2.0])
    second = np.array([3, 0, 2]), np.array([-1.0, 0.5, np.nan])
    pair = Pair(mean).run(30, *first)
    assert pair.calls == SETUP_RUNS + 2
    pair.run(30, *second).steps([first, second] * 10)
    assert pair.calls < 16


def test_data_that_python_reads_and_that_never_repeats_ends_in_a_warning():
    with pytest.warns(pg.ReplayWarning, match=r"keeps changing between calls \(float") as caught:
        Pair(lambda z, x: z * float(x)).steps([(k / 50,) for k in range(40)])
    assert len(caught) == 1


ESCAPES = {
    "branching": lambda z: 2 * z if z > 0 else z,
    "index": lambda z: z * Y[(z > 0).astype(int)],
    "boolean index": lambda z: z * pg.Tensor(Y)[z < Y].sum(),
    "numpy": lambda z: z * z.numpy(),
}


@pytest.mark.parametrize("mean", ESCAPES.values(), ids=ESCAPES)
def test_reading_a_drawn_value_falls_back_with_one_warning_at_the_users_line(mean):
    with pytest.warns(pg.ReplayWarning, match="np.where|as an argument") as caught:
        pair = Pair(mean).run(20).run(5).steps([()] * 5)
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, inspect.getsourcelines(mean)[1])]
    assert pair.replayed.program is None
    strict = SVI(pair.eager.model, guide, Adam(0.1), Trace_ELBO(num_particles=2), jit=True)
    with pytest.raises(RuntimeError, match="cannot be replayed"):
        strict.run(3)


class Cube(pg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return np.asarray(x) ** 3

    @staticmethod
    def backward(ctx, g):
        return 3 * ctx.saved_tensors[0] ** 2 * g


@pytest.mark.parametrize("mean", [lambda z: Cube.apply(z), lambda z: z * scipy.special.j0(z.detach())])
def test_an_op_with_no_kernel_is_called_back(mean):
    pair = Pair(mean).run(30)
    assert pair.calls == SETUP_RUNS + 2
    assert "python:" in pair.replayed.program


def test_a_callback_whose_result_changes_shape_is_redone_eagerly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pg.ReplayWarning)
        Pair(lambda z: z * np.flatnonzero(z.detach() < Y).sum()).run(30)


@pytest.mark.parametrize("size", [1, 70_000])
def test_hidden_state_that_changes_between_steps_means_eager(size):
    state = {}

    def reset():
        state.update(rng=np.random.default_rng(0), buffer=np.zeros(size))

    with pytest.warns(pg.ReplayWarning, match="behind its back") as caught:
        Pair(lambda z: (z * state["rng"].random(out=state["buffer"])).mean(), reset).run(10)
    assert len(caught) == 1


def test_a_counter_is_noticed_at_the_next_power_of_two():
    calls = []
    f = pg.jit(lambda x: calls.append(1) or x * (1.0 if len(calls) < 3 else 2.0))
    assert [float(f(1.0)) for _ in range(3)] == [1, 1, 1]
    with pytest.warns(pg.ReplayWarning, match="behind its back"):
        assert [float(f(1.0)) for _ in range(3)] == [2, 2, 2]


@pytest.mark.parametrize("size", [1, 70_000])
def test_a_global_that_changes_between_runs_is_lowered_again(size):
    weights = np.ones(size)
    pair = Pair(lambda z: (z * weights).mean() + np.mean(z * np.exp(weights))).run(10)
    weights[-1] = 9.0
    pair.run(10)
    weights[0] = -9.0
    pair.steps([()] * 10)
    assert pair.calls < 12


def assign(z):
    out = np.zeros(2)
    out[0] = z
    return out.sum()


def accumulate(z):
    out = np.zeros(2)
    out += z
    return out.sum()


@pytest.mark.parametrize("jit", [False, "auto"])
@pytest.mark.parametrize(
    ("mean", "replacement"),
    [
        (math.exp, "np.exp"),
        (float, "np.exp"),
        (lambda z: z.item(), "tensor itself"),
        (lambda z: np.array([z, z]).sum(), "np.stack"),
        (lambda z: scipy.stats.norm.logpdf(z), "probgrad.distributions"),
        (assign, "np.where"),
        (accumulate, r"total = total \+ t"),
    ],
)
def test_dropping_a_gradient_raises_and_names_the_replacement(mean, replacement, jit):
    with pytest.raises(TypeError, match=replacement):
        SVI(Pair(mean).eager.model, guide, Adam(0.1), Trace_ELBO(), jit=jit).step()


@pytest.mark.parametrize(
    ("mean", "error"),
    [
        (lambda z: np.log(z + 1.2) * np.ones(2), FloatingPointError),
        (lambda z: dist.Normal(0.0, z + 1.2).log_prob(0.0), ValueError),
        (lambda z: z * pg.Tensor(Y)[(z < -1.2) * 6], IndexError),
        (lambda z: np.linalg.cholesky(np.eye(2) * (z + 1.2)).sum(), np.linalg.LinAlgError),
    ],
)
def test_a_failure_deep_in_a_run_stops_where_eager_stops(mean, error):
    pair = Pair(lambda z: z + 1e-3 * mean(z) + 1.0)
    for svi in (pair.eager, pair.replayed):
        with pytest.raises(error):
            svi.run(5000)
    assert pair.replayed.num_steps == pair.eager.num_steps > 3
    assert_allclose(pair.replayed.params["loc"], pair.eager.params["loc"], rtol=1e-9)


def test_jit_returns_nests_and_works_under_grad_and_as_a_method():
    class Scaler:
        factor = 3.0

        @pg.jit
        def apply(self, x):
            return {"x": x, "y": (self.factor * x, None, "label", 2)}

    scaler = Scaler()
    for k in range(5):
        result = scaler.apply(np.full(2, k))
        assert (result["x"].tolist(), result["y"][0].tolist(), result["y"][1:]) == (
            [k, k],
            [3 * k] * 2,
            (None, "label", 2),
        )
    assert float(pg.grad(lambda x: scaler.apply(x)["y"][0])(1.0)) == 3.0


def test_jit_keeps_the_gradient_of_what_it_closes_over():
    w = pg.Tensor(2.0, requires_grad=True)
    f = pg.jit(lambda x: w * x)
    for _ in range(5):
        f(3.0).backward()
    assert float(w.grad) == 15.0


def test_one_jitted_function_serves_several_threads():
    f = pg.jit(lambda x: np.exp(x).cumsum()[-1])
    inputs = [np.full(20_000, k / 100) for k in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert_allclose([float(y) for y in pool.map(f, inputs)], [20_000 * np.exp(x[0]) for x in inputs])


def test_the_cache_of_programs_is_bounded():
    f = pg.jit(lambda x: x.sum())
    assert [float(f(np.ones(size))) for size in range(60) for _ in range(3)] == np.repeat(range(60), 3).tolist()
    assert len(f._replayer._recordings) == replayer.MAX_SIGNATURES


@pg.jit
def decorated(x):
    return 2 * x


def undecorated(x):
    return 2 * x


@pytest.mark.parametrize("f", [decorated, pg.jit(undecorated), pg.jit(partial(np.multiply, 2))])
def test_a_jitted_function_can_be_pickled_and_copied(f):
    f(1.0)
    for twin in (pickle.loads(pickle.dumps(f)), pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        assert [float(twin(x)) for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
        assert twin.program


def test_live_arrays_are_read_afresh_in_every_step():
    def step(state, scale):
        total, table = state
        return [total + scale * np.exp(table).sum()], None

    table, runner = np.zeros(3), replayer.Replayer(step, step, jit=True)
    for steps in runner.run(6, [np.zeros(())], Arguments((2.0,), {}), live=[table]):
        assert steps.taken == 1
        table += 1
    assert steps.state[0] == pytest.approx(6 * np.exp(np.arange(6)).sum())
