"""Layers without parameters: each is a function of `functional` whose settings have been fixed."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.nn import functional as F
from probgrad.nn.functional.arguments import Sizes
from probgrad.nn.module import Module


class _Stateless(Module):
    _function: Callable[..., Any]
    __signature__: inspect.Signature  # of the settings, which become attributes
    has_modes: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__signature__.parameters}

    def forward(self, *inputs: Any, **options: Any) -> Any:
        mode = {"training": self.training} if self.has_modes else {}
        return type(self)._function(*inputs, **self._settings() | mode | options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


def _layer(name: str, function: Callable[..., Any], settings: Sequence[str] | None = None) -> type[_Stateless]:
    """By default the settings are the arguments of `function` that follow its inputs, in the same order."""
    parameters = inspect.signature(function).parameters
    settings = settings or [each for each in parameters if each not in ("input", "target", "indices", "training")]
    namespace = {
        "__doc__": function.__doc__,
        "__module__": __name__,
        "__signature__": inspect.Signature([parameters[each] for each in settings]),
        "_function": function,
        "has_modes": "training" in parameters,
    }
    return type(name, (_Stateless,), namespace)


def _identity(input: Any) -> Any:
    """The input itself."""
    return input


def _flatten(input: Any, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = as_tensor(input)
    start, stop = normalize_axis_index(start_dim, x.ndim), normalize_axis_index(end_dim, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"Flatten's start_dim {start_dim} comes after its end_dim {end_dim}, in shape {x.shape}.")
    return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def _unflatten(input: Any, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    """Split axis `dim` into several."""
    x = as_tensor(input)
    dim = normalize_axis_index(dim, x.ndim)
    return x.reshape((*x.shape[:dim], *unflattened_size, *x.shape[dim + 1 :]))


def _padding(dims: int, mode: str) -> Callable[..., Tensor]:
    def pad(input: Any, padding: Sizes, value: float = 0.0) -> Tensor:
        return F.pad(input, (padding,) * 2 * dims if isinstance(padding, int) else padding, mode, value)

    pad.__doc__ = f"`functional.pad` of the last {dims} axes in {mode} mode. One amount stands for every side."
    return pad


Identity = _layer("Identity", _identity)
Flatten = _layer("Flatten", _flatten)
Unflatten = _layer("Unflatten", _unflatten)
Dropout = _layer("Dropout", F.dropout)
Fold = _layer("Fold", F.fold)
Unfold = _layer("Unfold", F.unfold)

ELU = _layer("ELU", F.elu)
GELU = _layer("GELU", F.gelu)
GLU = _layer("GLU", F.glu)
Hardshrink = _layer("Hardshrink", F.hardshrink)
Hardtanh = _layer("Hardtanh", F.hardtanh)
LeakyReLU = _layer("LeakyReLU", F.leaky_relu)
LogSigmoid = _layer("LogSigmoid", F.logsigmoid)
LogSoftmax = _layer("LogSoftmax", F.log_softmax)
ReLU = _layer("ReLU", F.relu)
RReLU = _layer("RReLU", F.rrelu)
Sigmoid = _layer("Sigmoid", F.sigmoid)
SiLU = _layer("SiLU", F.silu)
Softmax = _layer("Softmax", F.softmax)
Softplus = _layer("Softplus", F.softplus)
Softshrink = _layer("Softshrink", F.softshrink)
Tanh = _layer("Tanh", F.tanh)
Threshold = _layer("Threshold", F.threshold)

BCELoss = _layer("BCELoss", F.binary_cross_entropy)
BCEWithLogitsLoss = _layer("BCEWithLogitsLoss", F.binary_cross_entropy_with_logits)
CrossEntropyLoss = _layer("CrossEntropyLoss", F.cross_entropy)
KLDivLoss = _layer("KLDivLoss", F.kl_div)
L1Loss = _layer("L1Loss", F.l1_loss, ["reduction"])
MSELoss = _layer("MSELoss", F.mse_loss, ["reduction"])
MultiLabelMarginLoss = _layer("MultiLabelMarginLoss", F.multilabel_margin_loss)
MultiMarginLoss = _layer("MultiMarginLoss", F.multi_margin_loss)
NLLLoss = _layer("NLLLoss", F.nll_loss)
SmoothL1Loss = _layer("SmoothL1Loss", F.smooth_l1_loss)
SoftMarginLoss = _layer("SoftMarginLoss", F.soft_margin_loss)


def _for_each_rank(name: str, function: Callable[[int], Any], *settings: str) -> list[type[_Stateless]]:
    return [_layer(f"{name}{dims}d", function(dims), settings) for dims in (1, 2, 3)]


_WINDOW = ("kernel_size", "stride", "padding")
AvgPool1d, AvgPool2d, AvgPool3d = _for_each_rank("AvgPool", lambda dims: getattr(F, f"avg_pool{dims}d"))
MaxPool1d, MaxPool2d, MaxPool3d = _for_each_rank(
    "MaxPool", lambda dims: getattr(F, f"max_pool{dims}d"), *_WINDOW, "dilation", "return_indices", "ceil_mode"
)
MaxUnpool1d, MaxUnpool2d, MaxUnpool3d = _for_each_rank(
    "MaxUnpool", lambda dims: getattr(F, f"max_unpool{dims}d"), *_WINDOW
)
ConstantPad1d, ConstantPad2d, ConstantPad3d = _for_each_rank("ConstantPad", lambda dims: _padding(dims, "constant"))
ZeroPad1d, ZeroPad2d, ZeroPad3d = _for_each_rank("ZeroPad", lambda dims: _padding(dims, "constant"), "padding")
ReflectionPad1d, ReflectionPad2d, ReflectionPad3d = _for_each_rank(
    "ReflectionPad", lambda dims: _padding(dims, "reflect"), "padding"
)
ReplicationPad1d, ReplicationPad2d, ReplicationPad3d = _for_each_rank(
    "ReplicationPad", lambda dims: _padding(dims, "replicate"), "padding"
)
