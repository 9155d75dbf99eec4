"""Guides that optimise a single point."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from probgrad.autograd.context import recording, setting, using_generator
from probgrad.autograd.jacobians import hessian
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Delta, Distribution, MultivariateNormal, constraints
from probgrad.distributions.transforms import IdentityTransform
from probgrad.infer.autoguide.base import AutoGuide, CreatePlates, Marginals, Plates, entered, split
from probgrad.infer.autoguide.gaussian import AutoJointNormal
from probgrad.infer.joint.initialization import Strategy, init_to_median
from probgrad.infer.joint.latents import Latent, constrain
from probgrad.infer.prediction.runs import PREPARED
from probgrad.inputs import Arguments
from probgrad.model.density import total
from probgrad.model.enumeration import Enumeration
from probgrad.model.handlers import Model, block, trace
from probgrad.model.plate import all_rows
from probgrad.model.primitives import param
from probgrad.model.site import warn


class AutoDelta(AutoGuide):
    """The posterior's mode in the latents' own supports (MAP), as parameters `{site}_auto_loc`.

    Where a support depends on other latents or on data, the parameter is unconstrained, and `median` gives the value.
    """

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_median,
        create_plates: CreatePlates = None,
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn, create_plates=create_plates)

    def _find_latents(self, args: Sequence[Any], kwargs: Mapping[str, Any], whole: Model) -> list[Latent]:
        def as_point(latent: Latent) -> Latent:
            if latent.transform is None:
                return latent._replace(is_point=True, support=constraints.real)
            start = latent.transform(latent.start).numpy()
            return latent._replace(is_point=True, start=start, transform=IdentityTransform())

        return [as_point(latent) for latent in super()._find_latents(args, kwargs, whole)]

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        points = {}
        for latent in self.latents:
            with entered(plates, latent.plates):
                name = f"{latent.name}_{self.prefix}_loc"
                points[latent.name] = param(name, latent.start, latent.support, len(latent.shape) - latent.batch_dim)
        return points

    def _marginals(self) -> Marginals:
        return {name: (point, 0.0) for name, point in self._draw({}).items()}


class AutoLaplaceApproximation(AutoJointNormal):
    """A normal around the mode in unconstrained space, `auto_loc`, with the curvature there as its precision.

    SVI finds the mode alone, and calling the guide gives that point. The normal is behind `Predictive`,
    `sample_posterior`, `quantiles` and `get_posterior`.
    """

    _normal: Distribution | None = None
    _is_streamed = False  # its steps were not all taken on the same data

    def _train_on(self, arguments: Arguments, is_new_fit: bool, is_training: bool = True) -> None:
        super()._train_on(arguments, is_new_fit, is_training)
        self._is_streamed = not is_new_fit and (self._is_streamed or arguments.glimpse() not in self._fitted_to)

    def _warn_of_other_data(self, energy: Callable[[Tensor], Tensor], mode: Tensor) -> None:
        def height(energy: Callable[[Tensor], Tensor]) -> float:
            with using_generator(0):
                return float(energy(mode))

        is_last = math.isclose(height(energy), height(self._energy(*self._resolve())), rel_tol=1e-6)
        if is_last and self._is_streamed:
            warn(
                "AutoLaplaceApproximation takes its curvature from the last step's data alone, though earlier steps "
                "had others. Pass all the data to sample_posterior, or to every step."
            )
        elif not (is_last or self._is_streamed):
            warn(
                "AutoLaplaceApproximation takes its curvature from these arguments, which are not those that it was "
                "last trained on. For new data, use Predictive."
            )

    def _posterior(self) -> Distribution:
        if self._normal is not None:
            return self._normal
        if (prepared := PREPARED.get()) is None:
            return Delta(param(f"{self.prefix}_loc", self._start), event_dim=1)
        if self not in prepared:  # the curvature is that of the training data, whatever is being predicted
            with recording(None), block(expose_types=("param",)), using_generator(0):
                prepared[self] = self._fitted(*self._resolve())._posterior()
        return prepared[self]

    def _energy(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[Tensor], Tensor]:
        """The negative log density of a flat point, on all the rows of these arguments."""
        with setting(PREPARED, None):
            model = all_rows(self.model)
            enumeration = Enumeration(model, args, kwargs, self(*args, **kwargs))
        known = {latent.name for latent in self.latents}.union(enumeration.variables)

        def energy(point: Tensor) -> Tensor:
            with trace() as sites, enumeration, constrain(split(point, self.latents), self.latents) as mapped:
                model(*args, **kwargs)
            if missing := [name for name, site in sites.items() if site.is_latent and name not in known]:
                raise ValueError(f"The curvature needs the data that the guide was fitted to, but {missing} is latent.")
            return -total([enumeration.log_density(sites), *mapped.log_jacobians.values()])

        return energy

    def _fitted(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Self:
        with setting(PREPARED, None):
            mode = self._posterior().mean
        energy = self._energy(args, kwargs)
        precision = hessian(energy)(mode).numpy()
        if self._fitted_to:
            self._warn_of_other_data(energy, mode)
        precision = 0.5 * (precision + precision.T)
        if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] <= 0:
            raise ValueError(
                "AutoLaplaceApproximation: the log density does not curve downwards in every direction at the fitted "
                "point, so that is not a mode. Run more steps, or use AutoMultivariateNormal."
            )
        fitted = copy.copy(self)
        fitted._normal = MultivariateNormal(mode, precision_matrix=precision)
        return fitted
