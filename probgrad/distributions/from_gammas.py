"""The base of the families that are drawn from gamma variates.

Draws are made as logarithms, so that ratios of them are right at a tiny concentration. They move with the
concentration at a fixed quantile, which is the implicit reparameterisation of Figurnov, Mohamed and Mnih (2018).
"""

from collections.abc import Callable

from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.tensor import Shape, Tensor, is_taped
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.ops.random import log_standard_gamma


class FromGammas(Distribution):
    """A family that is drawn through the logarithms of gamma draws.

    A draw that would round to the edge of its support is held just inside. Its logarithm then differs from the
    true one, which would bias the slope of `log_prob` in a concentration, and with it a guide's gradient. So a
    draw carries the logarithm that it was made from, and `log_prob` corrects that slope from it.
    """

    has_rsample = True

    def _log_gammas(self, concentration: Tensor, sample_shape: Shape) -> Tensor:
        return log_standard_gamma(with_dtype(concentration, self.dtype), self.shape(sample_shape))

    def _held(self, transform: Callable[[Tensor], Tensor], source: Tensor) -> Tensor:
        value = transform(source)
        return made_from(self, value, source) if is_taped(value) else value

    def _source_of(self, value: Tensor) -> Tensor | None:
        intermediates = intermediates_of(self, value)
        return intermediates[0] if intermediates else None


def only_slope(x: Tensor, slope: Tensor) -> Tensor:
    """A term whose value is zero and whose derivative in `x` is `slope`: it corrects a gradient and nothing else."""
    return (x - x.detach()) * slope.detach()
