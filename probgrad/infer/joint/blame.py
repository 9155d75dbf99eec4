"""Finding the site at fault, by redoing a failed step slowly."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from probgrad.autograd.context import taping
from probgrad.autograd.sweep import Path, pull_back, unwatch, watch
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.distributions.distribution import core_of
from probgrad.model.density import scaled_total
from probgrad.model.site import Handler, Site, at_site
from probgrad.ops.checks import deferred_checks, peek
from probgrad.optim.base import largest_gradient


class NonFiniteError(FloatingPointError):
    """A loss or a gradient is infinite or NaN."""


def is_usable(gradient: Any) -> bool:
    return bool(np.all(np.abs(gradient) < largest_gradient(gradient.dtype)))


class _BlameNextSite(Handler):
    """A distribution is built before its site is named, so a failed check is held back until the site arrives."""

    def __init__(self, errors: list[Exception]) -> None:
        super().__init__()
        self.errors = errors
        self.latents: list[Site] = []

    def before(self, site: Site) -> None:
        if not (self.errors and site.type == "sample"):
            return
        error = at_site(self.errors[0], site.name)
        if stray := next((each for each in self.latents if not _is_supported(each)), None):
            cause = f"Before that, site {stray.name!r} was given a value outside its support, {stray.fn.support!r}"
            error.args = (f"{error.args[0]} {cause}: a guide must keep to it.", *error.args[1:])
        raise error

    def after(self, site: Site) -> None:
        self.before(site)
        if site.is_latent:
            self.latents.append(site)


def _is_supported(site: Site) -> bool:
    return bool(site.infer.get("is_auxiliary") or np.all(peek(site.fn.support.check(site.value))))


@contextmanager
def naming_sites() -> Iterator[None]:
    """Within this, a parameter that fails its check raises an error that names the site where it was used."""
    with deferred_checks() as errors, _BlameNextSite(errors):
        yield
    if errors:
        raise errors[0]


class _Collect(Handler):
    """List the sample sites of guide and model alike. Unlike `trace`, it lets a name come twice."""

    def __init__(self) -> None:
        super().__init__()
        self.sites: list[Site] = []

    def after(self, site: Site) -> None:
        if site.type == "sample":
            self.sites.append(site)


def _best_case(site: Site) -> Tensor:
    """A site's log density at the likeliest values of any summed-out sites, some of which may well be impossible."""
    terms = site.log_prob()
    enumerated = terms.ndim - site.infer.get("plate_nesting", terms.ndim)
    return terms.max(tuple(range(enumerated))) if enumerated > 0 else terms


def explain_site(site: Site) -> str | None:
    """What is wrong with a site's log density, if it is not finite."""
    terms = np.asarray(peek(_best_case(site)))
    if np.isfinite(terms).all():
        return None
    index = tuple(map(int, np.unravel_index(np.argmin(np.isfinite(terms)), terms.shape)))
    place = f" at index {list(index)}" if index else ""
    message = f"the log density of site {site.name!r} is {terms[index]}{place}"
    spoiled = [name for name, value in core_of(site.fn)._parameters().items() if np.isnan(peek(as_tensor(value))).any()]
    if spoiled and np.isnan(terms[index]):
        message += f", because its {spoiled[0]} is NaN: look for missing values in what that was computed from"
    elif not _is_supported(site):
        source = "observed value" if site.is_observed else "value from the guide"
        message += f", because the {source} lies outside its support, {site.fn.support!r}"
    return message


def find_non_finite(run: Callable[[Sequence[Tensor]], Any], params: Sequence[Tensor], rounds: int) -> str | None:
    """Call `run(params)` up to `rounds` times, and describe the first site whose density or gradient is not finite."""
    for _ in range(rounds):
        with taping(True):
            sources = [watch(each) for each in params]
            try:
                with naming_sites(), _Collect() as seen:
                    run(sources)
                if message := next(filter(None, map(explain_site, seen.sites)), None):
                    return message
                for site in seen.sites:
                    term = scaled_total(_best_case(site), site.scale)
                    gradients = pull_back(Path([term], sources), [wrap(np.ones((), term.dtype))], keep=True)
                    if not all(is_usable(peek(gradient)) for gradient in gradients):
                        fault = "too large" if all(np.isfinite(peek(g)).all() for g in gradients) else "not finite"
                        return f"the gradient of the log density of site {site.name!r} is {fault}"
            finally:
                unwatch(sources)
    return None
