"""The Laplace distribution with a scale of its own on each side."""

from typing import Any

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.inversion import ByLogTails
from probgrad.distributions.tails import from_smaller_tail, log1mexp
from probgrad.ops.elementary import log, log1p
from probgrad.ops.logic import where


class AsymmetricLaplace(ByLogTails):
    """Exponential tails about `loc`, of scale `scale * asymmetry` on the left and `scale / asymmetry` on the right."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "asymmetry": constraints.positive}
    has_rsample = True
    loc: Tensor
    scale: Tensor
    asymmetry: Tensor

    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, asymmetry: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(loc=loc, scale=scale, asymmetry=asymmetry, validate_args=validate_args)

    def _scales(self) -> tuple[Tensor, Tensor]:
        return self.scale * self.asymmetry, self.scale / self.asymmetry

    def _log_shares(self) -> tuple[Tensor, Tensor]:
        """The log mass to the left of `loc`, and to its right."""
        left, right = self._scales()
        return -log1p(right / left), -log1p(left / right)

    def _decay(self, value: Tensor) -> Tensor:
        """The distance from `loc`, in the scale of that side."""
        left, right = self._scales()
        return where(value < self.loc, (self.loc - value) / left, (value - self.loc) / right)

    def log_prob(self, value: Any) -> Tensor:
        left, right = self._scales()
        return -self._decay(as_float(value)) - log(left + right)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        is_left = value < self.loc
        outwards = where(is_left, *self._log_shares()) - self._decay(value)
        inwards = log1mexp(outwards)
        return where(is_left, outwards, inwards), where(is_left, inwards, outwards)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        (left, right), (log_left, log_right) = self._scales(), self._log_shares()
        log_below, log_above = from_smaller_tail(log_below, log_above), from_smaller_tail(log_above, log_below)
        return self.loc + where(log_below < log_left, left * (log_below - log_left), right * (log_right - log_above))

    @property
    def mean(self) -> Tensor:
        left, right = self._scales()
        return self._per_batch(self.loc + (right - left))

    @property
    def variance(self) -> Tensor:
        left, right = self._scales()
        return self._per_batch(left**2 + right**2)

    def entropy(self) -> Tensor:
        left, right = self._scales()
        return self._per_batch(1.0 + log(left + right))


class AsymmetricLaplaceQuantile(AsymmetricLaplace):
    """The asymmetric Laplace that has `loc` as this `quantile`: the likelihood of quantile regression."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "quantile": constraints.open_interval(0, 1),
    }
    quantile: Tensor

    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, quantile: Any = 0.5, *, validate_args: bool | None = None
    ) -> None:
        Distribution.__init__(self, loc=loc, scale=scale, quantile=quantile, validate_args=validate_args)

    def _scales(self) -> tuple[Tensor, Tensor]:
        return self.scale / (1.0 - self.quantile), self.scale / self.quantile
