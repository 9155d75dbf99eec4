"""Fast variational inference on NumPy that is right or says that it isn't."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from probgrad import linalg, special
from probgrad import ops as _ops  # noqa: F401 (fills the dispatch table)
from probgrad.autograd.context import no_grad
from probgrad.autograd.primitives import sum_leftmost
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad, jvp, stop_gradient, value_and_grad, vjp

# The rest loads when it is first used, so a script pays only for what it needs.
_LAZY = {
    "autograd.checking": ("gradcheck",),
    "autograd.function": ("Function",),
    "autograd.jacobians": ("hessian", "hvp", "jacobian"),
    "infer.fitting": ("Fit", "FitError", "FitWarning", "fit", "load"),
    "model.density": ("log_density",),
    "model.module": ("module",),
    "model.plate": ("plate", "subsample"),
    "model.primitives": ("deterministic", "factor", "param", "sample"),
    "replay": ("ReplayWarning", "cond", "get_num_threads", "jit", "scan", "set_num_threads", "while_loop"),
}
_SUBMODULES = ("distributed", "distributions", "handlers", "infer", "integrate", "nn", "optim")

if TYPE_CHECKING:
    from probgrad import distributed, distributions, handlers, infer, integrate, nn, optim  # noqa: F401
    from probgrad.autograd.checking import gradcheck
    from probgrad.autograd.function import Function
    from probgrad.autograd.jacobians import hessian, hvp, jacobian
    from probgrad.infer.fitting import Fit, FitError, FitWarning, fit, load
    from probgrad.model.density import log_density
    from probgrad.model.module import module
    from probgrad.model.plate import plate, subsample
    from probgrad.model.primitives import deterministic, factor, param, sample
    from probgrad.replay import ReplayWarning, cond, get_num_threads, jit, scan, set_num_threads, while_loop
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"{__name__}.{name}")
        for home, names in _LAZY.items():
            if name in names:
                return globals().setdefault(name, getattr(_import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, "__version__"})


__version__ = "0.1.0"
__all__ = [
    "Fit",
    "FitError",
    "FitWarning",
    "Function",
    "ReplayWarning",
    "Tensor",
    "cond",
    "deterministic",
    "factor",
    "fit",
    "get_num_threads",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "load",
    "log_density",
    "module",
    "no_grad",
    "param",
    "plate",
    "sample",
    "scan",
    "set_num_threads",
    "special",
    "stop_gradient",
    "subsample",
    "sum_leftmost",
    "value_and_grad",
    "vjp",
    "while_loop",
]
