"""Effect handlers. Each does one thing to the sites inside it, and knows nothing of the others."""

import math
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.inputs import as_data
from probgrad.model.observations import ShapeError, check_weights
from probgrad.model.site import SITE_TYPES, Handler, Site, Stepwise, warn
from probgrad.model.wrappers import expanded
from probgrad.ops.checks import peek, require, require_between

Model = Callable[..., Any]
Trace = dict[str, Site]

_SEEDINGS: ContextVar[tuple[Any, ...]] = ContextVar("probgrad.seedings", default=())  # this thread's open `seed`s


class trace(Handler):
    """Record every site, by name, in the order they ran.

    >>> from probgrad import sample
    >>> from probgrad.distributions import Normal
    >>> with trace() as sites:
    ...     _ = sample("y", Normal(0.0, 1.0), obs=1.5)
    >>> sites["y"].value
    Tensor(1.5)
    """

    def __enter__(self) -> Trace:
        self.trace: Trace = {}
        super().__enter__()
        return self.trace

    def before(self, site: Site) -> None:
        earlier = self.trace.get(site.name)
        if earlier is None:
            return
        if earlier.type != site.type or site.type in ("sample", "deterministic"):
            raise ValueError(
                f"The name {site.name!r} is used twice, for a {earlier.type} site and then a {site.type} site. "
                "Give each its own: in a loop, add the counter, or use a plate."
            )
        if site.type == "plate":
            reuse_rows(site, earlier)

    def after(self, site: Site) -> None:
        self.trace.setdefault(site.name, site)

    def get_trace(self, /, *args: Any, **kwargs: Any) -> Trace:
        """Run the wrapped function, and return its sites."""
        if self.fn is None:
            raise TypeError("get_trace needs a function to run: trace(model).get_trace(*args).")
        with trace() as sites:
            self.fn(*args, **kwargs)
        return sites


def reuse_rows(site: Site, earlier: Site) -> None:
    """Make a plate choose what an earlier one of its name chose."""
    if site.kwargs["size"] != earlier.kwargs["size"]:
        sizes = f"{earlier.kwargs['size']} in one place and {site.kwargs['size']} in another"
        raise ValueError(f"Plate {site.name!r} has size {sizes}. Make them agree, or give them different names.")
    if site.value is None:
        site.value = earlier.value


class seed(Handler):
    """Draw from `rng_seed`: an integer, with which every call starts afresh, or a NumPy Generator, which carries on."""

    def __init__(self, fn: "Model | Seed" = None, rng_seed: Seed = None) -> None:
        if not callable(fn) and rng_seed is None:
            fn, rng_seed = None, fn
        if rng_seed is None:
            raise ValueError("seed needs rng_seed: an integer or a NumPy Generator.")
        super().__init__(fn)  # type: ignore[arg-type]
        np.random.default_rng(rng_seed)  # refuses a bad seed now, not at the first call
        self.rng_seed = rng_seed

    def __enter__(self) -> Any:
        seeding = using_generator(self.rng_seed)
        seeding.__enter__()
        _SEEDINGS.set((*_SEEDINGS.get(), seeding))
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, seeding = _SEEDINGS.get()
        _SEEDINGS.set(tuple(outer))
        seeding.__exit__()


class _ByName(Handler):
    """A handler that looks up values for sites, in a dict by name or with a function of the site."""

    def __init__(
        self, fn: Model | Mapping[str, Any] | None, data: Mapping[str, Any] | None, lookup: Callable[[Site], Any] | None
    ) -> None:
        if isinstance(fn, Mapping):
            fn, data = None, fn
        if (data is None) == (lookup is None):
            raise ValueError(
                f"{type(self).__name__} needs either `data`, a dict by site name, or a function of the site."
            )
        super().__init__(fn)
        self.data = self._names = {} if data is None else data
        self._function = lookup

    def _lookup(self, site: Site) -> Any:
        return self.data.get(site.name) if self._function is None else self._function(site)


class substitute(_ByName):
    """Give values to sample sites, parameters and plates, from `data` by name or from `substitute_fn(site)`."""

    _takes_spare_names = True  # such as a guide's parameters

    def __init__(
        self,
        fn: Model | Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        substitute_fn: Callable[[Site], Any] | None = None,
    ) -> None:
        super().__init__(fn, data, substitute_fn)

    def before(self, site: Site) -> None:
        if site.type != "deterministic" and (value := self._lookup(site)) is not None:
            site.value = value

    def _value_for(self, site: Site) -> Any:
        return self.data.get(site.name)  # a `substitute_fn` is not asked, since it may well draw


class condition(substitute):
    """Treat sample sites as observed, with values from `data` by name or from `condition_fn(site)`."""

    _takes_spare_names, _needs_sample_sites = False, True

    def __init__(
        self,
        fn: Model | Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        condition_fn: Callable[[Site], Any] | None = None,
    ) -> None:
        super().__init__(fn, data, condition_fn)

    def before(self, site: Site) -> None:
        if site.type == "sample" and (value := self._lookup(site)) is not None:
            site.value, site.is_observed = value, True

    def _value_for(self, site: Site) -> Any:
        return self._lookup(site)


class uncondition(Handler):
    """Draw the observed sites afresh, whatever data they were given. Factors stay as they are."""

    def before(self, site: Site) -> None:
        if site.is_observed and not site.infer.get("is_auxiliary"):
            if not (site.value is None or isinstance(site.value, Stepwise)):  # one distribution may serve many rows
                shape = np.shape(as_data(site.value))
                site.fn = expanded(site.fn, shape[: max(len(shape) - site.fn.event_dim, 0)])
            site.value, site.is_observed = None, False


class do(_ByName):
    """Intervene: the rest of the model gets the values in `data`, by site name, in place of those sites' own.

    Each site is still drawn or observed, and scored, as before. So `condition` can observe what a variable would have
    been, while `do` sets what its effects see (Richardson and Robins 2013, "Single world intervention graphs").
    """

    def __init__(self, fn: Model | Mapping[str, Any] | None = None, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(fn, data, None)

    def before(self, site: Site) -> None:
        if site.type != "plate" and (value := self._lookup(site)) is not None:
            site.returned = value


class infer_config(Handler):
    """Add the dict that `config_fn(site)` returns to the hints in each sample site's `infer`."""

    def __init__(self, fn: Model | None = None, config_fn: Callable[[Site], Mapping[str, Any]] | None = None) -> None:
        if config_fn is None:
            raise ValueError("infer_config needs `config_fn`, a function from a site to a dict of hints.")
        super().__init__(fn)
        self.config_fn = config_fn

    def before(self, site: Site) -> None:
        if site.type == "sample":
            site.infer.update(self.config_fn(site))


def config_enumerate(fn: Model | None = None, default: str | None = "parallel") -> Any:
    """Mark every latent with a finite support to be summed out, unless it has a mark of its own. Also a decorator."""
    if default not in ("parallel", None):
        raise ValueError(f"config_enumerate: default must be 'parallel' or None, not {default!r}.")
    return infer_config(fn, partial(_enumeration_hint, default))


def _enumeration_hint(default: str | None, site: Site) -> dict[str, Any]:
    is_open = site.is_latent and site.fn.has_enumerate_support and "enumerate" not in site.infer
    return {"enumerate": default} if is_open else {}


class replay(Handler):
    """Give latent sites and plates the values that they have in `trace`."""

    def __init__(self, fn: Model | Trace | None = None, trace: Trace | None = None) -> None:
        if isinstance(fn, Mapping):
            fn, trace = None, fn
        if trace is None:
            raise ValueError("replay needs `trace`, the sites of an earlier run.")
        super().__init__(fn)
        self.trace = trace

    def before(self, site: Site) -> None:
        earlier = self.trace.get(site.name)
        if earlier is None or earlier.type != site.type:
            return
        if site.type == "plate":
            reuse_rows(site, earlier)
        elif site.is_latent:
            site.value = earlier.value
            if earlier.infer.get("keeps_prior"):
                site.infer["keeps_prior"] = True


def _in_either_order(init: Callable[..., None]) -> Callable[..., None]:
    """NumPyro's `block` takes `expose_types` before `expose`. Passed by position, the lists show which is which."""

    @wraps(init)
    def swapping(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if 4 <= len(args) <= 5:
            fourth, fifth = (*args, None)[3:5]
            if (fourth and set(fourth) <= set(SITE_TYPES)) or (fifth and set(fifth).isdisjoint(SITE_TYPES)):
                args, kwargs = args[:3], {"expose_types": fourth, "expose": fifth} | kwargs
        init(self, *args, **kwargs)

    return swapping


class block(Handler):
    """Hide sites from the handlers outside: those in `hide`, all but those in `expose`, or those that `hide_fn` picks.

    `hide_types` and `expose_types` add whole kinds of site to `hide` and `expose`. With none of these, all are hidden.
    """

    _takes_spare_names = True  # one list often serves a model and its guide

    @_in_either_order
    def __init__(
        self,
        fn: Model | None = None,
        hide_fn: Callable[[Site], bool] | None = None,
        hide: Collection[str] | None = None,
        expose: Collection[str] | None = None,
        expose_types: Collection[str] | None = None,
        *,
        hide_types: Collection[str] | None = None,
    ) -> None:
        super().__init__(fn)
        if isinstance(hide, str) or isinstance(expose, str):
            raise TypeError("block takes a list of site names, not one string.")
        for types in (hide_types, expose_types):
            if not isinstance(types, str) and (unknown := [each for each in types or () if each not in SITE_TYPES]):
                warn(f"block ignores {unknown}: a site's type is one of {SITE_TYPES}. To pick by more, use hide_fn.")
        self.hide_fn, self.hide, self.expose, self.expose_types = hide_fn, hide, expose or (), expose_types or ()
        self.hide_types, self._names = hide_types, hide or self.expose

    def before(self, site: Site) -> None:
        if self.hide_fn is not None:
            site.stop = self.hide_fn(site)
        elif self.hide is not None or self.hide_types is not None:
            site.stop = site.name in (self.hide or ()) or site.type in (self.hide_types or ())
        else:
            site.stop = site.name not in self.expose and site.type not in self.expose_types


class scale(Handler):
    """Multiply the log density of each sample site by `scale`: a number, or an array of weights for its batch."""

    def __init__(self, fn: Any = None, scale: Any = None) -> None:
        if scale is None and not callable(fn):
            fn, scale = None, fn
        if scale is None:
            raise ValueError("scale needs `scale`, a non-negative number or an array of them.")
        super().__init__(fn)
        factor = as_float(scale)
        self.scale = float(scale) if isinstance(scale, (int, float)) else factor
        require_between(
            factor,
            0.0,
            math.inf,
            lambda index: ValueError(f"scale must be non-negative and finite, not {peek(factor, index)}."),
            "low",
        )

    def before(self, site: Site) -> None:
        if site.type == "sample":
            site.scale = self.scale if site.scale is None else site.scale * self.scale

    def after(self, site: Site) -> None:
        if site.type == "sample":
            check_weights(site, "scale", np.shape(self.scale))


class mask(Handler):
    """Leave out of the log density the events at which `mask`, a boolean or an array for the batch, is false."""

    def __init__(self, fn: Any = None, mask: Any = None) -> None:
        if mask is None and not callable(fn):
            fn, mask = None, fn
        super().__init__(fn)
        if mask is None:
            raise ValueError("mask needs `mask`, a boolean or an array of them.")
        self.mask = mask if type(mask) is bool else as_tensor(mask)
        if isinstance(keep := self.mask, Tensor) and keep.dtype.kind == "f":
            require((keep == 0) | (keep == 1), lambda index: ValueError("mask takes booleans. For weights, use scale."))

    def before(self, site: Site) -> None:
        if site.type == "sample":
            try:
                site.fn = site.fn.mask(self.mask)
            except ValueError as error:
                raise ShapeError(f"At site {site.name!r}: {error}") from None

    def after(self, site: Site) -> None:
        if site.type == "sample":
            check_weights(site, "mask", np.shape(self.mask))


class scope(Handler):
    """Put `prefix` and `divider` before the name of each site, unless its type is in `hide_types`."""

    def __init__(
        self, fn: Model | str | None = None, prefix: str = "", divider: str = "/", *, hide_types: Collection[str] = ()
    ) -> None:
        super().__init__(None if isinstance(fn, str) else fn)
        self.prefix, self.divider, self.hide_types = fn if isinstance(fn, str) else prefix, divider, hide_types

    def before(self, site: Site) -> None:
        if site.type not in self.hide_types:
            site.name = f"{self.prefix}{self.divider}{site.name}"

    def _name_outside(self, name: str) -> str:
        return name if "sample" in self.hide_types else f"{self.prefix}{self.divider}{name}"
