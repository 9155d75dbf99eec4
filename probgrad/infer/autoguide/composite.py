"""A guide made of other guides."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from probgrad.autograd.tensor import Tensor
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide, CreatePlates, Marginals, Params, Plates
from probgrad.infer.autoguide.point import AutoLaplaceApproximation
from probgrad.infer.joint.latents import Latent, find_latents
from probgrad.infer.svi.pairing import run_guide
from probgrad.inputs import Arguments
from probgrad.model.handlers import Model
from probgrad.model.provenance import provenance_of


class AutoGuideList(AutoGuide):
    """Independent guides for different sites of `model`, added with `append`.

    A part is an automatic guide of the model with the other latents blocked, or a guide written by hand.
    """

    def __init__(self, model: Model, *, prefix: str = "auto", create_plates: CreatePlates = None) -> None:
        super().__init__(model, prefix=prefix, create_plates=create_plates)
        self._parts: list[Model] = []

    def append(self, part: Model) -> None:
        """Add a guide for some of the sites."""
        if not callable(part):
            raise TypeError(f"AutoGuideList takes guides, not {type(part).__name__}.")
        if isinstance(part, (AutoLaplaceApproximation, AutoGuideList)):
            raise ValueError(f"{type(part).__name__} needs the whole model, so it cannot be part of an AutoGuideList.")
        if isinstance(part, AutoContinuous) and any(
            isinstance(other, AutoContinuous) and other.prefix == part.prefix for other in self._parts
        ):
            raise ValueError(
                f"Two joint guides would share the parameter '{part.prefix}_loc'. Give one another prefix=."
            )
        self._parts.append(part)
        self.create_plates = self.create_plates or getattr(part, "create_plates", None)
        self._arguments = None

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: int) -> Model:
        return self._parts[index]

    def __iter__(self) -> Iterator[Model]:
        return iter(self._parts)

    @property
    def _automatic(self) -> list[AutoGuide]:
        return [part for part in self._parts if isinstance(part, AutoGuide)]

    def _blank(self) -> Self:
        blank = super()._blank()
        blank._parts = [part._blank() if isinstance(part, AutoGuide) else part for part in self._parts]
        return blank

    def _find_latents(self, args: Sequence[Any], kwargs: Mapping[str, Any], whole: Model) -> list[Latent]:
        for part in self._automatic:
            part.latents, part._arguments = part._find_latents(args, kwargs, whole), Arguments(args, kwargs)
        latents = [latent for part in self._automatic for latent in part.latents]
        if twice := [name for name, count in Counter(latent.name for latent in latents).items() if count > 1]:
            raise ValueError(
                f"More than one part of the AutoGuideList covers {twice}. Give each part its own view of the model: "
                "handlers.block(model, hide=[...])."
            )
        self._has_provenance = any(part._has_provenance for part in self._automatic)
        if not self._has_provenance and any(latent.plates for latent in latents):  # a `block` may hide their labels
            _, sites = find_latents(whole, args, kwargs, only=[latent.name for latent in latents])
            self._has_provenance = bool(provenance_of(sites))
        return latents

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        return {name: draw for part in self._automatic for name, draw in part._draw(plates).items()}

    def _marginals(self) -> Marginals:
        return {name: marginal for part in self._automatic for name, marginal in part._marginals().items()}

    def _centres(self) -> dict[str, Tensor]:
        return {name: centre for part in self._automatic for name, centre in part._centres().items()}

    def _covers(self, names: Mapping[str, Any]) -> bool:
        return len(self._automatic) == len(self._parts) and super()._covers(names)

    def _sample(self, args: Sequence[Any], kwargs: Mapping[str, Any], given: Params) -> dict[str, Tensor]:
        # Hand-written parts go last, where a discrete site's gradient has least noise, unless a support needs them.
        if all(latent.transform is not None for latent in self.latents):
            return super()._sample(args, kwargs, given) | self._by_hand(args, kwargs)
        values = self._by_hand(args, kwargs)
        return values | super()._sample(args, kwargs, {**given, **values})

    def _by_hand(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
        return {
            name: site.value
            for part in self._parts
            if not isinstance(part, AutoGuide)
            for name, site in run_guide(part, args, kwargs).items()
            if site.is_latent and not site.infer.get("is_auxiliary")
        }
