"""The gated linear unit on rows (a, b), whose first and second derivatives are kernels in both modes."""

from collections.abc import Sequence

import numpy as np

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor
from probgrad.nn.ops.pointwise import sigmoid_curvature
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import sigmoid_slope
from probgrad.ops.shape import concatenate, crop


def _examples(*widths: int) -> list[Example]:
    """Inputs that are so many halves wide."""
    return [Example(*[(rows, width * n) for width in widths], n=n) for rows, n in [(2, 3), (1, 37), (0, 2), (2, 0)]]


def _double_backward_vjp(
    h: Tensor, out: Tensor, needs: Sequence[bool], dx: Tensor, g: Tensor, x: Tensor, n: int
) -> list[Tensor]:
    (ha, hb), (da, db), (a, b) = [(crop(row, -1, 0, n), crop(row, -1, n, n)) for row in (h, dx, x)]
    mixed, both = chain(ha, db) + chain(hb, da), chain(hb, db)
    slope, curvature = sigmoid_slope(b), sigmoid_curvature(b)
    by_b = chain(mixed, curvature) + chain(both, a * slope * (1.0 - 6.0 * slope))
    return [
        glu_double_backward(h, g, x, n=n),
        chain(mixed, slope) + chain(both, a * curvature),
        concatenate([chain(g, chain(both, curvature)), chain(g, by_b)], -1),
    ]


glu = ArrayKernel(
    "glu",
    "glu.glu",
    vjps=(lambda g, out, x, n: glu_backward.apply((g, x), {"n": n}),),
    separate=("rows",),
    reference=lambda x, n: x[:, :n] / (1 + np.exp(-x[:, n:])),
    examples=_examples(2),
)
glu_backward: ArrayKernel = ArrayKernel(
    "glu_backward",
    "glu.glu_backward",
    vjps=(lambda h, out, g, x, n: glu_jvp(h, x, n=n), lambda h, out, g, x, n: glu_double_backward(h, g, x, n=n)),
    separate=("rows",),
    examples=_examples(1, 2),
)
glu_jvp: ArrayKernel = ArrayKernel(
    "glu_jvp",
    "glu.glu_jvp",
    vjps=(
        lambda g, out, dx, x, n: glu_backward(g, x, n=n),
        lambda g, out, dx, x, n: glu_double_backward(dx, g, x, n=n),
    ),
    separate=("rows",),
    examples=_examples(2, 2),
)
glu_double_backward: ArrayKernel = ArrayKernel(
    "glu_double_backward",
    "glu.glu_double_backward",
    vjp=_double_backward_vjp,
    separate=("rows",),
    examples=_examples(2, 1, 2),
)
