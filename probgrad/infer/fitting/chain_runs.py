"""A run of NUTS whose length the user chose, from a model to its checked draws. `MCMC` and `Fit.extend` share it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.work import Budget, Work
from probgrad.infer.diagnostics.thresholds import MIN_ESS
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.fitting.guided import subsampled_plates
from probgrad.infer.fitting.options import Options
from probgrad.infer.fitting.second_opinion import check_draws
from probgrad.infer.fitting.staged import at_points, run_on
from probgrad.infer.joint.centring import best_form
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.mcmc.checks import Samples
from probgrad.infer.mcmc.forms import Form
from probgrad.infer.mcmc.metric import first_metric
from probgrad.infer.mcmc.nuts import NutsChains
from probgrad.infer.mcmc.runner import Runner
from probgrad.infer.mcmc.starts import approach
from probgrad.infer.mcmc.storage import Storage
from probgrad.infer.mcmc.warmup import Tuning, learn_from, warm_up
from probgrad.infer.prediction.completion import complete
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import SiteInfo, describe_sites
from probgrad.model.plate import all_rows
from probgrad.model.provenance import Provenance, provenance_of

DRIFTING_ESS, FAR_OUT = 25, 100  # a coordinate with a smaller ESS, which ends farther out, may be running away
ADVICE = {
    "mixing": "Draw for longer. If the posterior has several modes, constrain the sites so that one remains.",
    "divergences": "Raise target_accept_prob, or try tighter priors. Replace a hard edge by a constrained site.",
}


class Plan(NamedTuple):
    """The iterations of each chain, and how they are tuned."""

    num_warmup: int
    num_samples: int
    thinning: int = 1
    tuning: Tuning = Tuning()
    step_size: float = 1.0
    depths: tuple[int, int] = (10, 10)  # in the warm-up, and after it


def compiled_joint(bound: BoundModel, caller: str) -> tuple[Joint, CompiledTarget]:
    """The model's whole density, with each parameter held at its fitted or else its initial value.

    A Metropolis test needs the density exactly, so subsampled plates get all their rows.
    """
    joint = Joint(bound)
    params = {name: site.value.numpy() for name, site in joint.sites.items() if site.type == "param"}
    if not params.keys() <= bound.params.keys():
        joint = Joint(bound := replace(bound, params=params))
    if subsampled_plates(joint.sites):
        joint = Joint(bound.under(all_rows()))
    if not joint.dim:
        raise ValueError(f"{caller} found nothing to sample: the model has no continuous latent site. Use fit.")
    joint.refuse_noise()
    return joint, CompiledTarget(joint.log_density, joint.dim, bound.model)


def run_plan(
    joint: Joint, target: CompiledTarget, starts: Array, plan: Plan, options: Options, earlier: Array | None = None
) -> ChainRun:
    """Run a chain from each of `starts`. Any `earlier` draws (n, D) of the posterior give the warm-up a head start."""
    options.bar.total = plan.num_warmup + plan.num_samples
    work, adapts = Work(target, options.budget), plan.tuning.metric and plan.num_warmup > 0
    with np.errstate(all="ignore"):  # trial points overflow, and then count as invalid
        form = best_form(joint, target, starts[0]) if adapts else Form(target)
        if plan.num_warmup and earlier is None:
            starts = approach(Work(target), starts)
        chains = NutsChains(work, options.rng, form, starts, max(plan.depths))
        chains.set_step_sizes(plan.step_size)
        if earlier is not None:
            learn_from(chains, earlier[:, None], plan.tuning)
        elif adapts:
            chains.set_metric(first_metric(chains.evaluate(chains.form, chains.form.from_model(starts))[1]))
        runner, work.stage, chains.depth = Runner(work, chains), "warm-up", plan.depths[0]
        warm_up(runner, chains, plan.num_warmup, plan.tuning)
        work.stage, chains.depth = "sampling", plan.depths[1]
        storage = runner.run(plan.num_samples, Storage(joint.dim, plan.thinning, max_bytes=np.inf))
        samples = Samples.of(storage, form.is_local)
    if ((samples.ess < DRIFTING_ESS) & (np.abs(chains.positions).max(axis=0) > FAR_OUT)).any():
        # Chains on an improper posterior drift for ever. The first stages of `fit` can tell, and raise its error.
        run_on(target, joint, options._replace(budget=Budget(), last_stage="gaussian"))
    return ChainRun(joint, target, samples, int(options.rng.integers(2**63)))


class ChainRun:
    """The draws of a finished run, in the model's own sites. Each array has the draws of one chain after another.

    `seed` is for the checks that may follow, so that asking for them does not change the next run.
    """

    def __init__(self, joint: Joint, target: CompiledTarget, samples: Samples, seed: int) -> None:
        self.joint, self.target, self.samples, self.seed = joint, target, samples, seed
        storage = samples.storage
        self.shape = storage.chains, len(storage)
        self.statistics = {name: each.T.ravel() for name, each in samples.statistics.items()}
        self.latents = joint.constrain(self._points.reshape(-1, joint.dim))
        names = [name for name, site in joint.sites.items() if site.is_latent or site.type == "deterministic"]
        self.draws: Draws = complete(joint.bound, joint.sites, self.latents, self.shape[0] * self.shape[1], names)

    @cached_property
    def infos(self) -> dict[str, SiteInfo]:
        return describe_sites(self.joint.bound, self.joint.sites)

    @cached_property
    def provenance(self) -> Provenance:
        return provenance_of(self.joint.sites)._replace(params=self.joint.bound.params)

    @property
    def _points(self) -> Array:
        return self.samples.draws.swapaxes(0, 1)

    def first_verdict(self, least_ess: float) -> Diagnostics:
        """Whether the chains mixed and did not diverge."""
        diagnostics, worst = self.samples.judge(least_ess)
        if diagnostics.quantiles_reliable:
            return replace(diagnostics, reliable=True, cause="", reason="")
        return replace(diagnostics, worst_site=self.joint.site_of(worst), advice=ADVICE[diagnostics.cause])

    def checked(self, options: Options) -> Posterior:
        """The draws after every check that `fit` makes."""
        diagnostics = check_draws(self.first_verdict(MIN_ESS), self.joint, self.target, self.latents, options)
        posterior = at_points(self.joint, self._points, diagnostics, np.empty(0), options, self.infos)
        draws = {name: self.draws[name] for name in posterior.draws}
        return posterior._replace(draws=draws, sample_stats=self.statistics)
