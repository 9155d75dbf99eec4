"""A continuous stand-in for a Bernoulli draw, through which gradients flow."""

from typing import Any

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import constraints
from probgrad.distributions.combinators.transformed import TransformedDistribution
from probgrad.distributions.counts.trials import Trials
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import one_of
from probgrad.distributions.real.location_scale import Logistic
from probgrad.distributions.transforms.scalar import SigmoidTransform


class RelaxedBernoulli(TransformedDistribution):
    """The sigmoid of `(logits + logistic noise) / temperature`, which tends to a Bernoulli draw as that falls to 0."""

    arg_constraints = {
        "temperature": constraints.positive,
        "probs": constraints.open_interval(0, 1),
        "logits": constraints.real,
    }
    temperature: Tensor
    probs, logits = Trials.probs, Trials.logits
    __repr__ = Distribution.__repr__

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
    ) -> None:
        Distribution.__init__(
            self, temperature=temperature, **one_of(self, probs=probs, logits=logits), validate_args=validate_args
        )
        log_odds = Logistic(self.logits / self.temperature, 1.0 / self.temperature, validate_args=False)
        super().__init__(log_odds, SigmoidTransform(), validate_args=False)
