"""Effect handlers. Each does one thing to the sites inside it, and knows nothing of the others."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.model.site import Handler, Site

Model = Callable[..., Any]
Trace = dict[str, Site]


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
        assert self.fn is not None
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

    def __init__(self, fn: Model | Seed = None, rng_seed: Seed = None) -> None:
        if not callable(fn) and rng_seed is None:
            fn, rng_seed = None, fn
        if rng_seed is None:
            raise ValueError("seed needs rng_seed: an integer or a NumPy Generator.")
        super().__init__(fn)  # type: ignore[arg-type]
        np.random.default_rng(rng_seed)  # refuses a bad seed now, not at the first call
        self.rng_seed = rng_seed
        self._entered: list[Any] = []

    def __enter__(self) -> Any:
        self._entered.append(using_generator(self.rng_seed))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.fn is None:
            return self._decorate(*args, **kwargs)
        with using_generator(self.rng_seed):
            return self.fn(*args, **kwargs)


class substitute(Handler):
    """Give values to sample sites, parameters and plates, from `data` by name or from `substitute_fn(site)`."""

    def __init__(
        self,
        fn: Model | Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        substitute_fn: Callable[[Site], Any] | None = None,
    ) -> None:
        if isinstance(fn, Mapping):
            fn, data = None, fn
        if (data is None) == (substitute_fn is None):
            raise ValueError(
                f"{type(self).__name__} needs either `data`, a dict by site name, or a function of the site."
            )
        super().__init__(fn)
        self._lookup = substitute_fn or (lambda site: data.get(site.name))  # type: ignore[union-attr]

    def before(self, site: Site) -> None:
        if site.type != "deterministic" and (value := self._lookup(site)) is not None:
            site.value = value


class condition(substitute):
    """Treat sample sites as observed, with values from `data` by name or from `condition_fn(site)`."""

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


class block(Handler):
    """Hide sites from the handlers outside: those in `hide`, all but those in `expose`, or those that `hide_fn` picks.

    With none of these, all are hidden.
    """

    def __init__(
        self,
        fn: Model | None = None,
        hide_fn: Callable[[Site], bool] | None = None,
        hide: Collection[str] | None = None,
        expose: Collection[str] | None = None,
        expose_types: Collection[str] | None = None,
    ) -> None:
        super().__init__(fn)
        if isinstance(hide, str) or isinstance(expose, str):
            raise TypeError("block takes a list of site names, not one string.")
        self.hide_fn, self.hide, self.expose, self.expose_types = hide_fn, hide, expose or (), expose_types or ()

    def before(self, site: Site) -> None:
        if self.hide_fn is not None:
            site.stop = self.hide_fn(site)
        elif self.hide is not None:
            site.stop = site.name in self.hide
        else:
            site.stop = site.name not in self.expose and site.type not in self.expose_types
