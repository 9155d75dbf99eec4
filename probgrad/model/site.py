"""A site is one modelling statement on its way through the stack of handlers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import update_wrapper
from typing import Any, NamedTuple, Self

from probgrad.autograd.context import MODE
from probgrad.autograd.tensor import Shape, Tensor

STACK: ContextVar[tuple[Handler, ...]] = ContextVar("probgrad.handlers", default=())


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


@dataclass(slots=True)
class Site:
    """A statement's name, value and context. `site["value"]` is `site.value`, as in NumPyro's traces."""

    type: str  # "sample", "param", "deterministic" or "plate"
    name: str
    fn: Any = None  # a sample site's distribution
    value: Any = None
    is_observed: bool = False
    scale: Any = None  # multiplies its log density; None stands for 1
    cond_indep_stack: tuple[PlateFrame, ...] = ()  # the plates around it, innermost first
    infer: dict[str, Any] = field(default_factory=dict)
    kwargs: dict[str, Any] = field(default_factory=dict)  # the statement's other arguments
    stop: bool = False  # a handler sets this to hide the site from those further out

    def __getitem__(self, key: str) -> Any:
        if key not in self.__slots__:  # type: ignore[attr-defined]
            raise KeyError(key)
        return getattr(self, key)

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
        return terms if self.scale is None else terms * self.scale


def at_site(error: Exception, name: str) -> Exception:
    """The same error, saying which site it arose at."""
    if error.args and isinstance(error.args[0], str) and f"ite {name!r}" not in error.args[0]:
        error.args = (f"At site {name!r}: {error.args[0]}", *error.args[1:])
    return error


class Handler:
    """Something that changes what the modelling statements do: a context manager, a wrapper or a decorator.

    `before` sees each site from the innermost handler outwards, and may give it a value; `after` sees it coming back.
    """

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


def send(site: Site, complete: Callable[[Site], None] | None = None) -> Any:
    """Pass a site out through the handlers, let `complete` settle its value, pass it back, and return the value."""
    if not isinstance(site.name, str):
        raise TypeError(f"A site's name must be a string, not {type(site.name).__name__}.")
    recorder: Any = MODE.get().recorder
    if recorder is not None and recorder.no_draws and site.type != "param":
        raise RuntimeError(f"Site {site.name!r} is inside a scan. {recorder.no_draws}")
    stack = STACK.get()
    outermost = len(stack)
    while outermost and not site.stop:
        outermost -= 1
        stack[outermost].before(site)
    if complete is not None:
        complete(site)
    for handler in stack[outermost:]:
        handler.after(site)
    return site.value
