"""Fast variational inference on NumPy that is right or says that it isn't."""

from probgrad import linalg
from probgrad import ops as _ops  # noqa: F401 (fills the dispatch table)
from probgrad.autograd.checking import gradcheck
from probgrad.autograd.context import no_grad
from probgrad.autograd.function import Function
from probgrad.autograd.jacobians import hessian, hvp, jacobian
from probgrad.autograd.primitives import sum_leftmost
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad, jvp, stop_gradient, value_and_grad, vjp
from probgrad.infer.fitting import Fit, FitError, FitWarning, fit, load
from probgrad.model.density import log_density
from probgrad.model.module import module
from probgrad.model.plate import plate, subsample
from probgrad.model.primitives import deterministic, factor, param, sample
from probgrad.replay.driver import ReplayWarning
from probgrad.replay.jit import jit
from probgrad.replay.scan import scan
from probgrad.replay.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "FitError",
    "FitWarning",
    "Function",
    "ReplayWarning",
    "Tensor",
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
    "stop_gradient",
    "subsample",
    "sum_leftmost",
    "value_and_grad",
    "vjp",
]
