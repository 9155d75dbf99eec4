"""Bijections, with their log-Jacobians."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use
from probgrad.distributions.transforms.base import IdentityTransform, IndependentTransform, Transform
from probgrad.distributions.transforms.compose import ComposeTransform
from probgrad.distributions.transforms.registry import biject_to
from probgrad.distributions.transforms.scalar import (
    AffineTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
)
from probgrad.distributions.transforms.structured import (
    CholeskyTransform,
    CorrCholeskyTransform,
    CorrMatrixCholeskyTransform,
    LowerCholeskyAffine,
    LowerCholeskyTransform,
    OrderedTransform,
    PositiveOrderedTransform,
    ScaledUnitLowerCholeskyTransform,
    SoftplusLowerCholeskyTransform,
    StickBreakingTransform,
    ZeroSumTransform,
)

if TYPE_CHECKING:
    from probgrad.distributions.transforms.flows import (
        BlockNeuralAutoregressiveTransform,
        InverseAutoregressiveTransform,
        PermuteTransform,
    )
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = [
    "AffineTransform",
    "BlockNeuralAutoregressiveTransform",
    "CholeskyTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CorrMatrixCholeskyTransform",
    "ExpTransform",
    "IdentityTransform",
    "IndependentTransform",
    "InverseAutoregressiveTransform",
    "LowerCholeskyAffine",
    "LowerCholeskyTransform",
    "OrderedTransform",
    "PermuteTransform",
    "PositiveOrderedTransform",
    "PowerTransform",
    "ScaledUnitLowerCholeskyTransform",
    "SigmoidTransform",
    "SoftplusLowerCholeskyTransform",
    "SoftplusTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "ZeroSumTransform",
    "biject_to",
]
