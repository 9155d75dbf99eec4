"""Noticing the names that a handler was given and that no site has."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from probgrad.autograd.context import setting
from probgrad.model.site import WITNESS, Handler, Site, warn


@contextmanager
def checking_names() -> Iterator[None]:
    """Around one whole run of a model: warn of each name that a handler inside waited for in vain."""
    seen: dict[Handler, dict[str, str]] = {}  # for each handler, the type of each site under the name that it saw

    def witness(handler: Handler, site: Site) -> None:
        seen.setdefault(handler, {})[site.name] = site.type

    with setting(WITNESS, witness):
        yield
    # A loop may open many handlers with one dict, each around one of its sites, so those of a kind are pooled.
    for kind in dict.fromkeys(type(handler) for handler in seen if handler._names):
        handlers = [handler for handler in seen if type(handler) is kind]
        types = {name: type_ for handler in handlers for name, type_ in seen[handler].items()}
        names = dict.fromkeys(name for handler in handlers for name in handler._names)
        for name in names:
            if complaint := _complaint(kind, name, types, names):
                warn(f"{kind.__name__} ignores {name!r}: {complaint}")


def _complaint(kind: type[Handler], name: str, types: dict[str, str], named: Collection[str]) -> str | None:
    others = [each for each in types if each not in named]
    if name not in types:
        if kind._takes_spare_names:  # only a likely slip counts, and a guide's `mu_loc` is no slip for `mu`
            others = [each for each in others if not str(name).startswith(f"{each}_")]
            if not nearest(name, others):
                return None
        return f"no site inside it has that name.{suggestion(name, others)}"
    # A whole draw has values for the deterministic sites too, and then for all the sample sites that lead to them.
    before = list(types)[: list(types).index(name)]
    if types[name] != "sample" and kind._needs_sample_sites:
        is_implied = types[name] == "deterministic" and all(each in named for each in before if types[each] == "sample")
        return None if is_implied else f"that is a {types[name]} site, and it acts only on sample sites."
    return None


def nearest(name: str, candidates: Collection[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(name), list(candidates), 1, cutoff=0.75)), None)


def suggestion(name: str, candidates: Collection[str]) -> str:
    """A sentence to end a message about an unknown name, with a space before it."""
    match = nearest(name, candidates)
    return f" Did you mean {match!r}?" if match else " `handlers.format_shapes` lists a model's sites."
