"""Rewriting a latent site as a function of one whose posterior is easier to approximate."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from probgrad.autograd.context import setting
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, TransformedDistribution, constraints
from probgrad.distributions.distribution import ExpandedDistribution, Independent, MaskedDistribution, core_of
from probgrad.model.handlers import Model
from probgrad.model.primitives import complete_sample, param
from probgrad.model.site import STACK, Handler, Site, send

# Given a latent site, it declares other sites in its place, and returns the site's value.
Reparam = Callable[[Site], Tensor]


class reparam(Handler):
    """Rewrite the latent sites named in `config`, a dict of reparameterisers or a function from a site to one or None.

    Each becomes a deterministic site of the same name. The model's distribution does not change.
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

    def before(self, site: Site) -> None:
        if not site.is_latent or site.value is not None:
            return
        rewrite = self.config.get(site.name) if isinstance(self.config, Mapping) else self.config(site)
        if rewrite is not None:
            if isinstance(rewrite, type) or not callable(rewrite):
                raise TypeError(
                    f"Site {site.name!r} needs a reparameteriser such as LocScaleReparam(0), not {rewrite}."
                )
            stack = STACK.get()
            # The new sites are copies of this one, to which the inner handlers have been applied already.
            with setting(STACK, stack[: stack.index(self)]):
                site.value = rewrite(site)
            site.type, site.fn, site.scale = "deterministic", None, None


def _with_core(fn: Any, core: Distribution) -> Distribution:
    """`fn` with another family inside: `core` gets the same `.expand`, `.mask` and `.to_event`."""
    if isinstance(fn, ExpandedDistribution):
        return _with_core(fn.base_dist, core).expand(fn.batch_shape)
    if isinstance(fn, Independent):
        return _with_core(fn.base_dist, core).to_event(fn.reinterpreted_batch_ndims)
    if isinstance(fn, MaskedDistribution):
        return _with_core(fn.base_dist, core).mask(fn.keep)
    return core.expand(fn.shape()[: len(fn.shape()) - core.event_dim]).to_event(fn.event_dim - core.event_dim)


def _sample_instead(site: Site, suffix: str, core: Distribution) -> Tensor:
    name, fn = f"{site.name}_{suffix}", _with_core(site.fn, core)
    return send(replace(site, name=name, fn=fn, infer=dict(site.infer)), complete_sample)


class LocScaleReparam:
    """Non-centring: draw `{name}_decentered`, and then shift and stretch it (Gorinova, Moore and Hoffman, 2020).

    `centered` runs from 0, for a standardised draw, to 1, for the original. If None, it is learned as the parameter
    `{name}_centered`. Other parameters, such as `df`, are carried over whether or not `shape_params` lists them.
    """

    def __init__(self, centered: Any = None, shape_params: Collection[str] = ()) -> None:
        self.centered = None if centered is None else np.asarray(centered, float)
        if self.centered is not None and not np.all((self.centered >= 0) & (self.centered <= 1)):
            raise ValueError(f"LocScaleReparam: centered must lie in [0, 1], not {centered!r}.")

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
        elif self.centered.any():
            centered = self.centered.astype(core.dtype)
        else:
            standard = type(core)(loc=core.dtype.type(0), scale=core.dtype.type(1), **others)
            return core.loc + core.scale * _sample_instead(site, "decentered", standard)
        partly = type(core)(loc=core.loc * centered, scale=core.scale**centered, **others)
        return core.loc + core.scale ** (1.0 - centered) * (_sample_instead(site, "decentered", partly) - partly.loc)


class TransformReparam:
    """For a `TransformedDistribution`: draw `{name}_base` from its base, and then apply its transforms."""

    def __call__(self, site: Site) -> Tensor:
        core = core_of(site.fn)
        if not isinstance(core, TransformedDistribution):
            raise ValueError(f"TransformReparam needs a TransformedDistribution, but site {site.name!r} has {core!r}.")
        value = _sample_instead(site, "base", core.base_dist)
        for transform in core.transforms:
            value = transform(value)
        return value
