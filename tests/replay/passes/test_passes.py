"""Each pass on a small graph: the ops before it, the ops after it, and the same values from both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import recording, using_generator
from probgrad.autograd.tensor import as_tensor
from probgrad.replay import Recorder, fold
from probgrad.replay.lowering.lower import lower
from probgrad.replay.passes import pipeline
from probgrad.replay.passes.fission import split_loops
from probgrad.replay.passes.fuse import fuse_products, merge_siblings, merge_sums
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
