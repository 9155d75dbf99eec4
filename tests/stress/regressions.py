"""Random models of rows of data: gathered effects, varying slopes, short rows and small systems, replayed under SVI."""

import numpy as np

import probgrad as pg
from probgrad.infer import SVI, Trace_ELBO
from probgrad.linalg import solve_triangular
from probgrad.optim import SGD
from probgrad.special import log_softmax, softmax
from tests.stress.arrays import any_layout, assert_same, pick


def regressions_case(rng, note):
    rows, width = pick(rng, [64, 257, 1024, 1500, 4100, 9001]), pick(rng, [1, 2, 3, 3, 4, 5, 8, 12, 19])
    sizes, plan = [pick(rng, [1, 2, 3, 5, 16, 200]) for _ in range(3)], rng.integers(1000, size=(6, 3))
    note(f"{rows} rows of {width}, groups of {sizes}", plan)
    groups = [rng.integers(-size * rng.integers(2), size, rows) for size in sizes]
    groups = [np.sort(each) if rng.random() < 0.3 else each for each in groups]
    x = any_layout(rng, rng.normal(size=(rows, width)))
    batch = pick(rng, [None, None, None, rows // 2])

    def weight(name, *shape):
        return pg.param(f"{name}{shape}", np.random.default_rng(shape).normal(size=shape) / 2)

    def term(rule, i, j, x, groups):
        a, b = (weight(k, sizes[k], width)[groups[k]] for k in (i, j))
        factor = 2 * np.eye(width) + np.tanh(weight("factor", 2, width, width)) / width
        centred = (x[:, None] - weight("loc", 2, width)).transpose(1, 2, 0)
        return [
            lambda: weight(i, sizes[i])[groups[i]],
            lambda: weight(i, sizes[i])[groups[i]] + weight(j, sizes[j])[groups[j]],
            lambda: sum(weight(k, sizes[k])[groups[k]] for k in range(3)),
            lambda: weight(i, sizes[i])[groups[i]] * x[:, 0] - weight(j, sizes[j], width)[groups[j], -1],
            lambda: (a * x).sum(1),
            lambda: np.einsum("ij,ij->i", x, a) + (a * b).sum(-1),
            lambda: (np.tanh(a) * b).sum(1) + a @ weight("w", width),
            lambda: ((x - a) / np.exp(weight("scale", width))) ** 2 @ weight("w", width) / width,
            lambda: (solve_triangular(factor, centred, lower=bool(i % 2)) ** 2).sum((0, 1)) / width,
            lambda: (solve_triangular(np.linalg.cholesky(factor[0] @ factor[0].T), centred[1], lower=True) ** 2).mean(
                0
            ),
            lambda: softmax(np.concatenate([x[:, :1], a], 1), 1)[:, j % 2],
            lambda: (log_softmax(np.stack([a[:, 0], x[:, -1], b[:, -1]], 1), -1) * weight("w", 3)).sum(1),
        ][rule % 12]()

    def model(x, groups):
        with pg.plate("rows", rows, subsample_size=batch) as chosen:
            x, groups = (x[chosen], [each[chosen] for each in groups]) if batch else (x, groups)
            terms = [term(rule, i % 3, j % 3, x, groups) for rule, i, j in plan[: 2 + plan[0, 1] % 5]]
            pg.factor("y", (np.sin(sum(terms[1:])) + np.cos(terms[0] - plan[0, 2] % 2 * terms[1])) / rows)

    eager, replayed = (
        SVI(model, lambda *data: None, SGD(0.01), Trace_ELBO(), seed=0, jit=jit).run(3, x, groups)
        for jit in (False, True)
    )
    assert_same((replayed.losses, replayed.params), (eager.losses, eager.params), 1e-9)
