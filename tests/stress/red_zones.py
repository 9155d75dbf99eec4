"""A pytest plugin for `make sanitize`. AddressSanitizer sees an arena as one block, so this fences its buffers."""

import ctypes

from probgrad._kernels.executor import address
from probgrad.replay import assemble, machine

GAP = assemble.ALIGNMENT
LEAST = 2048  # bytes in an arena. NumPy reuses smaller blocks itself, and they would stay poisoned.

_runtime = ctypes.CDLL(None)
_poison, _unpoison = _runtime["__asan_poison_memory_region"], _runtime["__asan_unpoison_memory_region"]
_poison.argtypes = _unpoison.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_aligned = machine._aligned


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
    memory = _aligned(size)
    _poison(address(memory), size)
    for offset, length in size.buffers:
        _unpoison(address(memory) + offset, length)
    return memory


def pytest_configure():
    assemble._allocate, machine._aligned = allocate_apart, poisoned_between_buffers
