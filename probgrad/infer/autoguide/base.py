"""What automatic guides share: finding the model's latents, and mapping unconstrained draws onto them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Delta, Distribution
from probgrad.infer.initialization import Strategy, init_to_uniform
from probgrad.infer.latents import Latent, constrain, find_latents
from probgrad.model.handlers import Model, block
from probgrad.model.plate import plate
from probgrad.model.primitives import sample
from probgrad.model.site import PlateFrame
from probgrad.ops.packing import unpack
from probgrad.replay.arguments import wrap_arguments


class AutoGuide:
    """A guide over the continuous latents of `model`. A subclass defines `_draw`.

    It learns the model's sites and shapes on its first call, and holds nothing else: its parameters belong to the SVI.
    """

    def __init__(self, model: Model, *, prefix: str = "auto", init_loc_fn: Strategy = init_to_uniform) -> None:
        if not callable(model):
            raise TypeError(f"{type(self).__name__} needs the model function, not {type(model).__name__}.")
        self.model, self.prefix, self.init_loc_fn = model, prefix, init_loc_fn
        self.latents: list[Latent] = []

    def _draw(self, plates: Mapping[str, plate]) -> dict[str, Tensor]:
        """Declare the parameters, and draw every latent in unconstrained space at auxiliary sites."""
        raise NotImplementedError

    def _setup(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.latents, _ = find_latents(self.model, args, kwargs, self.init_loc_fn)
        if not self.latents:
            raise ValueError(f"{type(self).__name__} found no continuous latent site in the model to approximate.")

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if not self.latents:
            self._setup(*wrap_arguments(args, kwargs))
        frames = {
            frame.name: frame for latent in self.latents for frame in latent.plates if frame.size != frame.full_size
        }
        plates = {name: plate(name, frame.full_size, frame.size, frame.dim) for name, frame in frames.items()}
        mapped = self._constrain(self._draw(plates), args, kwargs)
        for latent in self.latents:
            value, log_jacobian = mapped.values[latent.name], mapped.log_jacobians.get(latent.name)
            with entered(plates, latent.plates):
                sample(latent.name, Delta(value, 0.0 if log_jacobian is None else -log_jacobian, latent.event_dim))
        return mapped.values

    def _constrain(
        self, unconstrained: Mapping[str, Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> constrain:
        mapped = constrain(unconstrained)
        if all(latent.transform is not None for latent in self.latents):
            for latent in self.latents:
                mapped.add(latent.name, latent.transform)  # type: ignore[arg-type]
        else:  # some support depends on other latents or on the data, and only the model knows how
            with block(expose_types=("param", "plate")), mapped:
                self.model(*args, **kwargs)
        return mapped

    def _draw_jointly(self, posterior: Distribution, latents: Sequence[Latent]) -> dict[str, Tensor]:
        """One draw of a flat vector, cut into these latents."""
        flat = sample(f"_{self.prefix}_latent", posterior, infer={"is_auxiliary": True})
        return split(flat, latents)


def split(flat: Tensor, latents: Sequence[Latent]) -> dict[str, Tensor]:
    parts = unpack(flat, [latent.shape for latent in latents])
    return {
        latent.name: part if part.dtype == latent.start.dtype else part.astype(latent.start.dtype)
        for latent, part in zip(latents, parts)
    }


def entered(plates: Mapping[str, plate], frames: Sequence[PlateFrame]) -> ExitStack:
    """Those of the subsampled `plates` that enclose a site."""
    stack = ExitStack()
    for frame in frames if plates else ():
        if frame.name in plates:
            stack.enter_context(plates[frame.name])
    return stack


class AutoContinuous(AutoGuide):
    """A guide with one joint distribution over all the latents, as a flat vector. A subclass defines `_posterior`."""

    def _posterior(self) -> Distribution:
        """Declare the parameters, and return the distribution of the flat vector."""
        raise NotImplementedError

    def _setup(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super()._setup(args, kwargs)
        if local := [latent.name for latent in self.latents if latent.is_subsampled]:
            self.latents = []
            raise ValueError(
                f"{type(self).__name__} draws all latents at once, so it cannot handle {local} in a subsampled plate. "
                "Use AutoNormal for those sites."
            )
        self._start = np.concatenate([latent.start for latent in self.latents], None)

    def _draw(self, plates: Mapping[str, plate]) -> dict[str, Tensor]:
        return self._draw_jointly(self._posterior(), self.latents)
