"""The threads that share a long loop. They are Python's own, which unlike OpenMP's can be renewed after a fork."""

import operator
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from probgrad.replay.program.limits import allowed_cores

WORTH_SHARING = 1 << 20  # elements of work; handing some to another thread takes tens of microseconds
_PIECES_PER_THREAD = 4  # so that a thread that starts late or runs slowly does not hold up the rest

_count = min(allowed_cores(), 8)
_pool: Any = None
_lock = threading.Lock()


def get_num_threads() -> int:
    """How many threads a replayed step may use.

    At first it is one for each core that this process may run on, up to 8, and no more than `OMP_NUM_THREADS`,
    `PYTHON_CPU_COUNT` or a container's quota allow.
    """
    return _count


def set_num_threads(count: int) -> None:
    """Set how many threads may share large arrays, particles and batches of points. Results do not depend on it.

    Large matrix products use BLAS's own threads, which `OPENBLAS_NUM_THREADS` or threadpoolctl control.
    """
    global _count, _pool
    if not hasattr(count, "__index__") or not 1 <= operator.index(count) <= 1024:
        raise ValueError(f"set_num_threads needs an integer from 1 to 1024, not {count!r}.")
    with _lock:
        _count, _pool = operator.index(count), None  # the old threads end when their pool is collected


def _forget_pool() -> None:
    global _pool, _lock
    _pool, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)


def _helpers() -> Any:
    global _pool
    with _lock:
        if _pool is None:
            from concurrent.futures import ThreadPoolExecutor

            _pool = ThreadPoolExecutor(max(_count - 1, 1), "probgrad")
        return _pool


def share(count: int, threads: int, work: Callable[[int, int, int], Any]) -> list[Any]:
    """The results, in order, of `work(thread, start, stop)` over pieces of range(count). The caller is thread 0."""
    pieces = min(count, threads * _PIECES_PER_THREAD)
    results: list[Any] = [None] * pieces
    waiting = list(reversed(range(pieces)))

    def drain(thread: int) -> None:
        while True:
            try:
                piece = waiting.pop()
            except IndexError:
                return
            results[piece] = work(thread, count * piece // pieces, count * (piece + 1) // pieces)

    jobs = []
    with suppress(RuntimeError):  # the interpreter is shutting down, or can start no more threads
        for thread in range(1, min(threads, pieces)):
            jobs.append(_helpers().submit(drain, thread))
    try:
        drain(0)
    finally:
        waiting.clear()
        for job in jobs:
            if not job.cancel():
                job.result()
    return results
