"""How a log density becomes a single op, with an op for each of its slopes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import vjp
from probgrad.ops.logic import equal, where

Formula = Callable[..., Any]


def slope_op(
    kernel: str, formula: Formula, continuous: Sequence[bool], flat: Formula | None = None, **test_inputs: Any
) -> Elementwise:
    """The op of a slope's `kernel`. `formula` is the same in plain ops, for higher derivatives and the tests.

    `continuous` says which inputs take a gradient, and `flat(*inputs)` where it is zero whatever the formula gives.
    """

    def curvature(position: int) -> Formula:
        def rule(g: Tensor, out: Tensor, *point: Tensor) -> Tensor:
            def along(x: Tensor) -> Tensor:
                return broadcast_to(formula(*point[:position], x, *point[position + 1 :]), out.shape)

            return vjp(along, point[position])[1](where(flat(*point), 0.0, g) if flat else g)[0]

        return rule

    return Elementwise(
        kernel.partition(".")[2],
        kernel,
        vjps=[curvature(position) if each else None for position, each in enumerate(continuous)],
        reference=lambda *point: np.broadcast_arrays(formula(*point), *point)[0],
        **test_inputs,
    )


def density_terms(kernel: str, inputs: Sequence[Any], slopes: Mapping[str, Formula | None]) -> Elementwise:
    """The op of a density's `kernel`, given example inputs and, for each input by name, its slope or None.

    The slopes run as the kernels `<kernel>_by_<name>`, and `<kernel>_jointly` computes them all with the density.
    Such a kernel leaves out terms that depend on the counts alone or on the shapes alone, which a program need not
    compute at every step or for every row.
    """
    examples = [Example(*map(np.array, inputs))]
    continuous = [formula is not None for formula in slopes.values()]

    def impossible(*point: Tensor) -> Tensor:
        return equal(density(*point), -np.inf)

    ops = [
        formula and slope_op(f"{kernel}_by_{by}", formula, continuous, impossible, examples=examples)
        for by, formula in slopes.items()
    ]
    partials = [op and (lambda out, *point, op=op: op(*point)) for op in ops]
    density = Elementwise(f"{kernel.partition('.')[2]}_terms", kernel, partials=partials, examples=examples)
    Elementwise.together(f"{kernel}_jointly", density, *filter(None, ops))
    return density
