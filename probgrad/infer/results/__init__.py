"""A finished fit: its draws, summary, plots and file."""

from probgrad.infer.results.fit import Fit
from probgrad.infer.results.posterior import Training
from probgrad.infer.results.sites import SiteInfo, describe_sites

__all__ = ["Fit", "SiteInfo", "Training", "describe_sites"]
