"""Judging models and fitting methods by fitting them many times."""

from probgrad.infer.assessment.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
