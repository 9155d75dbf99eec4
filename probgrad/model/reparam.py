"""Rewriting a latent site as a function of one whose posterior is easier to approximate."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probgrad.autograd.context import setting
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import Distribution, constraints, core_of
from probgrad.model.handlers import Model, substitute
from probgrad.model.observations import ShapeError
from probgrad.model.plate import open_plates, plate
from probgrad.model.primitives import complete_sample, param
from probgrad.model.site import STACK, Handler, Site, derive, plate_shape, send
from probgrad.model.wrappers import expanded, rewrapped
from probgrad.ops.checks import peek, require_between

# Given a latent site, it declares other sites in its place, and returns the site's value.
Reparam = Callable[[Site], Tensor]


class reparam(Handler):
    """Rewrite the latent sites named in `config`, a dict of reparameterisers or a function from a site to one or None.

    Each becomes a deterministic site of the same name. The model's distribution does not change. A site to which
    `condition`, `substitute` or a prediction gives a value under its own name is left as it is.
    """

    def __init__(
        self,
        fn: Model | Mapping[str, Reparam] | None = None,
        config: Mapping[str, Reparam] | Callable[[Site], Reparam | None] | None = None,
    ) -> None:
        if isinstance(fn, Mapping):
            fn, config = None, fn
        if config is None:
            raise ValueError("reparam needs `config`, such as {'theta': LocScaleReparam(0)}.")
        super().__init__(fn)
        self.config = config
        self._names = config if isinstance(config, Mapping) else ()

    def before(self, site: Site) -> None:
        if not site.is_latent or site.value is not None or site.infer.get("made_by") is self:
            return
        rewrite = self.config.get(site.name) if isinstance(self.config, Mapping) else self.config(site)
        if rewrite is None:
            return
        if isinstance(rewrite, type) or not callable(rewrite):
            raise TypeError(f"Site {site.name!r} needs a reparameteriser such as LocScaleReparam(0), not {rewrite}.")
        stack = STACK.get()
        outside = stack[: stack.index(self)]
        if _is_given_as_it_stands(site, getattr(rewrite, "suffix", None), outside):
            return
        # The new sites are copies of this one, to which the inner handlers have been applied already. In a scan they
        # are copies of a step's site and come this way again, so they are marked.
        with setting(STACK, outside):
            site.value = derive(site, lambda each: rewrite(replace(each, infer=each.infer | {"made_by": self})))
        site.type, site.fn, site.scale = "deterministic", None, None


def _is_given_as_it_stands(site: Site, suffix: str | None, outside: Sequence[Handler]) -> bool:
    """Whether a handler outside has a value for this site, and none has one for the site that would replace it.

    A latent's value of another shape does not count: it is left over from a fit to other groups.
    """
    name, shape, found = site.name, site.fn.shape(), False
    axes = slice(0 if site.loop is None else 1, None)  # a forecast is given fewer steps
    for handler in reversed(outside) if suffix else ():
        if handler._value_for(replace(site, name=f"{name}_{suffix}")) is not None:
            return False
        if isinstance(handler, plate):
            shape = np.broadcast_shapes(shape, plate_shape([handler.frame]) + site.fn.event_shape)
        if (value := handler._value_for(replace(site, name=name))) is not None:
            found = found or isinstance(handler, substitute) or value.shape[axes] == shape[axes]
        name = handler._name_outside(name)
    return found


def _sample_instead(site: Site, suffix: str, core: Distribution) -> Tensor:
    """Declare a site like this one, with `core` inside its calls of `expand`, `mask` and `to_event`."""

    def in_place_of(old: Distribution) -> Distribution:
        shape = old.shape()
        return expanded(core, shape[: len(shape) - core.event_dim]).to_event(old.event_dim - core.event_dim)

    fn = rewrapped(site.fn, in_place_of)
    return send(replace(site, name=f"{site.name}_{suffix}", fn=fn, infer=dict(site.infer), stop=False), complete_sample)


class LocScaleReparam:
    """Non-centring: draw `{name}_decentered`, and then shift and stretch it (Gorinova, Moore and Hoffman, 2020).

    `centered` runs from 0, for a standardised draw, to 1, for the original. It may be an array, or a latent. If None,
    it is learned as the parameter `{name}_centered`. Other parameters, such as `df`, are carried over
    whether or not `shape_params` lists them.
    """

    suffix = "decentered"

    def __init__(self, centered: Any = None, shape_params: Collection[str] = ()) -> None:
        self.centered = centered if centered is None or isinstance(centered, Tensor) else np.asarray(centered, float)
        if centered is not None:
            message = "LocScaleReparam: centered must lie in [0, 1], not {}."
            given = as_float(self.centered)
            require_between(given, 0.0, 1.0, lambda index: ValueError(message.format(peek(given, index))), "both")

    def __call__(self, site: Site) -> Tensor:
        core = core_of(site.fn)
        if not {"loc", "scale"} <= core.arg_constraints.keys() or core.support is not constraints.real:
            raise ValueError(
                f"LocScaleReparam needs a real-valued distribution with a loc and a scale, but site {site.name!r} has "
                f"{core!r}. For a positive variable, non-centre its logarithm."
            )
        others = {name: getattr(core, name) for name in core.arg_constraints if name not in ("loc", "scale")}
        if self.centered is None:
            start = np.full(site.fn.event_shape, 0.5, core.dtype)
            centered: Any = param(f"{site.name}_centered", start, constraints.unit_interval)
        elif isinstance(self.centered, Tensor) or self.centered.any():
            centered = self.centered.astype(core.dtype)
            _check_centredness(site, centered.shape)
        else:
            standard = type(core)(loc=core.dtype.type(0), scale=core.dtype.type(1), **others)
            return core.loc + core.scale * _sample_instead(site, self.suffix, standard)
        partly = type(core)(loc=core.loc * centered, scale=core.scale**centered, **others)
        return core.loc + core.scale ** (1.0 - centered) * (_sample_instead(site, self.suffix, partly) - partly.loc)


def _check_centredness(site: Site, shape: tuple[int, ...]) -> None:
    """Refuse an array that would add copies of the site, or that is not for its plates."""
    frames = {*site.cond_indep_stack, *(each.frame for each in open_plates())}
    full = np.broadcast_shapes(site.fn.shape(), plate_shape(frames) + site.fn.event_shape)
    if len(shape) > len(full) or any(size not in (1, own) for size, own in zip(shape[::-1], full[::-1])):
        raise ShapeError(f"Site {site.name!r} has shape {full}, but LocScaleReparam's `centered` has shape {shape}.")


class TransformReparam:
    """For a `TransformedDistribution`, or a family such as `LogNormal`: draw `{name}_base`, and then transform it."""

    suffix = "base"

    def __call__(self, site: Site) -> Tensor:
        core = core_of(site.fn)
        if not hasattr(core, "transforms"):
            raise ValueError(f"TransformReparam needs a TransformedDistribution, but site {site.name!r} has {core!r}.")
        value = _sample_instead(site, self.suffix, core.base_dist)
        for transform in core.transforms:
            value = transform(value)
        return value
