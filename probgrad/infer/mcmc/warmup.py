"""The warm-up: windows of growing length, after each of which the chains get a better form, metric and step size."""

import math
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.mcmc.metric import draws_wanted, learn_metric
from probgrad.infer.mcmc.nuts import NutsChains
from probgrad.infer.mcmc.runner import Runner
from probgrad.infer.mcmc.storage import Storage

FIRST_WINDOW = 10  # iterations
GROWTH = 1.5  # of the iterations so far, from one window's end to the next
LAST_SHARE = 0.12  # of the warm-up, which only settles the step size
LAST_LEAST = 20  # iterations
FIRST_DEPTH = 5  # of the first window's orbits. Until there is a metric, many short orbits teach more than one long one
REMEMBERED = 0.6  # the share of the draws so far that an update uses: the latest
FORM_DRAWS = 128  # that a form is fitted to
FAIR_TRIAL = 60  # iterations, after which long orbits are not just the want of a metric
SHORT_ORBIT = 12  # gradients


@dataclass(frozen=True)
class Tuning:
    """What a warm-up adapts, and towards what."""

    target_accept: float | None = 0.8  # None fixes the step size
    metric: bool = True
    dense: bool = False


def window_ends(iterations: int) -> list[int]:
    """The iterations after which the metric is updated."""
    last = iterations - max(int(LAST_SHARE * iterations), LAST_LEAST)
    ends, end = [], float(FIRST_WINDOW)
    while end * GROWTH**0.5 < last:
        ends.append(int(end))
        end = max(end * GROWTH, end + FIRST_WINDOW)
    return [*ends, last] if last >= FIRST_WINDOW else []


def warm_up(runner: Runner, chains: NutsChains, iterations: int, tuning: Tuning) -> Storage:
    """Run `iterations` of the `chains` that `runner` moves, and leave them fixed for sampling. Returns their path."""
    path, depth = Storage(runner.work.dim), chains.depth
    for number, end in enumerate(window_ends(iterations) if tuning.metric else ()):
        chains.depth = min(FIRST_DEPTH + number, depth)
        chains.tune(tuning.target_accept)
        if runner.run(end - path.iterations, path).iterations < end:
            break
        adapt(chains, path, int(len(path) * (1 - REMEMBERED)), tuning)
    chains.depth = depth
    settle_step_size(runner, chains, iterations - path.iterations, tuning.target_accept, path)
    return path


def adapt(chains: NutsChains, path: Storage, start: int, tuning: Tuning) -> None:
    """Fit the form and then the metric to the draws in `path` from iteration `start` on."""
    count = max(draws_wanted(path.dim) // path.chains, 4)
    is_slow = path.iterations >= FAIR_TRIAL and path.statistics()["num_steps"][path.kept][start:].mean() > SHORT_ORBIT
    learn_from(chains, path.read(iterations=path.spread(count, start)), tuning, is_slow)


def learn_from(chains: NutsChains, draws: Array, tuning: Tuning, is_slow: bool = True) -> None:
    """Fit the form and then the metric to `draws` (iterations, chains, D), in the posterior's own coordinates."""
    few = draws[:: math.ceil(draws.shape[0] * draws.shape[1] / FORM_DRAWS)]
    if (form := chains.form.refitted(few, is_slow)) is not chains.form:
        chains.change_form(form)
    points = chains.form.from_model(draws.reshape(-1, draws.shape[2]))
    values, gradients = chains.evaluate(chains.form, points)
    valid = np.isfinite(values).reshape(draws.shape[:2]).all(axis=1)
    if np.count_nonzero(valid) < 4:
        return
    points, gradients = (each.reshape(draws.shape)[valid] for each in (points, gradients))
    metric = learn_metric(points, gradients, chains.metric, chains.form.target.cost, tuning.dense)
    if metric is not chains.metric:
        chains.set_metric(metric)
        if tuning.target_accept:  # a step that suited the old metric may be far too short for the new one
            chains.set_step_sizes(chains.step_sizes.clip(0.25 * draws.shape[2] ** -0.25, 1.0))


def settle_step_size(
    runner: Runner, chains: NutsChains, iterations: int, target_accept: float | None, path: Storage
) -> None:
    """Tune the step sizes for `iterations` more of `path`, and fix each at its average over the later two thirds."""
    chains.allow_splitting()
    chains.tune(target_accept)
    before = path.iterations
    runner.run(iterations, path)
    chains.tune(None)
    if target_accept and (taken := path.iterations - before):
        sizes = np.exp(np.log(path.statistics()["step_size"][before + taken // 3 :]).mean(axis=0))
        # A chain that happened to stay in a smooth region has a step too long for the rest of the posterior.
        chains.set_step_sizes(np.minimum(sizes, np.median(sizes)))
