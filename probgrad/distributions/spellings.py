"""NumPyro's other names for families that are defined elsewhere. Each only fixes the order of the arguments."""

from typing import Any

from probgrad.distributions.combinators.hurdle import HurdleDistribution
from probgrad.distributions.combinators.mixture import MixtureGeneral, MixtureSameFamily
from probgrad.distributions.combinators.relaxed import RelaxedBernoulli
from probgrad.distributions.combinators.truncated import TruncatedDistribution
from probgrad.distributions.combinators.zero_inflated import ZeroInflatedDistribution
from probgrad.distributions.counts.categorical import Categorical
from probgrad.distributions.counts.poisson import NegativeBinomial
from probgrad.distributions.counts.trials import Bernoulli, Binomial, Geometric
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.multivariate.multinomial import Multinomial
from probgrad.distributions.positive.gamma import Gamma
from probgrad.distributions.real.location_scale import Cauchy


class BernoulliProbs(Bernoulli):
    """`Bernoulli`, given `probs`."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(probs=probs, validate_args=validate_args)


class BernoulliLogits(Bernoulli):
    """`Bernoulli`, given `logits`."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(logits=logits, validate_args=validate_args)


class BinomialProbs(Binomial):
    """`Binomial`, given `probs` first."""

    def __init__(self, probs: Any, total_count: Any = 1, *, validate_args: bool | None = None) -> None:
        super().__init__(total_count, probs=probs, validate_args=validate_args)


class BinomialLogits(Binomial):
    """`Binomial`, given `logits` first."""

    def __init__(self, logits: Any, total_count: Any = 1, *, validate_args: bool | None = None) -> None:
        super().__init__(total_count, logits=logits, validate_args=validate_args)


class CategoricalProbs(Categorical):
    """`Categorical`, given `probs`."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(probs=probs, validate_args=validate_args)


class CategoricalLogits(Categorical):
    """`Categorical`, given `logits`."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(logits=logits, validate_args=validate_args)


class GeometricProbs(Geometric):
    """`Geometric`, given `probs`."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(probs=probs, validate_args=validate_args)


class GeometricLogits(Geometric):
    """`Geometric`, given `logits`."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(logits=logits, validate_args=validate_args)


class MultinomialProbs(Multinomial):
    """`Multinomial`, given `probs` first. Its draws need no `total_count_max`."""

    def __init__(
        self, probs: Any, total_count: Any = 1, *, total_count_max: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(total_count, probs=probs, validate_args=validate_args)


class MultinomialLogits(Multinomial):
    """`Multinomial`, given `logits` first. Its draws need no `total_count_max`."""

    def __init__(
        self, logits: Any, total_count: Any = 1, *, total_count_max: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(total_count, logits=logits, validate_args=validate_args)


class NegativeBinomialProbs(NegativeBinomial):
    """`NegativeBinomial`, given `probs`."""

    def __init__(self, total_count: Any, probs: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(total_count, probs=probs, validate_args=validate_args)


class NegativeBinomialLogits(NegativeBinomial):
    """`NegativeBinomial`, given `logits`."""

    def __init__(self, total_count: Any, logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(total_count, logits=logits, validate_args=validate_args)


class RelaxedBernoulliLogits(RelaxedBernoulli):
    """`RelaxedBernoulli`, given `logits`."""

    def __init__(self, temperature: Any, logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(temperature, logits=logits, validate_args=validate_args)


class ZeroInflatedProbs(ZeroInflatedDistribution):
    """`ZeroInflatedDistribution`, given `gate`."""

    def __init__(self, base_dist: Distribution, gate: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate=gate, validate_args=validate_args)


class ZeroInflatedLogits(ZeroInflatedDistribution):
    """`ZeroInflatedDistribution`, given `gate_logits`."""

    def __init__(self, base_dist: Distribution, gate_logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate_logits=gate_logits, validate_args=validate_args)


class HurdleProbs(HurdleDistribution):
    """`HurdleDistribution`, given `gate`."""

    def __init__(self, base_dist: Distribution, gate: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate=gate, validate_args=validate_args)


class HurdleLogits(HurdleDistribution):
    """`HurdleDistribution`, given `gate_logits`."""

    def __init__(self, base_dist: Distribution, gate_logits: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate_logits=gate_logits, validate_args=validate_args)


class LeftTruncatedDistribution(TruncatedDistribution):
    """`TruncatedDistribution`, with a lower bound alone."""

    def __init__(self, base_dist: Distribution, low: Any = 0.0, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, low=low, validate_args=validate_args)


class RightTruncatedDistribution(TruncatedDistribution):
    """`TruncatedDistribution`, with an upper bound alone."""

    def __init__(self, base_dist: Distribution, high: Any = 0.0, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, high=high, validate_args=validate_args)


class TwoSidedTruncatedDistribution(TruncatedDistribution):
    """`TruncatedDistribution`, with both bounds."""

    def __init__(
        self, base_dist: Distribution, low: Any = 0.0, high: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, low, high, validate_args=validate_args)


class TruncatedCauchy(TruncatedDistribution):
    """`TruncatedDistribution` of a `Cauchy`."""

    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, low: Any = None, high: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(Cauchy(loc, scale, validate_args=validate_args), low, high, validate_args=validate_args)


class TruncatedGamma(TruncatedDistribution):
    """`TruncatedDistribution` of a `Gamma`."""

    def __init__(
        self,
        concentration: Any = 1.0,
        rate: Any = 1.0,
        *,
        low: Any = None,
        high: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            Gamma(concentration, rate, validate_args=validate_args), low, high, validate_args=validate_args
        )


def Mixture(
    mixing_distribution: Distribution, component_distributions: Any, *, validate_args: bool | None = None
) -> Distribution:
    """`MixtureSameFamily` if the components are one distribution, and `MixtureGeneral` if they are a list."""
    family = MixtureSameFamily if isinstance(component_distributions, Distribution) else MixtureGeneral
    return family(mixing_distribution, component_distributions, validate_args=validate_args)
