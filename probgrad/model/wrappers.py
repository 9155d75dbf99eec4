"""Rebuilding a distribution with other parts inside its calls of `expand`, `mask` and `to_event`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.distributions import Distribution, ExpandedDistribution, Independent, MaskedDistribution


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
