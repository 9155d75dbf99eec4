"""What a fit holds, and what is made from it: its summary, cross-validation, plots and file."""

from probgrad.infer.results.posterior import Training
from probgrad.infer.results.sites import SiteInfo, describe_sites

__all__ = ["SiteInfo", "Training", "describe_sites"]
