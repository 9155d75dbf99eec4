"""Probability distributions, under NumPyro's names and arguments."""

from probgrad.distributions import constraints, transforms
from probgrad.distributions.bounded import Exponential, HalfCauchy, HalfNormal, LogNormal, Pareto, Uniform, Weibull
from probgrad.distributions.degenerate import Delta, ImproperUniform
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent, MaskedDistribution
from probgrad.distributions.location_scale import Cauchy, Gumbel, Laplace, Logistic, Normal
from probgrad.distributions.pathwise_mixtures import (
    GaussianScaleMixture,
    MixtureOfDiagNormals,
    MixtureOfDiagNormalsSharedCovariance,
)
from probgrad.distributions.transforms import biject_to

__all__ = [
    "Cauchy",
    "Delta",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "GaussianScaleMixture",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "ImproperUniform",
    "Independent",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MaskedDistribution",
    "MixtureOfDiagNormals",
    "MixtureOfDiagNormalsSharedCovariance",
    "Normal",
    "Pareto",
    "Uniform",
    "Weibull",
    "biject_to",
    "constraints",
    "transforms",
]
