"""Which sites of a model depend directly on which."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.tensor import Tensor
from probgrad.model.handlers import Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import is_factor
from probgrad.model.sensitivity import sites_affected
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import deferred_checks
from probgrad.replay import Recorder, find_sources


class _AsInputs(Handler):
    """Make what each site returns an input of the recording, so that what is computed from it can be followed."""

    def __init__(self, earlier: Trace) -> None:
        super().__init__()
        self.earlier, self.recorder = earlier, Recorder()
        self.names: list[str] = []  # of the inputs
        self.computed: dict[str, Tensor] = {}  # the deterministic sites' values, before they became inputs

    def before(self, site: Site) -> None:
        earlier = self.earlier.get(site.name)
        if earlier is None or earlier.type != site.type or site.type == "plate":
            return
        if site.type == "param":
            site.value = self._input(site.name, earlier.value)
        elif site.type == "sample" and not is_factor(site):
            if site.is_latent:
                site.value = earlier.value
            if site.returned is None:  # otherwise `do` has cut its children off
                site.returned = self._input(site.name, earlier.kwargs.get("forecast", earlier.value))

    def after(self, site: Site) -> None:
        if site.type == "deterministic":
            self.computed[site.name], site.value = site.value, self._input(site.name, site.value)

    def _input(self, name: str, value: Tensor) -> Tensor:
        self.names.append(name)
        return self.recorder.input(value._array, varying=False)


def find_parents(run: Callable[[], Any], earlier: Trace) -> dict[str, list[str]]:
    """For each sample or deterministic site, the sites and parameters that it is computed from, in their order.

    `run()` runs the model, and `earlier` holds the sites of one such run. A site in a scan may be its own parent.
    """
    with isolated(0), deferred_checks():
        inputs = _AsInputs(earlier)
        with recording(inputs.recorder), trace() as sites, inputs:
            run()
            results = {name: site.log_prob() for name, site in sites.items() if site.type == "sample"}
    results |= inputs.computed
    recorder = inputs.recorder
    sources = find_sources(recorder.nodes, dict(zip(recorder.inputs, inputs.names)))
    outputs = recorder.finish(results.values()).outputs
    parents = {name: set(sources.get(value, ())) for name, value in zip(results, outputs)}
    # What Python does with a value, such as indexing a plain array, is not recorded. Changing the value shows it.
    for name in {name for value in recorder.guarded for name in sources[value] if earlier[name].type == "sample"}:
        for child in sites_affected(run, earlier, name, np.array(True)):
            parents[child].add(name)
    order = {name: position for position, name in enumerate(sites)}
    return {name: sorted(parents[name], key=order.__getitem__) for name in sites if name in parents}


def ancestors(parents: dict[str, list[str]], name: str, through: Callable[[str], bool]) -> set[str]:
    """The parents of a site, and in turn those of each of them that passes `through`."""
    found: set[str] = set()
    pending = [name]
    while pending:
        new = set(parents.get(pending.pop(), ())) - found
        found |= new
        pending += filter(through, new)
    return found
