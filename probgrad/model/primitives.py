"""The statements that models and guides are written in."""

from contextlib import suppress
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import Delta, Distribution, constraints, core_of
from probgrad.model.observations import observe
from probgrad.model.plate import subsample
from probgrad.model.site import Site, at_site, send
from probgrad.model.wrappers import unmasked
from probgrad.ops.logic import where


def sample(
    name: str,
    fn: Distribution,
    obs: Any = None,
    *,
    sample_shape: Shape = (),
    infer: dict[str, Any] | None = None,
) -> Tensor:
    """Declare a random variable with distribution `fn`, and return its value: `obs` if that is given, else a draw.

    `sample_shape` adds independent copies along leading axes. `infer` holds hints for inference.
    """
    if not isinstance(fn, Distribution):
        raise TypeError(f"Site {name!r} needs a distribution from probgrad.distributions, not {type(fn).__name__}.")
    site = Site("sample", name, fn.expand_by(sample_shape) if sample_shape else fn, infer=dict(infer or ()))
    if obs is not None:
        site.value, site.is_observed = obs, True
    return send(site, complete_sample)


def complete_sample(site: Site) -> None:
    """Settle a sample site's value: check its observation, convert what a handler gave it, or else draw one."""
    if site.type != "sample":  # `reparam` has made it deterministic
        return
    if site.infer.get("keeps_prior") and not site.is_observed:
        site.fn = unmasked(site.fn)
    if site.is_observed:
        observe(site)
        if site.infer.get("draws_gaps") and "missing" in site.kwargs:
            with suppress(NotImplementedError):  # a likelihood with no sampler matters only if its site is asked for
                site.value = with_gaps_drawn(site)
                site.kwargs["is_filled"] = True
    elif site.value is not None:
        site.value = as_tensor(site.value)
    else:
        try:
            site.value = site.fn.rsample() if site.fn.has_rsample else site.fn.sample()
        except (ValueError, NotImplementedError) as error:
            raise at_site(error, site.name) from None


def with_gaps_drawn(site: Site) -> Tensor:
    """An observed site's value, with draws in place of its masked entries."""
    missing, core = site.kwargs.get("missing"), core_of(site.fn)
    if missing is None or site.kwargs.get("is_filled"):
        return site.value
    if hasattr(core, "impute"):  # the entries of one event depend on one another
        shape = np.broadcast_shapes(site.fn.shape(), site.value.shape)
        return core.impute(broadcast_to(site.value, shape), broadcast_to(missing, shape))
    return where(missing, site.fn.sample(), site.value)


def is_determined(site: Site) -> bool:
    """Whether a sample site is a point mass, which leaves nothing to infer."""
    return isinstance(core_of(site.fn), Delta)


def param(
    name: str, init: Any = None, constraint: constraints.Constraint = constraints.real, event_dim: int | None = None
) -> Tensor:
    """Declare a parameter to be optimised, and return its current value. Outside inference that is `init`.

    `init` may be a function of no arguments, called only when needed. Given `event_dim`, the parameter is subsampled
    by the enclosing plates.
    """
    if not isinstance(constraint, constraints.Constraint):
        raise TypeError(f"Parameter {name!r} needs a constraint such as constraints.positive, not {constraint!r}.")
    value = send(Site("param", name, kwargs={"init": init, "constraint": constraint}), _complete_param)
    return value if event_dim is None else subsample(value, event_dim)


def initial_value(site: Site) -> Tensor:
    """What a param site holds until it has been optimised."""
    init = site.kwargs["init"]
    if init is None:
        raise ValueError(f"Parameter {site.name!r} has no value yet. Give it one: param({site.name!r}, init).")
    try:
        return as_float(init() if callable(init) else init)
    except TypeError as error:
        raise at_site(error, site.name) from None


def _complete_param(site: Site) -> None:
    site.value = initial_value(site) if site.value is None else as_tensor(site.value)


def deterministic(name: str, value: Any) -> Tensor:
    """Name a computed value, so that it appears in traces, posterior draws and predictions."""
    return send(Site("deterministic", name, value=as_tensor(value)))


class Factor(Distribution):
    """A stand-in for a distribution, whose log density is `log_factor` whatever the value."""

    has_rsample = True

    def __init__(self, log_factor: Any) -> None:
        self.log_factor = as_float(log_factor)
        self.batch_shape, self.event_shape = self.log_factor.shape, ()

    def __repr__(self) -> str:
        return f"Factor(<shape {self.batch_shape}>)"

    def draw(self, sample_shape: Shape) -> Tensor:
        return broadcast_to(0.0, self.shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        return self.log_factor


def factor(name: str, log_factor: Any) -> None:
    """Add `log_factor`, summed over its entries, to the log density."""
    sample(name, Factor(log_factor), obs=0.0, infer={"is_auxiliary": True})


def is_factor(site: Site) -> bool:
    return site.is_observed and bool(site.infer.get("is_auxiliary"))
