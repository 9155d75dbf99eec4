"""A finished fit: its draws, summary, plots and file."""

from probgrad.infer.results.fit import Fit, Training

__all__ = ["Fit", "Training"]
