"""Estimates of a normalising constant, from the ratios of an unnormalised density to a proposal's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array


class Evidence(NamedTuple):
    """An estimate of the log of the posterior's normalising constant, and its standard error."""

    log: float
    se: float

    @classmethod
    def of(cls, log_ratios: Array) -> Evidence:
        """From the importance ratios of independent draws."""
        largest = log_ratios.max()
        ratios = np.exp(log_ratios - largest)
        mean = ratios.mean()
        return cls(float(largest + np.log(mean)), float(ratios.std() / mean / math.sqrt(len(ratios))))

    @classmethod
    def bridged(cls, of_proposal: Array, of_posterior: Array, worth: float | Array = 1.0) -> Evidence:
        """From the ratios at draws of both the proposal and the posterior, by Bennett's (1976) acceptance ratio.

        Unlike `of`, it counts the mass that the proposal never reaches, such as the neck of a funnel. `worth` is how
        many independent draws each one of the posterior stands for.
        """
        weights = np.r_[np.ones(len(of_proposal)), np.broadcast_to(worth, of_posterior.shape)]
        count = float(weights[len(of_proposal) :].sum())
        if not count > 0:
            return cls(math.nan, math.inf)
        logs = np.r_[of_proposal, of_posterior] + math.log(count / len(of_proposal))
        low, high = logs[np.isfinite(logs)].min() - 20, logs[np.isfinite(logs)].max() + 20
        for _ in range(60):
            value = (low + high) / 2
            chances = (1 + np.tanh((logs - value) / 2)) / 2  # that each draw is one of the posterior's
            low, high = (value, high) if weights @ chances > count else (low, value)
        overlap = max(float(weights @ (chances * (1 - chances))), 1e-300)
        return cls(float(value), math.sqrt(max(1 / overlap - 1 / len(of_proposal) - 1 / count, 0)))
