"""Recentring all of a model's effects at once, for when the data cannot tell them apart.

Many rows pin down the sum of an intercept and a group's effect, and neither alone. The effect then has a funnel with
its scale although its data are strong, and no map of one entry at a time removes that. This is the map of
`conditionals.py` with a matrix for the precision. It costs a Cholesky factorisation in each gradient.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.autograd.transforms import grad
from probgrad.infer.arrays import Array
from probgrad.infer.joint.latents import is_identity
from probgrad.infer.joint.recentred import Recentred, Run
from probgrad.linalg import solve_triangular
from probgrad.ops.packing import pack, unpack

CUBES_PER_COST = 4.0  # the most effects, cubed, for each unit of a density's cost: the map then about doubles it
CURVATURE_DRAWS = 3  # at which the precision is measured
STEP = 1e-5  # of a finite difference, in standard deviations
RIDGE = 1e-9  # relative to the diagonal, so that rounding cannot make the factorisation fail at any scale


class Confounded:
    """`Recentred`, with the precision and slope of all the *effects* as its settings.

    The effects are the scaled sites, and the `fixed` ones: those on the real line that set no other site's location or
    scale. A point's effects are mapped to *deviations*, which are the coordinates of the non-centred form.
    """

    def __init__(self, separate: Recentred, fixed: dict[str, Shape]) -> None:
        self.separate, self.joint, self.fixed = separate, separate.joint, fixed
        self.shapes = {site.name: site.shape for site in separate.sites} | fixed
        self.is_scaled = np.concatenate([np.full(math.prod(s), name not in fixed) for name, s in self.shapes.items()])
        self.columns = self._effects(Tensor(np.arange(self.joint.dim))).numpy()
        self.first_settings = [np.diag(1.0 - self.is_scaled), np.zeros(len(self.columns))]

    @classmethod
    def of(cls, separate: Recentred, cost: float) -> Confounded | None:
        """None unless each site's prior is known before the model runs, and the map is cheap beside this `cost`."""
        scaled, needed = {site.name for site in separate.sites}, set[str]()
        for site in separate.sites:
            if site.loc is None or site.scale is None:
                return None
            needed.update(*(each.leaves for each in (site.loc, site.scale, site.multiplier) if each))
        others = (latent for latent in separate.joint.latents if latent.name not in scaled | needed)
        model = cls(separate, {latent.name: latent.shape for latent in others if is_identity(latent.transform)})
        return model if needed.isdisjoint(scaled) and len(model.columns) ** 3 <= CUBES_PER_COST * cost else None

    def fitted_settings(self, run: Run, draws: Array) -> list[Array] | None:
        """The mean curvature of the rest of the model at a few of the `draws`, and the slope that suits them all."""
        points = run(self.deviations, draws.reshape(-1, draws.shape[2]))[0]
        values, pulls, widths = found = np.array(run(self.values_pulls_and_widths, points))
        valid = np.flatnonzero(np.isfinite(found).all(axis=(0, 2)))
        if len(valid) < CURVATURE_DRAWS:
            return None
        spreads, curvatures = values[valid].std(axis=0), []
        for row in valid[-CURVATURE_DRAWS:]:
            moved = np.tile(points[row], (len(spreads), 1))
            moved[:, self.columns] += np.diag(STEP * spreads / widths[row])
            curvatures.append((pulls[row] - run(self.values_pulls_and_widths, moved)[1]) * spreads / STEP)
        curvature = np.mean(curvatures, axis=0)  # in units of the spreads
        if not (np.isfinite(curvature).all() and spreads.all()):
            return None
        heights, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        curvature = (axes * heights.clip(min=0.0)) @ axes.T
        precision = (curvature + np.diag(RIDGE * (1 + curvature.diagonal()))) / spreads / spreads[:, None]
        return [precision, pulls[valid].mean(axis=0) + precision @ values[valid].mean(axis=0)]

    def log_density(self, point: Tensor, *settings: Tensor) -> Tensor:
        deviations, root = self._mapped(point, *settings)
        return self.separate.log_density(deviations, *self._non_centred) - np.log(np.diagonal(root)).sum()

    def own_coordinates(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        return self.separate.own_coordinates(self._mapped(point, *settings)[0], *self._non_centred)

    def scores(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        """The inverse of `own_coordinates`."""
        (deviations,), (root, shift) = self.deviations(point), self._root_and_shift(point, *settings)
        return [self._with_effects(point, root.T @ self._effects(deviations) - shift)]

    def deviations(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        """The non-centred coordinates of a point in the model's own."""
        return self.separate.scores(point, *self._non_centred)

    def values_pulls_and_widths(self, deviations: Tensor, *settings: Tensor) -> list[Tensor]:
        """As `Recentred.values_and_pulls`, for all the effects, and how far a unit of its deviation moves each."""
        values, pulls = self.separate.values_and_pulls(deviations, *self._non_centred)
        gradient = grad(self.separate.log_density)(deviations, *self._non_centred)
        fixed = np.s_[values.size :]
        return [
            pack([values, self._effects(deviations)[fixed]]),
            pack([pulls, self._effects(gradient)[fixed]]),
            self._centres_and_widths(deviations)[1],
        ]

    @property
    def _non_centred(self) -> list[Tensor]:
        return list(map(as_tensor, self.separate.first_settings))

    def _mapped(self, point: Tensor, *settings: Tensor) -> tuple[Tensor, Any]:
        root, shift = self._root_and_shift(point, *settings)
        deviations = solve_triangular(root, shift + self._effects(point), lower=True, trans=1)
        return self._with_effects(point, deviations), root

    def _root_and_shift(self, point: Tensor, precision: Tensor, slope: Tensor) -> tuple[Any, Tensor]:
        """For the deviations d, given the other latents: the factor R of their precision, and the mean of `Rᵀ d`."""
        centres, widths = self._centres_and_widths(point)
        root = np.linalg.cholesky(widths[:, None] * precision * widths + np.diag(1.0 * self.is_scaled))
        return root, solve_triangular(root, widths * (slope - precision @ centres), lower=True)

    def _centres_and_widths(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """Each effect, as the rest of the model sees it, is its centre plus its width times its deviation."""
        parts, factors, pairs = self.joint.split(point), self.separate.multipliers(point), []
        for site in self.separate.sites:
            assert site.loc is not None and site.scale is not None
            pairs.append([factors[site.name] * each.at(parts) for each in (site.loc, site.scale)])
        pairs += [[as_tensor(0.0), as_tensor(1.0)]] * len(self.fixed)
        centres, widths = (pack(list(map(broadcast_to, each, self.shapes.values()))) for each in zip(*pairs))
        return centres, widths

    def _effects(self, point: Tensor) -> Tensor:
        parts = self.joint.split(point)
        return pack([parts[name] for name in self.shapes])

    def _with_effects(self, point: Tensor, effects: Tensor) -> Tensor:
        replaced = dict(zip(self.shapes, unpack(effects, list(self.shapes.values()))))
        return pack(list((self.joint.split(point) | replaced).values()))
