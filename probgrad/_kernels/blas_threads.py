"""Passing a limit set by threadpoolctl on to SciPy's BLAS, which the kernels load only when they first need it.

threadpoolctl reaches only the libraries that are loaded when it sets a limit, and again when it lifts it. So if SciPy's
comes later and finds NumPy's held to fewer threads, it follows NumPy's count from then on.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_followers: list[tuple[Any, Any]] = []  # pairs of threadpoolctl's controllers: a late library, and the one it follows


def _libraries() -> dict[str, Any]:
    controller = sys.modules["threadpoolctl"].ThreadpoolController()
    return {each.filepath: each for each in controller.select(user_api="blas").lib_controllers}


@contextmanager
def watching_for_blas() -> Iterator[None]:
    """For a block that may import SciPy. Unless somebody has imported threadpoolctl, it has set no limit."""
    before = _libraries() if "threadpoolctl" in sys.modules and "scipy.linalg" not in sys.modules else {}
    yield
    if before and "scipy" in sys.modules:
        libraries = _libraries().values()
        leader = min(before.values(), key=lambda each: each.num_threads)
        _followers.extend((each, leader) for each in libraries if each.num_threads > leader.num_threads)
        follow_limit()


def follow_limit() -> None:
    for follower, leader in _followers:
        if follower.num_threads != leader.num_threads:
            follower.set_num_threads(leader.num_threads)
