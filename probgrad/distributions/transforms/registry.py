"""Which bijection maps the real numbers onto each constraint."""

from collections.abc import Callable
from typing import Any

from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint, IndependentConstraint, Interval
from probgrad.distributions.transforms import scalar, structured
from probgrad.distributions.transforms.base import IdentityTransform, IndependentTransform, Transform
from probgrad.distributions.transforms.compose import ComposeTransform, Image

Factory = Callable[[Any], Transform]


def _key(constraint: Any) -> Any:
    """A constant such as `positive` keeps its bijection to itself, even from an equal set that is spelled out."""
    return (constraint.name, constraint) if isinstance(constraint, Constraint) else constraint


class BijectionRegistry:
    """`biject_to(constraint)` is a transform from unconstrained numbers onto `constraint`.

    Add one with the decorator `@biject_to.register(constraint)`, on a function from the constraint to its transform.
    The argument is one constraint, or a class of them.
    """

    def __init__(self) -> None:
        self._factories: dict[Any, Factory] = {}

    def register(self, constraint: Constraint | type) -> Callable[[Factory], Factory]:
        def add(factory: Factory) -> Factory:
            self._factories[_key(constraint)] = factory
            return factory

        return add

    def __call__(self, constraint: Constraint) -> Transform:
        factory = self._factories.get(_key(constraint))
        if factory is not None:
            return factory(constraint)
        if not isinstance(constraint, Constraint):
            raise TypeError(f"biject_to takes a constraint, such as constraints.positive, not {constraint!r}.")
        if constraint.is_discrete:
            raise NotImplementedError(f"No bijection maps real numbers onto {constraint!r}, which is discrete.")
        for kind in type(constraint).__mro__:
            if kind in self._factories:
                return self._factories[kind](constraint)
        raise NotImplementedError(f"No bijection onto {constraint!r} is known. Add one with biject_to.register.")


biject_to = BijectionRegistry()


@biject_to.register(Interval)
def _onto_interval(interval: Interval) -> Transform:
    if interval.is_fixed and not interval.lower_bound < interval.upper_bound:
        raise ValueError(f"Nothing maps onto {interval!r}: its lower bound must be less than its upper bound.")
    if interval.open_ended:
        return scalar.OpenEndedTransform(interval)
    if interval.bounded_below and interval.bounded_above:
        return scalar.IntervalTransform(interval)
    if interval.bounded_below or interval.bounded_above:
        return scalar.HalfLineTransform(interval)
    return IdentityTransform()


@biject_to.register(IndependentConstraint)
def _onto_each(constraint: IndependentConstraint) -> Transform:
    return IndependentTransform(biject_to(constraint.base_constraint), constraint.reinterpreted_batch_ndims)


@biject_to.register(constraints.ZeroSum)
def _onto_zero_sums(constraint: Constraint) -> Transform:
    return structured.ZeroSumTransform(constraint.event_dim)


@biject_to.register(Image)
def _onto_image(image: Image) -> Transform:
    return ComposeTransform([biject_to(image.subset), image.transform])


_FIXED: dict[Constraint, Transform] = {
    constraints.real: IdentityTransform(),
    constraints.positive: scalar.ExpTransform(),
    constraints.nonnegative: scalar.ExpTransform(),
    constraints.softplus_positive: scalar.SoftplusTransform(),
    constraints.unit_interval: scalar.SigmoidTransform(),
    constraints.circular: structured.AngleTransform(),
    constraints.simplex: structured.StickBreakingTransform(),
    constraints.ordered_vector: structured.OrderedTransform(),
    constraints.positive_ordered_vector: structured.PositiveOrderedTransform(),
    constraints.lower_cholesky: structured.LowerCholeskyTransform(),
    constraints.softplus_lower_cholesky: structured.SoftplusLowerCholeskyTransform(),
    constraints.scaled_unit_lower_cholesky: structured.ScaledUnitLowerCholeskyTransform(),
    constraints.corr_cholesky: structured.CorrCholeskyTransform(),
    constraints.positive_definite: ComposeTransform(
        [structured.LowerCholeskyTransform(), structured.CholeskyTransform().inv]
    ),
    constraints.corr_matrix: ComposeTransform(
        [structured.CorrCholeskyTransform(), structured.CorrMatrixCholeskyTransform().inv]
    ),
}
for _constraint, _transform in _FIXED.items():
    biject_to.register(_constraint)(lambda constraint, transform=_transform: transform)  # type: ignore[misc]
