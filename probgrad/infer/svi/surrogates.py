"""Gradient estimators for a guide's sites. Each gives a surrogate: a number whose gradient, not value, is wanted."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import taping
from probgrad.autograd.primitives import reshape, stop
from probgrad.autograd.sweep import Path, watch
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.distributions import Delta, TransformedDistribution, constraints
from probgrad.infer.joint.latents import is_fixed
from probgrad.infer.svi.baselines import less_baseline
from probgrad.model.density import scaled_total, total
from probgrad.model.elimination import sum_keeping
from probgrad.model.handlers import Trace
from probgrad.model.site import PlateFrame, Site, weighted
from probgrad.model.stacked import step_family


class Term(NamedTuple):
    """A part of an objective, with the axes of its plates."""

    values: Tensor
    scale: Any  # not yet applied
    plates: Collection[PlateFrame]
    position: int  # it cannot depend on a site that comes later than this in the guide
    name: str  # of a site that went into it

    def by_row(self, plates: Collection[PlateFrame]) -> Tensor:
        """Its scaled sum for each row of those `plates` that it is in."""
        dims = {frame.dim for frame in self.plates if frame in plates}
        if not dims:
            return scaled_total(self.values, self.scale)
        values = weighted(self.values, self.scale)
        values = sum_keeping(values, set(range(-values.ndim, 0)) - dims)
        return reshape(values, values.shape[min(dims) :])


def log_densities(sites: Trace, guide_sites: Trace, skip: Collection[str] = ()) -> dict[str, Term]:
    """A term for each sample site of a model or of its guide, but those in `skip`."""
    return {
        site.name: Term(site.log_prob(), site.scale, site.cond_indep_stack, position, site.name)
        for site, position in reach(sites, guide_sites)
        if site.name not in skip
    }


def reach(sites: Trace, guide_sites: Trace) -> list[tuple[Site, int]]:
    """Each sample site, with the position of the guide's last site that it may depend on.

    That is the last, in the guide's order, of this site and those before it in `sites`.
    """
    positions, latest, result = dict(zip(guide_sites, range(len(guide_sites)))), -1, []
    for name, site in sites.items():
        if site.type == "sample":
            latest = max(latest, positions.get(name, -1))
            result.append((site, latest))
    return result


def is_scored(site: Site) -> bool:
    """Whether a guide's site needs the score function for its gradient."""
    return site.is_latent and not site.fn.has_rsample and not site.infer.get("is_averaged_over")


def sum_terms(terms: Iterable[Term]) -> Tensor:
    return total([scaled_total(term.values, term.scale) for term in terms])


def can_stick(site: Site) -> bool:
    """Whether a guide's site has a score of mean zero, which it has unless parameters can move the edge of its mass."""
    if "plate_nesting" in site.infer:  # its draws are weighted by the probabilities of an enumerated site
        return False
    fn = step_family(site.fn)
    if not (site.is_latent and fn.has_rsample and is_fixed(fn.support)) or isinstance(fn, Delta):
        return False
    if isinstance(fn, TransformedDistribution) and fn.event_dim:  # its stated support may be wider than its mass
        return constraints.entrywise(fn.base_dist.support) is constraints.real
    return True


def path_derivative(sites: Sequence[Site]) -> Tensor:
    """For the sites' log densities, with the gradient that flows through their draws alone (Roeder et al. 2017)."""
    # A fresh alias keeps a distribution from recognising its own draw, and scoring it by a route that bypasses it.
    density = total([scaled_total(site.fn.log_prob(watch(site.value)), site.scale) for site in sites])
    draws = [site.value for site in sites if site.value.requires_grad]
    if not draws:
        return stop(density)
    with taping(False):
        slopes = Path([density], draws).sweep([wrap(np.ones((), density.dtype))], release=False)
    return total([stop(slopes[id(draw)]) * draw for draw in draws if id(draw) in slopes])


def score_function(guide_sites: Trace, costs: Sequence[Term], gains: Sequence[Term], beta: float | None) -> Tensor:
    """For the effect on `costs` less `gains` of the draws that have no pathwise gradient.

    Each row's score is weighted only by what that row can change, less a baseline: by default a running mean of that
    with decay `beta`.
    """
    signed = [(term, 1.0) for term in costs] + [(term, -1.0) for term in gains]
    signed.sort(key=lambda pair: pair[0].position)
    # For each set of plates: the terms that have yet to be counted, and the sum of the others.
    sums: dict[frozenset[PlateFrame], tuple[list[tuple[Term, float]], Any]] = {}
    surrogates, independent = [], None
    for position, site in reversed(list(enumerate(guide_sites.values()))):
        if not site.is_latent:
            continue
        # A later site outside a plate may depend on all of its rows, and so pass the effect of one to the others.
        plates = frozenset(site.cond_indep_stack)
        independent = plates if independent is None else plates & independent
        if not is_scored(site):
            continue
        pending, cost = sums.get(independent) or (list(signed), 0.0)
        with taping(False):
            while pending and pending[-1][0].position >= position:
                term, sign = pending.pop()
                cost = cost + sign * term.by_row(independent)
        sums[independent], cost = (pending, cost), stop(cost)
        advantage, updates = less_baseline(site, cost, independent, beta)
        surrogates += [*updates, advantage * site.log_prob()]
    return total(surrogates)
