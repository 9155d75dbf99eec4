"""The base class, and the wrappers that its `expand`, `to_event` and `mask` return."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, taping, using_generator
from probgrad.autograd.kinds import FLOAT32, FLOAT64
from probgrad.autograd.primitives import as_shape, broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor, is_taped
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.intermediates import origin_of, rearranged
from probgrad.distributions.matrices import broadcast_shapes, sum_rightmost
from probgrad.distributions.parameters import as_flags, invalid_parameter, show
from probgrad.distributions.tails import Tails
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.logic import where


class Distribution(Tails):
    """A batch of distributions of one family. A draw has shape `sample_shape + batch_shape + event_shape`.

    A family states `arg_constraints` and `support`, hands its parameters to this constructor by name, and defines
    `log_prob` and `draw` in NumPy. The parameters become floating tensors, are validated, and are stored as
    attributes without being broadcast; unless it is given, `batch_shape` is their common shape.
    `validate_args=False` skips the validation.
    """

    arg_constraints: dict[str, Constraint] = {}
    support: Any = constraints.real  # a Constraint, or a property that returns one
    has_rsample: Any = False  # whether gradients flow through `draw`
    has_enumerate_support: Any = False
    _unvalidated = False

    batch_shape: Shape
    event_shape: Shape

    def __init__(
        self,
        batch_shape: Shape | None = None,
        event_shape: Shape = (),
        *,
        validate_args: bool | None = None,
        **parameters: Any,
    ) -> None:
        if not parameters:  # they may have been assigned beforehand, as in NumPyro
            parameters = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        if validate_args is False:
            self._unvalidated = True
        common: Shape = ()
        for name, given in parameters.items():
            constraint = self.arg_constraints[name]
            try:
                tensor = as_float(given)
            except (TypeError, ValueError) as error:
                raise TypeError(f"{type(self).__name__}: {name} must be numbers. {error}") from None
            setattr(self, name, tensor)
            shape = tensor._array.shape
            if constraint.event_dim:
                shape = self._batch_shape_of(name, shape, constraint.event_dim)
            if shape and shape != common and batch_shape is None:
                common = self._joined(common, shape, parameters)
            if validate_args is False:
                continue
            if type(given) is float or type(given) is int:
                if not constraint.holds(given):
                    raise self._invalid(name, tensor, ())
            else:
                constraint.require(tensor, partial(self._invalid, name, tensor))
        self.batch_shape = common if batch_shape is None else tuple(batch_shape)
        self.event_shape = tuple(event_shape)

    def _batch_shape_of(self, name: str, shape: Shape, event_dim: int) -> Shape:
        if len(shape) < event_dim:
            kind = "a vector" if event_dim == 1 else "a matrix"
            raise ValueError(f"{type(self).__name__}: {name} must be {kind} or a batch of them, not of shape {shape}.")
        return shape[:-event_dim]

    def _joined(self, common: Shape, shape: Shape, parameters: dict[str, Any]) -> Shape:
        try:
            return broadcast_shapes(common, shape)
        except ValueError:
            shapes = ", ".join(f"{name} has shape {as_tensor(given).shape}" for name, given in parameters.items())
            raise ValueError(f"{type(self).__name__}: the parameters do not broadcast together: {shapes}.") from None

    def _invalid(self, name: str, tensor: Tensor, index: tuple[int, ...]) -> InvalidValueError:
        constraint = constraints.entrywise(self.arg_constraints[name])
        return invalid_parameter(type(self).__name__, name, constraint.description, tensor, index, constraint.event_dim)

    def _parameters(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if name in self.arg_constraints}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={show(as_tensor(value))}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({arguments})"

    @property
    def event_dim(self) -> int:
        """The number of axes of one event."""
        return len(self.event_shape)

    @property
    def is_discrete(self) -> bool:
        """Whether the support is discrete."""
        return self.support.is_discrete

    @property
    def _is_irregular(self) -> bool:
        """Whether `log_prob` is neither one density nor one mass function, as for a censored or a hurdle gamma."""
        return False

    @property
    def dtype(self) -> np.dtype:
        """The precision of the parameters: float32 if some are, and the rest are Python numbers or integers."""
        dtype = FLOAT64
        for name in self.arg_constraints:
            tensor = self.__dict__.get(name)
            if type(tensor) is Tensor and not tensor._weak:
                dtype = tensor._array.dtype
                if dtype != FLOAT32:
                    return FLOAT64
        return dtype

    def shape(self, sample_shape: Any = ()) -> Shape:
        """The shape of `sample(sample_shape)`."""
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    def draw(self, sample_shape: Shape) -> Tensor:
        """What a family defines for `sample` and `rsample`: a draw from the current generator."""
        for method in ("rsample", "sample"):  # a subclass may have overridden these instead
            if getattr(type(self), method) is not getattr(Distribution, method):
                return as_tensor(getattr(self, method)(sample_shape))
        raise self._lacks("sampler")

    def _draw_with(self, sample_shape: Any, rng: Seed) -> Tensor:
        if type(sample_shape) is not tuple or sample_shape:
            if isinstance(rng, tuple) or isinstance(sample_shape, np.random.Generator):
                raise TypeError(f"{type(self).__name__}: a draw takes its shape first: sample(sample_shape, rng=...).")
            sample_shape = as_shape(sample_shape)
            if min(sample_shape, default=0) < 0:
                raise ValueError(f"{type(self).__name__}: sample_shape {sample_shape} has a negative size.")
        if rng is None:
            return self.draw(sample_shape)
        with using_generator(rng):
            return self.draw(sample_shape)

    def sample(self, sample_shape: Any = (), rng: Seed = None) -> Tensor:
        """Draws through which no gradient flows. `rng` is a NumPy Generator or a seed."""
        with taping(False):
            value = as_tensor(self._draw_with(sample_shape, rng))
        return value.detach() if is_taped(value) else value

    def rsample(self, sample_shape: Any = (), rng: Seed = None) -> Tensor:
        """Draws that are differentiable in the parameters."""
        if not self.has_rsample:
            raise NotImplementedError(f"{self!r} has no pathwise gradient. Use sample() for draws without one.")
        return self._draw_with(sample_shape, rng)

    def log_prob(self, value: Any) -> Tensor:
        """The log density or mass of each event in `value`: -inf outside the support, and NaN at NaN."""
        raise self._lacks("log_prob")

    @property
    def mean(self) -> Tensor:
        """The mean, of shape `batch_shape + event_shape`; NaN where there is none."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each coordinate, of shape `batch_shape + event_shape`."""
        raise self._lacks("variance")

    def entropy(self) -> Tensor:
        """The entropy in nats, of shape `batch_shape`."""
        raise self._lacks("entropy")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value of a finite support, along a new first axis. Without `expand`, the batch axes have size 1."""
        raise self._lacks("finite support to enumerate")

    def _per_batch(self, x: Any) -> Tensor:
        """A statistic such as the entropy, in the batch shape and the precision of the parameters."""
        return broadcast_to(as_float(x).astype(self.dtype), self.batch_shape)

    def _per_coordinate(self, x: Any) -> Tensor:
        """A statistic such as the mean, in the shape of a draw and the precision of the parameters."""
        return broadcast_to(as_float(x).astype(self.dtype), self.shape())

    def _as_event(self, value: Any) -> Tensor:
        """`value` as a floating tensor, which must end in whole events."""
        value = as_float(value)
        if value.shape[max(value.ndim - len(self.event_shape), 0) :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__}: a value's shape must end in the event shape {self.event_shape}, "
                f"but it is {value.shape}."
            )
        return value

    def restrict(self, value: Any, log_density: Any) -> Tensor:
        """`log_density` where `value` is in the support, and -inf elsewhere. A missing value, NaN, scores NaN."""
        value = as_float(value)
        outside = where(np.isnan(value), value.detach(), -math.inf)
        if self.event_shape:
            outside = sum_rightmost(outside, min(len(self.event_shape), outside.ndim))
        return where(self.support.check(value), log_density, outside)

    def expand(self, batch_shape: Any) -> Distribution:
        """Independent copies, to fill a larger `batch_shape`."""
        batch_shape = as_shape(tuple(batch_shape) if type(batch_shape) is list else batch_shape)
        return self if batch_shape == self.batch_shape else ExpandedDistribution(self, batch_shape)

    def expand_by(self, sample_shape: Any) -> Distribution:
        """Independent copies along new leading batch axes."""
        return self.expand(as_shape(sample_shape) + self.batch_shape)

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Distribution:
        """Treat that many batch axes, from the right, as part of the event; by default all of them."""
        count = len(self.batch_shape) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        return Independent(self, count) if count else self

    def mask(self, mask: Any) -> Distribution:
        """Score zero wherever `mask` is false, whatever the value there."""
        return self if mask is True else MaskedDistribution(self, mask)


class Wrapper(Distribution):
    """A distribution that rearranges `base_dist`, and by default answers as it does."""

    def __init__(self, base_dist: Distribution, batch_shape: Shape, event_shape: Shape) -> None:
        self.base_dist, self.batch_shape, self.event_shape = base_dist, batch_shape, event_shape
        self.has_rsample = base_dist.has_rsample

    @property
    def support(self) -> Constraint:
        return self.base_dist.support

    @property
    def _is_irregular(self) -> bool:
        return self.base_dist._is_irregular

    @property
    def dtype(self) -> np.dtype:
        return self.base_dist.dtype

    @property
    def has_enumerate_support(self) -> bool:
        return self.base_dist.has_enumerate_support and self.event_shape == self.base_dist.event_shape

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if not self.has_enumerate_support:
            return super().enumerate_support(expand)
        values = self.base_dist.enumerate_support(expand=False)
        values = reshape(values, (len(values), *[1] * len(self.batch_shape), *self.event_shape))
        return broadcast_to(values, self.shape((len(values),))) if expand else values

    def draw(self, sample_shape: Shape) -> Tensor:
        return self.base_dist.draw(sample_shape)

    @property
    def mean(self) -> Tensor:
        return broadcast_to(self.base_dist.mean, self.shape())

    @property
    def variance(self) -> Tensor:
        return broadcast_to(self.base_dist.variance, self.shape())

    def _over_batch(self, x: Any) -> Tensor:
        x = as_tensor(x)
        return broadcast_to(x, broadcast_shapes(x.shape, self.batch_shape))

    def entropy(self) -> Tensor:
        return self._over_batch(self.base_dist.entropy())

    def _tail(self, method: str, x: Any) -> Tensor:
        if self.event_shape:
            raise self._lacks(method)
        return self._over_batch(getattr(self.base_dist, method)(x))

    def cdf(self, value: Any) -> Tensor:
        return self._tail("cdf", value)

    def sf(self, value: Any) -> Tensor:
        return self._tail("sf", value)

    def log_cdf(self, value: Any) -> Tensor:
        return self._tail("log_cdf", value)

    def log_sf(self, value: Any) -> Tensor:
        return self._tail("log_sf", value)

    def icdf(self, q: Any) -> Tensor:
        return self._tail("icdf", q)

    def isf(self, q: Any) -> Tensor:
        return self._tail("isf", q)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        return self._over_batch(self.base_dist._quantile(log_below, log_above))


def linear_moment(fn: Distribution, name: str) -> Tensor:
    """The "mean" or the "variance" of `fn`, for a formula that adds or scales it. Those of an angle are circular."""
    if constraints.entrywise(fn.support) is constraints.circular:
        raise NotImplementedError(f"The {name} of {fn!r} is circular, so it cannot be added or scaled. Use draws.")
    return getattr(fn, name)


def core_of(fn: Any) -> Any:
    """The distribution inside any calls of `expand`, `to_event` and `mask`."""
    while isinstance(fn, Wrapper):
        fn = fn.base_dist
    return fn


class ExpandedDistribution(Wrapper):
    """Independent copies of `base_dist` that fill `batch_shape`. The parameters are not broadcast."""

    def __init__(self, base_dist: Distribution, batch_shape: Shape = ()) -> None:
        have, batch_shape = base_dist.batch_shape, tuple(batch_shape)
        fits = len(have) <= len(batch_shape) and all(a in (1, b) for a, b in zip(have[::-1], batch_shape[::-1]))
        if not fits or min(batch_shape, default=0) < 0:
            raise ValueError(f"Cannot expand {base_dist!r} from batch shape {have} to {batch_shape}.")
        if type(base_dist) is ExpandedDistribution:
            base_dist = base_dist.base_dist
        super().__init__(base_dist, batch_shape, base_dist.event_shape)

    def __repr__(self) -> str:
        return f"{self.base_dist!r}.expand({self.batch_shape})"

    def draw(self, sample_shape: Shape) -> Tensor:
        have = self.base_dist.batch_shape
        added = len(self.batch_shape) - len(have)
        leading, wanted = sample_shape + self.batch_shape[:added], self.batch_shape[added:]
        if wanted == have:
            return self.base_dist.draw(leading)
        # An axis stretched from size 1 is drawn as a sample axis, which then changes places with it.
        stretched = [axis for axis, (a, b) in enumerate(zip(have, wanted)) if a != b]
        first_batch_axis = len(leading) + len(stretched)

        def into_place(x: Any) -> Tensor:
            for position, axis in enumerate(stretched):
                x = np.swapaxes(x, len(leading) + position, first_batch_axis + axis)
            return reshape(x, leading + wanted + x.shape[first_batch_axis + len(have) :])

        return rearranged(self.base_dist.draw(leading + tuple(wanted[axis] for axis in stretched)), into_place)

    def log_prob(self, value: Any) -> Tensor:
        return self._over_batch(self.base_dist.log_prob(value))


class Independent(Wrapper):
    """`base_dist` with its last batch axes as part of the event, so that `log_prob` sums over them."""

    def __init__(
        self, base_dist: Distribution, reinterpreted_batch_ndims: int, *, validate_args: bool | None = None
    ) -> None:
        shape = base_dist.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(shape):
            raise ValueError(
                f"Cannot move {reinterpreted_batch_ndims} axes into the event of {base_dist!r}, "
                f"whose batch shape is {shape}. Expand it first."
            )
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        kept = len(shape) - reinterpreted_batch_ndims
        super().__init__(base_dist, shape[:kept], shape[kept:] + base_dist.event_shape)

    def __repr__(self) -> str:
        return f"{self.base_dist!r}.to_event({self.reinterpreted_batch_ndims})"

    @property
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    def log_prob(self, value: Any) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class MaskedDistribution(Wrapper):
    """`base_dist`, scoring zero wherever `mask` is false. What lies there reaches neither value nor gradient."""

    def __init__(self, base_dist: Distribution, mask: Any) -> None:
        self.keep = as_flags("mask", mask)
        try:
            batch_shape = broadcast_shapes(base_dist.batch_shape, self.keep.shape)
        except ValueError:
            raise ValueError(
                f"A mask of shape {self.keep.shape} does not broadcast against {base_dist!r}, "
                f"whose batch shape is {base_dist.batch_shape}."
            ) from None
        super().__init__(base_dist.expand(batch_shape), batch_shape, base_dist.event_shape)
        self._hides_all = mask is False

    def __repr__(self) -> str:
        return f"{self.base_dist!r}.mask({show(self.keep)})"

    def log_prob(self, value: Any) -> Tensor:
        if self._hides_all:  # the base need not even have a density
            shape = as_tensor(value).shape
            return self._over_batch(broadcast_to(0.0, shape[: max(len(shape) - self.event_dim, 0)]))
        value = as_tensor(value)
        # Matrix products would carry a hidden NaN into second derivatives. A draw has none, and keeps its origin.
        is_events = self.event_shape and value.shape[-self.event_dim :] == self.event_shape
        if is_events and value.dtype.kind == "f" and origin_of(value) is None:
            keep = reshape(self.keep, self.keep.shape + (1,) * self.event_dim)
            value = where(keep, value, 0.0)
        return where(self.keep, self.base_dist.log_prob(value), 0.0)
