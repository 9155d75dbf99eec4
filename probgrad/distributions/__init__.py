"""Probability distributions, under NumPyro's names and arguments."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use
from probgrad.distributions import constraints, transforms
from probgrad.distributions.bounded.beta import Beta, BetaProportion
from probgrad.distributions.bounded.uniform import Uniform
from probgrad.distributions.combinators.transformed import TransformedDistribution
from probgrad.distributions.counts.categorical import Categorical, OrderedLogistic
from probgrad.distributions.counts.poisson import NegativeBinomial, NegativeBinomial2, Poisson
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
if TYPE_CHECKING:
    from probgrad.distributions.bounded.kumaraswamy import Kumaraswamy
    from probgrad.distributions.bounded.log_uniform import LogUniform
    from probgrad.distributions.bounded.truncated_normal import TruncatedNormal
    from probgrad.distributions.bounded.von_mises import VonMises
    from probgrad.distributions.combinators.censored import (
        IntervalCensoredDistribution,
        LeftCensoredDistribution,
        RightCensoredDistribution,
    )
    from probgrad.distributions.combinators.folded import FoldedDistribution
    from probgrad.distributions.combinators.hurdle import (
        HurdleDistribution,
        HurdleGamma,
        HurdleLogNormal,
        HurdleNegativeBinomial2,
        HurdlePoisson,
    )
    from probgrad.distributions.combinators.mixture import MixtureGeneral, MixtureSameFamily
    from probgrad.distributions.combinators.relaxed import RelaxedBernoulli
    from probgrad.distributions.combinators.truncated import TruncatedDistribution
    from probgrad.distributions.combinators.zero_inflated import (
        ZeroInflatedDistribution,
        ZeroInflatedNegativeBinomial2,
        ZeroInflatedPoisson,
    )
    from probgrad.distributions.counts.conjugate import BetaBinomial, GammaPoisson
    from probgrad.distributions.counts.uniform import DiscreteUniform
    from probgrad.distributions.multivariate.car import CAR
    from probgrad.distributions.multivariate.dirichlet_multinomial import DirichletMultinomial
    from probgrad.distributions.multivariate.lkj import LKJ, LKJCholesky
    from probgrad.distributions.multivariate.matrix_normal import MatrixNormal
    from probgrad.distributions.multivariate.multinomial import Multinomial, OneHotCategorical
    from probgrad.distributions.multivariate.pathwise_mixtures import (
        GaussianScaleMixture,
        MixtureOfDiagNormals,
        MixtureOfDiagNormalsSharedCovariance,
    )
    from probgrad.distributions.multivariate.pathwise_normals import AVFMultivariateNormal, OMTMultivariateNormal
    from probgrad.distributions.multivariate.pathwise_normals import SelfScoringAVF as SelfScoringAVF
    from probgrad.distributions.multivariate.student_t import MultivariateStudentT
    from probgrad.distributions.multivariate.wishart import (
        InverseWishart,
        InverseWishartCholesky,
        Wishart,
        WishartCholesky,
    )
    from probgrad.distributions.multivariate.zero_sum import ZeroSumNormal
    from probgrad.distributions.positive.gompertz import Gompertz
    from probgrad.distributions.real.asymmetric_laplace import AsymmetricLaplace, AsymmetricLaplaceQuantile
    from probgrad.distributions.sequences.discrete_hmm import DiscreteHMM
    from probgrad.distributions.sequences.filters import chain_draw as chain_draw
    from probgrad.distributions.sequences.filters import chain_log_total as chain_log_total
    from probgrad.distributions.sequences.gaussian_hmm import GaussianHMM
    from probgrad.distributions.sequences.random_walk import GaussianRandomWalk
    from probgrad.distributions.spellings import (
        BernoulliLogits,
        BernoulliProbs,
        BinomialLogits,
        BinomialProbs,
        CategoricalLogits,
        CategoricalProbs,
        GeometricLogits,
        GeometricProbs,
        HurdleLogits,
        HurdleProbs,
        LeftTruncatedDistribution,
        Mixture,
        MultinomialLogits,
        MultinomialProbs,
        NegativeBinomialLogits,
        NegativeBinomialProbs,
        RelaxedBernoulliLogits,
        RightTruncatedDistribution,
        TruncatedCauchy,
        TruncatedGamma,
        TwoSidedTruncatedDistribution,
        ZeroInflatedLogits,
        ZeroInflatedProbs,
    )
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = [
    "CAR",
    "LKJ",
    "AVFMultivariateNormal",
    "AsymmetricLaplace",
    "AsymmetricLaplaceQuantile",
    "Bernoulli",
    "BernoulliLogits",
    "BernoulliProbs",
    "Beta",
    "BetaBinomial",
    "BetaProportion",
    "Binomial",
    "BinomialLogits",
    "BinomialProbs",
    "Categorical",
    "CategoricalLogits",
    "CategoricalProbs",
    "Cauchy",
    "Chi2",
    "Delta",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteHMM",
    "DiscreteUniform",
    "Distribution",
    "ExpandedDistribution",
    "Exponential",
    "FoldedDistribution",
    "Gamma",
    "GammaPoisson",
    "GaussianHMM",
    "GaussianRandomWalk",
    "GaussianScaleMixture",
    "Geometric",
    "GeometricLogits",
    "GeometricProbs",
    "Gompertz",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HurdleDistribution",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleLogits",
    "HurdleNegativeBinomial2",
    "HurdlePoisson",
    "HurdleProbs",
    "ImproperUniform",
    "Independent",
    "IntervalCensoredDistribution",
    "InverseGamma",
    "InverseWishart",
    "InverseWishartCholesky",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LeftCensoredDistribution",
    "LeftTruncatedDistribution",
    "LogNormal",
    "LogUniform",
    "Logistic",
    "LowRankMultivariateNormal",
    "MaskedDistribution",
    "MatrixNormal",
    "Mixture",
    "MixtureGeneral",
    "MixtureOfDiagNormals",
    "MixtureOfDiagNormalsSharedCovariance",
    "MixtureSameFamily",
    "Multinomial",
    "MultinomialLogits",
    "MultinomialProbs",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NegativeBinomial2",
    "NegativeBinomialLogits",
    "NegativeBinomialProbs",
    "Normal",
    "OMTMultivariateNormal",
    "OneHotCategorical",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedBernoulliLogits",
    "RightCensoredDistribution",
    "RightTruncatedDistribution",
    "StudentT",
    "TransformedDistribution",
    "TruncatedCauchy",
    "TruncatedDistribution",
    "TruncatedGamma",
    "TruncatedNormal",
    "TwoSidedTruncatedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "WishartCholesky",
    "ZeroInflatedDistribution",
    "ZeroInflatedLogits",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
    "ZeroInflatedProbs",
    "ZeroSumNormal",
    "biject_to",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transforms",
]
