"""Guides that are built from the model."""

from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide
from probgrad.infer.autoguide.composite import AutoGuideList
from probgrad.infer.autoguide.flows import AutoBNAFNormal, AutoIAFNormal
from probgrad.infer.autoguide.gaussian import (
    AutoDiagonalNormal,
    AutoLowRankMultivariateNormal,
    AutoMultivariateNormal,
    AutoNormal,
)
from probgrad.infer.autoguide.mixture import AutoMixture
from probgrad.infer.autoguide.point import AutoDelta, AutoLaplaceApproximation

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
