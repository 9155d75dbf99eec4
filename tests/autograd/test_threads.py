"""Draws and recordings, when threads and processes are about."""

import contextvars
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import probgrad as pg
from probgrad.autograd.context import Bookmark, current_generator, using_generator


def draw():
    return current_generator().random()


@pytest.mark.parametrize("seed", [None, 0])
def test_a_thread_that_inherits_a_context_has_a_generator_of_its_own(seed):
    with using_generator(seed), ThreadPoolExecutor(1) as pool:
        ours = current_generator()
        assert pool.submit(contextvars.copy_context().run, current_generator).result() is not ours
        assert current_generator() is ours


def test_winding_back_does_not_repeat_what_another_thread_drew_meanwhile():
    shared = np.random.default_rng(0)

    def draw_from_shared():
        with using_generator(shared):
            return draw()

    with ThreadPoolExecutor(1) as pool:
        with using_generator(shared):
            start = Bookmark(current_generator())
            theirs = [pool.submit(draw_from_shared).result() for _ in range(2)]
            start.rewind()
            ours = [draw_from_shared(), draw()]
        ours.append(pool.submit(draw_from_shared).result())  # with nobody else at it, the stream is NumPy's
    assert ours == list(np.random.default_rng(0).random(3))
    assert len({*ours, *theirs}) == 5


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_draws_fresh_entropy():
    draw()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(draw) != draw()


@pytest.mark.parametrize("work", [np.exp, lambda x: np.exp(x.numpy())], ids=["an op", "the value"])
def test_a_tensor_handed_to_another_thread_is_not_taken_for_a_constant(work):
    def f(x):
        results = []
        thread = threading.Thread(target=lambda: results.append(work(x)))
        thread.start()
        thread.join()
        return x + results[0]

    jitted = pg.jit(f)
    with pytest.warns(pg.ReplayWarning, match="another thread"):
        values = [jitted(np.array(x)).item() for x in (0.0, 0.0, 1.0)]
    assert values == pytest.approx([1, 1, 1 + np.e])
