"""Rebuilding a distribution with other parts inside its calls of `expand`, `mask` and `to_event`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, ExpandedDistribution, Independent, MaskedDistribution, Wrapper
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.transforms import biject_to
from probgrad.model.observations import kept_entries
from probgrad.ops.logic import where


def rewrapped(fn: Any, make_core: Callable[[Any], Distribution], keep_masks: bool = True) -> Distribution:
    """`fn` around `make_core(core)` in place of its own core. The batch grows if the new core's is larger."""
    if isinstance(fn, ExpandedDistribution):
        return expanded(rewrapped(fn.base_dist, make_core, keep_masks), fn.batch_shape)
    if isinstance(fn, Independent):
        return rewrapped(fn.base_dist, make_core, keep_masks).to_event(fn.reinterpreted_batch_ndims)
    if isinstance(fn, MaskedDistribution):
        inner = rewrapped(fn.base_dist, make_core, keep_masks)
        return inner.mask(fn.keep) if keep_masks else inner
    return make_core(fn)


def expanded(fn: Distribution, batch_shape: tuple[int, ...]) -> Distribution:
    """`fn`, with its batch broadcast against `batch_shape`."""
    return fn.expand(np.broadcast_shapes(fn.batch_shape, batch_shape))


def unmasked(fn: Distribution) -> Distribution:
    return rewrapped(fn, lambda core: core, keep_masks=False)


def with_neutral_padding(fn: Distribution) -> Distribution:
    """`fn`, with its masked events scored as standard normals in unconstrained space.

    This is for entries that only fill out an array. Under their prior they would be tied to its parameters, and make
    the posterior harder to fit for nothing.
    """
    return fn if kept_entries(fn) is None else _Padded(fn, fn.batch_shape, fn.event_shape)


class _Padded(Wrapper):
    def log_prob(self, value: Any) -> Tensor:
        transform, keep = biject_to(self.support), kept_entries(self.base_dist)
        assert keep is not None
        free = transform.inv(value)
        batch_rank = value.ndim - self.event_dim
        normal = sum_rightmost(-0.5 * (free**2 + math.log(2 * math.pi)), free.ndim - batch_rank)
        jacobian = transform.log_abs_det_jacobian(free, value)
        padding = normal - sum_rightmost(jacobian, max(jacobian.ndim - batch_rank, 0))
        is_kept = keep.any(axis=tuple(range(-min(self.event_dim, keep.ndim), 0)))
        return where(is_kept, self.base_dist.log_prob(value), padding)
