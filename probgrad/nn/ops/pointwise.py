"""The table of activations and losses that treat each entry alone, with fused backward and double backward passes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.tensor import Tensor
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp, log, log1p, sigmoid, sigmoid_slope
from probgrad.ops.logic import where

Formula = Callable[..., Any]
OPPOSITE: Any = object()  # f depends on x - y alone, so a derivative in y is minus the one in x


def fused(
    kernel: str,
    reference: Formula,
    *,
    backward: str | None = None,
    curved: bool = False,
    third: Formula | None = None,
    in_y: Sequence[Formula | None] = (),
    domain: Sequence[tuple[float, float]] = ((-3.0, 3.0),),
    probes: Sequence[Any] = (),
) -> Elementwise:
    """Declare f(x, *rest) from `kernel`, `kernel_backward` and, if it is `curved`, `kernel_double_backward`.

    They compute f, g f' and h g f'', so each is the rule of the one before. `third` is f''' written in ops, unless that
    is zero. If the second argument y takes a gradient, `in_y` gives the slopes of f, f' and f'' in y, or is OPPOSITE.
    Any other argument is a constant. `domain` has an interval for each argument.
    """
    family, name = kernel.split(".")
    kernels = [name, backward or f"{name}_backward", f"{name}_double_backward"][: 2 + curved]
    levels: list[Elementwise] = []

    def scaled(g: Tensor, weights: Sequence[Tensor], slope: Any) -> Tensor:
        for weight in weights:
            slope = chain(weight, slope)
        return chain(g, slope)

    def rules(order: int) -> list[Formula | None]:
        """For the op of this order, whose inputs are that many gradients and then the arguments of f."""

        def by_gradient(position: int) -> Formula:
            return lambda g, out, *inputs: levels[order](g, *inputs[:position], *inputs[position + 1 :])

        def by_formula(formula: Formula | None) -> Formula | None:
            return formula and (lambda g, out, *inputs: scaled(g, inputs[:order], formula(*inputs[order:])))

        by_x = (
            (lambda g, out, *inputs: levels[order + 1](g, *inputs)) if order + 1 < len(kernels) else by_formula(third)
        )
        if in_y is OPPOSITE:
            by_y = by_x and (lambda *operands: -by_x(*operands))
        else:
            by_y = by_formula(in_y[order] if in_y else None)
        return [*map(by_gradient, range(order)), by_x, by_y, None][: order + len(domain)]

    for order, suffix in enumerate(["", "_backward", "_double_backward"][: len(kernels)]):
        checks: dict[str, Any] = {} if order else {"reference": reference, "probes": probes}
        bounds = (*[(-3.0, 3.0)] * order, *domain)
        levels.append(
            Elementwise(name + suffix, f"{family}.{kernels[order]}", vjps=rules(order), domain=bounds, **checks)
        )
    return levels[0]


_ANY, _POSITIVE, _NEGATIVE, _UNIT = (-3.0, 3.0), (0.2, 2.0), (-2.0, -0.2), (0.1, 0.9)
_WIDE = (-800.0, -40.0, -1e-9, 0.0, 40.0, 800.0, np.inf, np.nan)
_A, _B = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715  # gelu_tanh is x sigmoid(A x + B x^3)


def _expit(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0.0, -x))


def sigmoid_curvature(x: Tensor) -> Tensor:
    return sigmoid_slope(x) * (sigmoid(-x) - sigmoid(x))


def _gate_third(x: Tensor, u: Tensor, du: Any, ddu: Any, dddu: float) -> Tensor:
    """The third derivative of x sigmoid(u(x))."""
    slope, tilt = sigmoid_slope(u), sigmoid(-u) - sigmoid(u)
    return chain(slope, 3.0 * (tilt * du**2 + ddu) + x * ((1.0 - 6.0 * slope) * du**3 + 3.0 * tilt * du * ddu + dddu))


relu = fused("activations.relu", lambda x: np.maximum(x, 0), probes=_WIDE)
threshold = fused("activations.threshold", lambda x, limit, value: np.where(x <= limit, value, x), domain=[_ANY] * 3)
leaky_relu = fused(
    "activations.leaky_relu",
    lambda x, slope: np.where(x > 0, x, slope * x),
    in_y=(lambda x, slope: where(x > 0.0, 0.0, x), lambda x, slope: (x <= 0.0).astype(x.dtype)),
    domain=(_ANY, _ANY),
)
hardtanh = fused("activations.hardtanh", np.clip, domain=(_ANY, _NEGATIVE, _POSITIVE))
hardshrink = fused(
    "activations.hardshrink",
    lambda x, width: x * (abs(x) > width),
    backward="shrink_backward",
    domain=(_ANY, _POSITIVE),
)
softshrink = fused(
    "activations.softshrink",
    lambda x, width: np.sign(x) * np.maximum(abs(x) - width, 0),
    backward="shrink_backward",
    domain=(_ANY, _POSITIVE),
)
elu = fused(
    "activations.elu",
    lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    curved=True,
    third=lambda x, alpha: where(x >= 0.0, 0.0, alpha * exp(x)),
    domain=(_ANY, _POSITIVE),
    probes=[(x, 2.0) for x in _WIDE],
)
logsigmoid = fused(
    "activations.logsigmoid",
    lambda x: -np.logaddexp(0.0, -x),
    curved=True,
    third=lambda x: -sigmoid_curvature(x),
    probes=_WIDE,
)
silu = fused(
    "activations.silu",
    lambda x: x * _expit(x),
    curved=True,
    third=lambda x: _gate_third(x, x, 1.0, 0.0, 0.0),
    probes=_WIDE,
)
gelu = fused(
    "activations.gelu",
    lambda x: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
    curved=True,
    third=lambda x: chain(exp(-0.5 * x * x), x * (x * x - 4.0) / math.sqrt(2 * math.pi)),
    probes=(*_WIDE, -10.0),
)
gelu_tanh = fused(
    "activations.gelu_tanh",
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    curved=True,
    third=lambda x: _gate_third(x, _A * x + _B * x**3, _A + 3 * _B * x**2, 6 * _B * x, 6 * _B),
    probes=_WIDE,
)

l1 = fused("losses.l1", lambda x, y: abs(x - y), in_y=OPPOSITE, domain=(_ANY, _ANY))
mse = fused("losses.mse", lambda x, y: (x - y) ** 2, curved=True, in_y=OPPOSITE, domain=(_ANY, _ANY))
smooth_l1 = fused(
    "losses.smooth_l1",
    lambda x, y, beta: np.where(abs(x - y) < beta, (x - y) ** 2 / (2 * beta), abs(x - y) - beta / 2),
    curved=True,
    in_y=OPPOSITE,
    domain=(_ANY, _ANY, _POSITIVE),
    probes=[(1.0, 1.0, 0.0), (1.0, 3.0, 0.0)],
)
soft_margin = fused(
    "losses.soft_margin",
    lambda x, y: np.logaddexp(0.0, -x * y),
    curved=True,
    third=lambda x, y: y**3 * sigmoid_curvature(x * y),
    in_y=(
        lambda x, y: -x * sigmoid(-x * y),
        lambda x, y: x * y * sigmoid_slope(x * y) - sigmoid(-x * y),
        lambda x, y: y * (2.0 * sigmoid_slope(x * y) + x * y * sigmoid_curvature(x * y)),
    ),
    domain=(_ANY, _ANY),
    probes=[(x, 1.0) for x in _WIDE],
)
kl_div = fused(
    "losses.kl_div",
    lambda x, y: np.where(y == 0, 0, y * (np.log(y) - x)),
    in_y=(lambda x, y: log(y) + 1.0 - x, lambda x, y: -1.0),
    domain=(_ANY, _UNIT),
    probes=[(-np.inf, 0.0), (-np.inf, 0.5), (-1.0, 0.0)],
)
bce = fused(
    "losses.bce",
    lambda p, y: -np.where(y == 0, 0, y * np.log(p)) - np.where(y == 1, 0, (1 - y) * np.log1p(-p)),
    curved=True,
    third=lambda p, y: chain(1.0 - y, 2.0 / (1.0 - p) ** 3) - chain(y, 2.0 / p**3),
    in_y=(
        lambda p, y: log1p(-p) - log(p),
        lambda p, y: -1.0 / (p * (1.0 - p)),
        lambda p, y: (1.0 - 2.0 * p) / (p * (1.0 - p)) ** 2,
    ),
    domain=(_UNIT, _UNIT),
    probes=[(p, y) for p in (0.0, 1e-30, 1.0) for y in (0.0, 1.0)],
)
bce_with_logits = fused(
    "losses.bce_with_logits",
    lambda x, y: y * np.logaddexp(0.0, -x) + (1 - y) * np.logaddexp(0.0, x),
    curved=True,
    third=lambda x, y: sigmoid_curvature(x),
    in_y=(lambda x, y: -x, lambda x, y: -1.0, None),
    domain=(_ANY, _UNIT),
    probes=[(x, y) for x in (-800.0, -40.0, 0.0, 40.0, 800.0) for y in (0.0, 0.3, 1.0)],
)
