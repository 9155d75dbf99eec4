"""The front doors of inference, and their policy: which route a model takes, and with what options."""

from probgrad.infer.diagnostics.verdict import Diagnostics, FitError, FitWarning
from probgrad.infer.fitting.entry import fit
from probgrad.infer.fitting.large import by_nesting
from probgrad.infer.fitting.options import fitting
from probgrad.infer.fitting.staged import by_stages
from probgrad.infer.results.fit import Fit, load

__all__ = ["Diagnostics", "Fit", "FitError", "FitWarning", "by_nesting", "by_stages", "fit", "fitting", "load"]
