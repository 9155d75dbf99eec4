"""Batch normalisation layers, and their running statistics."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from probgrad.autograd.context import MODE, no_grad
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.nn import functional as F
from probgrad.nn.functional.normalisation import batch_statistics
from probgrad.nn.layers import Layer
from probgrad.nn.module import Module
from probgrad.ops.checks import require

M = TypeVar("M", bound=Module)

OUT_OF_DATE = -1  # as `num_batches_tracked`: the layer has been trained where its statistics could not follow


class _BatchNorm(Layer):
    """The running statistics are updated in place by an eager call, and by SVI for a layer in a `probgrad.module`.

    Any other training call marks them as out of date, in an array that copies share and `state_dict` saves.
    """

    ranks: Sequence[int]
    running_mean: Any = None
    running_var: Any = None
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        initial = {"weight": np.ones(num_features), "bias": np.zeros(num_features) if bias else None}
        super().__init__(dtype, **(initial if affine else {}))
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        """Start the running statistics afresh."""
        if self.track_running_stats:
            self.register_buffer("running_mean", np.zeros(self.num_features, self.dtype))
            self.register_buffer("running_var", np.ones(self.num_features, self.dtype))
            self.register_buffer("num_batches_tracked", 0)
            self._tracked, self._statistics = ("running_mean", "running_var", "num_batches_tracked"), {}

    def forward(self, input: Any) -> Tensor:
        x, weight, bias = self._operands(input)
        name = type(self).__name__
        if x.ndim not in self.ranks or x.shape[1] != self.num_features:
            ranks = " or ".join(map(str, self.ranks))
            raise ValueError(f"{name} takes {ranks} axes, (batch, {self.num_features}, ...), not shape {x.shape}.")
        if self.track_running_stats:
            mean, variance, count = self._running()
            if not self.training or (self._role == "fitted" and count > 0):
                require(count != OUT_OF_DATE, lambda _: self._out_of_date())
                return F.batch_norm(x, mean, variance, weight, bias, eps=self.eps)
        y = F.batch_norm(x, None, None, weight, bias, True, eps=self.eps)
        if self._role == "tracking":
            self._track_in_step(x)
        elif self._role is None and self.track_running_stats:
            self._track_in_place(x)
        return y

    @property
    def _role(self) -> str | None:
        return self._statistics["running_mean"].role if self._statistics else None

    def _running(self) -> list[Any]:
        return [self._statistics[name].value if self._statistics else getattr(self, name) for name in self._tracked]

    def _updated(self, x: Tensor) -> list[Tensor]:
        """The statistics after one more batch."""
        *averages, count = map(as_float, self._running())
        count = count.clip(0.0) + 1.0
        momentum = 1.0 / count if self.momentum is None else self.momentum
        pairs = zip(averages, batch_statistics(x.detach()))
        return [*[(old + momentum * (new - old)).astype(old.dtype) for old, new in pairs], count]

    def _track_in_step(self, x: Tensor) -> None:
        if MODE.get().recorder is not self._statistics["running_mean"].recorder:
            # A value cannot leave the body of a scan, so the statistics would miss these batches.
            self._statistics["num_batches_tracked"].value = as_float(OUT_OF_DATE)
            return
        for name, value in zip(self._tracked, self._updated(x)):
            self._statistics[name].value = value.detach()

    def _track_in_place(self, x: Tensor) -> None:
        if isinstance(self.num_batches_tracked, Tensor):  # the caller has supplied them, and keeps them
            return
        is_shared = self._origin is not None and vars(self._origin)["running_mean"] is self.running_mean
        if is_shared or self.num_batches_tracked == OUT_OF_DATE or MODE.get().recorder is not None:
            self.num_batches_tracked[...] = OUT_OF_DATE
            return
        for buffer, value in zip(self._running(), self._updated(x)):
            buffer[...] = value.numpy()
        self._revision += 1

    def _out_of_date(self) -> Exception:
        return RuntimeError(
            f"{type(self).__name__}'s running statistics are out of date: they are not tracked inside jit or scan, or "
            "under with_parameters. Use net = probgrad.nn.calibrated(net, batches) to compute them."
        )


class BatchNorm1d(_BatchNorm):
    """Standardise each channel of (batch, channels) or (batch, channels, length), and then scale and shift it."""

    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardise each channel of (batch, channels, height, width), and then scale and shift it."""

    ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardise each channel of (batch, channels, depth, height, width), and then scale and shift it."""

    ranks = (5,)


def calibrated(net: M, batches: Iterable[Any]) -> M:
    """A copy of `net` in evaluation mode, whose batch norm statistics are their averages over these inputs.

    `batches` is an iterable of inputs (a tuple for several arguments), or one array.
    """
    inputs = [batches] if hasattr(batches, "shape") else list(batches)
    if not inputs:
        raise ValueError("calibrated needs at least one batch.")
    net = net.with_parameters(dict(net.named_parameters())).eval()
    layers = [(module, module.momentum) for module in net.modules() if isinstance(module, _BatchNorm)]
    for layer, _ in layers:
        layer.reset_running_stats()
        layer.training, layer.momentum = True, None
    with no_grad():
        for batch in inputs:
            net(*batch) if isinstance(batch, tuple) else net(batch)
    for layer, momentum in layers:
        layer.momentum = momentum
    return net.eval()
