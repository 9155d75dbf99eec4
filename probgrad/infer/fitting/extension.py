"""`Fit.extend`: further draws by NUTS, started from those of any fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor
from probgrad.distributions.transforms import biject_to
from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.work import Work
from probgrad.infer.fitting.chain_runs import Plan, compiled_joint, run_plan
from probgrad.infer.fitting.options import fitting
from probgrad.infer.joint.flat import BoundModel, Joint, no_starting_point
from probgrad.infer.mcmc.metric import draws_wanted
from probgrad.infer.mcmc.warmup import Tuning
from probgrad.infer.results.posterior import Posterior
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, substitute
from probgrad.ops.packing import pack
from probgrad.replay import Mapped

CHAINS = 4
WARM_UP = 300, 0.1  # iterations of each chain at least, and as a share of those that follow
TARGET_ACCEPT = 0.9
TARGET_ACCEPT_AFTER_DIVERGENCES = 0.99


def extended(
    model: Model,
    posterior: Posterior,
    num_draws: int,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    seed: Seed,
    progress: bool | None,
) -> Posterior:
    """`num_draws` new draws, rounded up to fill the chains, with any parameters held at their fitted values."""
    length = -(-as_count("num_draws", num_draws) // CHAINS)
    accept = TARGET_ACCEPT_AFTER_DIVERGENCES if posterior.diagnostics.cause == "divergences" else TARGET_ACCEPT
    plan = Plan(max(WARM_UP[0], int(WARM_UP[1] * length)), length, tuning=Tuning(accept))
    with fitting(seed, progress, None, None, None) as options:
        joint, target = compiled_joint(BoundModel(model, *wrap_arguments(args, kwargs), posterior.params), "extend")
        rows = options.rng.permutation(posterior.shape[0] * posterior.shape[1])[: draws_wanted(joint.dim)]
        with np.errstate(all="ignore"):
            points = _coordinates(joint, {name: array[rows] for name, array in posterior.draws.items()})
            points = points[np.isfinite(Work(target).value_and_grad(points)[0])]
        if not len(points):
            raise no_starting_point("the log density or its gradient is not finite at the fit's own draws")
        result = run_plan(joint, target, np.resize(points, (CHAINS, joint.dim)), plan, options, points).checked(options)
    return result._replace(params=posterior.params, trace=posterior.trace)


def _coordinates(joint: Joint, draws: Draws) -> Array:
    """The unconstrained points of `draws`. One that has rounded to the edge of its support is not finite."""
    names, shapes = [latent.name for latent in joint.latents], {name: each.shape[1:] for name, each in draws.items()}
    if unfit := [name for name in names if shapes.get(name) != joint.sites[name].value.shape]:
        raise ValueError(
            f"extend needs stored draws of every latent site, in the shapes that the model gives them with these "
            f"arguments, but this fit has none for {unfit}. Start afresh with MCMC(NUTS(model), ...)."
        )
    others = {name: site.value for name, site in joint.sites.items() if site.is_latent}

    def unconstrain(*values: Tensor) -> list[Tensor]:
        sites = joint.bound.trace(substitute(data=others | dict(zip(names, values))))
        return [pack([biject_to(sites[name].fn.support).inv(value) for name, value in zip(names, values)])]

    arrays = [np.asarray(draws[name], np.float64) for name in names]
    (points,), invalid = Mapped(unconstrain, [array[0] for array in arrays], quiet=True)(*arrays, tolerant=True)
    return points[~invalid]
