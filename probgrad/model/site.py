"""A site is one modelling statement on its way through the stack of handlers."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple, Self

from probgrad.autograd.context import RECORDING_THREADS
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.model.stacked import tensors_of
from probgrad.ops.arithmetic import chain
from probgrad.replay import enclosing_construct

STACK: ContextVar[tuple[Handler, ...]] = ContextVar("probgrad.handlers", default=())
# If set, it is called with each handler and each site that is about to reach it.
WITNESS: ContextVar[Callable[[Handler, Site], None] | None] = ContextVar("probgrad.witness", default=None)

SITE_TYPES = ("sample", "param", "deterministic", "plate")


class ModelWarning(UserWarning):
    """A model runs, but probably does not mean what its author intended."""


def warn(message: str) -> None:
    """Give a `ModelWarning`, placed at the user's own call."""
    warn_of(message, ModelWarning)


class PlateFrame(NamedTuple):
    """A plate that encloses a site."""

    name: str
    dim: int
    size: int  # the rows in this run: fewer than `full_size` if the plate subsamples
    full_size: int


def plate_shape(frames: Iterable[PlateFrame], rank: int | None = None) -> Shape:
    """The batch shape that these plates make: its last `rank` axes, or by default as many as reach them all."""
    sizes = {frame.dim: frame.size for frame in frames}
    return tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0) if rank is None else -rank, 0))


@dataclass(frozen=True, eq=False)
class Loop:
    """One run of a scan. The sites in its body share it."""

    length: int
    reverse: bool


class Stepwise(NamedTuple):
    """The value of a site in a scan, to be worked out in each step as `compute(the step's site, *rows of inputs)`."""

    compute: Callable[..., Any]
    inputs: tuple[Tensor, ...]


# Handlers and engines talk through these entries of a sample site's `infer`, besides the user's own hints:
#   is_auxiliary   it is a factor, or a guide's own site
#   plate_nesting  the number of batch axes; any further left belong to marked sites
#   keeps_prior    score a latent in spite of its mask
#   is_padded      it holds the gaps of `obs_mask`, so its masked entries mean nothing
#   draws_gaps     draw the masked or missing entries of an observation
#   is_forecast    it is in a scan that runs on beyond its values
#   is_chain       it is in a scan and is being summed out, perhaps from a `first_state`
#   regroup        a function that carries a fitted value over to this run's groups
#   made_by        the `reparam` that declared it
# A run leaves these in its `kwargs`:
#   missing        the mask of an observation, and `is_filled` if draws have replaced what lay under it
#   steps_given    how many steps of a series had values, if the rest were drawn
#   forecast       the whole series, where `value` is only its observed past
#   kept           the masks that it had inside a scan
#   is_initial     it is a parameter that no handler gave a value


@dataclass(slots=True)
class Site:
    """A statement's name, value and context. `site["value"]` is `site.value`, as in NumPyro's traces."""

    type: str  # one of SITE_TYPES
    name: str
    fn: Any = None  # a sample site's distribution
    value: Any = None
    is_observed: bool = False
    scale: Any = None  # multiplies its log density; None stands for 1
    cond_indep_stack: tuple[PlateFrame, ...] = ()  # the plates around it, innermost first
    infer: dict[str, Any] = field(default_factory=dict)
    kwargs: dict[str, Any] = field(default_factory=dict)  # the statement's other arguments
    stop: bool = False  # a handler sets this to hide the site from those further out
    returned: Any = None  # what the statement returns to the model, if that is not `value`
    loop: Loop | None = None  # the scan that it is in; its leading axis is then time

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)

    def __contains__(self, key: str) -> bool:
        return key in self.__slots__  # type: ignore[attr-defined]

    def get(self, key: str, default: Any = None) -> Any:
        """The field called `key`, or `default` if there is none, as for a dict."""
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    @property
    def is_latent(self) -> bool:
        """Whether it is a sample site that is not observed."""
        return self.type == "sample" and not self.is_observed

    def log_prob(self) -> Tensor:
        """The log density of each event at a sample site, unscaled."""
        try:
            return self.fn.log_prob(self.value)
        except (ValueError, IndexError) as error:
            raise at_site(error, self.name) from None

    def scaled(self, terms: Tensor) -> Tensor:
        """`terms`, weighted as this site's log density is."""
        return weighted(terms, self.scale)


def derive(site: Site, compute: Callable[..., Any], *inputs: Tensor) -> Any:
    """For a handler's `before`: a value that needs the site's distribution, which a scan knows only step by step."""
    return compute(site, *inputs) if site.loop is None else Stepwise(compute, inputs)


def weighted(terms: Tensor, scale: Any) -> Tensor:
    """Log densities times a scale, which may be None. A weight of zero leaves out even an impossible value."""
    if scale is None:
        return terms
    return terms * scale if type(scale) is float and scale else chain(scale, terms)


def at_site(error: Exception, name: str) -> Exception:
    """The same error, saying which site it arose at."""
    if error.args and isinstance(error.args[0], str) and f"ite {name!r}" not in error.args[0]:
        error.args = (f"At site {name!r}: {error.args[0]}", *error.args[1:])
    return error


class Handler:
    """Something that changes what the modelling statements do: a context manager, a wrapper or a decorator.

    `before` sees each site from the innermost handler outwards, and may give it a value; `after` sees it coming back.
    """

    # For the handlers that pick sites by name, so that a name that matches nothing can be reported.
    _names: Collection[str] = ()
    _takes_spare_names = False  # it is usual to give this kind more names than the model has
    _needs_sample_sites = False
    _marked_axes: Any = None  # a `MarkedAxes`, if it sums sites out
    _fitted: Collection[str] = ()  # the parameters that it has trained values for

    def __init__(self, fn: Callable[..., Any] | None = None) -> None:
        if fn is not None and not callable(fn):
            raise TypeError(
                f"{type(self).__name__} wraps a model, so it cannot take {type(fn).__name__} as its first argument."
            )
        self.fn = fn
        if fn is not None and not isinstance(fn, Handler):
            update_wrapper(self, fn, assigned=("__name__", "__doc__"), updated=())

    def before(self, site: Site) -> None:
        """Called before the site has its final value."""

    def after(self, site: Site) -> None:
        """Called once it has."""

    def _value_for(self, site: Site) -> Any:
        """The value that it has been handed for a sample site, if any. Asking changes nothing."""
        return None

    def _name_outside(self, name: str) -> str:
        """What the handlers further out will call a sample site that reaches this one as `name`."""
        return name

    def __enter__(self) -> Any:
        STACK.set((*STACK.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        STACK.set(STACK.get()[:-1])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.fn is None:
            return self._decorate(*args, **kwargs)
        with self:
            return self.fn(*args, **kwargs)

    def _decorate(self, fn: Callable[..., Any]) -> Self:
        Handler.__init__(self, fn)
        return self

    def __getstate__(self) -> Any:
        """Pickle finds a function by its name, which a decorator has taken over, so the name is made to lead to it."""
        fn: Any = self.fn
        if isinstance(fn, FunctionType):
            path = fn.__qualname__.split(".")
            holder = reduce(lambda found, name: getattr(found, name, None), path, sys.modules.get(fn.__module__))
            while isinstance(holder, Handler):
                holder, path = holder.fn, [*path, "fn"]  # type: ignore[assignment]
            if holder is fn:
                fn.__qualname__ = ".".join(path)
        return super().__getstate__()


def send(site: Site, complete: Callable[[Site], None] | None = None) -> Any:
    """Pass a site out through the handlers, let `complete` settle its value, pass it back, and return the value."""
    reached = send_out(site)
    if complete is not None:
        complete(site)
    send_back(site, reached)
    return site.value if site.returned is None else as_tensor(site.returned)


def send_out(site: Site) -> tuple[Handler, ...]:
    """Show a site to each handler's `before`, from the innermost until one stops it, and return those that saw it."""
    if type(site.name) is not str:
        if not isinstance(site.name, str):
            raise TypeError(f"A site's name must be a string, not {type(site.name).__name__}.")
        site.name = str.__str__(site.name)  # a member of an enum of strings prints as something else
    if site.type in ("sample", "deterministic") and (construct := enclosing_construct()):
        raise RuntimeError(
            f"Site {site.name!r} is inside {construct}, which cannot hold sites. Compute the distribution's parameters "
            "there, and declare the site outside; use a plate for a batch, or handlers.mask to leave a site out."
        )
    stack, witness = STACK.get(), WITNESS.get()
    if not stack and RECORDING_THREADS:
        _refuse_stray_thread(site)
    outermost = len(stack)
    while outermost and not site.stop:
        outermost -= 1
        if witness is not None:
            witness(stack[outermost], site)
        stack[outermost].before(site)
    return stack[outermost:]


def _refuse_stray_thread(site: Site) -> None:
    """Handlers belong to a thread, so inference would not see a site that the model declared in another."""
    recorders = [each for each, thread in RECORDING_THREADS.copy().items() if thread != threading.get_ident()]
    if any(recorder.owns(tensor) for recorder in recorders for tensor in tensors_of((site.fn, site.value))):
        raise ValueError(
            f"Site {site.name!r} is declared in another thread than the rest of its model, where inference cannot see "
            "it. Call sample, factor and deterministic in the model's own thread."
        )


def send_back(site: Site, reached: Iterable[Handler]) -> None:
    """Show a site that has its value to the `after` of the handlers that `send_out` reached."""
    for handler in reached:
        handler.after(site)
