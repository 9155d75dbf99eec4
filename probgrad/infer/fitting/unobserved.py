"""A warning for the commonest slip in a model: data that were passed in, and that no `obs=` takes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from probgrad.autograd.tensor import Tensor, wrap
from probgrad.infer.joint.flat import Joint
from probgrad.inputs import Arguments
from probgrad.model.density import trace_log_density
from probgrad.infer.joint.latents import constrain
from probgrad.model.isolation import isolated
from probgrad.model.site import warn
from probgrad.ops.checks import deferred_checks


def warn_of_unobserved_data(joint: Joint) -> None:
    """Warn if nothing is observed, and an argument of a latent's shape has no effect on the density.

    Fitting a prior is legitimate, so the lack of observations alone says nothing.
    """
    if any(site.is_observed for site in joint.sites.values()):
        return
    arguments = Arguments(joint.bound.args, joint.bound.kwargs)
    point = joint.split(wrap(np.random.default_rng(0).uniform(-1, 1, joint.dim)))  # a zero could hide an argument

    def density(changed: np.ndarray | None) -> float:
        def make(array: np.ndarray, weak: bool) -> Tensor:
            return wrap(np.roll(array, 1) if array is changed else array)

        with isolated(seed=0), deferred_checks():
            args, kwargs = arguments.wrapped(make)
            return float(
                trace_log_density(replace(joint.bound, args=args, kwargs=kwargs).trace(constrain(point)))
            )

    last = joint.sites[joint.latents[-1].name] if joint.latents else None  # where the likelihood would be
    for array in arguments.arrays:
        with suppress(ValueError, IndexError):
            if (
                last
                and array.shape == last.value.shape
                and np.unique(array).size > 1
                and density(array) == density(None)
            ):
                warn(
                    f"The model observes nothing, and ignores an argument with the shape of site {last.name!r}, "
                    f"{array.shape}. If that is its data, pass it as obs=. As it stands, the fit is of the prior."
                )
                return
