"""The sets in which parameters and values live. `transforms.biject_to` maps the real numbers onto the continuous ones.

>>> positive.check([1.0, 0.0])
Tensor([ True, False])
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor, is_constant, wrap
from probgrad.distributions.equality import EqualByContent
from probgrad.ops import checks

__all__ = [
    "Constraint",
    "boolean",
    "circular",
    "corr_cholesky",
    "corr_matrix",
    "extended_real",
    "greater_than",
    "greater_than_eq",
    "independent",
    "integer",
    "integer_greater_than",
    "integer_interval",
    "interval",
    "less_than",
    "less_than_eq",
    "lower_cholesky",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "open_interval",
    "ordered_vector",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_ordered_vector",
    "real",
    "real_matrix",
    "real_vector",
    "scaled_unit_lower_cholesky",
    "simplex",
    "softplus_lower_cholesky",
    "softplus_positive",
    "unit_interval",
    "zero_sum",
]

Bound = float | Tensor


class Constraint(EqualByContent):
    """A set of arrays with `event_dim` axes each. A subclass defines `check`, or `__call__` as in NumPyro."""

    event_dim = 0
    is_discrete = False
    name = ""  # in this module, if it is one of the constants
    # For a set with fewer dimensions than entries, such as the simplex: given an event's shape, which entries are
    # free. Densities on the set are taken over those.
    _free_entries: Callable[[Shape], np.ndarray] | None = None

    def check(self, value: Any) -> Tensor:
        """For each event in `value`, whether it belongs to the set."""
        if type(self).__call__ is Constraint.__call__:
            raise NotImplementedError(f"{type(self).__name__} must define check(value).")
        return as_tensor(self(as_float(value)))

    def __call__(self, value: Any) -> Tensor:
        return self.check(value)

    def holds(self, number: float) -> bool:
        """`check` for one Python number."""
        return bool(self.check(number))

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        """Raise unless `value` is fit to be a parameter."""
        checks.require(self.check(value), explain)

    @property
    def description(self) -> str:
        """The set in words, to complete the phrase "must be" in an error."""
        return f"in {self!r}"

    def __repr__(self) -> str:
        return self.name or f"{type(self).__name__}()"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_constant, (self.name,)) if self.name else super().__reduce_ex__(protocol)


def _constant(name: str) -> Constraint:
    return globals()[name]


def _as_bound(bound: Any) -> Bound:
    return float(bound) if isinstance(bound, (int, float, np.number)) else as_float(bound)


def _may_be_infinite(bound: Bound) -> bool:
    """Whether this is a tensor with an infinite entry, or one whose entries may change under replay."""
    return isinstance(bound, Tensor) and (not is_constant(bound) or bool(np.isinf(checks.peek(bound)).any()))


def _show(bound: Bound) -> str:
    if isinstance(bound, float):
        return f"{bound:g}"
    return np.array2string(np.asarray(checks.peek(bound)), threshold=6, edgeitems=2, separator=", ")


class Interval(Constraint):
    """The numbers between two bounds, which may be tensors. `closed` is "neither", "low", "high" or "both".

    A bound that is computed may turn out infinite, which makes the bijection dearer. `finite` promises that it won't.
    """

    def __init__(
        self, lower_bound: Any, upper_bound: Any, closed: str = "both", *, finite: bool = False, name: str = ""
    ) -> None:
        self.lower_bound, self.upper_bound = _as_bound(lower_bound), _as_bound(upper_bound)
        self.closed, self.name = closed, name
        self.has_low, self.has_high = closed in ("low", "both"), closed in ("high", "both")
        self.is_fixed = isinstance(self.lower_bound, float) and isinstance(self.upper_bound, float)
        self.open_ended = not finite and (_may_be_infinite(self.lower_bound) or _may_be_infinite(self.upper_bound))
        self.bounded_below = isinstance(self.lower_bound, Tensor) or self.lower_bound > -math.inf
        self.bounded_above = isinstance(self.upper_bound, Tensor) or self.upper_bound < math.inf

    def _content(self) -> Any:
        return self.lower_bound, self.upper_bound, self.closed, self is softplus_positive  # which has its own bijection

    def _contains(self, x: Any) -> Any:
        above = x >= self.lower_bound if self.has_low else x > self.lower_bound
        return above & (x <= self.upper_bound if self.has_high else x < self.upper_bound)

    def check(self, value: Any) -> Tensor:
        return self._contains(as_float(value))

    def holds(self, number: float) -> bool:
        return bool(self._contains(number))

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        if not self.is_fixed:
            super().require(value, explain)
        # An unconstrained array is often computed from covariates, whose NaNs a mask may yet hide.
        elif self.bounded_below or self.bounded_above or value.ndim == 0:
            checks.require_between(value, self.lower_bound, self.upper_bound, explain, self.closed)  # type: ignore[arg-type]

    def _brackets(self) -> str:
        return f"{'(['[self.has_low]}{_show(self.lower_bound)}, {_show(self.upper_bound)}{')]'[self.has_high]}"

    @property
    def description(self) -> str:
        return _IN_WORDS.get(self.name) or f"in {self._brackets()}"

    def __repr__(self) -> str:
        return self.name or f"interval{self._brackets()}"


_IN_WORDS = {"real": "finite", "extended_real": "a number", "positive": "positive and finite"}


class IntegerInterval(Interval):
    """The whole numbers from one bound to another, both included."""

    is_discrete = True

    def __init__(self, lower_bound: Any, upper_bound: Any, *, name: str = "") -> None:
        has_low, has_high = (
            not (isinstance(bound, float) and math.isinf(bound)) for bound in (lower_bound, upper_bound)
        )
        closed = ("both" if has_high else "low") if has_low else ("high" if has_high else "neither")
        super().__init__(lower_bound, upper_bound, closed, name=name)

    def check(self, value: Any) -> Tensor:
        value = as_float(value)
        return self._contains(value) & (np.floor(value) == value)

    def holds(self, number: float) -> bool:
        return super().holds(number) and number % 1 == 0

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        checks.require(self.check(value), explain)

    @property
    def description(self) -> str:
        return f"a whole number in {self._brackets()}"

    def __repr__(self) -> str:
        return self.name or f"integer_interval{self._brackets()}"


def _all(condition: Any, event_dim: int) -> Any:
    return np.all(condition, axis=tuple(range(-event_dim, 0)))


class IndependentConstraint(Constraint):
    """`base_constraint` on every entry along some more axes, which become part of the event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int, *, name: str = "") -> None:
        if isinstance(base_constraint, IndependentConstraint):
            reinterpreted_batch_ndims += base_constraint.reinterpreted_batch_ndims
            base_constraint = base_constraint.base_constraint
        self.base_constraint: Constraint = base_constraint
        self.reinterpreted_batch_ndims: int = reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete, self.name = base_constraint.is_discrete, name

    def _content(self) -> Any:
        return self.base_constraint, self.reinterpreted_batch_ndims

    def check(self, value: Any) -> Tensor:
        inside = self.base_constraint.check(value)
        return _all(inside, min(self.reinterpreted_batch_ndims, inside.ndim))

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        self.base_constraint.require(value, explain)

    @property
    def description(self) -> str:
        return self.base_constraint.description

    def __repr__(self) -> str:
        return self.name or f"independent({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class Structured(Constraint):
    """A set of vectors or matrices, given by a test."""

    def __init__(
        self,
        name: str,
        event_dim: int,
        words: str,
        test: Callable[[Any], Tensor],
        free_entries: Callable[[Shape], np.ndarray] | None = None,
    ) -> None:
        self.name, self.event_dim, self._words, self._test = name, event_dim, words, test
        self._free_entries = free_entries

    def check(self, value: Any) -> Tensor:
        return self._test(self._shaped(as_float(value)))

    def _shaped(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim or (self.event_dim == 2 and value.shape[-1] != value.shape[-2]):
            raise ValueError(f"Expected {self._words}, but got an array of shape {value.shape}.")
        return value

    @property
    def description(self) -> str:
        return self._words


class LowerCholesky(Structured):
    """Cholesky factors, which as parameters are validated in one instruction."""

    def __init__(self, name: str) -> None:
        super().__init__(name, 2, _FACTOR, _is_lower_cholesky, _lower_triangle)

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        checks.require_lower_cholesky(self._shaped(value), explain)


class Simplex(Structured):
    """Shares, which as parameters are validated in two passes that write nothing but their sums."""

    def __init__(self) -> None:
        super().__init__("simplex", 1, "a vector of non-negative numbers that sum to 1", _is_simplex, _all_but_last)

    def require(self, value: Tensor, explain: checks.Explain) -> None:
        checks.require_between(self._shaped(value), 0.0, math.inf, lambda index: explain(index[:-1]), "low")
        checks.require_between(value.sum(-1), 1 - _slack(value), 1 + _slack(value), explain, "both")


class Circular(Constraint):
    """Angles in radians. It is no `Interval`, since its ends meet and so its bijection is not monotone."""

    name = "circular"
    lower_bound, upper_bound = -math.pi, math.pi

    def check(self, value: Any) -> Tensor:
        return abs(as_float(value)) <= math.pi

    @property
    def description(self) -> str:
        return "an angle from -π to π"


class ZeroSum(Constraint):
    """Arrays that sum to zero along each of their last `event_dim` axes."""

    is_fixed = True

    def __init__(self, event_dim: int) -> None:
        self.event_dim, self._free_entries = event_dim, _all_but_last

    def check(self, value: Any) -> Tensor:
        value, axes = as_float(value), tuple(range(-self.event_dim, 0))
        size = abs(value).sum(axes)
        largest_sum = sum(abs(value.sum(axis, keepdims=True)).max(axes) for axis in axes)
        return (largest_sum <= _slack(value) * size) & (size < math.inf)

    def __repr__(self) -> str:
        return f"zero_sum({self.event_dim})"


class MultinomialCounts(Constraint):
    """Vectors of counts that add up to `upper_bound`."""

    event_dim = 1
    is_discrete = True

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = _as_bound(upper_bound)

    def check(self, value: Any) -> Tensor:
        value = as_float(value)
        return _all(nonnegative_integer.check(value), 1) & (value.sum(-1) == self.upper_bound)

    def __repr__(self) -> str:
        return f"multinomial({_show(self.upper_bound)})"


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """`base_constraint` on every entry along that many more axes."""
    if reinterpreted_batch_ndims == 0:
        return base_constraint
    return IndependentConstraint(base_constraint, reinterpreted_batch_ndims)


def entrywise(constraint: Constraint) -> Constraint:
    """Undo `independent`."""
    return constraint.base_constraint if isinstance(constraint, IndependentConstraint) else constraint


def bounds(constraint: Constraint) -> tuple[Bound, Bound]:
    """The ends of a set of single numbers: infinite, if it does not say."""
    return getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)


def zero_sum(event_dim: int = 1) -> Constraint:
    """Arrays that sum to zero along each of their last `event_dim` axes."""
    return ZeroSum(event_dim)


def interval(lower_bound: Any, upper_bound: Any) -> Interval:
    """The numbers between two bounds, both included. The bounds may depend on other latent variables."""
    return Interval(lower_bound, upper_bound)


def open_interval(lower_bound: Any, upper_bound: Any) -> Interval:
    """The numbers strictly between two bounds."""
    return Interval(lower_bound, upper_bound, "neither")


def greater_than(lower_bound: Any) -> Interval:
    """The finite numbers above a bound."""
    return Interval(lower_bound, math.inf, "neither")


def greater_than_eq(lower_bound: Any) -> Interval:
    """The finite numbers from a bound upwards."""
    return Interval(lower_bound, math.inf, "low")


def less_than(upper_bound: Any) -> Interval:
    """The finite numbers below a bound."""
    return Interval(-math.inf, upper_bound, "neither")


def less_than_eq(upper_bound: Any) -> Interval:
    """The finite numbers up to a bound."""
    return Interval(-math.inf, upper_bound, "high")


def integer_interval(lower_bound: Any, upper_bound: Any) -> IntegerInterval:
    """The whole numbers between two bounds, both included."""
    return IntegerInterval(lower_bound, upper_bound)


def integer_greater_than(lower_bound: Any) -> IntegerInterval:
    """The whole numbers from a bound upwards, itself included, as in NumPyro."""
    return IntegerInterval(lower_bound, math.inf)


def multinomial(upper_bound: Any) -> Constraint:
    """Vectors of counts with the given total."""
    return MultinomialCounts(upper_bound)


def _slack(x: Tensor) -> float:
    """How far an equality may miss: enough for numbers that were once rounded to float32."""
    return 1e-6 if x.dtype == np.float64 else 1e-4


def _all_but_last(shape: Shape) -> np.ndarray:
    """The entries that are last along none of the axes."""
    return np.pad(np.ones([size - 1 for size in shape], bool), (0, 1))


def _lower_triangle(shape: Shape) -> np.ndarray:
    return np.tri(shape[-1], dtype=bool)


def _below_diagonal(shape: Shape) -> np.ndarray:
    return np.tri(shape[-1], k=-1, dtype=bool)


def _is_simplex(x: Any) -> Tensor:
    return _all(x >= 0.0, 1) & (abs(x.sum(-1) - 1.0) <= _slack(x))


def _is_ordered(x: Any) -> Tensor:
    return _all(x[..., 1:] > x[..., :-1], 1) & _all(np.isfinite(x), 1)


@lru_cache(maxsize=8)
def _factor_bounds(size: int, dtype: np.dtype) -> tuple[Tensor, Tensor]:
    """An open interval for each entry: (0, inf) on the diagonal, anything finite below it, and only zero above."""
    below, tiny = np.tri(size, k=-1, dtype=bool), np.finfo(dtype).tiny
    low, high = np.where(below, -np.inf, np.where(below.T, -tiny, 0)), np.where(below.T, tiny, np.inf)
    return wrap(low.astype(dtype)), wrap(high.astype(dtype))


def _is_lower_cholesky(x: Any) -> Tensor:
    low, high = _factor_bounds(x.shape[-1], x.dtype)
    return _all((x > low) & (x < high), 2)


def _is_corr_cholesky(x: Any) -> Tensor:
    return _is_lower_cholesky(x) & _all(abs((x * x).sum(-1) - 1.0) <= 2 * _slack(x), 1)


def is_symmetric(x: Any) -> Tensor:
    """Whether each matrix equals its transpose, to rounding on the scale of its diagonal."""
    spread = np.sqrt(abs(np.diagonal(x, 0, -2, -1)))
    return _all(abs(x - x.mT) <= _slack(x) * spread[..., None] * spread[..., None, :], 2)


def _is_positive_definite(x: Any) -> Tensor:
    finite = np.where(np.isfinite(x), x.detach(), 0.0)
    return is_symmetric(x) & _all(np.linalg.eigvalsh(finite) > 0.0, 1)


def _is_corr_matrix(x: Any) -> Tensor:
    return _is_positive_definite(x) & _all(abs(np.diagonal(x, 0, -2, -1) - 1.0) <= _slack(x), 1)


real = Interval(-math.inf, math.inf, "neither", name="real")
extended_real = Interval(-math.inf, math.inf, "both", name="extended_real")  # for logits, which may be infinite
positive = Interval(0, math.inf, "neither", name="positive")
softplus_positive = Interval(0, math.inf, "neither", name="softplus_positive")
nonnegative = Interval(0, math.inf, "low", name="nonnegative")
unit_interval = Interval(0, 1, "both", name="unit_interval")
circular = Circular()

integer = IntegerInterval(-math.inf, math.inf, name="integer")
boolean = IntegerInterval(0, 1, name="boolean")
nonnegative_integer = IntegerInterval(0, math.inf, name="nonnegative_integer")
positive_integer = IntegerInterval(1, math.inf, name="positive_integer")

real_vector = IndependentConstraint(real, 1, name="real_vector")
real_matrix = IndependentConstraint(real, 2, name="real_matrix")
simplex = Simplex()
ordered_vector = Structured("ordered_vector", 1, "a strictly increasing vector", _is_ordered)
positive_ordered_vector = Structured(
    "positive_ordered_vector", 1, "a positive, strictly increasing vector", lambda x: _is_ordered(x) & _all(x > 0.0, 1)
)

_FACTOR = "a lower triangular matrix with a positive diagonal"
lower_cholesky = LowerCholesky("lower_cholesky")
softplus_lower_cholesky = LowerCholesky("softplus_lower_cholesky")
scaled_unit_lower_cholesky = LowerCholesky("scaled_unit_lower_cholesky")
corr_cholesky = Structured("corr_cholesky", 2, f"{_FACTOR} and rows of unit length", _is_corr_cholesky, _below_diagonal)
positive_definite = Structured(
    "positive_definite", 2, "a symmetric, positive definite matrix", _is_positive_definite, _lower_triangle
)
corr_matrix = Structured("corr_matrix", 2, "a correlation matrix", _is_corr_matrix, _below_diagonal)
