"""`fit` and its result. The algorithm itself is in `probgrad.infer.stages`."""

from probgrad.infer.fitting.entry import fit
from probgrad.infer.fitting.result import Fit, load
from probgrad.infer.fitting.verdict import Diagnostics, FitError, FitWarning

__all__ = ["Diagnostics", "Fit", "FitError", "FitWarning", "fit", "load"]
