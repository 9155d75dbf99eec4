"""Guides that are built from the model."""

from probgrad.infer.autoguide.gaussian import AutoMultivariateNormal, AutoNormal

__all__ = ["AutoMultivariateNormal", "AutoNormal"]
