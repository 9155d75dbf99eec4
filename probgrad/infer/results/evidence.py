"""The marginal likelihood of a fitted model."""

import math
from typing import NamedTuple

import numpy as np

from probgrad.autograd.doubts import warn_of
from probgrad.infer.diagnostics.symmetry import SWITCHED_LABELS
from probgrad.infer.diagnostics.verdict import FitWarning
from probgrad.infer.results.fitted_model import FittedModel
from probgrad.infer.results.sites import FLAT


class Evidence(NamedTuple):
    """The log marginal likelihood, and its Monte Carlo standard error."""

    value: float
    se: float


def log_evidence(fitted: FittedModel, rng: np.random.Generator) -> Evidence:
    """The estimate that the fit kept. A fit that kept none, as a run of `MCMC` does not, is made again for one."""
    if flat := [name for name, info in fitted.posterior.sites.items() if info.family == FLAT]:
        raise ValueError(
            f"Site {flat[0]!r} has a flat, improper prior, so the evidence is defined only up to an arbitrary "
            "constant. Give it a proper prior, or compare models by loo."
        )
    diagnostics, data = fitted.posterior.diagnostics, fitted.training
    if math.isnan(diagnostics.log_evidence) and diagnostics.route != "nested" and data and data.refit:
        diagnostics = data.refit_quietly(fitted.model, rng).diagnostics
    if math.isnan(diagnostics.log_evidence):
        raise ValueError(
            "This fit has no estimate of the evidence, which needs a Gaussian that overlaps the posterior, as that "
            f"of a large one seldom does. Compare models by loo. {diagnostics}"
        )
    if not diagnostics.quantiles_reliable:
        warn_of(f"The evidence may be far out. {diagnostics}", FitWarning)
    elif diagnostics.notes.startswith(SWITCHED_LABELS):
        warn_of(f"The evidence counts only the orderings that were found. {diagnostics.notes}", FitWarning)
    return Evidence(diagnostics.log_evidence, diagnostics.log_evidence_se)
