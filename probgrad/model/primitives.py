"""The statements that models and guides are written in."""

from contextlib import suppress
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import Delta, Distribution, ImproperUniform, constraints, core_of
from probgrad.distributions.transforms import Transform, biject_to
from probgrad.inputs import as_data
from probgrad.model.handlers import mask
from probgrad.model.observations import kept_entries, observe
from probgrad.model.plate import subsample
from probgrad.model.site import STACK, Site, at_site, derive, send, warn
from probgrad.model.stacked import step_family, support_is_pending
from probgrad.model.wrappers import expanded, rewrapped, unmasked, with_neutral_padding
from probgrad.nn.stand_ins import with_current_modules
from probgrad.ops.checks import require
from probgrad.ops.logic import where

OBSERVED, UNOBSERVED = "_observed", "_unobserved"  # end the names of the two sample sites that `obs_mask` makes


def sample(
    name: str,
    fn: Distribution,
    obs: Any = None,
    *,
    sample_shape: Shape = (),
    infer: dict[str, Any] | None = None,
    obs_mask: Any = None,
) -> Tensor:
    """Declare a random variable with distribution `fn`, and return its value: `obs` if that is given, else a draw.

    `sample_shape` adds independent copies along leading axes. `infer` holds hints for inference.

    `obs_mask`, which broadcasts against the batch, is true where `obs` was observed. The gaps are inferred, as the
    latent site `{name}_unobserved`. The data are the site `{name}_observed`, and `name` is deterministic and has both.
    """
    if not isinstance(fn, Distribution):
        raise TypeError(f"Site {name!r} needs a distribution from probgrad.distributions, not {type(fn).__name__}.")
    fn = with_current_modules(fn, (Distribution, Transform))  # a flow is scored after the model has returned
    fn = fn.expand_by(sample_shape) if sample_shape else fn
    if obs_mask is not None:
        return _sample_with_gaps(name, fn, obs, obs_mask, infer or {})
    site = Site("sample", name, fn, infer=dict(infer or ()))
    if obs is not None:
        site.value, site.is_observed = obs, True
    return send(site, complete_sample)


def _sample_with_gaps(name: str, fn: Distribution, obs: Any, obs_mask: Any, infer: dict[str, Any]) -> Tensor:
    seen = as_tensor(obs_mask)
    require((seen == 0) | (seen == 1), lambda index: ValueError(f"Site {name!r}: obs_mask takes booleans."))
    seen = seen != 0
    with mask(mask=seen):
        observed = sample(f"{name}{OBSERVED}", fn, obs, infer=infer)
    with mask(mask=~seen):
        if hasattr(core_of(fn), "_uncensored"):  # a gap holds the event itself, and not a bound on it
            fn = rewrapped(fn, lambda core: core._uncensored())
        fn = expanded(fn, observed.shape[: observed.ndim - fn.event_dim])
        unobserved = sample(f"{name}{UNOBSERVED}", fn, infer=infer | {"is_padded": True})
    return deterministic(name, where(seen.reshape(seen.shape + (1,) * fn.event_dim), observed, unobserved))


def complete_sample(site: Site) -> None:
    """Settle a sample site's value: check its observation, convert what a handler gave it, or else draw one."""
    if site.type != "sample":  # `reparam` has made it deterministic
        return
    if site.is_observed:
        _complete_observed(site)
        return
    restore_prior(site)
    if site.value is None:
        site.value = draw(site)
        return
    site.value = as_tensor(site.value)
    if count := steps_of_past(site.fn, site.value):
        site.value, site.kwargs["steps_given"] = _forecast(site.fn, site.value), count


def draw(site: Site) -> Tensor:
    try:
        return site.fn.rsample() if site.fn.has_rsample else site.fn.sample()
    except (ValueError, NotImplementedError) as error:
        raise at_site(error, site.name) from None


def restore_prior(site: Site) -> None:
    """If inference has asked for it, give a latent's masked entries a density, so that they integrate to one."""
    if site.infer.get("keeps_prior") and not site.is_observed:
        is_padding = site.infer.get("is_padded") and not site.fn.is_discrete
        site.fn = with_neutral_padding(site.fn) if is_padding else unmasked(site.fn)


def _complete_observed(site: Site) -> None:
    whole = site.fn
    count = steps_of_past(whole, as_data(site.value)) if hasattr(core_of(whole), "forecast") else 0
    if count:
        site.fn = rewrapped(whole, lambda core: core.head(count))  # type: ignore[attr-defined]
    observe(site)
    # Prediction turns these draws on, and inference turns them off. Otherwise only a forecast makes them.
    if not site.infer.get("draws_gaps", count or "is_forecast" in site.infer) or "plate_nesting" in site.infer:
        return
    filled = site.value
    if "missing" in site.kwargs:
        with suppress(NotImplementedError):  # a likelihood with no sampler matters only if its site is asked for
            filled = with_gaps_drawn(site)
            # A hidden Markov model knows its gaps only by their NaN, which must stay if it may yet be scored.
            if "draws_gaps" in site.infer or not hasattr(core_of(whole), "impute"):
                site.value, site.kwargs["is_filled"] = filled, True
    if count or filled is not site.value:
        site.kwargs["forecast"] = _forecast(whole, filled) if count else filled
        site.returned = site.kwargs["forecast"] if site.returned is None else site.returned


def steps_of_past(fn: Distribution, value: Any) -> int:
    """If `fn` is a series, such as a random walk, and `value` covers only its first steps: how many. Otherwise zero."""
    core = core_of(fn)
    if not hasattr(core, "forecast") or np.ndim(value) < core.event_dim:
        return 0
    count, *rest = np.shape(value)[-core.event_dim :]
    return count if count < core.event_shape[0] and tuple(rest) == core.event_shape[1:] else 0


def _forecast(fn: Distribution, past: Tensor) -> Tensor:
    core = core_of(fn)
    batch = np.broadcast_shapes(fn.shape()[: -core.event_dim], past.shape[: -core.event_dim])
    return core.forecast(broadcast_to(past, batch + past.shape[-core.event_dim :]))


def with_gaps_drawn(site: Site) -> Tensor:
    """An observed site's value, with draws in place of its masked entries, and with its forecast if it has one."""
    missing, core = site.kwargs.get("missing"), core_of(site.fn)
    if missing is None or "is_filled" in site.kwargs or "forecast" in site.kwargs:
        return site.kwargs.get("forecast", site.value)
    if hasattr(core, "impute"):  # the entries of one event depend on one another
        shape = np.broadcast_shapes(site.fn.shape(), site.value.shape)
        return core.impute(broadcast_to(site.value, shape), broadcast_to(missing, shape))
    return where(missing, site.fn.sample(), site.value)


def on_support(site: Site, unconstrained: Tensor) -> Any:
    """For a handler's `before`: the value of a site that has these unconstrained coordinates."""
    if support_is_pending(site.fn):
        return derive(site, on_support, unconstrained)
    return biject_to(site.fn.support)(unconstrained)


def is_determined(site: Site) -> bool:
    """Whether a sample site is a point mass, which leaves nothing to infer."""
    return isinstance(step_family(site.fn), Delta)


def is_flat(site: Site) -> bool:
    """Whether a sample site is improper: by its family, or as a latent that is masked whole."""
    kept = kept_entries(site.fn)
    is_unscored = site.is_latent and not site.infer.get("is_padded") and kept is not None and not kept._array.any()
    return is_unscored or isinstance(step_family(site.fn), ImproperUniform)


def param(
    name: str,
    init: Any = None,
    constraint: constraints.Constraint = constraints.real,
    event_dim: int | None = None,
    *,
    init_value: Any = None,
    init_tensor: Any = None,
) -> Tensor:
    """Declare a parameter to be optimised, and return its current value. Outside inference that is `init`.

    `init` may be a function of no arguments, called only when needed. Given `event_dim`, the parameter is subsampled
    by the enclosing plates. `init_value` and `init_tensor` are NumPyro's and Pyro's names for `init`.
    """
    if init_value is not None or init_tensor is not None:
        init, *others = [each for each in (init, init_value, init_tensor) if each is not None]
        if others:
            raise TypeError(f"Parameter {name!r} takes only one of init, init_value and init_tensor.")
    if not isinstance(constraint, constraints.Constraint):
        raise TypeError(f"Parameter {name!r} needs a constraint such as constraints.positive, not {constraint!r}.")
    value = send(Site("param", name, kwargs={"init": init, "constraint": constraint}), complete_param)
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


def complete_param(site: Site) -> None:
    if site.value is None:
        site.value, site.kwargs["is_initial"] = initial_value(site), True
        if site.stop and any(site.name in handler._fitted for handler in STACK.get()):
            warn(
                f"Parameter {site.name!r} is blocked, so it has its initial value and not its fitted one. To freeze "
                f"it, use handlers.substitute with {{{site.name!r}: svi.params[{site.name!r}]}}."
            )
    site.value = as_tensor(site.value)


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
