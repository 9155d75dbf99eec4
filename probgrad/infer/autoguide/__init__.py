"""Guides that are built from the model."""

from probgrad.infer.autoguide.gaussian import AutoMultivariateNormal, AutoNormal
from probgrad.infer.autoguide.mixture import AutoMixture

__all__ = ["AutoMixture", "AutoMultivariateNormal", "AutoNormal"]
