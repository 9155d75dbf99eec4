"""Inference: objectives, guides and the loop that optimises them."""

from probgrad.infer import autoguide
from probgrad.infer.archive import FileFormatError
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

__all__ = [
    "ELBO",
    "SVI",
    "FileFormatError",
    "NonFiniteError",
    "Predictive",
    "RenyiELBO",
    "TraceEnum_ELBO",
    "TraceMeanField_ELBO",
    "Trace_ELBO",
    "autoguide",
    "init_to_feasible",
    "init_to_mean",
    "init_to_median",
    "init_to_sample",
    "init_to_uniform",
    "init_to_value",
    "log_likelihood",
]
