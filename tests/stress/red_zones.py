"""A pytest plugin for `make sanitize`. AddressSanitizer sees an arena as one block, so this fences its buffers."""

import ctypes
from functools import cache

from probgrad._kernels.executor import address
from probgrad.replay.program import assemble, workspace

GAP = assemble.ALIGNMENT
LEAST = 2048  # bytes in an arena. NumPy reuses smaller blocks itself, and they would stay poisoned.

unpoisoned = workspace._aligned


@cache
def _sanitizer(action):
    function = ctypes.CDLL(None)[f"__asan_{action}_memory_region"]
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return function


class Size(int):
    """The size of an arena, with the (offset, length) of each buffer in it."""

    buffers: list[tuple[int, int]]


def allocate_apart(lifetimes):
    offsets, top = {}, GAP
    for buffer in lifetimes:
        offsets[buffer], top = top, top + (buffer.high // GAP + 2) * GAP
    size = Size(max(top, LEAST))
    size.buffers = [(offset, buffer.high) for buffer, offset in offsets.items()]
    return offsets, size


def poisoned_between_buffers(size):
    memory = unpoisoned(size)
    _sanitizer("poison")(address(memory), size)
    for offset, length in size.buffers:
        _sanitizer("unpoison")(address(memory) + offset, length)
    return memory


def pytest_configure():
    assemble._allocate, workspace._aligned = allocate_apart, poisoned_between_buffers
