"""Turning what a site observes into a tensor, and refusing what would be scored silently and wrongly."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions.distribution import ExpandedDistribution, MaskedDistribution, Wrapper
from probgrad.model.site import Site, at_site
from probgrad.ops.checks import require, require_between


class ShapeError(ValueError):
    """Shapes at a site do not fit together."""


def as_observation(site: Site) -> None:
    try:
        site.value = as_tensor(site.value)
    except (TypeError, ValueError) as error:
        raise at_site(error, site.name) from None


def check_observation(site: Site) -> None:
    if not site.infer.get("is_shape_checked"):
        _check_shape(site)
    if site.value.dtype.kind == "f" and not site.infer.get("is_auxiliary"):
        _check_not_missing(site)


def _own_batch_shape(fn: Any) -> Shape:
    """The batch shape before any plate expanded it."""
    while isinstance(fn, (ExpandedDistribution, MaskedDistribution)):
        fn = fn.base_dist
    return fn.batch_shape


def _check_shape(site: Site) -> None:
    fn, shape = site.fn, site.value.shape
    if shape == fn.batch_shape + fn.event_shape and (len(shape) < 2 or not isinstance(fn, Wrapper)):
        return
    rank = len(shape) - len(fn.event_shape)
    seen = f"Site {site.name!r} observes shape {shape}, but its distribution has batch shape {_own_batch_shape(fn)}"
    seen += f" and event shape {fn.event_shape}" if fn.event_shape else ""
    seen += "".join(f", in plate {frame.name!r} of shape {_plate_shape([frame])}" for frame in site.cond_indep_stack)
    try:
        joint = np.broadcast_shapes(shape, fn.batch_shape + fn.event_shape)
    except ValueError:
        raise ShapeError(f"{seen}. They do not broadcast together.") from None
    if rank < 0 and shape:
        raise ShapeError(f"{seen}. An observation must hold whole events.")
    # Broadcasting may repeat the smaller shapes to fill the largest, but must not make a table larger than them all.
    event = math.prod(fn.event_shape)
    sizes = (
        math.prod(shape),
        math.prod(_own_batch_shape(fn)) * event,
        math.prod(_plate_shape(site.cond_indep_stack)) * event,
    )
    if math.prod(joint) > max(sizes) and _is_accidental(site, joint):
        raise ShapeError(
            f"{seen}. Broadcasting them would score a table of shape {joint}. If each row is one observation, "
            "give them all the same shape: y[:, 0] makes a column flat."
        )


def _is_accidental(site: Site, joint: Shape) -> bool:
    """A table that `.expand` spelled out in full is meant."""
    return bool(site.cond_indep_stack) or joint != site.fn.batch_shape + site.fn.event_shape


def _plate_shape(frames: Any) -> Shape:
    sizes = {frame.dim: frame.size for frame in frames}
    return tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0), 0))


def kept_entries(fn: Any) -> Tensor | None:
    """Where a distribution's masks let values through, in a shape that broadcasts against them; None for everywhere."""
    keep = None
    while isinstance(fn, Wrapper):
        if isinstance(fn, MaskedDistribution):
            own = fn.keep.reshape(fn.keep.shape + (1,) * len(fn.event_shape))
            keep = own if keep is None else keep & own
        fn = fn.base_dist
    return keep


def _check_not_missing(site: Site) -> None:
    name, value = site.name, site.value

    def explain(index: tuple[int, ...]) -> ValueError:
        place = f" at index {list(index[len(index) - value.ndim :])}" if value.ndim else ""
        return ValueError(
            f"Site {name!r} observes NaN{place}. Drop missing entries, or mask them: obs=np.ma.masked_invalid(y)."
        )

    keep = kept_entries(site.fn)
    if keep is None:
        require_between(value, -math.inf, math.inf, explain, "both")
    else:
        require((value == value) | ~keep, explain)
