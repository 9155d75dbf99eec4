"""Probability distributions, under NumPyro's names and arguments."""

from probgrad.distributions import constraints, transforms
from probgrad.distributions import count_divergences as _count_divergences  # noqa: F401 (registers its rules)
from probgrad.distributions import divergences as _divergences  # noqa: F401 (registers its rules)
from probgrad.distributions.bounded import Exponential, HalfCauchy, HalfNormal, LogNormal, Pareto, Uniform, Weibull
from probgrad.distributions.categorical import Categorical, Multinomial, OneHotCategorical, OrderedLogistic
from probgrad.distributions.conjugate import BetaBinomial, DirichletMultinomial, GammaPoisson
from probgrad.distributions.degenerate import Delta, ImproperUniform
from probgrad.distributions.discrete import Bernoulli, Binomial, Geometric, NegativeBinomial2, Poisson
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent, MaskedDistribution
from probgrad.distributions.distribution import Wrapper as Wrapper
from probgrad.distributions.distribution import core_of as core_of
from probgrad.distributions.gamma import Beta, Chi2, Dirichlet, Gamma, InverseGamma, StudentT
from probgrad.distributions.kl import kl_divergence, register_kl
from probgrad.distributions.lkj import LKJ, LKJCholesky
from probgrad.distributions.location_scale import Cauchy, Gumbel, Laplace, Logistic, Normal
from probgrad.distributions.mixture import MixtureSameFamily
from probgrad.distributions.multivariate import (
    GaussianRandomWalk,
    LowRankMultivariateNormal,
    MultivariateNormal,
    MultivariateStudentT,
)
from probgrad.distributions.pathwise_mixtures import (
    GaussianScaleMixture,
    MixtureOfDiagNormals,
    MixtureOfDiagNormalsSharedCovariance,
)
from probgrad.distributions.pathwise_normals import AVFMultivariateNormal, OMTMultivariateNormal
from probgrad.distributions.pathwise_normals import SelfScoringAVF as SelfScoringAVF
from probgrad.distributions.transformed import TransformedDistribution
from probgrad.distributions.transforms import biject_to
from probgrad.distributions.truncated import TruncatedNormal
from probgrad.distributions.zero_inflated import (
    ZeroInflatedDistribution,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
)

__all__ = [
    "LKJ",
    "AVFMultivariateNormal",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Delta",
    "Dirichlet",
    "DirichletMultinomial",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "Gamma",
    "GammaPoisson",
    "GaussianRandomWalk",
    "GaussianScaleMixture",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "ImproperUniform",
    "Independent",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LowRankMultivariateNormal",
    "MaskedDistribution",
    "MixtureOfDiagNormals",
    "MixtureOfDiagNormalsSharedCovariance",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial2",
    "Normal",
    "OMTMultivariateNormal",
    "OneHotCategorical",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "StudentT",
    "TransformedDistribution",
    "TruncatedNormal",
    "Uniform",
    "Weibull",
    "ZeroInflatedDistribution",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
    "biject_to",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transforms",
]
