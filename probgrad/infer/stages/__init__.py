"""The algorithm behind `fit`, on a bare log density. `docs/fit-method.md` explains it.

Implement `Target` (or subclass `BaseTarget`) and call `run_stages`. `psis` checks draws from any other approximation.
"""

from .driver import Diagnostics, Result, Stage, best_gaussian, run_stages
from .failures import ImproperPosteriorError, NoStartingPointError
from .mixing import rhat_and_ess
from .starts import climb
from .target import BaseTarget, Metric, Target
from .weights import MAX_CORRECTION, Weights, psis
from .work import Progress

__all__ = [
    "MAX_CORRECTION",
    "BaseTarget",
    "Diagnostics",
    "ImproperPosteriorError",
    "Metric",
    "NoStartingPointError",
    "Progress",
    "Result",
    "Stage",
    "Target",
    "Weights",
    "best_gaussian",
    "climb",
    "psis",
    "rhat_and_ess",
    "run_stages",
]
