"""The front doors of inference, the route that each takes for a model, and the `Fit` that they return."""

from probgrad.infer.diagnostics.verdict import Diagnostics, FitError, FitWarning
from probgrad.infer.fitting.entry import fit
from probgrad.infer.fitting.large import by_nesting
from probgrad.infer.fitting.options import fitting
from probgrad.infer.fitting.result import Fit, load
from probgrad.infer.fitting.staged import by_stages

__all__ = ["Diagnostics", "Fit", "FitError", "FitWarning", "by_nesting", "by_stages", "fit", "fitting", "load"]
