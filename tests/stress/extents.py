"""Each kernel keeps to the extents that it declares, which is all that the validator of programs can rely on.

Inside an arena an overrun would land unnoticed in a neighbour. Here each operand touches a page that cannot be read.
"""

import ctypes
import mmap
from functools import cache
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from probgrad import _kernels
from probgrad._kernels.executor import address
from probgrad._kernels.signature import evaluate
from tests.stress.arrays import EXTREMES, pick

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
LENGTHS = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257]
MOST = 50_000  # entries in one operand


@cache
def kernel_names(variant):
    families = sorted(path.stem for path in Path(_kernels.__file__).parent.glob("families/*.pyx"))
    return [
        f"{family}.{name}" for family in families if family != "clock" for name in _kernels._family(family, variant)
    ]


class Fenced:
    """`size` bytes with a forbidden page on one side, and `fill` bytes up to another on the other."""

    def __init__(self, size, at_end, fill):
        page, room = mmap.PAGESIZE, (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for start in (0, page + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(pages) + start), ctypes.c_size_t(page), 0) == 0
        inner, cut = pages[page:-page], room - size if at_end else size
        inner[:] = fill
        self.slack, self.bytes = (inner[:cut], inner[cut:]) if at_end else (inner[cut:], inner[:cut])
        self.address = address(inner) + (cut if at_end else 0)


def _contents(rng, shape, dtype, dims):
    if dtype.kind == "f":
        array = np.array(rng.uniform(pick(rng, [-3, 0.1, 0.1]), 3, shape))
        if len(shape) > 1 and shape[-1] == shape[-2]:
            array += 3 * shape[-1] * np.eye(shape[-1])  # so that a factorisation gets to its end
        odd = EXTREMES
    else:
        array = np.array(rng.integers(0, 2 if dtype.kind == "b" else max(pick(rng, [1, *dims.values()]), 1), shape))
        array = np.sort(array, None) if rng.random() < 0.5 else array
        odd = [1] if dtype.kind == "b" else [-1, -2, *dims.values(), 2**31, 2**63 - 1, -(2**63)]
    if array.size and rng.random() < 0.3:
        array.flat[rng.integers(array.size)] = pick(rng, odd)
    return array.astype(dtype).ravel()


def _shapes(signature, dims, mask):
    """The shape of the memory under each operand."""
    for operand in signature.operands:
        if signature.elementwise:
            yield () if operand.role == "in" and mask >> signature.inputs.index(operand) & 1 else (dims["n"],)
        elif operand.strides is None:
            yield evaluate(operand.shape, dims)
        else:
            sizes, steps = evaluate(operand.shape, dims), evaluate(operand.strides, dims)
            yield (1 + sum((size - 1) * step for size, step in zip(sizes, steps)) if all(sizes) else 0,)


def extents_case(rng, note):
    variant = pick(rng, _kernels.available_variants())
    with _kernels.use_variant(variant):
        signature = _kernels.kernel(name := pick(rng, kernel_names(variant))).signature
    special = pick(rng, list(signature.entries))
    mask = pick(rng, list(signature.entries[special]))
    while True:
        dims = {each: pick(rng, pick(rng, [LENGTHS, LENGTHS[:6]])) for each in signature.dims}
        if signature.elementwise and mask == (1 << len(signature.inputs)) - 1:
            dims["n"] = 1
        shapes = list(_shapes(signature, dims, mask))
        if all(min(shape, default=0) >= 0 and np.prod(shape) <= MOST for shape in shapes):
            break
    entry = signature.entry(special, mask, dims)
    note(f"{name} {dims}", variant, special, mask)
    given = [
        None if each.role == "generator" else _contents(rng, shape, each.dtype(special), dims)
        for each, shape in zip(signature.operands, shapes)
    ]
    # The outputs owe nothing to what lay in them, in scratch memory, or beyond any operand.
    first, second = (_run(signature, entry, dims, given, *how) for how in ((True, 0xFF), (False, 0x3F)))
    assert first.keys() == second.keys()
    for key, output in first.items():
        assert_array_equal(np.isnan(output), np.isnan(second[key]), key)
        np.testing.assert_allclose(output, second[key], 1e-2, 1e-2, err_msg=key)  # BLAS rounds by alignment


def _run(signature, entry, dims, given, at_end, fill):
    bits, fenced = np.random.PCG64(0), {}
    for operand, array in zip(signature.operands, given):
        if array is not None:
            fenced[operand.name] = Fenced(array.nbytes, at_end, fill)
            if operand.role in ("in", "updated") or operand.strides is not None:
                fenced[operand.name].bytes[:] = array.view(np.uint8)
    pointers = [fenced[each.name].address if each.name in fenced else address(bits) for each in signature.operands]
    pointers, sizes = np.array(pointers, np.uintp), np.array(list(dims.values()), np.intp)
    status, outputs = ENTRY(entry)(address(pointers), address(sizes)), {}
    for operand, array in zip(signature.operands, given):
        if array is not None:
            memory = fenced[operand.name]
            assert (memory.slack == fill).all(), f"it writes beyond {operand.name}"
            if operand.role == "in":
                assert memory.bytes.tobytes() == array.tobytes(), f"it changes {operand.name}"
            elif operand.role != "scratch" and status == _kernels.Status.OK:
                outputs[operand.name] = memory.bytes.view(array.dtype).astype(float)
    return outputs
