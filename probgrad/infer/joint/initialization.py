"""Where inference starts: strategies that give a latent site a first value, and the search among them.

A strategy is a function of a site. Call it with options alone to set them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from probgrad.autograd.context import current_generator
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import as_float
from probgrad.distributions.transforms import biject_to
from probgrad.model.observations import ShapeError
from probgrad.model.plate import subsample
from probgrad.model.primitives import on_support
from probgrad.model.site import Site
from probgrad.model.stacked import support_is_pending
from probgrad.ops.checks import REFUSALS, InvalidValueError
from probgrad.ops.random import standard_uniform

Strategy = Callable[[Site], Any]
Run = TypeVar("Run")


def init_to_uniform(site: Site | None = None, radius: float = 2) -> Any:
    """Start at a random point of the box [-radius, radius] in unconstrained space."""
    if site is None:
        return partial(init_to_uniform, radius=radius)
    shape = biject_to(site.fn.support).inverse_shape(site.fn.shape())
    return on_support(site, radius * (2.0 * standard_uniform(shape, site.fn.dtype) - 1.0))


def init_to_feasible(site: Site | None = None) -> Any:
    """Start at zero in unconstrained space."""
    if site is None:
        return init_to_feasible
    shape = biject_to(site.fn.support).inverse_shape(site.fn.shape())
    return on_support(site, as_float(np.zeros(shape, site.fn.dtype)))


def init_to_median(site: Site | None = None, num_samples: int = 15) -> Any:
    """Start at the median, in unconstrained space, of some draws from the prior."""
    if site is None:
        return partial(init_to_median, num_samples=num_samples)
    try:
        draws = site.fn.sample((num_samples,))
    except NotImplementedError:
        return init_to_uniform(site)
    transform = biject_to(site.fn.support)
    return transform(np.median(transform.inv(draws).numpy(), axis=0))


def init_to_sample(site: Site | None = None) -> Any:
    """Start at a draw from the prior."""
    return init_to_sample if site is None else init_to_median(site, num_samples=1)


def init_to_mean(site: Site | None = None) -> Any:
    """Start at the prior's mean, or at its median if it has no finite mean."""
    if site is None:
        return init_to_mean
    try:
        mean = site.fn.mean
    except NotImplementedError:
        return init_to_median(site)
    return mean if np.isfinite(mean.numpy()).all() else init_to_median(site)


def init_to_value(site: Site | None = None, values: Mapping[str, Any] | None = None) -> Any:
    """Start at `values`, by site name, and as `init_to_uniform` does at any other site.

    A name that is not one of the model's latents is an error, unless `values` is a whole draw, with every latent in it.
    """
    if site is None or isinstance(site, Mapping):
        return partial(init_to_value, values=values if site is None else site)
    if values is None or site.name not in values:
        return init_to_uniform(site)
    value = as_float(values[site.name])
    try:
        value = broadcast_to(subsample(value, site.fn.event_dim), site.fn.shape())
    except ValueError:
        shapes = f"has shape {site.fn.shape()}, which its starting value, of shape {value.shape}, does not fit"
        raise ShapeError(f"init_to_value: site {site.name!r} {shapes}.") from None
    if support_is_pending(site.fn):  # its density will show whether it fits
        return value
    if not (np.all(site.fn.support.check(value)) and np.isfinite(biject_to(site.fn.support).inv(value)).all()):
        # The search tries again after this error: the support may depend on other sites, whose starts are random.
        raise InvalidValueError(
            f"init_to_value: site {site.name!r} must start strictly inside {site.fn.support!r}, not at {value!r}."
        )
    return value


def named_sites(strategy: Strategy) -> Collection[str]:
    """The sites that a strategy has been given values for."""
    if isinstance(strategy, partial) and strategy.func is init_to_value:
        return strategy.keywords["values"] or ()
    return ()


def widening_strategies() -> list[Strategy]:
    """For a model that nothing is known of: the origin, then points near it, then points at any scale."""
    radii = [0.0, *[2.0] * 50, *10 ** current_generator().uniform(-4, 4, 100), 2.0]
    return [init_to_uniform(radius=radius) for radius in radii]


def search(run: Callable[[Strategy], Run], strategies: Sequence[Strategy], accept: Callable[[Run], bool]) -> Run:
    """Run a model from each strategy in turn, and return the first run that passes its checks and that `accept` takes.

    Failing that, the last run is returned, or its error raised.
    """
    for strategy in strategies[:-1]:
        with suppress(*REFUSALS):
            if accept(result := run(strategy)):
                return result
    return run(strategies[-1])
