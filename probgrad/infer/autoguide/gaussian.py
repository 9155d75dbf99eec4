"""Gaussian guides in unconstrained space."""

import math

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import (
    Distribution,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    OMTMultivariateNormal,
    SelfScoringAVF,
    constraints,
)
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide, CreatePlates, Marginals, Plates, entered, split
from probgrad.infer.joint.initialization import Strategy, init_to_uniform
from probgrad.infer.joint.latents import Latent, is_identity
from probgrad.infer.svi.pairing import SITE_BY_SITE
from probgrad.model.handlers import Model
from probgrad.model.primitives import param, sample
from probgrad.ops.elementary import sqrt
from probgrad.ops.packing import pack


def checked_scale(init_scale: float) -> float:
    if not 0 < init_scale < math.inf:
        raise ValueError(f"init_scale must be positive and finite, not {init_scale}.")
    return float(init_scale)


def checked_estimator(estimator: str, choices: tuple[str, ...]) -> str:
    if estimator not in choices:
        raise ValueError(f"estimator must be one of {', '.join(map(repr, choices))}, not {estimator!r}.")
    return estimator


def _scale_param(name: str, start: np.ndarray, init_scale: float, event_dim: int | None = None) -> Tensor:
    return param(name, lambda: np.full_like(start, init_scale), constraints.softplus_positive, event_dim)


class AutoNormal(AutoGuide):
    """Independent normals, with parameters `{site}_auto_loc` and `{site}_auto_scale`."""

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        init_scale: float = 0.1,
        create_plates: CreatePlates = None,
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn, create_plates=create_plates)
        self.init_scale = checked_scale(init_scale)

    def _parameters(self, latent: Latent, event_dim: int | None = None) -> tuple[Tensor, Tensor]:
        name = f"{latent.name}_{self.prefix}"
        loc = param(f"{name}_loc", latent.start, event_dim=event_dim)
        return loc, _scale_param(f"{name}_scale", latent.start, self.init_scale, event_dim)

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        draws, site_by_site = {}, SITE_BY_SITE.get()
        # One draw for all the global latents keeps a step's length independent of the number of sites.
        shared = [each for each in self.latents if not (site_by_site or any(p.name in plates for p in each.plates))]
        if shared:
            locs, scales = zip(*map(self._parameters, shared))
            joint = Normal(pack(locs), pack(scales), validate_args=False).to_event(1)
            draws = split(sample(f"_{shared[0].name}_{self.prefix}", joint, infer={"is_auxiliary": True}), shared)
        for latent in self.latents:
            if latent.name not in draws:
                event_dim = latent.start.ndim - latent.batch_dim
                is_value = site_by_site and is_identity(latent.transform)
                infer = {"is_auxiliary": True, "stands_for": latent.name} if is_value else {"is_auxiliary": True}
                with entered(plates, latent.plates):
                    own = Normal(*self._parameters(latent, event_dim), validate_args=False).to_event(event_dim)
                    draws[latent.name] = sample(f"_{latent.name}_{self.prefix}", own, infer=infer)
        return draws

    def _marginals(self) -> Marginals:
        return {latent.name: self._parameters(latent) for latent in self.latents}


class AutoJointNormal(AutoContinuous):
    """A joint guide whose `_posterior` is normal, so that its quantiles have a closed form."""

    def _marginals(self) -> Marginals:
        posterior = self._posterior()
        locs, scales = split(posterior.mean, self.latents), split(sqrt(posterior.variance), self.latents)
        return {name: (locs[name], scales[name]) for name in locs}


class AutoDiagonalNormal(AutoJointNormal):
    """Independent normals over one flat vector, with parameters `auto_loc` and `auto_scale`."""

    def __init__(
        self, model: Model, *, prefix: str = "auto", init_loc_fn: Strategy = init_to_uniform, init_scale: float = 0.1
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.init_scale = checked_scale(init_scale)

    def _posterior(self) -> Distribution:
        loc = param(f"{self.prefix}_loc", self._start)
        scale = _scale_param(f"{self.prefix}_scale", self._start, self.init_scale)
        return Normal(loc, scale, validate_args=False).to_event(1)


class AutoLowRankMultivariateNormal(AutoJointNormal):
    """One normal whose covariance is diagonal plus `rank` factors: by default, the root of the number of latents.

    With parameters `auto_loc`, `auto_scale` and `auto_cov_factor`, it is diag(scale) (I + F F') diag(scale).
    """

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        init_scale: float = 0.1,
        rank: int | None = None,
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.init_scale = checked_scale(init_scale)
        self.rank = None if rank is None else as_count(f"{type(self).__name__}: rank", rank)

    def _posterior(self) -> Distribution:
        shape = len(self._start), self.rank or round(math.sqrt(len(self._start)))
        loc = param(f"{self.prefix}_loc", self._start)
        factor = param(f"{self.prefix}_cov_factor", lambda: np.zeros(shape, self._start.dtype))
        scale = _scale_param(f"{self.prefix}_scale", self._start, self.init_scale)
        return LowRankMultivariateNormal(loc, factor * scale[:, None], scale * scale, validate_args=False)


class AutoMultivariateNormal(AutoJointNormal):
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
