"""The commonest continuous log-densities as single ops, each with an op for every slope."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.tensor import Tensor
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import sigmoid, sigmoid_slope
from probgrad.ops.slopes import Formula, slope_op

_ANY, _POSITIVE = (-3.0, 3.0), (0.3, 3.0)
_WIDE = (-np.inf, -800.0, -40.0, 0.0, 1e-9, 30.0, 800.0, np.nan)


def _slope(name: str, formula: Formula, domain: Sequence[tuple[float, float]]) -> Elementwise:
    return slope_op(f"densities.{name}", formula, [True] * len(domain), domain=domain)


def _location_scale(
    family: str, reference: Formula, by_loc: Formula, by_scale: Formula, probes: Sequence[Any]
) -> tuple[Elementwise, Elementwise, Elementwise]:
    """The log-density of (x, loc, scale), and its slopes in loc and in scale."""
    domain = (_ANY, _ANY, _POSITIVE)
    loc_slope, scale_slope = _slope(f"{family}_by_loc", by_loc, domain), _slope(f"{family}_by_scale", by_scale, domain)

    def rule(g: Tensor, out: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Sequence[Tensor | None]:
        shift = chain(g, loc_slope(*inputs)) if needs[0] or needs[1] else None
        return (
            -shift if shift is not None and needs[0] else None,
            shift if needs[1] else None,
            chain(g, scale_slope(*inputs)) if needs[2] else None,
        )

    density = Elementwise(
        f"{family}_log_density", f"densities.{family}", vjp=rule, reference=reference, domain=domain, probes=probes
    )
    return density, loc_slope, scale_slope


def _on_half_line(
    family: str, parameter: str, reference: Formula, by_value: Formula, by_parameter: Formula
) -> Elementwise:
    """The log-density of (x, parameter), from formulas that hold for x >= 0."""

    def extended(formula: Formula, outside: float) -> Formula:
        return lambda x, p: np.where(x < 0, outside, formula(x, p))

    domain = (_ANY, _POSITIVE)
    value_slope = _slope(f"{family}_by_value", extended(by_value, 0.0), domain)
    parameter_slope = _slope(f"{family}_by_{parameter}", extended(by_parameter, 0.0), domain)
    return Elementwise(
        f"{family}_log_density",
        f"densities.{family}",
        partials=(lambda out, x, p: value_slope(x, p), lambda out, x, p: parameter_slope(x, p)),
        reference=extended(reference, -np.inf),
        domain=(_POSITIVE, _POSITIVE),
        probes=[(x, 2.0) for x in (-np.inf, -1e-300, 0.0, 1e100, np.inf, np.nan)],
    )


normal_log_density, *_NORMAL_SLOPES = _location_scale(
    "normal",
    lambda x, loc, scale: -0.5 * ((x - loc) / scale) ** 2 - np.log(scale * math.sqrt(2 * math.pi)),
    by_loc=lambda x, loc, scale: (x - loc) / scale / scale,
    by_scale=lambda x, loc, scale: (((x - loc) / scale) ** 2 - 1.0) / scale,
    probes=[(1e-200, 0.0, 1e-200), (1e200, 0.0, 1e200), (np.inf, 0.0, 1.0), (np.nan, 0.0, 1.0)],
)
Elementwise.together("densities.normal_and_slopes", normal_log_density, *_NORMAL_SLOPES)
cauchy_log_density, *_ = _location_scale(
    "cauchy",
    lambda x, loc, scale: -2 * np.log(np.hypot(1, (x - loc) / scale)) - np.log(math.pi * scale),
    by_loc=lambda x, loc, scale: 2.0 * (x - loc) / (scale**2 + (x - loc) ** 2),
    by_scale=lambda x, loc, scale: 1.0 / scale - 2.0 * scale / (scale**2 + (x - loc) ** 2),
    probes=[(1e200, 0.0, 1.0), (-1.0, 0.0, 1e-200), (np.inf, 0.0, 1.0), (np.nan, 0.0, 1.0)],
)
half_normal_log_density = _on_half_line(
    "half_normal",
    "scale",
    lambda x, scale: -0.5 * (x / scale) ** 2 - np.log(scale * math.sqrt(math.pi / 2)),
    by_value=lambda x, scale: -x / scale / scale,
    by_parameter=lambda x, scale: ((x / scale) ** 2 - 1.0) / scale,
)
half_cauchy_log_density = _on_half_line(
    "half_cauchy",
    "scale",
    lambda x, scale: -np.log1p((x / scale) ** 2) - np.log(scale * math.pi / 2),
    by_value=lambda x, scale: -2.0 * x / (scale**2 + x**2),
    by_parameter=lambda x, scale: 1.0 / scale - 2.0 * scale / (scale**2 + x**2),
)
exponential_log_density = _on_half_line(
    "exponential",
    "rate",
    lambda x, rate: np.log(rate) - rate * x,
    by_value=lambda x, rate: -rate,
    by_parameter=lambda x, rate: 1.0 / rate - x,
)

_BOUNDS = (_ANY, (-4.0, -3.1), (3.1, 4.0))
_uniform_slope = _slope("uniform_by_low", lambda x, a, b: np.where((x < a) | (x > b), 0.0, 1.0 / (b - a)), _BOUNDS)
uniform_log_density = Elementwise(
    "uniform_log_density",
    "densities.uniform",
    partials=(None, lambda out, *inputs: _uniform_slope(*inputs), lambda out, *inputs: -_uniform_slope(*inputs)),
    reference=lambda x, low, high: np.where((x < low) | (x > high), -np.inf, 0 * x - np.log(high - low)),
    domain=_BOUNDS,
    probes=[(x, 2.0, 4.0) for x in (-np.inf, 1.9, 2.0, 4.0, 4.1, np.nan)],
)

log_sigmoid_slope = Elementwise(  # the standard logistic log-density, and the log-Jacobian of the sigmoid
    "log_sigmoid_slope",
    "densities.log_sigmoid_slope",
    partials=(lambda out, x: np.tanh(-0.5 * x),),
    reference=lambda x: -np.logaddexp(0.0, x) - np.logaddexp(0.0, -x),
    probes=_WIDE,
)
open_sigmoid = Elementwise(
    "open_sigmoid",
    "densities.open_sigmoid",
    partials=(lambda out, x: sigmoid_slope(x),),
    reference=lambda x: np.clip(sigmoid.reference(x), np.finfo(float).tiny, np.nextafter(1, 0)),  # type: ignore[misc]
    probes=_WIDE,
)
