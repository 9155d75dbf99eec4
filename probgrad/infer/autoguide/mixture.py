"""A guide for posteriors with several modes."""

import math

import numpy as np

from probgrad.autograd.context import current_generator
from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, MixtureOfDiagNormals, constraints
from probgrad.infer.autoguide.base import AutoContinuous, Plates, split
from probgrad.infer.autoguide.gaussian import checked_estimator, checked_scale
from probgrad.infer.joint.initialization import Strategy, init_to_feasible
from probgrad.model.handlers import Model
from probgrad.model.primitives import param, sample


class AutoMixture(AutoContinuous):
    """A mixture of diagonal normals, with parameters `auto_locs`, `auto_scales` and `auto_logits`, a row or entry each.

    The components start apart: in opposite pairs along random perpendicular axes, up to `init_spread` from the point
    that `init_loc_fn` gives in each unconstrained coordinate. Each then settles on a mode near its start.
    Fit with `Adam(step_size, b2=0.9)`: under a longer memory, one that arrives late loses its weight and stalls.

    With `estimator="sum"` a step runs the model once for each component, which is safe however far apart they are.
    `"pathwise"` runs it once in all, but learns the weights only while the components overlap.
    """

    def __init__(
        self,
        model: Model,
        num_components: int = 4,
        *,
        estimator: str = "sum",
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_feasible,
        init_scale: float = 0.1,
        init_spread: float = 2.0,
    ) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.num_components = as_count("AutoMixture: num_components", num_components)
        self.estimator = checked_estimator(estimator, ("sum", "pathwise"))
        self.init_scale = checked_scale(init_scale)
        if not 0 < init_spread < math.inf:
            raise ValueError(f"init_spread must be positive and finite, not {init_spread}.")
        self.init_spread = float(init_spread)

    def _starts(self) -> np.ndarray:
        """Opposite pairs, and any odd one in the middle. Independent draws would often all fall on one side."""
        size, pairs = len(self._start), self.num_components // 2
        axes = np.linalg.qr(current_generator().standard_normal((size, min(pairs, size)))).Q.T
        directions = np.clip(axes * size**0.5, -1, 1)[np.arange(pairs) % size]
        lap = np.arange(pairs) // size  # with more pairs than axes, each lap is nearer the middle
        offsets = self.init_spread * directions * (1 - lap / (1 + lap.max(initial=0)))[:, None]
        offsets = np.concatenate([offsets, -offsets, np.zeros((self.num_components % 2, size))])
        return self._start + offsets.astype(self._start.dtype)

    def _posterior(self) -> Distribution:
        shape, dtype = (self.num_components, len(self._start)), self._start.dtype
        locs = param(f"{self.prefix}_locs", self._starts)
        scales = param(
            f"{self.prefix}_scales", lambda: np.full(shape, self.init_scale, dtype), constraints.softplus_positive
        )
        logits = param(f"{self.prefix}_logits", lambda: np.zeros(shape[0], dtype))
        return MixtureOfDiagNormals(locs, scales, logits, validate_args=False)

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        infer = {"is_auxiliary": True, "sum_components": self.estimator == "sum"}
        return split(sample(f"_{self.prefix}_latent", self._posterior(), infer=infer), self.latents)
