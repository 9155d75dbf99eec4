"""NUTS with nothing to choose, for `fit`: it samples until the check passes, and tries the usual remedies if not."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.mixing import chain_spread_errors
from probgrad.infer.diagnostics.thresholds import LOOSE_SPREAD_ERROR, MIN_ESS, SPREAD_ERROR_GOAL
from probgrad.infer.mcmc.checks import Samples
from probgrad.infer.mcmc.forms import Form
from probgrad.infer.mcmc.metric import as_metric, draws_wanted, step_cost
from probgrad.infer.mcmc.nuts import NutsChains
from probgrad.infer.mcmc.runner import Runner
from probgrad.infer.mcmc.storage import NUMBERS_AT_ONCE, Storage
from probgrad.infer.mcmc.warmup import Tuning, adapt, learn_from, settle_step_size, warm_up

COMPILED_CHAINS = 4  # a density in Python gets a chain for every start, since it costs little more for a batch
WARM_UP = 80, 500  # iterations of each chain, and then so many more between them
FIRST_DRAWS = 1000  # before the first check
GROWTH, DEAR_GROWTH = 1.4, 1.2  # of the draws from one check to the next, and once a check is cheap beside them
TARGET_ACCEPTS = 0.85, 0.95, 0.99  # at first, and after each run that diverged
RETUNING = 40  # iterations that settle the step size for another attempt
SLOW_START = 0.1  # chains that have less than this share of the ESS that they need are worth a longer warm-up
CHEAP = 4e9  # in the units of `Target.cost`: a second or two, which buys all the draws that were asked for
AFFORDABLE = 2e10  # ... and what is worth spending on more precision than the check demands
TOO_DEAR = 6e10  # ... or on the spread of a long-tailed coordinate
SUSPECTS = 8


def run_chains(
    work: Work,
    rng: np.random.Generator,
    starts: Array,
    shape: Gaussian,
    num_draws: int,
    choose_form: Callable[[Array], Form] | None = None,
) -> Samples | None:
    """Sample from some of `starts`, with `shape` as the first metric. None if the budget ran out before any draw.

    `choose_form`, given a valid point, offers better coordinates than the posterior's own.
    """
    form = choose_form(starts[0]) if choose_form else Form(work.target)
    if work.target.open(COMPILED_CHAINS):
        starts = starts[:COMPILED_CHAINS]
    chains = NutsChains(work, rng, form, starts)
    if chains.form.target is work.target:
        chains.set_metric(as_metric(shape))
    else:  # the shape describes other coordinates, so only its draws can be carried over
        draws = shape.at(rng.standard_normal((draws_wanted(work.dim), work.dim)))
        learn_from(chains, np.vstack([starts[0], draws])[:, None], Tuning())  # so that one at least is valid
    runner, accepts = Runner(work, chains), list(TARGET_ACCEPTS)
    iterations = min(WARM_UP[0] + WARM_UP[1] // len(starts), work.budget.left / 2)
    warm_up(runner, chains, int(iterations), Tuning(accepts[0]))

    best = None
    for remedies_left in reversed(range(len(TARGET_ACCEPTS))):
        samples = _sample(runner, chains, num_draws, impatient=remedies_left > 0)
        if samples is None:
            break
        best = min(samples, best or samples, key=lambda each: (not each.has_mixed(), each.diverged, -each.ess.min()))
        if (samples.has_mixed() and not samples.diverged) or not remedies_left or work.exhausted:
            break
        # The failed run becomes a longer warm-up. Divergences call for shorter steps as well.
        if samples.diverged:
            accepts.pop(0)
        adapt(chains, samples.storage, 0, Tuning())
        settle_step_size(runner, chains, RETUNING, accepts[0], Storage(work.dim))
    return best


def _sample(runner: Runner, chains: NutsChains, num_draws: int, impatient: bool) -> Samples | None:
    """Draw until the check passes or is not going to. If `impatient`, stop as soon as a remedy looks the better way."""
    work, count = runner.work, len(chains.positions)
    kept = max(2 * num_draws, 2 * work.policy.batch_size, NUMBERS_AT_ONCE // work.dim)  # the more, the surer the tails
    storage = Storage(work.dim, max_kept=kept / count)
    before, price = work.gradients, step_cost(work.dim, chains.form.target.cost)

    def is_dear() -> bool:
        return (work.gradients - before) * price > AFFORDABLE

    def finished(samples: Samples) -> bool:
        spent, progress = work.gradients - before, min(samples.adequacy().min(), 1)
        if work.exhausted or (impatient and (samples.diverged or progress < SLOW_START)):
            return True
        if not samples.has_mixed():
            return spent > max(work.policy.patient_gradients, progress * work.policy.hopeful_gradients)
        if samples.ess.min() < MIN_ESS and not is_dear():
            return False
        if samples.transitions < num_draws and spent * price < CHEAP:
            return False
        if spent > work.policy.patient_gradients:
            return True
        error = samples.spread_errors.max()
        if is_dear():  # settle for less, and do not wait for a tail that will be reported as heavy in any case
            return error <= LOOSE_SPREAD_ERROR or spent * price * (error / LOOSE_SPREAD_ERROR) ** 2 > TOO_DEAR
        return error <= SPREAD_ERROR_GOAL and _site_spread_error(chains.form, storage) <= SPREAD_ERROR_GOAL

    suspects, goal = None, -(-FIRST_DRAWS // count)
    while len(runner.run(goal - storage.iterations, storage)):
        # Checking every coordinate of a large posterior can cost more than the draws, so the last worst go first.
        if suspects is None or finished(Samples.of(storage, chains.form.is_local, suspects)):
            samples = Samples.of(storage, chains.form.is_local)
            if finished(samples):
                is_cut_short = is_dear() and work.gradients - before <= work.policy.patient_gradients
                return replace(samples, max_spread_error=LOOSE_SPREAD_ERROR) if is_cut_short else samples
            suspects = samples.suspects(SUSPECTS)
        growth = DEAR_GROWTH if is_dear() else GROWTH
        asked_for, goal = -(-num_draws // count), int(growth * goal)
        goal = min(goal, asked_for) if storage.iterations < asked_for else goal
    return None


def _site_spread_error(form: Form, storage: Storage) -> float:
    """The largest standard error of a log standard deviation among the sites' values, in a small posterior."""
    if form.constrain is None or len(storage) * storage.chains * storage.dim > 2 * NUMBERS_AT_ONCE:
        return 0.0
    sites = form.constrain(storage.read().reshape(-1, storage.dim))
    values = np.concatenate([each.reshape(len(storage), storage.chains, -1) for each in sites.values()], axis=2)
    return float(np.nan_to_num(chain_spread_errors(values)).max())
