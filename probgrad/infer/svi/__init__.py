"""Stochastic variational inference: the objectives, their gradient estimators, and the loop that optimises them."""

from probgrad.infer.svi.training import SVI

__all__ = ["SVI"]
