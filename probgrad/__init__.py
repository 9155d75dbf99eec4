"""Fast variational inference on NumPy that checks its own answers."""

from typing import TYPE_CHECKING

from probgrad import linalg, special
from probgrad import ops as _ops  # noqa: F401 (fills the dispatch table)
from probgrad._lazy import on_first_use as _on_first_use
from probgrad.autograd.context import no_grad
from probgrad.autograd.primitives import sum_leftmost
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad, jvp, stop_gradient, value_and_grad, vjp

if TYPE_CHECKING:
    from probgrad import distributed, distributions, handlers, infer, integrate, nn, optim  # noqa: F401
    from probgrad.autograd.checking import gradcheck
    from probgrad.autograd.function import Function
    from probgrad.autograd.jacobians import hessian, hvp, jacobian
    from probgrad.infer.assessment import calibrate, compare
    from probgrad.infer.fitting import Fit, FitError, FitWarning, fit, load
    from probgrad.model.control import scan
    from probgrad.model.density import log_density
    from probgrad.model.groups import groups
    from probgrad.model.module import module
    from probgrad.model.plate import plate, plate_stack, subsample
    from probgrad.model.primitives import deterministic, factor, param, sample
    from probgrad.model.rendering import render_model
    from probgrad.model.vindex import Vindex
    from probgrad.replay import ReplayWarning, cond, get_num_threads, jit, set_num_threads, vmap, while_loop
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__version__ = "0.2.0"
__all__ = [
    "Fit",
    "FitError",
    "FitWarning",
    "Function",
    "ReplayWarning",
    "Tensor",
    "Vindex",
    "calibrate",
    "compare",
    "cond",
    "deterministic",
    "factor",
    "fit",
    "get_num_threads",
    "grad",
    "gradcheck",
    "groups",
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
    "plate_stack",
    "render_model",
    "sample",
    "scan",
    "set_num_threads",
    "special",
    "stop_gradient",
    "subsample",
    "sum_leftmost",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
