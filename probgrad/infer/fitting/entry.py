"""`fit`: choose a route for the model, and follow it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.infer.fitting import guided
from probgrad.infer.fitting.large import by_nesting, on_all_rows
from probgrad.infer.fitting.options import Options, fitting
from probgrad.infer.fitting.result import Fit
from probgrad.infer.fitting.staged import by_stages
from probgrad.infer.fitting.tuning import Optimum
from probgrad.infer.joint.audit import audit_model
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.keywords import check_model, refuse_shared_keywords
from probgrad.infer.results.posterior import Posterior, Training
from probgrad.infer.stages.driver import Stage
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model


def fit(
    model: Model,
    /,
    *args: Any,
    guide: Model | None = None,
    seed: Seed = None,
    progress: bool | None = None,
    max_steps: int | None = None,
    num_draws: int | None = None,
    last_stage: Stage | None = None,
    **model_kwargs: Any,
) -> Fit:
    """Draw from the posterior of `model(*args, **model_kwargs)`, with nothing to tune, and check the draws.

    If they fail the check, or cannot be checked, `diagnostics.reliable` is False and there is one `FitWarning`.

    Args:
        model: A function of `sample` statements. Discrete latents must be marked to be summed out.
        guide: Fit this guide by SVI, in place of the usual method.
        seed: An integer or a NumPy Generator.
        progress: Force the bar on or off. By default it appears in a terminal or a notebook, once a fit is slow.
        max_steps: A bound on the steps of all the optimisers and samplers together. The answer is still checked.
        num_draws: How many draws to store: 4,000 by default. A very large posterior, or slow chains, store fewer.
        last_stage: Go no further than "gaussian" (the variational answer, uncorrected), "importance" or "mixture".

    Raises:
        FitError: The posterior is improper, or its density is nowhere finite.
    """
    check_model("fit", model)
    given = {"seed": seed, "progress": progress, "max_steps": max_steps, "num_draws": num_draws}
    refuse_shared_keywords("fit", model, args, guide=guide, last_stage=last_stage, **given)
    if guide is not None and (isinstance(guide, type) or not callable(guide)):
        raise TypeError(f"guide must be a function, or a guide such as AutoNormal(model), not {guide!r}.")
    bound = BoundModel(model, *wrap_arguments(args, model_kwargs))
    refit = partial(fit, guide=guide, max_steps=max_steps, last_stage=last_stage)
    with fitting(seed, progress, max_steps, num_draws, last_stage) as options:
        audit_model(bound.model, bound.args, bound.kwargs)
        if guide is None:
            posterior, guide = _automatically(bound, options)
        else:
            posterior = _with_guide(bound, guide, options)
    return Fit(model, posterior.announced(), Training(args, model_kwargs, guide, refit=refit), options.rng)


def _automatically(bound: BoundModel, options: Options) -> tuple[Posterior, Model | None]:
    """The stages, wherever the whole density can be had. SVI does the rest: parameters, and data that are too large."""
    joint = Joint(bound)
    has_params = any(site.type == "param" for site in joint.sites.values())
    if not (has_params or any(site.is_latent and site.value.size for site in joint.sites.values())):
        raise ValueError("fit found nothing to infer: the model has no latent site and no parameter.")
    whole = guided.without_subsampling(bound, joint.sites, options.budget.policy)
    if whole is None:
        if not has_params and (posterior := on_all_rows(joint, options)):
            return posterior, None
        guide = guided.automatic_guide(joint, options)
        return _with_guide(bound, guide, options), guide
    if not has_params:
        return _by_stages(joint if whole is bound else Joint(whole), options), None
    guide = guided.automatic_guide(joint, options)
    optimum = guided.optimise(bound, guide, joint.sites, options, stages_follow=joint.dim > 0)
    params = {name: value for name, value in optimum.params.items() if name in joint.sites}
    posterior = _by_stages(Joint(replace(whole, params=params)), options, quiet=True)
    if not joint.dim and joint.enumeration is None:
        posterior = posterior._replace(diagnostics=replace(posterior.diagnostics, stage="svi"))
    return _given_optimum(posterior, optimum, needed=True), None


def _by_stages(joint: Joint, options: Options, quiet: bool = False) -> Posterior:
    joint.refuse_noise()
    target = CompiledTarget(joint.log_density, joint.dim, joint.bound.model, quiet)
    return by_nesting(target, joint, options) or by_stages(target, joint, options)


def _with_guide(bound: BoundModel, guide: Model, options: Options) -> Posterior:
    sites = guided.first_run(bound, guide)
    options.require_room(sum(site.value.size for site in sites.values() if site.is_latent))
    policy = options.budget.policy
    stages_follow = guided.can_have_second_opinion(sites, policy) and guided.is_small(bound, sites, policy)
    optimum = guided.optimise(bound, guide, sites, options, stages_follow)
    posterior = guided.by_guide(replace(bound, params=optimum.params), guide, sites, optimum, options)
    return _given_optimum(posterior, optimum, needed=any(name in sites for name in optimum.params))


def _given_optimum(posterior: Posterior, optimum: Optimum, needed: bool) -> Posterior:
    """Report on SVI too. The weights vouch for a guide however it was found, but not for the model's own parameters."""
    diagnostics = posterior.diagnostics
    if not optimum.converged:
        diagnostics = replace(diagnostics, converged=False)
        unsettled = f"SVI had not settled after {len(optimum.losses):,} steps"
        if not diagnostics.reliable:
            reason = f"{diagnostics.reason}, and {unsettled}"
            advice = (
                diagnostics.advice if diagnostics.cause == "max_steps" else f"Raise max_steps. {diagnostics.advice}"
            )
            diagnostics = replace(diagnostics, reason=reason, advice=advice)
        elif needed:
            diagnostics = diagnostics.failed(
                "unsettled", unsettled, "Raise max_steps, and check that the parameters have an optimum."
            )
    return posterior._replace(diagnostics=diagnostics, trace=np.negative(optimum.losses))
