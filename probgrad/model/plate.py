"""Plates: conditionally independent rows, and minibatches of them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.inputs import as_data
from probgrad.model.observations import ShapeError
from probgrad.model.site import STACK, Handler, PlateFrame, Site, send
from probgrad.ops.indexing import take
from probgrad.ops.random import distinct_rows

MAX_DEPTH = 28  # NumPy broadcasts 32 axes, and events and draws need some


class plate(Handler):
    """A context in which sites have `size` independent copies along the batch axis `dim`. It yields their indices.

    With `subsample_size`, each step sees that many rows, drawn without replacement, and log densities are scaled up to
    match. A model and its guide get the same rows from plates of the same name. `dim` counts from the right, and is by
    default the rightmost that no enclosing plate has taken.
    """

    labels: tuple[Any, ...] | None = None  # of its rows, if it was made by `groups`
    index: Any = None  # ... and then the group of each row of the data

    def __init__(self, name: str, size: int, subsample_size: int | None = None, dim: int | None = None) -> None:
        super().__init__()
        self.name, self.size, self.dim = name, as_count(f"Plate {name!r}: size", size, 0), dim
        if subsample_size is not None:
            subsample_size = min(as_count(f"Plate {name!r}: subsample_size", subsample_size), self.size)
        if dim is not None and not (isinstance(dim, (int, np.integer)) and dim < 0):
            raise ValueError(f"Plate {name!r}: dim counts from the right, so it must be negative, not {dim}.")
        if dim is not None and dim < -MAX_DEPTH:
            raise ValueError(f"Plate {name!r} has dim={dim}, but a site can have at most {MAX_DEPTH} batch axes.")
        self._batch = subsample_size
        settings = {"size": self.size, "subsample_size": subsample_size, "labels": self.labels, "index": self.index}
        site = Site("plate", name, kwargs=settings)
        self.rows: Tensor | None = send(site, complete_plate)  # the minibatch, or None for all the rows
        self.name, self.size = site.name, site.kwargs["size"]  # a handler may have changed them

    def __enter__(self) -> Any:
        taken = {each.frame.dim: each.name for each in open_plates()}
        if len(taken) == MAX_DEPTH:
            raise ValueError(f"Plate {self.name!r} is inside {MAX_DEPTH} others, and plates can nest no deeper.")
        if self.dim is None:  # chosen once, so that entering the plate again gives the same axis
            self.dim = next(dim for dim in range(-1, -len(taken) - 2, -1) if dim not in taken)
        if self.dim in taken or self.name in taken.values():
            other = taken.get(self.dim, self.name)
            raise ValueError(
                f"Plate {self.name!r} at dim {self.dim} is inside plate {other!r}. Give each its own name and dim."
            )
        self.frame = PlateFrame(self.name, self.dim, self.size if self.rows is None else len(self.rows), self.size)
        super().__enter__()
        return np.arange(self.size) if self.rows is None else self.rows

    def before(self, site: Site) -> None:
        if site.type not in ("sample", "deterministic"):
            return
        frame = self.frame
        site.cond_indep_stack += (frame,)
        if site.type != "sample":
            return
        if frame.size != self.size:
            factor = self.size / frame.size
            site.scale = factor if site.scale is None else site.scale * factor
        have = site.fn.batch_shape
        shape = [1] * (-frame.dim - len(have)) + list(have)
        if shape[frame.dim] not in (1, frame.size):
            hint = " Pass the data through probgrad.subsample." if shape[frame.dim] == self.size else ""
            if shape[frame.dim] == self._batch:
                hint = " Draws and predictions cover all of a plate's rows. Pass them all, or give it the batch's size"
                hint += " and put it inside handlers.scale."
            raise ShapeError(
                f"Site {site.name!r} has batch shape {have}, but plate {self.name!r} needs size {frame.size} at dim "
                f"{frame.dim}.{hint or ' Use .to_event(n) for axes that belong to one event.'}"
            )
        shape[frame.dim] = frame.size
        site.fn = site.fn.expand(tuple(shape))

    def _select(self, x: Tensor, event_dim: int) -> Tensor:
        """This plate's rows of `x`. An array that only broadcasts along the plate is left as it is."""
        axis = self.frame.dim - event_dim
        if x.ndim < -axis or (x.shape[axis] == 1 and self.size != 1):
            return x
        if x.shape[axis] != self.size:
            raise ShapeError(
                f"Plate {self.name!r} has size {self.size}, but axis {axis} of the array to subsample, of shape "
                f"{x.shape}, does not. event_dim={event_dim} should count the axes to the right of the plates'."
            )
        if self.rows is None:
            return x
        if type(x) is Tensor:
            return take(x, self.rows, axis)
        return x[self.rows] if x.ndim == -axis else x[(slice(None),) * (x.ndim + axis) + (self.rows,)]


def open_plates() -> list[plate]:
    """The plates around the present statement, outermost first."""
    return [each for each in STACK.get() if isinstance(each, plate)]


@contextmanager
def plate_stack(prefix: str, sizes: Sequence[int], rightmost_dim: int = -1) -> Iterator[None]:
    """Nested plates that make the batch shape `sizes`, ending at `rightmost_dim`. The last is called `{prefix}_0`."""
    with ExitStack() as stack:
        for position, size in enumerate(reversed(sizes)):
            stack.enter_context(plate(f"{prefix}_{position}", size, dim=rightmost_dim - position))
        yield


class all_rows(Handler):
    """Turn subsampling off, so that every plate inside shows all of its rows."""

    def before(self, site: Site) -> None:
        if site.type == "plate":
            site.kwargs["subsample_size"] = None


def complete_plate(site: Site) -> None:
    """Settle a plate's rows: check those that a handler gave it, or else draw a minibatch if it asks for one."""
    size, count = site.kwargs["size"], site.kwargs["subsample_size"]
    if site.value is not None:
        site.value = as_tensor(site.value)
        if site.value.ndim != 1 or site.value.dtype.kind not in "iu" or not site.value.size:
            raise ValueError(f"Plate {site.name!r} was given {site.value!r} as its rows; it needs a vector of indices.")
    elif count is not None and count < size:
        site.value = distinct_rows(size, count)


def subsample(x: Any, event_dim: int) -> Tensor:
    """The part of `x` that the enclosing plates have chosen. `event_dim` counts its axes to the right of theirs.

    Only the chosen rows are read, so `x` may be a memory map of any size. A masked array keeps its mask, and a frame
    its columns.
    """
    if not isinstance(event_dim, (int, np.integer)) or event_dim < 0:
        raise ValueError(f"subsample: event_dim must be a non-negative integer, not {event_dim!r}.")
    x = as_data(x)
    for each in open_plates():
        x = each._select(x, event_dim)
    return x
