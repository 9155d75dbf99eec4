"""Inference by SVI and by MCMC: objectives, guides, samplers, starting points and prediction."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use

if TYPE_CHECKING:
    from probgrad.infer import autoguide, reparam  # noqa: F401
    from probgrad.infer.archive import FileFormatError
    from probgrad.infer.fitting.mcmc import MCMC, NUTS
    from probgrad.infer.joint.blame import NonFiniteError
    from probgrad.infer.joint.initialization import (
        init_to_feasible,
        init_to_mean,
        init_to_median,
        init_to_sample,
        init_to_uniform,
        init_to_value,
    )
    from probgrad.infer.prediction.predictive import Predictive, log_likelihood
    from probgrad.infer.svi.elbo import ELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO
    from probgrad.infer.svi.renyi import RenyiELBO
    from probgrad.infer.svi.training import SVI
    from probgrad.model.handlers import config_enumerate
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = [
    "ELBO",
    "MCMC",
    "NUTS",
    "SVI",
    "FileFormatError",
    "NonFiniteError",
    "Predictive",
    "RenyiELBO",
    "TraceEnum_ELBO",
    "TraceMeanField_ELBO",
    "Trace_ELBO",
    "autoguide",
    "config_enumerate",
    "init_to_feasible",
    "init_to_mean",
    "init_to_median",
    "init_to_sample",
    "init_to_uniform",
    "init_to_value",
    "log_likelihood",
]
