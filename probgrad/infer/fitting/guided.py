"""The route through SVI: fit a guide, then check its draws by importance sampling where that is possible."""

import math
from dataclasses import replace

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, MultivariateNormal, constraints
from probgrad.infer.arrays import Draws, entry_name
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide
from probgrad.infer.autoguide.gaussian import AutoMultivariateNormal, AutoNormal
from probgrad.infer.diagnostics.psis import psis
from probgrad.infer.diagnostics.verdict import Diagnostics, check_tails
from probgrad.infer.fitting.options import Options
from probgrad.infer.fitting.staged import explained
from probgrad.infer.fitting.tuning import Optimum, TunedSVI
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint, summed_log_density
from probgrad.infer.joint.initialization import init_to_feasible, init_to_median
from probgrad.infer.joint.latents import find_latents
from probgrad.infer.prediction.completion import complete
from probgrad.infer.results.fit import Posterior
from probgrad.infer.results.sites import describe, worth_storing
from probgrad.infer.stages.driver import BATCH_SIZE, MAX_DENSE_DIM, best_gaussian, run_stages
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError
from probgrad.infer.svi.elbo import Trace_ELBO, TraceEnum_ELBO
from probgrad.infer.svi.parameters import Discover
from probgrad.inputs import Arguments
from probgrad.model.density import trace_log_density
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Model, Trace, replay, substitute
from probgrad.model.plate import all_rows
from probgrad.model.primitives import param
from probgrad.model.site import Handler
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.replay import Mapped

MAX_ROWS = 100_000  # in the subsampled plates of a model that is still scored whole
MAX_LOCALS = 5000  # ... and entries of the latents in those plates
MAX_BYTES = 2**27  # ... and bytes of its arguments
PILOT_ROWS = 20_000
MIN_WITNESS_ESS = 400  # of the stages' own draws, for them to speak against a guide
MAX_DISAGREEMENT = 0.25  # in a mean or a standard deviation, in standard deviations
MAX_JOINT_DIM = 30  # of a full-rank guide that has no pilot fit to start from
MAX_STEPS = 100_000  # by default
EPOCHS = 300  # passes over the data that a subsampled fit may take by default, within MOST_STEPS
MOST_STEPS = 1_000_000


def subsampled_plates(sites: Trace) -> dict[str, tuple[int, int]]:
    """The size of each one's minibatch, and its full size."""
    plates = (site for site in sites.values() if site.type == "plate" and site.value is not None)
    return {site.name: (len(site.value), site.kwargs["size"]) for site in plates}


def whole(bound: BoundModel, sites: Trace, guide: Model | None = None) -> BoundModel | None:
    """The model without subsampling, unless thousands of runs of that would be too dear, or it cannot run so."""
    if not subsampled_plates(sites):
        return bound
    infos = [info for info in describe(sites).values() if info.partial]
    rows = max([size for _, size in subsampled_plates(sites).values()] + [each.size for each in infos])
    locals_ = sum(info.size for info in infos if info.role == "latent")
    size = sum(array.nbytes for array in Arguments(bound.args, bound.kwargs).arrays)
    if rows > MAX_ROWS or locals_ > MAX_LOCALS or size > MAX_BYTES:
        return None
    bound = bound.under(all_rows())
    try:
        with deferred_checks():
            if guide is None:
                find_latents(bound, (), {}, init_to_feasible, attempts=1)
            else:
                run_together(bound, all_rows(guide))
    except REFUSALS:
        pass
    except (ValueError, IndexError):  # it has the size of a minibatch written into it
        return None
    return bound


class _Preconditioned(AutoContinuous):
    """A full-rank Gaussian, whose parameters say how it differs from the one with this `mean` and Cholesky `factor`."""

    def __init__(self, model: Model, mean: np.ndarray, factor: np.ndarray) -> None:
        super().__init__(model)
        self.mean, self.factor = mean, factor

    def _posterior(self) -> Distribution:
        shift = param("auto_shift", lambda: np.zeros(len(self.mean)))
        stretch = param("auto_stretch", lambda: np.eye(len(self.mean)), constraints.scaled_unit_lower_cholesky)
        loc = self.mean + self.factor @ shift
        return MultivariateNormal(loc, scale_tril=self.factor @ stretch, validate_args=False)


def _no_guide(*args: object, **kwargs: object) -> None:
    """For a model that has parameters and nothing to draw."""


def automatic_guide(joint: Joint, options: Options) -> Model:
    model = joint.bound.model
    if not joint.dim:
        return _no_guide
    if joint.dim > MAX_DENSE_DIM or any(latent.is_subsampled for latent in joint.latents):
        return AutoNormal(model, init_loc_fn=init_to_median)
    plain = (AutoNormal if joint.dim > MAX_JOINT_DIM else AutoMultivariateNormal)(model, init_loc_fn=init_to_median)
    if any(site.type == "param" for site in joint.sites.values()):  # a pilot at their first values would mislead
        return plain
    # One large minibatch, held fixed, shows the posterior's scales and correlations, though not quite its place.
    plates = subsampled_plates(joint.sites)
    rows = {
        name: np.sort(options.rng.choice(size, min(size, max(batch, round(PILOT_ROWS ** (1 / len(plates))))), False))
        for name, (batch, size) in plates.items()
    }
    try:
        pilot = Joint(joint.bound.under(substitute(data=rows)))
    except (ValueError, IndexError):  # it has the size of a minibatch written into it
        return plain
    try:
        gaussian = best_gaussian(CompiledTarget(pilot.log_density, pilot.dim, quiet=True), options.rng)
    except (NoStartingPointError, ImproperPosteriorError) as error:
        raise explained(error, pilot) from None
    upper = np.linalg.qr(gaussian.colour(np.eye(pilot.dim))).R
    return _Preconditioned(model, gaussian.mean, upper.T * np.sign(upper.diagonal()))


def optimise(bound: BoundModel, guide: Model, sites: Trace, options: Options) -> Optimum:
    """Fit the parameters of the guide and of the model. `sites` are from any one run of the model."""
    marked = any(site.is_latent and is_enumerated(site) for site in sites.values())
    batches = math.prod(size / batch for batch, size in subsampled_plates(sites).values())
    max_steps = options.max_steps or int(np.clip(EPOCHS * batches, MAX_STEPS, MOST_STEPS))
    svi = TunedSVI(bound.model, guide, TraceEnum_ELBO() if marked else Trace_ELBO(), options.rng)
    return svi.optimise(bound.args, bound.kwargs, max_steps, options.bar)


def run_together(bound: BoundModel, guide: Model) -> tuple[Trace, Trace]:
    """The model's sites at one draw from the guide, and the guide's."""
    drawn = replace(bound, model=guide).trace(Handler())
    return bound.trace(replay(trace=drawn)), drawn


def first_run(bound: BoundModel, guide: Model) -> Trace:
    """The model's sites, before anything has been fitted."""
    with naming_sites(), Discover():
        return run_together(bound, guide)[0]


def by_guide(bound: BoundModel, guide: Model, sites: Trace, optimum: Optimum, options: Options) -> Posterior:
    """Draws from a fitted guide, corrected by their importance weights if those pass the check."""
    if isinstance(guide, AutoGuide):  # a Laplace approximation gets its spread only now
        with substitute(data=bound.params):
            guide = guide._fitted(bound.args, bound.kwargs)
    full = whole(bound, sites, guide)
    if full is not None:
        bound, guide = full, all_rows(guide)
    count = options.num_draws
    sites, drawn = run_together(bound, guide)
    infos = describe(sites)
    names = [name for name, site in sites.items() if site.is_latent and name in drawn and not infos[name].partial]
    draws, log_ratios = _draw(bound, guide, sites, drawn, names, max(count, BATCH_SIZE), full is not None)
    rows, diagnostics = _judge(draws, log_ratios, options)
    passed = diagnostics.reliable
    if log_ratios is not None and passed and (worst := _disputed_entry(bound, sites, draws, log_ratios, options)):
        advice = "Leave out guide=, or constrain the sites so that one mode remains."
        diagnostics = diagnostics.failed("the posterior has a mode or a tail that the guide missed", advice, worst)
    draws = {name: array[rows] for name, array in draws.items()}
    draws = complete(bound, sites, draws, count, worth_storing(infos, count))
    return Posterior(draws, (1, count), infos, optimum.params, check_tails(diagnostics, draws), -optimum.losses)


def _draw(
    bound: BoundModel, guide: Model, sites: Trace, drawn: Trace, names: list[str], count: int, weighted: bool
) -> tuple[Draws, np.ndarray | None]:
    values = {name: site.value for name, site in drawn.items() if site.is_latent}
    enumeration = bound.enumeration(values, sites) if weighted else None

    def once() -> list[Tensor]:
        drawn = replace(bound, model=guide).trace(Handler())
        values = [drawn[name].value for name in names]
        if not weighted:
            return values
        sites = bound.trace(replay(trace=drawn), enumeration)
        return [*values, summed_log_density(sites, enumeration) - trace_log_density(drawn)]

    outputs, invalid = Mapped(once, [], bound.model, quiet=True)(count=count, tolerant=True)
    valid = np.resize(np.flatnonzero(~invalid), count)  # what a failed draw left behind is junk
    log_ratios = np.where(invalid, -np.inf, outputs[-1].astype(np.float64)) if weighted else None
    rows = np.where(invalid, valid, np.arange(count))
    return {name: array[rows] for name, array in zip(names, outputs)}, log_ratios


def _judge(draws: Draws, log_ratios: np.ndarray | None, options: Options) -> tuple[np.ndarray, Diagnostics]:
    """Which draws to keep, and the verdict on them."""
    rows, passed = np.arange(options.num_draws), Diagnostics("svi", True)
    unchecked = replace(passed, checked=False)
    if log_ratios is None:
        reason = "the model subsamples, and cannot cheaply be scored on all its rows as importance sampling needs"
        return rows, unchecked.failed(reason, "To check the model, fit it to fewer rows without subsampling.")
    if not draws:
        return rows, passed
    for name, array in draws.items():
        if array.dtype.kind == "f" and array.size and (array == array[0]).all():
            reason = f"the guide gives site {name!r} one value, with no uncertainty to check"
            return rows, unchecked.failed(reason, "Leave out guide= for a posterior.")
    weights = psis(log_ratios)
    draws = {name: array for name, array in draws.items() if array.dtype.kind == "f"}  # a rare count is no heavy tail
    points = _columns(draws | {"": np.zeros(len(log_ratios))})  # never no columns
    corrected = options.last_stage != "gaussian"
    worst, reason = weights.judge(points, corrected)
    if weights.passed and corrected:
        rows = weights.resample(options.rng, options.num_draws)
    passed = replace(passed, khat=weights.khat, ess=weights.ess, worst_site=_entry_at(draws, worst))
    advice = "The guide does not match the posterior. Try a richer one, or leave out guide= for fit's own method."
    return rows, passed.failed(reason, advice, passed.worst_site) if reason else passed


def _disputed_entry(bound: BoundModel, sites: Trace, draws: Draws, log_ratios: np.ndarray, options: Options) -> str:
    """The entry on which the stages, short of HMC, most disagree with the guide's weighted draws, if they do.

    Weights see only where the guide goes. The stages start from several places, and have heavier tails.
    """
    latents = [site for site in sites.values() if site.is_latent and not is_enumerated(site)]
    size = sum(site.value.size for site in latents)
    if any(site.fn.is_discrete for site in latents) or not 0 < size <= MAX_DENSE_DIM:
        return ""
    try:
        joint = Joint(bound)
        joint.refuse_noise()
        target = CompiledTarget(joint.log_density, joint.dim, quiet=True)
        result = run_stages(target, options.rng, last_stage="mixture")
    except ImproperPosteriorError as error:
        raise explained(error, joint) from None
    except ValueError:  # only SVI can run this model
        return ""
    if result.diagnostics.ess < MIN_WITNESS_ESS:
        return ""
    witness, rows = joint.constrain(result.draws), psis(log_ratios).resample(options.rng, BATCH_SIZE)
    theirs, ours = _columns(witness), _columns({name: draws[name][rows] for name in witness})
    sd = theirs.std(axis=0) + 1e-6 * np.abs(theirs).max(axis=0) + 1e-300  # an entry can be fixed, but for rounding
    shift, stretch = (ours.mean(axis=0) - theirs.mean(axis=0)) / sd, (ours.std(axis=0) - theirs.std(axis=0)) / sd
    gaps = np.maximum(np.abs(shift), np.abs(stretch))
    return _entry_at(witness, int(gaps.argmax())) if gaps.max() > MAX_DISAGREEMENT else ""


def _columns(draws: Draws) -> np.ndarray:
    return np.column_stack([array.reshape(len(array), array[0].size) for array in draws.values()])


def _entry_at(draws: Draws, column: int) -> str:
    for name, array in draws.items():
        if column < array[0].size:
            return entry_name(name, np.unravel_index(column, array.shape[1:]))
        column -= array[0].size
    return ""
