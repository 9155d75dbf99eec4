"""Guides that are built from the model."""

from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide
from probgrad.infer.autoguide.composite import AutoGuideList
from probgrad.infer.autoguide.gaussian import (
    AutoDiagonalNormal,
    AutoLowRankMultivariateNormal,
    AutoMultivariateNormal,
    AutoNormal,
)
from probgrad.infer.autoguide.mixture import AutoMixture
from probgrad.infer.autoguide.point import AutoDelta, AutoLaplaceApproximation

__all__ = [
    "AutoContinuous",
    "AutoDelta",
    "AutoDiagonalNormal",
    "AutoGuide",
    "AutoGuideList",
    "AutoLaplaceApproximation",
    "AutoLowRankMultivariateNormal",
    "AutoMixture",
    "AutoMultivariateNormal",
    "AutoNormal",
]
