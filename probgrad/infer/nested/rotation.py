"""Hamiltonian Monte Carlo for a density that is nearly a standard normal.

The normal's own dynamics are a rotation, which is done exactly. Only the difference from the normal is integrated, by
kicks at the nodes of a quadrature rule. So a trajectory takes a few gradients where leapfrog would take dozens.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from probgrad.autograd.context import using_generator
from probgrad.infer.arrays import Array
from probgrad.ops import random

LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)  # the gradients in a trajectory that tuning may choose
MOST_LOBATTO = 16  # longer trajectories take equal steps, as the rule's widest gap is then what limits them
DIVERGENCE = 1000.0  # of the energy


class State(NamedTuple):
    """Of several chains, with a row for each."""

    x: Array
    values: Array
    gradients: Array

    def where(self, chosen: np.ndarray, other: State) -> State:
        """This state in the `chosen` chains, and `other` in the rest."""
        return State(*(np.where(chosen, mine.T, theirs.T).T for mine, theirs in zip(self, other)))


def trajectory(
    value_and_grad: Callable[[Array], tuple[Array, Array]],
    rng: np.random.Generator,
    start: State,
    length: int,
    tested: bool = True,
) -> tuple[State, dict[str, np.ndarray]]:
    """One transition of each chain, by `length` gradients over about a quarter of a turn, and its statistics.

    Unless `tested`, any valid end is accepted. That is not exact, but lets chains leave a start that is far out.
    """
    duration = rng.uniform(0.9, 1.1) * math.pi / 2
    nodes, weights = (duration * each for each in _quadrature(length))
    x, momenta = start.x, standard_normal(rng, *start.x.shape)
    before = _kinetic(momenta) - start.values
    momenta = momenta + weights[0] * (start.gradients + x)
    for angle, weight in zip(np.diff(nodes), weights[1:]):
        cos, sin = math.cos(angle), math.sin(angle)
        x, earlier = cos * x + sin * momenta, x
        values, gradients = value_and_grad(x)
        momenta = cos * momenta - sin * earlier + weight * (gradients + x)
    after = np.nan_to_num(_kinetic(momenta) - values, nan=math.inf, posinf=math.inf)
    chances = np.exp(np.minimum(before - after, 0.0))
    accepted = rng.random(len(x)) < chances if tested else np.isfinite(after)
    statistics = {
        "accept_prob": chances,
        "diverging": after - before > DIVERGENCE,
        "energy": np.where(accepted, after, before),
        "num_steps": np.full(len(x), length),
    }
    return State(x, values, gradients).where(accepted, start), statistics


def standard_normal(rng: np.random.Generator, *shape: int) -> Array:
    """By our own vectorised kernel, which is several times as fast as NumPy's."""
    with using_generator(rng):
        return random.standard_normal(shape).numpy()


def _kinetic(momenta: Array) -> Array:
    return 0.5 * np.einsum("ij,ij->i", momenta, momenta)


@cache
def _quadrature(length: int) -> tuple[Array, Array]:
    """`length + 1` nodes on [0, 1] that include its ends, and their weights: Gauss-Lobatto's, or the trapezoid's."""
    if length > MOST_LOBATTO:
        return np.linspace(0, 1, length + 1), np.r_[0.5, np.ones(length - 1), 0.5] / length
    legendre = np.polynomial.Legendre.basis(length)
    nodes = np.r_[-1.0, legendre.deriv().roots().real, 1.0]  # their type is complex from NumPy 2.5 on
    nodes = (nodes - nodes[::-1]) / 2  # exactly symmetric, so that a trajectory can be reversed
    return (nodes + 1) / 2, 1 / (length * (length + 1) * legendre(nodes) ** 2)
