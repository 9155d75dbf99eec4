"""Normalising flows: bijections of vectors that a network defines. `probgrad.nn` has networks for them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.context import no_grad
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.distributions import constraints
from probgrad.distributions.transforms.base import Transform
from probgrad.ops.elementary import exp
from probgrad.ops.indexing import take
from probgrad.ops.logic import where
from probgrad.replay import scan

Network = Callable[[Tensor], tuple[Tensor, Tensor]]

REACH = 64.0  # an inverse is sought between -sinh and sinh of this, about 3e27
BISECTIONS = 40  # leave a relative error of 1e-10, which Newton's steps then remove


class PermuteTransform(Transform):
    """y = x[..., permutation]. Between autoregressive flows, it lets each entry depend on those that came after it."""

    domain = codomain = constraints.real_vector

    def __init__(self, permutation: Any) -> None:
        order = np.asarray(permutation)
        if order.ndim != 1 or order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(len(order))):
            raise ValueError(f"PermuteTransform needs each of the integers from 0 to n - 1 once, not {permutation!r}.")
        self.permutation = as_tensor(order)

    def _as_input(self, x: Any) -> Tensor:
        x = super()._as_input(x)
        if x.shape[-1] != len(self.permutation):
            raise ValueError(f"PermuteTransform of {len(self.permutation)} entries cannot take shape {x.shape}.")
        return x

    def __call__(self, x: Any) -> Tensor:
        return take(self._as_input(x), self.permutation, -1)

    def _inverse(self, y: Any) -> Tensor:
        return take(self._as_input(y), np.argsort(self.permutation), -1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return broadcast_to(0.0, self._as_input(x).shape[:-1])


class _Flow(Transform):
    """One pass through its network gives both the value and the log-Jacobian."""

    domain = codomain = constraints.real_vector

    def __call__(self, x: Any) -> Tensor:
        return self.call_with_log_jacobian(x)[0]

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self.call_with_log_jacobian(x)[1]


class InverseAutoregressiveTransform(_Flow):
    """y = shift + x exp(log_scale), where `shift, log_scale = autoregressive_nn(x)` (Kingma et al. 2016).

    Each entry of those must depend only on earlier entries of x, as with `nn.AutoregressiveNN`. `log_scale` is kept
    between the two clips. The inverse takes a pass through the network for each entry.
    """

    def __init__(
        self, autoregressive_nn: Network, log_scale_min_clip: float = -5.0, log_scale_max_clip: float = 3.0
    ) -> None:
        if not log_scale_min_clip < log_scale_max_clip:
            clips = f"{log_scale_min_clip} and {log_scale_max_clip}"
            raise ValueError(f"log_scale_min_clip must be less than log_scale_max_clip, but they are {clips}.")
        self.arn, self.log_scale_min_clip = autoregressive_nn, float(log_scale_min_clip)
        self.log_scale_max_clip = float(log_scale_max_clip)

    def _affine(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = self.arn(x)
        return shift, log_scale.clip(self.log_scale_min_clip, self.log_scale_max_clip)

    def call_with_log_jacobian(self, x: Any) -> tuple[Tensor, Tensor]:
        x = self._as_input(x)
        shift, log_scale = self._affine(x)
        return shift + x * exp(log_scale), log_scale.sum(-1)

    def _inverse(self, y: Any) -> Tensor:
        def settle_one_more(x: Tensor, _: None) -> tuple[Tensor, None]:
            shift, log_scale = self._affine(x)
            return (y - shift) * exp(-log_scale), None

        return scan(settle_one_more, zeros_like(y), length=y.shape[-1])[0]


class BlockNeuralAutoregressiveTransform(_Flow):
    """y, log_slopes = bn_arn(x), for a network such as `nn.BlockNeuralAutoregressiveNN` (De Cao et al. 2019).

    The inverse has no closed form. It is found by bisection, in 41 passes through the network for each entry.
    """

    def __init__(self, bn_arn: Network) -> None:
        self.bn_arn = bn_arn

    def call_with_log_jacobian(self, x: Any) -> tuple[Tensor, Tensor]:
        y, log_slopes = self.bn_arn(self._as_input(x))
        return y, log_slopes.sum(-1)

    def _inverse(self, y: Any) -> Tensor:
        def solve_entry(x: Tensor, is_entry: Tensor) -> tuple[Tensor, None]:
            def bisect(middle: Tensor, step: Tensor) -> tuple[Tensor, None]:
                is_low = self.bn_arn(where(is_entry, np.sinh(middle), x))[0] < y
                return middle + where(is_low, step, -step), None

            return where(is_entry, np.sinh(scan(bisect, zeros_like(y), steps)[0]), x), None

        def newton(x: Tensor, _: None) -> tuple[Tensor, None]:
            value, log_slopes = self.bn_arn(x)
            return x - (value - y) * exp(-log_slopes), None

        size, steps = y.shape[-1], wrap((REACH * 0.5 ** np.arange(1, BISECTIONS + 1)).astype(y.dtype))
        with no_grad():
            root = scan(solve_entry, zeros_like(y), np.eye(size, dtype=bool))[0]
        # Each of Newton's steps at the root makes the derivative of one more entry exact.
        return scan(newton, root.detach(), length=size)[0]
