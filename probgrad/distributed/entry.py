"""`fit` over Dask: check the arguments, prove that the rows can be split, and run the usual stages on their sum."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.distributed.checks import check_chunks, check_sites, checked_client, is_sharded
from probgrad.distributed.shard import Problem, Shard, loose_in
from probgrad.distributed.target import ShardedTarget, fetch_heads
from probgrad.infer.fitting import Fit, by_nesting, by_stages, fitting
from probgrad.infer.joint import Joint, audit_model
from probgrad.infer.keywords import check_model, refuse_shared_keywords
from probgrad.infer.prediction import MOST_TRIAL_ROWS, RowArguments, Survey, survey
from probgrad.infer.results import SiteInfo, Training, describe_sites
from probgrad.infer.stages import Stage
from probgrad.model.handlers import Model


def fit(
    model: Model,
    /,
    *args: Any,
    plate: str = "rows",
    client: Any = None,
    seed: Seed = None,
    progress: bool | None = None,
    max_steps: int | None = None,
    num_draws: int | None = None,
    last_stage: Stage | None = None,
    **model_kwargs: Any,
) -> Fit:
    """`probgrad.fit`, for Dask arrays that are chunked by rows. Each chunk is scored on the worker that holds it.

    Args:
        model: The same function as for one process. Its other arguments go whole to every worker.
        plate: The name of the plate that has one entry for each row. It is never subsampled here.
        client: A `dask.distributed.Client`; by default, the current one.
        seed: As for `probgrad.fit`, like `progress`, `max_steps`, `num_draws` and `last_stage`.

    Raises:
        SplitError: The chunks' densities would not add up to that of the whole data. The cause is named.
        FitError: The posterior is improper, or its density is nowhere finite.
    """
    check_model("fit", model)
    given = {"seed": seed, "progress": progress, "max_steps": max_steps, "num_draws": num_draws}
    refuse_shared_keywords("fit", model, args, client=client, last_stage=last_stage, **given)
    if callable(model_kwargs.get("guide")):
        raise TypeError("A distributed fit takes no guide. To fit one, use probgrad.fit on minibatches.")
    with (
        fitting(seed, progress, max_steps, num_draws, last_stage) as options,
        sharded(model, args, model_kwargs, plate, client) as joint,
    ):
        problem = joint.target, joint, options, joint.infos
        posterior = by_nesting(*problem) or by_stages(*problem)
    return Fit(model, posterior.announced(), Training(args, model_kwargs, is_remote=True), options.rng)


class ShardedJoint(Joint):
    """The model on a few rows, which knows its sites and coordinates. `target` and `infos` are for all the rows."""

    target: ShardedTarget
    infos: dict[str, SiteInfo]

    def explain_failure(self) -> str:
        found = filter(None, self.target.on_each(Shard.explain_failure))
        return next(found, "each chunk has a finite density somewhere, but not all of them at once")


@contextmanager
def sharded(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], plate: str, client: Any
) -> Iterator[ShardedJoint]:
    """The model's density, with its shards on the workers for the length of the block."""
    client = checked_client(client)
    check_chunks(model, args, kwargs)
    arguments, arrays = RowArguments.split(args, kwargs, is_sharded)
    problem = Problem(model, arguments, plate, len(arrays[0]), os.getpid())
    heads = fetch_heads(client, arrays, MOST_TRIAL_ROWS)
    found = survey(arguments.trial(model, plate, problem.size, heads), plate, scaled=True)
    check_sites(found.sites, plate)
    rows = np.arange(MOST_TRIAL_ROWS) % len(heads[0])
    parts = [head[rows] for head in heads]
    joint = problem.joint(parts, ShardedJoint)
    audit_model(joint.bound.model, joint.bound.args, joint.bound.kwargs)
    if loose := frozenset(loose_in(joint)):
        with ShardedTarget(client, problem, arrays, joint.dim) as target:
            loose = loose.intersection(*target.on_each(Shard.loose))
    problem = problem._replace(loose=loose)
    if loose != loose_in(joint):
        joint = problem.joint(parts, ShardedJoint)
    with ShardedTarget(client, problem, arrays, joint.dim) as target:
        target.on_each(Shard.check_additive, MOST_TRIAL_ROWS)
        joint.target, joint.infos = target, _describe_whole(joint, found, problem)
        yield joint


def _describe_whole(joint: Joint, found: Survey, problem: Problem) -> dict[str, SiteInfo]:
    """The sites of `joint`, which has only a few of the rows, with the shapes that they have on all of them."""
    infos = describe_sites(joint.bound, joint.sites)
    for name, info in infos.items():
        if info.role == "deterministic":  # it can be made of rows outside their plate, which only the survey shows
            has_rows = [length is None for length in found.values.get(name, info.shape)]
        else:
            has_rows = [plate == problem.plate for plate in info.plates]
        if any(has_rows):
            axis = has_rows.index(True)
            shape, plates = list(info.shape), list(info.plates)
            plates[axis] = problem.plate if shape[axis] == MOST_TRIAL_ROWS else None
            shape[axis] = shape[axis] * problem.size // MOST_TRIAL_ROWS
            infos[name] = info._replace(shape=tuple(shape), plates=tuple(plates), partial=True)
    return infos
