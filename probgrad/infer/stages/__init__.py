"""The algorithm behind `fit`, on a bare log density. `docs/fit-method.md` explains it.

Implement `Target` (or subclass `BaseTarget`) and call `run_stages`. `psis` checks draws from any other approximation.
"""

from probgrad.infer.stages.driver import Result, Stage, best_gaussian, run_stages
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError
from probgrad.infer.stages.mixing import rhat_and_ess
from probgrad.infer.stages.starts import climb
from probgrad.infer.stages.target import BaseTarget, Metric, Target
from probgrad.infer.stages.weights import psis

__all__ = [
    "BaseTarget",
    "ImproperPosteriorError",
    "Metric",
    "NoStartingPointError",
    "Result",
    "Stage",
    "Target",
    "best_gaussian",
    "climb",
    "psis",
    "rhat_and_ess",
    "run_stages",
]
