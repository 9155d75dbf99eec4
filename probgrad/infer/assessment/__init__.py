"""Judging models and fitting methods by fitting them many times."""

from probgrad.infer.assessment.calibration import calibrate
from probgrad.infer.assessment.comparison import Comparison, compare
from probgrad.infer.assessment.ranks import Calibration

__all__ = ["Calibration", "Comparison", "calibrate", "compare"]
