"""The route for a posterior with many latents or many rows: when to take it, and its answer in the model's terms."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Draws
from probgrad.infer.density.target import Target
from probgrad.infer.density.work import Work
from probgrad.infer.fitting.guided import without_subsampling
from probgrad.infer.fitting.options import Options
from probgrad.infer.fitting.staged import in_sites
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import Joint
from probgrad.infer.joint.structure import find_structure, first_point
from probgrad.infer.nested.conditional import Structure
from probgrad.infer.nested.driver import (
    COSTLY,
    FEWEST_DRAWS,
    Answer,
    Found,
    draw_by_quadrature,
    draw_directly,
    find_mode,
    run_chains,
)
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import SiteInfo

MOST_WITHOUT_LOCALS = 1000  # coordinates of a costly density whose whole Hessian is measured
FURTHER_STARTS = 1e9  # numbers that may be read in climbing from other starts
# A subsampled model is scored on all its rows up to these sizes. Each value that has a row must fit in memory.
MOST_ROWS, MOST_LOCALS, MOST_BYTES = 2 * 10**7, 2 * 10**6, 2**32

STORED_NUMBERS = 2**25  # in all the draws, if that leaves enough of them
SINGLE_FROM = 2**24  # numbers in the draws of a site, from which it may be kept in single precision
BLOCKS_AT_ONCE = 8  # so that there are several draws from which to judge a site's precision

ONE_START = "It was fitted as a large posterior, from a single start, which cannot see a second mode."
FEW_STARTS = "It was fitted as a large posterior, from a few starts, which can miss a second mode."


def by_nesting(
    target: Target, joint: Joint, options: Options, infos: dict[str, SiteInfo] | None = None, insist: bool = False
) -> Posterior | None:
    """The posterior by the nested route, or None if that does not suit it or fails its check.

    `infos` is given if `joint` has only some of the rows that `target` scores. With `insist`, the route is tried even
    if the density is cheap enough for the general stages.
    """
    if options.last_stage != "hmc" or not joint.dim:
        return None
    target.value_and_grad(first_point(joint)[None])  # a target learns its cost by running
    is_costly, is_wide = insist or target.cost >= COSTLY, joint.dim > options.budget.policy.max_dense_dim
    if not (is_costly or is_wide):
        return None
    work, rng = Work(target, options.budget), options.rng
    count = min(options.num_draws, max(STORED_NUMBERS // joint.dim, FEWEST_DRAWS))

    def attempt(found: Found | None, *methods: Callable[..., Answer | None]) -> Posterior | None:
        for method in methods:
            if found and (answer := method(found.whitening, rng, count)):
                return _in_sites(answer, found, joint, options, infos)
        return None

    def plain_mode() -> Found | None:
        return find_mode(work, rng, Structure.all_global(joint.dim), int(FURTHER_STARTS / max(target.cost, COSTLY)))

    with np.errstate(all="ignore"):  # overflow is how a trial point says that it went too far
        # Many rows usually make a few latents Gaussian, which is cheaper to test than their structure is to find.
        plain = None if is_wide else plain_mode()
        if posterior := attempt(plain, draw_directly):
            return posterior
        if infos is None and (structure := find_structure(joint)):
            # Quadrature gives only three moments of each local, so it is kept for where exact chains would be slow.
            shortcut = [draw_by_quadrature] if is_costly else []
            return attempt(find_mode(work, rng, structure), draw_directly, *shortcut, run_chains)
        if is_wide and is_costly and joint.dim <= MOST_WITHOUT_LOCALS:
            return attempt(plain_mode(), draw_directly, run_chains)
        return attempt(plain, run_chains)


def on_all_rows(joint: Joint, options: Options) -> Posterior | None:
    """The nested route for a subsampled model that has too many rows for the general stages."""
    policy = replace(options.budget.policy, max_rows=MOST_ROWS, max_locals=MOST_LOCALS, max_bytes=MOST_BYTES)
    whole = without_subsampling(joint.bound, joint.sites, policy) if options.last_stage == "hmc" else None
    if whole is None:
        return None
    joint = Joint(whole)
    try:
        joint.refuse_noise()
    except ValueError:  # only SVI can fit a density that draws
        return None
    return by_nesting(CompiledTarget(joint.log_density, joint.dim, quiet=True), joint, options, insist=True)


def _in_sites(
    answer: Answer, found: Found, joint: Joint, options: Options, infos: dict[str, SiteInfo] | None
) -> Posterior:
    second_opinion, notes = ("light", FEW_STARTS) if found.starts > 1 else ("none", ONE_START)
    diagnostics = replace(answer.diagnostics, route="nested", second_opinion=second_opinion, notes=notes)
    if diagnostics.stage == "hmc":
        diagnostics = replace(diagnostics, worst_site=joint.site_of(answer.worst))
    latents, trace = _constrained(answer, joint), np.array(found.trace)
    posterior = in_sites(joint, latents, answer.shape, diagnostics, trace, options, infos)
    return posterior._replace(sample_stats={name: each.ravel() for name, each in answer.statistics.items()})


def _constrained(answer: Answer, joint: Joint) -> Draws:
    """The draws of each latent site, chain after chain, made a few at a time."""
    (chains, length), done = answer.shape, 0
    draws: Draws = {}
    while blocks := list(itertools.islice(answer.blocks, BLOCKS_AT_ONCE)):
        block = np.concatenate(blocks)
        for name, values in joint.constrain(block.reshape(-1, joint.dim)).items():
            shape = values.shape[1:]
            if name not in draws:
                draws[name] = np.empty((chains, length, *shape), _precision(values, chains * length))
            draws[name][:, done : done + len(block)] = values.reshape(len(block), chains, *shape).swapaxes(0, 1)
        done += len(block)
    return {name: array.reshape(chains * length, *array.shape[2:]) for name, array in draws.items()}


def _precision(first: np.ndarray, count: int) -> type:
    """Single for `count` draws of a long site, if that rounds its `first` few by under 0.1% of their range."""
    if first[0].size * count < SINGLE_FROM:
        return np.float64
    rounding = np.abs(first - first.astype(np.float32))
    return np.float32 if (rounding <= 1e-3 * np.ptp(first, axis=0)).all() else np.float64
