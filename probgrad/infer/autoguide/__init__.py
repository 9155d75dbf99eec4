"""Guides that are built from the model."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide
from probgrad.infer.autoguide.gaussian import (
    AutoDiagonalNormal,
    AutoLowRankMultivariateNormal,
    AutoMultivariateNormal,
    AutoNormal,
)

if TYPE_CHECKING:
    from probgrad.infer.autoguide.composite import AutoGuideList
    from probgrad.infer.autoguide.flows import AutoBNAFNormal, AutoIAFNormal
    from probgrad.infer.autoguide.mixture import AutoMixture
    from probgrad.infer.autoguide.point import AutoDelta, AutoLaplaceApproximation
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = [
    "AutoBNAFNormal",
    "AutoContinuous",
    "AutoDelta",
    "AutoDiagonalNormal",
    "AutoGuide",
    "AutoGuideList",
    "AutoIAFNormal",
    "AutoLaplaceApproximation",
    "AutoLowRankMultivariateNormal",
    "AutoMixture",
    "AutoMultivariateNormal",
    "AutoNormal",
]
