"""Turning what a site observes into a tensor, and refusing what would be scored silently and wrongly."""

import math
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from probgrad.autograd.convert import not_a_number
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions.distribution import ExpandedDistribution, Independent, MaskedDistribution, Wrapper, core_of
from probgrad.inputs import MaskedTensor, Sparse, as_data
from probgrad.model.site import Site, at_site, plate_shape
from probgrad.ops.checks import require, require_between
from probgrad.ops.logic import where


class ShapeError(ValueError):
    """Shapes at a site do not fit together."""


def observe(site: Site) -> None:
    """Make a checked tensor of an observed site's value, and move any mask on it to the distribution."""
    given = site.value
    try:
        data = given if type(given) is Tensor else _as_observation(given)
        data = data.toarray() if isinstance(data, Sparse) else data
        site.value = data.data if isinstance(data, MaskedTensor) else as_tensor(data)
    except (TypeError, ValueError) as error:
        raise at_site(error, site.name) from None
    if "plate_nesting" not in site.infer:
        _check_shape(site)
    if hasattr(core_of(site.fn), "impute"):  # a hidden Markov model, which takes NaN for a gap and integrates it out
        if isinstance(data, MaskedTensor):
            site.value = where(data.mask, math.nan, as_float(site.value))
        if site.value.dtype.kind == "f":
            site.kwargs["missing"] = np.isnan(site.value)
        return
    if isinstance(data, MaskedTensor):
        site.kwargs["missing"] = data.mask
        site.fn = _masked(site.fn, ~data.mask, site.name)
    if site.value.dtype.kind == "f" and not site.infer.get("is_auxiliary"):
        _check_not_missing(site)


def _as_observation(given: Any) -> Any:
    if isinstance(given, (list, tuple)):
        _check_entries(given, ())
    return as_data(given)


def _check_entries(items: Any, index: tuple[int, ...]) -> None:
    """Refuse None or text in a list of observations. Such a list reaches the model with each number as a tensor."""
    for position, item in enumerate(items):
        if item is None or isinstance(item, str):
            raise not_a_number(item, (*index, position))
        if isinstance(item, (list, tuple)):
            _check_entries(item, (*index, position))


def _masked(fn: Any, keep: Tensor, name: str) -> Any:
    """`fn`, scoring only the entries of a value that `keep` marks."""
    if not fn.event_shape:
        return fn.mask(keep)
    if isinstance(fn, Independent):
        return _masked(fn.base_dist, keep, name).to_event(fn.reinterpreted_batch_ndims)
    if isinstance(fn, MaskedDistribution):
        return _masked(fn.base_dist, keep, name).mask(fn.keep)
    if isinstance(fn, ExpandedDistribution):
        inner = _masked(fn.base_dist, keep, name)
        return inner.expand(np.broadcast_shapes(inner.batch_shape, fn.batch_shape))
    axes = tuple(range(-min(fn.event_dim, keep.ndim), 0))
    whole = keep.all(axis=axes)
    require(
        whole == keep.any(axis=axes),
        lambda index: ValueError(
            f"Site {name!r} observes an event, at index {list(index)}, that is only partly masked, and the entries of "
            f"a {type(fn).__name__} cannot be scored apart. Mask whole events, or make the missing entries latent."
        ),
    )
    return fn.mask(whole)


def check_weights(site: Site, what: str, shape: Shape) -> None:
    """Refuse a scale or a mask of this shape if it would make a table of the site's log densities."""
    if not shape or "plate_nesting" in site.infer:
        return
    own, plates = _own_batch_shape(site.fn), plate_shape(site.cond_indep_stack)
    observed = site.value.shape[: max(site.value.ndim - site.fn.event_dim, 0)] if site.is_observed else ()
    scored = np.broadcast_shapes(own, plates, observed)
    with suppress(ValueError):
        if math.prod(np.broadcast_shapes(scored, shape)) <= max(math.prod(scored), math.prod(shape)):
            return
    raise ShapeError(f"Site {site.name!r} has log densities of shape {scored}, but its {what} has shape {shape}.")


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
    seen += "" if (keep := kept_entries(fn)) is None else f", and its mask has shape {keep.shape}"
    seen += "".join(f", in plate {frame.name!r} of shape {plate_shape([frame])}" for frame in site.cond_indep_stack)
    try:
        joint = np.broadcast_shapes(shape, fn.batch_shape + fn.event_shape)
    except ValueError:
        unsampled = any(frame.size != frame.full_size and frame.full_size in shape for frame in site.cond_indep_stack)
        hint = " Pass the observations through probgrad.subsample." if unsampled else ""
        raise ShapeError(f"{seen}. They do not broadcast together.{hint}") from None
    if rank < 0 and shape:
        raise ShapeError(f"{seen}. An observation must hold whole events.")
    # Broadcasting may repeat the smaller shapes to fill the largest, but must not make a table larger than them all.
    event = math.prod(fn.event_shape)
    sizes = (
        math.prod(shape),
        math.prod(_own_batch_shape(fn)) * event,
        math.prod(plate_shape(site.cond_indep_stack)) * event,
    )
    if math.prod(joint) > max(sizes) and _is_accidental(site, joint):
        raise ShapeError(
            f"{seen}. Broadcasting them would score a table of shape {joint}. If each row is one observation, "
            "give them all the same shape: y[:, 0] makes a column flat."
        )


def _is_accidental(site: Site, joint: Shape) -> bool:
    """Whether broadcasting to `joint` is a mistake. It is not if the user asked for that very shape with `.expand`."""
    return bool(site.cond_indep_stack) or joint != site.fn.batch_shape + site.fn.event_shape


def kept_entries(fn: Any) -> Tensor | None:
    """Where a distribution's masks let values through, in a shape that broadcasts against them; None for everywhere."""
    keep = None
    while isinstance(fn, Wrapper):
        if isinstance(fn, MaskedDistribution):
            own = fn.keep.reshape(fn.keep.shape + (1,) * len(fn.event_shape))
            keep = own if keep is None else keep & own
        fn = fn.base_dist
    return keep


def scored_entries(site: Site) -> np.ndarray:
    """For each entry of a sample site that has run, whether all of its masks let it through, in a scan's body too."""
    masks = [keep._array for keep in (kept_entries(site.fn), site.kwargs.get("kept")) if keep is not None]
    if "missing" in site.kwargs:
        masks.append(~site.kwargs["missing"]._array)
    return reduce(np.logical_and, masks, np.ones(np.broadcast_shapes(site.value.shape, site.fn.shape()), bool))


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
        require(~(np.isnan(value) & keep), explain)
