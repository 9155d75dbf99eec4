"""Finding the sites of a model whose scale is a latent, whether it is written centred or not."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from probgrad.autograd.expressions import Step, restated, steps_to
from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import ExpandedDistribution, Independent
from probgrad.infer.arrays import Array
from probgrad.infer.joint.conditionals import CONDITIONALS, Conditional, Entrywise
from probgrad.infer.joint.flat import Joint, Place
from probgrad.model.site import Site
from probgrad.ops.arithmetic import divide, multiply
from probgrad.ops.checks import deferred_checks
from probgrad.ops.indexing import take_rows


class Expression(NamedTuple):
    """A cheap function of some latents, which can be computed without running the model."""

    result: Tensor  # at one run, on the tape
    leaves: dict[str, Tensor]  # the coordinates of those latents in that run

    @classmethod
    def of(cls, result: Tensor, leaves: dict[str, Tensor]) -> Self | None:
        steps = steps_to([result])
        if not all(isinstance(step.op, (Elementwise, View)) or step.op is take_rows for step in steps):
            return None  # it would be computed twice, and may be dear
        inputs = {id(result), *(id(each) for step in steps for each in step.inputs)}
        return cls(result, {name: leaf for name, leaf in leaves.items() if id(leaf) in inputs})

    def at(self, coordinates: Mapping[str, Tensor]) -> Tensor:
        return restated(self.result, {id(leaf): coordinates[name] for name, leaf in self.leaves.items()})


class ScaledSite(NamedTuple):
    """A site with a latent scale: either its distribution's own, or a `multiplier`, as `tau` is in `mu + tau * z`."""

    name: str
    kind: type[Conditional]
    shape: Shape
    scale_shape: Shape
    loc: Expression | None = None  # of a site with independent entries
    scale: Expression | None = None
    multiplier: Expression | None = None


def find_scaled_sites(joint: Joint, point: Array) -> list[ScaledSite]:
    """From one run of the model at `point`, whose tape shows what depends on a latent."""
    leaves = {name: Tensor(part.numpy(), requires_grad=True) for name, part in joint.split(Tensor(point)).items()}
    centred, standard = [], []
    with deferred_checks():
        sites, _ = joint.run(Tensor(point), lambda _, latents: Place(leaves, latents))
        for latent in joint.latents:
            family = _plain_family(sites[latent.name], latent.shape)
            if latent.start.size and (kind := CONDITIONALS.get(type(family))):
                scale = kind.scale_of(family)
                site = ScaledSite(latent.name, kind, latent.shape, scale.shape)
                if kind is Entrywise:
                    site = site._replace(loc=Expression.of(family.loc, leaves), scale=Expression.of(scale, leaves))
                if scale.requires_grad:
                    centred.append(site)
                elif kind is Entrywise and family.support is constraints.real and latent.start.size > 1:
                    standard.append(site)
        if not standard:
            return centred
        priors = {site.name for site in standard}
        steps = steps_to(
            site.log_prob() for name, site in sites.items() if site.type == "sample" and name not in priors
        )

    users: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        for each in step.inputs:
            users[id(each)].append(step)
    found = {site.name: _multiplier(leaves, site.name, users) for site in standard}
    # A multiplier is computed from coordinates, so it may not depend on a site whose coordinates are being changed.
    changed = {site.name for site in centred} | {name for name, multiplier in found.items() if multiplier}
    return centred + [
        site._replace(multiplier=multiplier)
        for site in standard
        if (multiplier := found[site.name]) and changed.isdisjoint(multiplier.leaves)
    ]


def _plain_family(site: Site, shape: Shape) -> Any:
    """The family of a site that is neither masked nor scaled, or else None."""
    # A summed-out site among the parameters widens the distribution, and no one map would serve all its values.
    if site.scale is not None or site.fn.shape() != shape:
        return None
    family = site.fn
    while isinstance(family, (ExpandedDistribution, Independent)):
        family = family.base_dist
    return family


def _multiplier(leaves: dict[str, Tensor], name: str, users: Mapping[int, list[Step]]) -> Expression | None:
    """Follow a site's value for as long as it has one use, which multiplies it or only picks and moves its entries."""
    value, shape, is_moved = leaves[name], leaves[name].shape, False
    product = Tensor(np.ones(shape))
    while len(uses := users[id(value)]) == 1:
        (step,) = uses
        if isinstance(step.op, View) or step.op is take_rows:
            is_moved = True
        elif step.op is multiply or (step.op is divide and step.inputs[0] is value):
            factor = step.inputs[step.inputs[0] is value]
            if factor.size > 1 and (is_moved or step.result.shape != shape):
                break
            product = step.op(product, factor if factor.size > 1 else factor.reshape(()))
        else:
            break
        value = step.result
    return Expression.of(product, leaves) if product.requires_grad else None
