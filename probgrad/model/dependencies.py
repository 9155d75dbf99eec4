"""Which sites of a model depend directly on which."""

from collections.abc import Callable
from typing import Any

from probgrad.autograd.context import recording
from probgrad.autograd.tensor import Tensor
from probgrad.model.handlers import Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import is_factor
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import deferred_checks
from probgrad.replay import Recorder, find_sources


class _AsInputs(Handler):
    """Make each site's value an input of the recording, so that what is computed from it can be followed."""

    def __init__(self, earlier: Trace) -> None:
        super().__init__()
        self.earlier, self.recorder = earlier, Recorder()
        self.names: list[str] = []  # of the inputs
        self.computed: dict[str, Tensor] = {}  # the deterministic sites' values, before they became inputs

    def before(self, site: Site) -> None:
        earlier = self.earlier.get(site.name)
        if earlier is None or earlier.type != site.type or site.type == "plate":
            return
        if site.type != "deterministic" and not is_factor(site):
            site.value = self._input(site.name, earlier.value)

    def after(self, site: Site) -> None:
        if site.type == "deterministic":
            self.computed[site.name], site.value = site.value, self._input(site.name, site.value)

    def _input(self, name: str, value: Tensor) -> Tensor:
        self.names.append(name)
        return self.recorder.input(value._array, varying=False)


def find_parents(run: Callable[[], Any], earlier: Trace) -> dict[str, list[str]]:
    """For each sample or deterministic site, the sites and parameters that it is computed from, in their order.

    `run()` runs the model, and `earlier` holds the sites of one such run. A value that Python reads, to branch on it
    or to index a plain array, cannot be followed.
    """
    with isolated(0), deferred_checks():
        inputs = _AsInputs(earlier)
        with recording(inputs.recorder), trace() as sites, inputs:
            run()
            results = {name: site.log_prob() for name, site in sites.items() if site.type == "sample"}
    results |= inputs.computed
    recorder = inputs.recorder
    sources = find_sources(recorder.nodes, dict(zip(recorder.inputs, inputs.names)))
    found = dict(zip(results, recorder.finish(results.values()).outputs))
    order = {name: position for position, name in enumerate(sites)}
    return {
        name: sorted(sources.get(found[name], frozenset()) - {name}, key=order.__getitem__)
        for name in sites
        if name in found
    }


def ancestors(parents: dict[str, list[str]], name: str, through: Callable[[str], bool]) -> set[str]:
    """The parents of a site, and in turn those of each of them that passes `through`."""
    found: set[str] = set()
    pending = [name]
    while pending:
        new = set(parents.get(pending.pop(), ())) - found
        found |= new
        pending += filter(through, new)
    return found
