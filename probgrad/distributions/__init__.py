"""Probability distributions, under NumPyro's names and arguments."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from probgrad.distributions import constraints, transforms
from probgrad.distributions.bounded.beta import Beta
from probgrad.distributions.bounded.uniform import Uniform
from probgrad.distributions.combinators.transformed import TransformedDistribution
from probgrad.distributions.counts.categorical import Categorical, OrderedLogistic
from probgrad.distributions.counts.poisson import NegativeBinomial2, Poisson
from probgrad.distributions.counts.trials import Bernoulli, Binomial, Geometric
from probgrad.distributions.degenerate import Delta, ImproperUniform
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent, MaskedDistribution
from probgrad.distributions.distribution import Wrapper as Wrapper
from probgrad.distributions.distribution import core_of as core_of
from probgrad.distributions.kl import kl_divergence, register_kl
from probgrad.distributions.multivariate.dirichlet import Dirichlet
from probgrad.distributions.multivariate.normal import LowRankMultivariateNormal, MultivariateNormal
from probgrad.distributions.positive.gamma import Chi2, Gamma, InverseGamma
from probgrad.distributions.positive.halves import HalfCauchy, HalfNormal
from probgrad.distributions.positive.lifetimes import Exponential, Pareto, Weibull
from probgrad.distributions.positive.log_normal import LogNormal
from probgrad.distributions.real.location_scale import Cauchy, Gumbel, Laplace, Logistic, Normal
from probgrad.distributions.real.student_t import StudentT
from probgrad.distributions.transforms import biject_to

# The rarer families load when they are first used. A name that is not in `__all__` is for our other packages.
_LAZY = {
    "bounded.truncated_normal": ("TruncatedNormal",),
    "combinators.mixture": ("MixtureSameFamily",),
    "combinators.zero_inflated": ("ZeroInflatedDistribution", "ZeroInflatedNegativeBinomial2", "ZeroInflatedPoisson"),
    "counts.conjugate": ("BetaBinomial", "GammaPoisson"),
    "multivariate.dirichlet_multinomial": ("DirichletMultinomial",),
    "multivariate.lkj": ("LKJ", "LKJCholesky"),
    "multivariate.multinomial": ("Multinomial", "OneHotCategorical"),
    "multivariate.pathwise_mixtures": (
        "GaussianScaleMixture",
        "MixtureOfDiagNormals",
        "MixtureOfDiagNormalsSharedCovariance",
    ),
    "multivariate.pathwise_normals": ("AVFMultivariateNormal", "OMTMultivariateNormal", "SelfScoringAVF"),
    "multivariate.student_t": ("MultivariateStudentT",),
    "sequences.discrete_hmm": ("DiscreteHMM",),
    "sequences.filters": ("chain_draw", "chain_log_total"),
    "sequences.gaussian_hmm": ("GaussianHMM",),
    "sequences.random_walk": ("GaussianRandomWalk",),
}

if TYPE_CHECKING:
    from probgrad.distributions.bounded.truncated_normal import TruncatedNormal
    from probgrad.distributions.combinators.mixture import MixtureSameFamily
    from probgrad.distributions.combinators.zero_inflated import (
        ZeroInflatedDistribution,
        ZeroInflatedNegativeBinomial2,
        ZeroInflatedPoisson,
    )
    from probgrad.distributions.counts.conjugate import BetaBinomial, GammaPoisson
    from probgrad.distributions.multivariate.dirichlet_multinomial import DirichletMultinomial
    from probgrad.distributions.multivariate.lkj import LKJ, LKJCholesky
    from probgrad.distributions.multivariate.multinomial import Multinomial, OneHotCategorical
    from probgrad.distributions.multivariate.pathwise_mixtures import (
        GaussianScaleMixture,
        MixtureOfDiagNormals,
        MixtureOfDiagNormalsSharedCovariance,
    )
    from probgrad.distributions.multivariate.pathwise_normals import AVFMultivariateNormal, OMTMultivariateNormal
    from probgrad.distributions.multivariate.pathwise_normals import SelfScoringAVF as SelfScoringAVF
    from probgrad.distributions.multivariate.student_t import MultivariateStudentT
    from probgrad.distributions.sequences.discrete_hmm import DiscreteHMM
    from probgrad.distributions.sequences.filters import chain_draw as chain_draw
    from probgrad.distributions.sequences.filters import chain_log_total as chain_log_total
    from probgrad.distributions.sequences.gaussian_hmm import GaussianHMM
    from probgrad.distributions.sequences.random_walk import GaussianRandomWalk
else:

    def __getattr__(name: str) -> object:
        for home, names in _LAZY.items():
            if name in names:
                return globals().setdefault(name, getattr(_import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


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
    "DiscreteHMM",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "Gamma",
    "GammaPoisson",
    "GaussianHMM",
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
