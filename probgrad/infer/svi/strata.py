"""Summing over the components of a mixture in a guide, where one could draw a single component."""

from collections.abc import Iterator

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import MixtureOfDiagNormals
from probgrad.model.handlers import reuse_rows
from probgrad.model.site import Handler, Site
from probgrad.ops.random import standard_normal
from probgrad.ops.softmax import log_softmax


class Strata(Handler):
    """Gives the first site marked `infer={"sum_components": True}` a draw from each of its components in turn.

    Loop over it, and run the guide and the model inside it each time: once, if there is no such site.
    The runs share their noise and their minibatch, which then cancel from the differences that move the weights.
    They also share whatever the guide drew before the mixture.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_weights: Tensor | None = None
        self._name: str | None = None
        self._draws: list[Tensor] = []
        self._component = 0
        self._plates: dict[str, Site] = {}
        self._earlier: dict[str, Site] = {}  # the latents before the mixture, on which it may depend

    def __iter__(self) -> Iterator[int]:
        while self._component < max(len(self._draws), 1):
            yield self._component
            self._component += 1

    def before(self, site: Site) -> None:
        if site.type == "plate":
            if self._component == 0:
                self._plates.setdefault(site.name, site)
            elif site.value is None and site.name in self._plates:
                reuse_rows(site, self._plates[site.name])
        elif site.is_latent and site.value is None:
            if self._name is None and site.infer.get("sum_components"):
                self._split(site)
            if self._name is None:
                self._earlier[site.name] = site
            elif site.name == self._name:
                site.value = self._draws[self._component]
            elif site.name in self._earlier:
                site.value = self._earlier[site.name].value

    def _split(self, site: Site) -> None:
        mixture = site.fn
        if not isinstance(mixture, MixtureOfDiagNormals) or mixture.batch_shape:
            raise ValueError(
                f"Site {site.name!r} asks for sum_components, which needs one MixtureOfDiagNormals outside any plate, "
                f"not {mixture!r} with batch shape {mixture.batch_shape}."
            )
        self._name, self.log_weights = site.name, log_softmax(mixture.component_logits)
        self._draws = list(mixture.locs + mixture.coord_scale * standard_normal(mixture.event_shape, mixture.dtype))
