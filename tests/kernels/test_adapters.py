"""The build reads a kernel's declaration, and refuses one that would not mean what it says."""

import pytest

from probgrad._kernels.adapters import Family

SOUND = """
cdef double LIMIT = log(2.0)
cdef inline (real, real) _helper(real x) noexcept nogil:  # any remark
cdef inline real shifted(real x, real by, const real times) noexcept nogil:  # scalars: by
cdef inline real wave(real x, bint ordinary) noexcept nogil:  # ordinary: fabs(x) < 1e6
cdef int head(
    Py_ssize_t n,
    const real* x,  # [n]
    real* out,  # [min(n, 3)]
) noexcept nogil:  # unrolled: n=2..3
"""


def test_declarations_are_read():
    shifted, wave, head = Family("toy", SOUND).kernels
    assert shifted.masks() == [0b100, 0b110, 0b111]
    assert head.cases() == [0, (2,), (3,)]
    assert wave.ordinary == "fabs(x) < 1e6"
    assert [(each.role, each.shape) for each in head.operands] == [("in", ("n",)), ("out", ("min(n, 3)",))]


@pytest.mark.parametrize(
    "header",
    [
        "cdef inline real f(real x) nogil:",
        "cdef inline real f(real x) noexcept:",
        "cdef inline real f (real x) noexcept nogil:",
        "cdef inline real F(real x) noexcept nogil:",
        "cdef inline real* f(real x) noexcept nogil:",
        "cdef inline unsigned int f(real x) noexcept nogil:",
        "cdef inline (real, real) f(real x) noexcept nogil:",
        "cdef inline real f(real x) noexcept nogil: return x",
    ],
)
def test_a_public_function_that_is_no_kernel_is_refused(header):
    with pytest.raises(SyntaxError, match=r"toy\.pyx, line 2: declare a kernel as"):
        Family("toy", f"\n{header}{SOUND}")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("cdef inline real f(real x) noexcept nogil:\n    # scalars: x", "line 2: .* ignored"),
        ("cdef inline real f(  # scalars: x\n    real x\n) noexcept nogil:", "line 1: .* ignored"),
        ("cdef inline real _f(real x) noexcept nogil:  # scalars: x", "line 1: .* ignored"),
        ("cdef int f(real x) noexcept nogil:  # scalars: x", "ignored"),
        ("cdef inline real f(real x) noexcept nogil:  # scalar: x", "ignored"),
        ("cdef inline real f(real x) noexcept nogil:  # scalars:", "ignored"),
        ("cdef inline real f(real x, bint ordinary) noexcept nogil:  # ordinary: x < 1; scalars: x", "ignored"),
        ("cdef inline real f(real x) noexcept nogil:  # scalars: y", "names y"),
        ("cdef inline real f(real x, const real y) noexcept nogil:  # scalars: y", "names y"),
        ("cdef inline real f(real x) noexcept nogil:  # ordinary: x < 1", "need each other"),
        ("cdef inline real f(real x, bint ordinary) noexcept nogil:", "need each other"),
        ("cdef inline real f(real x) noexcept nogil:  # unrolled: n=1..2", "ignored"),
        ("cdef int f(Py_ssize_t n) noexcept nogil:  # unrolled: m=1..2", "a dimension and its values"),
        ("cdef int f(Py_ssize_t n, Py_ssize_t m) noexcept nogil:  # unrolled: n=1..2, m", "a dimension and its values"),
        ("cdef int f(real* x) noexcept nogil:", "give the shape of x"),
    ],
)
def test_a_remark_that_would_have_no_effect_is_refused(source, problem):
    with pytest.raises(SyntaxError, match=problem):
        Family("toy", source)
