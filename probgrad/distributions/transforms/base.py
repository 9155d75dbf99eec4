"""What a transform is, and the transforms that wrap one other."""

from __future__ import annotations

from typing import Any

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.equality import EqualByContent
from probgrad.distributions.matrices import sum_rightmost


class Transform(EqualByContent):
    """A differentiable bijection from `domain` onto `codomain`.

    A subclass defines `__call__`, `_inverse` and `log_abs_det_jacobian`. If the first and the last share their work,
    it also defines `call_with_log_jacobian`.
    """

    domain: Any = constraints.real  # each a Constraint, or a property that returns one
    codomain: Any = constraints.real

    def __call__(self, x: Any) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Any) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        """`log |dy/dx|` for each event, where `y` is `self(x)`. It is computed from `x`, as `y` may have saturated."""
        raise NotImplementedError

    def call_with_log_jacobian(self, x: Any) -> tuple[Tensor, Tensor]:
        """`y = self(x)` and `log_abs_det_jacobian(x, y)` together."""
        y = self(x)
        return y, self.log_abs_det_jacobian(x, y)

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return InverseTransform(self)

    @property
    def sign(self) -> Any:
        """For a transform of single numbers, 1.0 where it increases and -1.0 where it decreases."""
        raise NotImplementedError(f"{self!r} does not say whether it increases.")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the output, for an input of this shape."""
        return tuple(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input, for an output of this shape."""
        return tuple(shape)

    def image(self, subset: Constraint) -> Constraint:
        """Where a subset of the domain lands. The whole codomain is the answer when no better one is known."""
        return constraints.independent(self.codomain, max(subset.event_dim - self.domain.event_dim, 0))

    def _entrywise(self) -> Transform | None:
        """The same map as a transform of single numbers, if it treats each entry alone."""
        return self if self.domain.event_dim == self.codomain.event_dim == 0 else None

    def _as_input(self, x: Any) -> Tensor:
        x = as_float(x)
        if x.ndim < self.domain.event_dim:
            raise ValueError(f"{self!r} acts on the last {self.domain.event_dim} axes, but got shape {x.shape}.")
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class InverseTransform(Transform):
    """What `Transform.inv` returns."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.domain, self.codomain = transform, transform.codomain, transform.domain

    def __call__(self, x: Any) -> Tensor:
        return self.transform._inverse(self._as_input(x))

    def _inverse(self, y: Any) -> Tensor:
        return self.transform(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    @property
    def inv(self) -> Transform:
        return self.transform

    @property
    def sign(self) -> Any:
        return self.transform.sign

    def forward_shape(self, shape: Shape) -> Shape:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.transform.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{self.transform!r}.inv"


class IdentityTransform(Transform):
    """y = x."""

    sign = 1.0

    def __call__(self, x: Any) -> Tensor:
        return as_float(x)

    def _inverse(self, y: Any) -> Tensor:
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return broadcast_to(0.0, as_float(x).shape)

    def image(self, subset: Constraint) -> Constraint:
        return subset


class IndependentTransform(Transform):
    """`base_transform` with some more axes counted as part of the event, so that its log-Jacobian sums over them."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int) -> None:
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    def __call__(self, x: Any) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Any) -> Tensor:
        return self.base_transform._inverse(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        x = self._as_input(x)
        return self._total(self.base_transform.log_abs_det_jacobian(x, y), x)

    def call_with_log_jacobian(self, x: Any) -> tuple[Tensor, Tensor]:
        x = self._as_input(x)
        y, terms = self.base_transform.call_with_log_jacobian(x)
        return y, self._total(terms, x)

    def _total(self, terms: Tensor, x: Tensor) -> Tensor:
        return sum_rightmost(terms, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def image(self, subset: Constraint) -> Constraint:
        return self.base_transform.image(subset)

    def _entrywise(self) -> Transform | None:
        return self.base_transform._entrywise()

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform!r}, {self.reinterpreted_batch_ndims})"
