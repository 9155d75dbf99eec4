"""Each pass on a small graph: the ops before it, the ops after it, and the same values from both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import recording, using_generator
from probgrad.autograd.tensor import as_tensor
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.linalg import solve_triangular
from probgrad.optim import Adam
from probgrad.replay import Recorder, fold
from probgrad.replay.lowering.lower import lower
from probgrad.replay.passes import pipeline
from probgrad.replay.passes.contraction import contract_first
from probgrad.replay.passes.fission import split_loops
from probgrad.replay.passes.fuse import fuse_products, merge_siblings, merge_sums
from probgrad.replay.passes.gathers import fuse_gathers, join_indices
from probgrad.replay.passes.simplify import simplify
from probgrad.replay.passes.sorted_indices import use_runs
from probgrad.replay.passes.tiling import tile
from probgrad.replay.passes.unused import drop_unused
from probgrad.replay.program.machine import Machine

RNG = np.random.default_rng(0)
SHORT, LONG = RNG.uniform(0.5, 2.0, 100), RNG.uniform(0.5, 2.0, 20_000)


def names(graph):
    return [node.op.name for node in graph.nodes]


@pytest.fixture
def apply(monkeypatch):
    """Record `f(*varying, *steady)` and apply one pass. Both graphs must give eager's values with no further pass."""
    monkeypatch.setattr(pipeline, "PASSES", ())

    def run(graph, varying, steady):
        machine, feeds = Machine(lower(graph, [None] * len(steady))), [each[None] for each in varying]
        ((_, _, (rows,)),) = machine.run(1, steady, np.random.default_rng(1), feeds=feeds)
        return rows[0]

    def before_and_after(optimisation, f, *varying, steady=()):
        recorder, varying = Recorder(), [np.asarray(each) for each in varying]
        arguments = [recorder.input(each, varying=False) for each in steady]
        with recording(recorder), using_generator(1):
            expected = as_tensor(f(*[recorder.input(each, varying=True) for each in varying], *arguments))
        before = recorder.finish([expected])
        after = drop_unused(optimisation(before))
        for graph in (before, after):
            assert_allclose(run(graph, varying, steady), expected.numpy(), rtol=1e-12)
        return before, after

    return before_and_after


def test_every_pass_is_tested_here():
    assert {each.__name__ for each in pipeline.PASSES} <= globals().keys()


def test_drop_unused_keeps_only_what_is_needed_or_has_an_effect(apply):
    before, after = apply(drop_unused, lambda x: (np.log(x), dist.Normal(0.0, 1.0).sample(), np.exp(x))[2], 2.0)
    assert "log" in names(before)
    assert names(after) == ["standard_normal", "exp"]


@pytest.mark.parametrize(
    ("f", "before", "after"),
    [
        (lambda x, s: np.exp(x) + np.exp(x), "exp exp add", "exp add"),
        (lambda x, s: (x * 1.0 + 0.0) / 1.0 + s, "multiply add divide add", "add"),
        (lambda x, s: x + (-s), "negative add", "subtract"),
        (lambda x, s: x / 4.0, "divide", "multiply"),
        (lambda x, s: np.sum(s * x), "multiply sum", "sum multiply"),
        (lambda x, s: np.exp(np.broadcast_to(s, (100,))), "broadcast exp", "exp broadcast"),
        (lambda x, s: np.where(True, x, s) + s, "where add", "add"),
    ],
)
def test_simplify(apply, f, before, after):
    graphs = apply(simplify, f, SHORT, 3.0)
    assert [[name.removesuffix("_to") for name in names(graph)] for graph in graphs] == [before.split(), after.split()]


def test_merge_siblings_gives_a_density_and_its_slopes_one_call(apply):
    def f(x, loc, scale):
        value, slope = pg.value_and_grad(lambda x: dist.Normal(loc, scale).log_prob(x).sum())(x)
        return value + slope

    before, after = apply(merge_siblings, f, SHORT, 0.0, 2.0)
    assert len([name for name in names(before) if name.startswith("normal")]) == 2
    assert [name for name in names(after) if name.startswith("normal")] == ["normal_and_slopes"]


def test_fuse_products_folds_a_product_into_its_only_reader(apply):
    before, after = apply(fuse_products, lambda x, y: np.sum((x * y + x) * y), SHORT, SHORT[::-1])
    assert names(before) == ["multiply", "add", "multiply", "sum"]
    assert names(after) == ["multiply_add", "sum_of_products"]


def test_merge_sums_totals_a_tree_of_terms_by_one_dot_product(apply):
    before, after = apply(merge_sums, lambda x, s: np.exp(x).sum() - np.log(x).sum() + np.sin(s), SHORT, 3.0)
    assert names(before) == ["exp", "sum", "log", "sum", "subtract", "sin", "add"]
    assert names(after) == ["exp", "log", "sin", "pack", "signed_total"]


def test_use_runs_gathers_and_scatters_by_the_runs_of_a_steady_index(apply):
    f = pg.grad(lambda level, group: np.exp(level[group]).sum())
    before, after = apply(use_runs, f, SHORT[:7], steady=[np.sort(RNG.integers(7, size=500))])
    assert {"take_rows", "scatter_add"} <= set(names(before))
    assert {"run_lengths", "take_runs", "scatter_runs"} == set(names(after)) - set(names(before))


def test_split_loops_takes_the_draws_and_the_total_out_of_the_heavy_part(apply):
    def f(x):
        return fold(lambda total: total + np.sin(np.exp(x * dist.Normal(0.0, 0.1).sample())).sum(), 0.0, 20)

    before, after = apply(split_loops, f, LONG)
    assert len(before.nodes) == 1
    draws, heavy, total = (names(node.region.body) for node in after.nodes)
    assert (draws, heavy[-3:], total) == (["standard_normal"], ["exp", "sin", "sum"], ["add"])


def test_tile_runs_a_chain_on_long_arrays_in_one_loop(apply):
    before, after = apply(tile, lambda x: np.log(np.exp(x).sum()), LONG)
    assert names(before) == ["exp", "sum", "log"]
    assert names(after) == ["tiled", "log"]
    assert names(after.nodes[0].region.tile) == ["exp", "sum"]


def test_tile_leaves_a_check_on_its_side_of_a_draw(apply):
    def f(x):
        first = dist.Normal(0.0, np.exp(np.sin(x))).sample()
        return dist.Normal(0.0, np.exp(np.cos(x))).sample() + first

    effects = [name for name in names(apply(tile, f, LONG)[1]) if name in ("tiled", "standard_normal")]
    assert effects[:4] == ["tiled", "standard_normal", "tiled", "standard_normal"]


def simplified(optimisation):
    return lambda graph: optimisation(drop_unused(simplify(graph)))


def test_contract_first_solves_for_few_columns_unless_all_are_read(apply):
    a, b, x = 3 * np.eye(3) + RNG.random((2, 3, 3)), RNG.random((2, 3, 50)), RNG.random((2, 50, 2))

    def totals(a, b, x, more=np.sum):
        solved = solve_triangular(a, b, lower=True)
        return np.sin(solved @ x).sum() + np.sin(solved.mT.sum(1)).sum() + more(solved)

    def columns(graph):
        return sorted(node.outputs[0].shape[-1] for node in graph.nodes if node.op.name == "solve_triangular")

    assert columns(apply(simplified(contract_first), totals, a, b, x)[1]) == [1, 1, 2]
    assert columns(apply(simplified(contract_first), lambda *xs: totals(*xs, np.max), a, b, x)[1]) == [50]


def test_join_indices_gathers_and_scatters_once_for_small_tables(apply):
    sizes = 3, 500, 4, 5
    tables, indices = [RNG.random(size) for size in sizes], [RNG.integers(-size, size, 2000) for size in sizes]

    def f(a, b, c, d, i, j, k, m):
        return np.sin(a[i] + b[j] + 0.5 + c[k] + d[m]).sum() + np.cos(c[k[::-1]]).sum()

    after = apply(
        simplified(join_indices), lambda *xs: np.concatenate(pg.grad(f, (0, 1, 2, 3))(*xs)), *tables, steady=indices
    )[1]
    moves = [node.op.name for node in after.nodes if node.varies]
    assert moves.count("take_rows") == moves.count("scatter_add") == 3


def test_a_joint_index_is_checked_against_each_table():
    i, j = np.zeros((2, 2000), int)

    def model(i, j):
        a, b = (pg.sample(name, dist.Normal(np.zeros(size), 1.0).to_event(1)) for name, size in [("a", 3), ("b", 4)])
        pg.factor("y", (a[i] + b[j]).sum())

    svi = SVI(model, AutoNormal(model), Adam(0.01), Trace_ELBO(), progress=False, jit=True)
    svi.run(3, i, j)
    j[7] = 4  # within the joint table of 12
    with pytest.raises(IndexError, match="index 4"):
        svi.run(3, i, j)


@pytest.mark.parametrize("width", [2, 3, 7, 20])
@pytest.mark.parametrize("form", [lambda a, b: (a * b).sum(1), lambda a, b: np.einsum("ij,ij->i", a, b)])
def test_fuse_gathers_leaves_no_array_of_rows(apply, form, width):
    a, b, x = (RNG.normal(size=(rows, width)) for rows in (7, 9, 100))
    i, j = RNG.integers(-7, 7, 100), RNG.integers(9, size=100)

    def f(a, b, i, j, x):
        return np.sin(form(a[i], x) + form(b[j], a[i])).sum()

    after = apply(simplified(fuse_gathers), lambda *xs: pg.grad(f, 1)(*xs), a, b, steady=(i, j, x))[1]
    assert all(node.outputs[0].size <= 9 * width + 100 for node in after.nodes if node.varies)


def test_a_fused_scatter_keeps_a_zero_gradient_zero(apply):
    a, x, i = RNG.normal(size=(7, 3)), RNG.normal(size=(100, 3)), RNG.integers(7, size=100)
    x[::9, 1] = np.nan
    slope = pg.grad(lambda a, i, x: np.where(np.isnan(x[:, 1]), 0.0, np.sin((a[i] * x).sum(1))).sum())
    assert np.isfinite(slope(a, i, x)).all()
    assert "scatter_add" not in names(apply(simplified(fuse_gathers), slope, a, steady=(i, x))[1])


def norm_by_rescaling(x):
    largest = np.abs(x).max()
    z = x * (1 / largest)
    return largest * np.sqrt(np.sum(z * z))


def shrunk_at_each_step(x):
    product = x
    for _ in range(20):
        product = (product * np.float32(1e-3)) * x
    return product.sum()


@pytest.mark.parametrize(
    ("f", "entry"),
    [
        (norm_by_rescaling, 1e-24),
        (norm_by_rescaling, 1e24),
        (shrunk_at_each_step, 1e3),
        (lambda x: (x * 1e-20) @ x, 1e20),
    ],
)
def test_a_product_that_was_scaled_into_range_stays_in_range(f, entry):
    x, jitted = np.full(100, entry, np.float32), pg.jit(f)
    assert_allclose([float(jitted(x)) for _ in range(3)], f(x), rtol=1e-5)
