"""Random programs beyond those of tests/replay: odd sizes, long 3-D arrays, richer scans, threads and shared state."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.infer import SVI, Trace_ELBO
from probgrad.inputs.arguments import Arguments
from probgrad.optim import Adam
from probgrad.replay.runners.replayer import Replayer
from probgrad.special import logsumexp
from tests.replay.test_random_programs import check_jit, check_svi, random_function, random_inputs
from tests.stress.arrays import any_layout, assert_same, attempt, check_replay, pick

ROWS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 63, 64, 65, 255, 257, 1023, 1025, 2049, 4096, 8193]


def _third_call_agrees(function, make_inputs, oracle=None):
    """The inputs change with each call, and two threads make the replayed ones at once."""
    jitted, calls = pg.jit(function), [make_inputs() for _ in range(5)]
    results = [attempt(jitted, *inputs) for inputs in calls[:3]]
    with ThreadPoolExecutor(2) as pool:
        results += pool.map(lambda inputs: _seeded(jitted, *inputs), calls[3:])
    for got, inputs in zip(results[2:], calls[2:]):
        assert_same(got, _seeded(oracle or function, *map(pg.Tensor, inputs)), 1e-8)


def _seeded(function, *inputs):
    with using_generator(0), np.errstate(all="ignore"):
        return function(*inputs)


def programs_case(rng, note):
    seed, rows, kind = int(rng.integers(1000, 2**31)), pick(rng, ROWS), int(rng.integers(6))
    note(f"kind {kind}, {rows} rows", seed)
    if kind == 0:
        check_jit(seed, rows, np.float64)
    elif kind == 1:
        check_svi(seed, rows)
    elif kind == 2:
        _check_particles(rng, seed, rows)
    else:
        _check_layouts(rng, seed, rows, non_finite=kind == 3)


def _check_layouts(rng, seed, rows, non_finite):
    """Some inputs are constants that the function closes over, some are plain data, and the rest are differentiated."""
    side = pick(rng, [3, 70, 150])
    shapes = pick(
        rng,
        [
            [(), (3,), (rows,), (rows, 3), (rows, 1), (3, 3)],
            [(3,), (2, 1, 3), (rows, 1, 1), (rows, 2, 3), (2, rows, 3), (2, 3, rows)],
            [(), (side,), (side, 1), (side, side), (3, side, side), (side, 3)],
            [(), (130,), (side, 130), (side, 1, 130), (1, side, 130), (side, 1)],
        ],
    )
    f, roles = random_function(seed, max(rows, side * side // 10)), [2, *rng.integers(3, size=5)]

    def make_inputs():
        arrays = [np.array(rng.normal(size=shape)) for shape in shapes]
        if non_finite:
            arrays[3].flat[rng.integers(arrays[3].size)] = np.nan
        return [any_layout(np.random.default_rng([seed, k]), array) for k, array in enumerate(arrays)]

    constants = list(map(pg.Tensor, make_inputs()))

    def total(*inputs):
        inputs = [x if role else constant for x, role, constant in zip(inputs, roles, constants)]
        return f(*inputs[:3], np.where(np.isnan(inputs[3]), 0.5, inputs[3] * inputs[0].sum()), *inputs[4:])

    _third_call_agrees(pg.value_and_grad(total, tuple(k for k in range(6) if roles[k] == 2)), make_inputs)


def _check_particles(rng, seed, rows):
    """Latents, draws inside the model and a subsample, under several particles."""
    inputs, f = random_inputs(rng, rows, np.float64), random_function(seed, rows)
    batch, particles = pick(rng, [None, (rows + 1) // 2]), pick(rng, [1, 2, 3, 8])

    def model(*data):
        a, b = pg.sample("a", dist.Normal(0, 1)), pg.sample("b", dist.Gamma(np.full(3, 2.0), 1).to_event(1))
        with pg.plate("rows", rows, subsample_size=batch) as chosen:
            pg.factor("f", -f(a, b, *[x[chosen] for x in data[2:5]], data[5]) / rows)

    def guide(*data):
        pg.sample("a", dist.Normal(pg.param("loc", 0.1), 0.5))
        pg.sample("b", dist.Gamma(np.exp(pg.param("shape", np.ones(3))), 3).to_event(1))

    eager, replayed = (
        SVI(model, guide, Adam(0.01, eps=1e-2), Trace_ELBO(particles), seed=seed, jit=jit).run(4, *inputs)
        for jit in (False, True)
    )
    assert_same((replayed.losses, replayed.params), (eager.losses, eager.params), 1e-7)


def axes_case(rng, note):
    """Products and reductions of arrays whose long axes, often of one length, lie in any places."""
    sizes = [pick(rng, [2, 3, 64, 70, 70, 70, 130, 300]) for _ in range(pick(rng, [2, 3, 3, 3]))]
    sizes[0] = 2500 if np.prod(sizes) < 1000 else min(sizes[0], 2_000_000 // int(np.prod(sizes[1:])))
    shapes = [tuple(size if rng.random() < 0.65 else 1 for size in sizes) for _ in range(3)]
    axes, order = tuple(np.flatnonzero(rng.random(len(sizes)) < 0.6)), rng.permutation(len(sizes))
    reduce, combine = pick(rng, [np.sum, np.sum, np.max, logsumexp]), pick(rng, [np.multiply, np.multiply, np.subtract])
    note(f"{reduce.__name__} over {axes} of {shapes}", order)

    def total(a, b, c):
        reduced = reduce(combine(np.tanh(a), np.sin(b)), axes, keepdims=True)
        return (np.tanh(reduced / 100) * np.tanh(c)).transpose(*order).sum()

    inputs = [any_layout(rng, rng.normal(size=shape)) for shape in shapes]
    check_replay(pg.value_and_grad(total, pick(rng, [0, (0, 1, 2)])), *inputs)


def _python_scan(f, carry, xs, reverse):
    ys, order = [], slice(None, None, -1 if reverse else 1)
    for k in range(len(xs[0]))[order]:
        carry, y = f(carry, [x[k] for x in xs])
        ys.append(y)
    return carry, [np.stack(column[order]) for column in zip(*ys)]


def scans_case(rng, note):
    """Several carries, one of them an integer, against a Python loop."""
    length, shape = pick(rng, [1, 2, 3, 9, 20]), pick(rng, [(), (), (1,), (2,), (3,), (9,), (2, 2), (70,), (20, 30)])
    count, reverse, counted = int(rng.integers(1, 4)), bool(rng.integers(2)), bool(rng.integers(2))
    plan = rng.integers(0, 1000, (count + 2, 3))
    note(f"{count} carries of shape {shape}, {length} steps", reverse, counted, plan)

    def total(scan, w, table, start, x, index):
        def term(pool, step, row, rule, i, j):
            a, b = pool[i % len(pool)], pool[j % len(pool)]
            return [
                lambda: a,
                lambda: 0.5 * a - 0.3 * w * b,
                lambda: np.tanh(w) * a + row[0],
                lambda: np.tanh(row[0]) * a + 0.2 * b,
                lambda: np.tanh(a * b),
                lambda: 0.5 * a + table[row[1]],
                lambda: 0.5 * a + table[step % 4] * w,
                lambda: np.where(step % 3 == 0, a, b / 2),
                lambda: np.flip(a) * 0.9 + 1,
                lambda: 0.5 * a.mean() - b / 3,
                lambda: a / (2 + w * w) + b.detach() / 4,
                lambda: scan(lambda c, r: (c * 0.5 + np.sin(r[0] * b), [c]), a, [table], False)[0],
            ][rule % 12]()

        def body(carry, row):
            step, olds = carry
            news = [term([*olds, row[0]], step if counted else row[1], row, *each) for each in plan]
            return (step + row[1] if counted else step, news[:count]), [*news[count:], olds[0], step]

        init = pg.Tensor(np.array(0)), [start * (k + 1) for k in range(count)]
        (step, last), ys = scan(body, init, [x, index], reverse)
        return sum(np.sin(each).sum() for each in (*last, *ys[: 1 + plan[0, 0] % 3])) + step * w

    def make_inputs():
        floats = [np.array(rng.normal(size=each)) for each in ((), (4,), shape, (length, *shape))]
        return [*floats, rng.integers(-4, 4, length)]

    def differentiated(scan):
        return pg.value_and_grad(lambda *inputs: total(scan, *inputs), (0, 1, 2, 3))

    ours = differentiated(lambda f, init, xs, reverse: pg.scan(f, init, xs, reverse=reverse))
    _third_call_agrees(ours, make_inputs, differentiated(_python_scan))


def _python_cond(pred, if_true, if_false):
    return if_true() if pred else if_false()


def _python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def flows_case(rng, note):
    """Branches and loops of any length, nested at random, against Python's own."""
    shape, plan = pick(rng, [(), (), (2,), (3,), (2, 2), (9,), (70, 3)]), rng.integers(0, 1000, (3, 40))
    note(f"shape {shape}", plan)

    def total(scan, cond, while_loop, w, start, table):
        def term(a, b, depth, at):
            def inner(a, b, k):
                return term(a, b, depth + 1, 3 * at + k) if depth < 2 else np.sin(a * w) - 0.5 * b

            def counted(carry):
                return carry[0] + 1, inner(carry[2], carry[1], 1) * table[carry[0]], carry[1]

            limit = np.floor(2.9 * np.abs(np.tanh(b.sum()))).astype(int)
            return [
                lambda: np.tanh(inner(a, b, 0) * np.flip(b)) + a,
                lambda: cond(a.sum() > w, lambda: np.log(a.sum() - w) * inner(b, a, 0), lambda: inner(a, a, 1)),
                lambda: cond(b.sum() > 0, lambda: a, lambda: table[limit] * inner(a, b, 2)),
                lambda: while_loop(lambda carry: carry[0] < limit, counted, (pg.Tensor(np.array(0)), a, b))[1],
                lambda: scan(lambda c, row: (inner(c, b, 0) * np.tanh(row[0]), [c]), a, [table], at % 2 == 1)[0],
            ][plan[depth, at] % 5]()

        return np.sin(term(start, np.cos(3 * start), 0, 0)).sum()

    def make_inputs():
        return [np.array(rng.normal(size=each)) for each in ((), shape, (3,))]

    def differentiated(*control):
        return pg.value_and_grad(lambda *inputs: total(*control, *inputs), (0, 1, 2))

    ours = differentiated(lambda f, init, xs, reverse: pg.scan(f, init, xs, reverse=reverse), pg.cond, pg.while_loop)
    _third_call_agrees(ours, make_inputs, differentiated(_python_scan, _python_cond, _python_while))


UPDATES = [
    lambda a, b: a,
    lambda a, b: a[::-1],
    lambda a, b: 0.5 * a + 0.25 * b,
    lambda a, b: 0.5 * a + 0.25 * b[0],
    lambda a, b: 0.5 * a + 0.25 * b[:, -1:],
    lambda a, b: a - b[0, 0] / 2,
    lambda a, b: a - b.mean(),
    lambda a, b: np.broadcast_to(a[-1], a.shape),
    lambda a, b: np.concatenate([a[1:], b[:1]]),
    lambda a, b: np.concatenate([0.5 * b[:, -1:], 0.5 * a[:, :-1]], 1),
    lambda a, b: np.cumsum(a, 0) / len(a),
    lambda a, b: a[np.arange(len(a)) // 2],
    lambda a, b: np.ones_like(a),
    lambda a, b: np.tanh(a - b),
    lambda a, b: np.tanh(a) * b.max(1, keepdims=True),
]
SQUARE_UPDATES = [lambda a, b: a.T, lambda a, b: np.tanh(a - b.T), lambda a, b: np.tanh(a @ b / len(a))]


def steps_case(rng, note):
    """A program updates its state in place, though the new state and the results may be views of the old."""
    side, plan = pick(rng, [1, 2, 3, 9, 40, 130]), rng.integers(0, 1000, (6, 3))
    kept, shape = rng.integers(10, size=5), pick(rng, [(side, side), (pick(rng, [5, 4500]), pick(rng, [2, 3, 20]))])
    updates = UPDATES + SQUARE_UPDATES * (shape[0] == shape[1])
    note(f"shape {shape}", plan, kept)

    def step(state, data):
        pool = [*state, data]
        for rule, i, j in plan:
            pool.append(updates[rule % len(updates)](pool[i % len(pool)], pool[j % len(pool)]))
        return [pool[k] for k in kept[:3]], [pool[k] for k in kept[3:]]

    *start, data = rng.normal(size=(4, *shape))
    outcomes = []
    for jit in (False, True):
        slices = list(Replayer(step, step, jit=jit).run(6, [each.copy() for each in start], Arguments((data,), {})))
        outcomes.append((slices[-1].state, [np.concatenate(rows) for rows in zip(*(s.results for s in slices))]))
    assert_same(*outcomes)
