"""Gaussian guides in unconstrained space."""

import math
from collections.abc import Mapping

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, MultivariateNormal, Normal, OMTMultivariateNormal, constraints
from probgrad.distributions.pathwise_normals import SelfScoringAVF
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide, entered
from probgrad.infer.initialization import Strategy, init_to_uniform
from probgrad.infer.latents import Latent
from probgrad.model.handlers import Model
from probgrad.model.plate import plate
from probgrad.model.primitives import param, sample
from probgrad.ops.packing import pack


def checked_scale(init_scale: float) -> float:
    if not 0 < init_scale < math.inf:
        raise ValueError(f"init_scale must be positive and finite, not {init_scale}.")
    return float(init_scale)


def checked_estimator(estimator: str, choices: tuple[str, ...]) -> str:
    if estimator not in choices:
        raise ValueError(f"estimator must be one of {', '.join(map(repr, choices))}, not {estimator!r}.")
    return estimator


class AutoNormal(AutoGuide):
    """Independent normals, with parameters `{site}_auto_loc` and `{site}_auto_scale`."""

    def __init__(
        self, model: Model, *, prefix: str = "auto", init_loc_fn: Strategy = init_to_uniform, init_scale: float = 0.1
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.init_scale = checked_scale(init_scale)

    def _parameters(self, latent: Latent, event_dim: int | None = None) -> tuple[Tensor, Tensor]:
        def start() -> np.ndarray:
            full = latent.start
            for frame in latent.plates:  # the first run saw one minibatch, which is repeated to cover all the rows
                if frame.size != frame.full_size:
                    full = np.take(full, np.arange(frame.full_size) % frame.size, frame.dim - (event_dim or 0))
            return full

        name = f"{latent.name}_{self.prefix}"
        loc = param(f"{name}_loc", start, event_dim=event_dim)
        scale = param(
            f"{name}_scale", lambda: np.full_like(start(), self.init_scale), constraints.softplus_positive, event_dim
        )
        return loc, scale

    def _draw(self, plates: Mapping[str, plate]) -> dict[str, Tensor]:
        draws = {}
        # One draw for all the global latents keeps a step's length independent of the number of sites.
        if shared := [latent for latent in self.latents if not latent.is_subsampled]:
            locs, scales = zip(*map(self._parameters, shared))
            draws = self._draw_jointly(Normal(pack(locs), pack(scales), validate_args=False).to_event(1), shared)
        for latent in self.latents:
            if latent.is_subsampled:
                event_dim = latent.start.ndim - latent.batch_dim
                with entered(plates, latent.plates):
                    posterior = Normal(*self._parameters(latent, event_dim), validate_args=False).to_event(event_dim)
                    draws[latent.name] = sample(
                        f"_{latent.name}_{self.prefix}", posterior, infer={"is_auxiliary": True}
                    )
        return draws


class AutoMultivariateNormal(AutoContinuous):
    """One normal with a full covariance, with parameters `auto_loc` and `auto_scale_tril`.

    `estimator` is "plain" reparameterisation, "omt" or "avf". The last two trade time for less variance in the gradient
    of the covariance, as docs/estimators.md explains. "avf" adds the parameter `auto_control_var`, which tunes itself.
    """

    def __init__(
        self,
        model: Model,
        *,
        estimator: str = "plain",
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        init_scale: float = 0.1,
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.estimator = checked_estimator(estimator, ("plain", "omt", "avf"))
        self.init_scale = checked_scale(init_scale)

    def _posterior(self) -> Distribution:
        loc = param(f"{self.prefix}_loc", self._start)
        scale_tril = param(
            f"{self.prefix}_scale_tril",
            lambda: np.eye(len(self._start), dtype=self._start.dtype) * self.init_scale,
            constraints.scaled_unit_lower_cholesky,
        )
        if self.estimator == "omt":
            return OMTMultivariateNormal(loc, scale_tril, validate_args=False)
        if self.estimator == "avf":
            control = param(f"{self.prefix}_control_var", lambda: np.full((2, 1, len(self._start)), 0.1, loc.dtype))
            return SelfScoringAVF(loc, scale_tril, control, validate_args=False)
        return MultivariateNormal(loc, scale_tril=scale_tril, validate_args=False)
