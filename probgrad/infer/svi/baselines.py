"""What is subtracted from a cost before it weights a score: it leaves the gradient's mean alone, and cuts its noise."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from probgrad.autograd.primitives import stop
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.autograd.transforms import stop_gradient
from probgrad.infer.svi.parameters import RUNNING
from probgrad.model.observations import ShapeError
from probgrad.model.primitives import param
from probgrad.model.site import PlateFrame, Site
from probgrad.ops.checks import peek

_OPTIONS = ("baseline_value", "nn_baseline", "nn_baseline_input", "use_decaying_avg_baseline", "baseline_beta")


class Baseline(NamedTuple):
    """What a site asks for with `infer={"baseline": {...}}`, in Pyro's terms."""

    gain: Tensor | None  # a prediction of minus the cost, which is trained by least squares
    beta: float | None  # the decay of a running mean, if one is to be kept


def read_baseline(site: Site) -> Baseline:
    options = site.infer["baseline"]
    if isinstance(options, Baseline):  # the guide is a part of another
        return options
    where = f"The baseline of site {site.name!r}"
    if not isinstance(options, Mapping) or not options.keys() <= set(_OPTIONS):
        raise ValueError(f"{where} must be a dict with keys among {list(_OPTIONS)}, not {options!r}.")
    gain, net = options.get("baseline_value"), options.get("nn_baseline")
    if net is not None:
        if gain is not None or options.get("nn_baseline_input") is None:
            raise ValueError(f"{where} has an nn_baseline, so it needs an nn_baseline_input, and no baseline_value.")
        gain = net(stop_gradient(options["nn_baseline_input"]))
    beta = options.get("baseline_beta", 0.9)
    if not 0 <= beta < 1:
        raise ValueError(f"{where} needs a baseline_beta in [0, 1), not {beta}.")
    is_averaged = options.get("use_decaying_avg_baseline", gain is None)
    return Baseline(None if gain is None else as_float(gain), beta if is_averaged else None)


def less_baseline(
    site: Site, cost: Tensor, plates: Collection[PlateFrame], beta: float | None
) -> tuple[Tensor, list[Tensor]]:
    """The cost of each row of `plates` less the site's baseline, and the surrogates that improve that baseline."""
    gain, beta = site.infer.get("baseline") or Baseline(None, beta)
    updates = []
    if beta is not None:
        mean, update = _running_mean(site.name, cost, plates, beta)
        cost = cost - mean
        updates.append(update)
    if gain is not None:
        batch = site.fn.batch_shape
        if gain.ndim > len(batch) or any(own not in (1, size) for own, size in zip(gain.shape[::-1], batch[::-1])):
            raise ShapeError(
                f"The baseline of site {site.name!r} has shape {gain.shape}. It must be one number, or have the "
                f"site's batch shape, {batch}."
            )
        cost = cost + gain
        updates.append(cost * cost)
    return stop(cost), updates


def _running_mean(name: str, cost: Tensor, plates: Collection[PlateFrame], beta: float) -> tuple[Tensor, Tensor]:
    """The mean of a cost over earlier steps, and the surrogate whose gradient SVI subtracts to bring it up to date."""
    for frame in plates:
        if frame.size != frame.full_size and cost.ndim >= -frame.dim:  # the rows of a minibatch share one
            cost = cost.mean(frame.dim, keepdims=True)
    mean = param(f"{RUNNING}{name}{list(cost.shape)}", lambda: np.nan_to_num(peek(cost), posinf=0.0, neginf=0.0))
    return stop(mean), mean * ((1.0 - beta) * (stop(mean) - cost))
