"""`NUTS` and `MCMC`: the sampler under the user's own control, with NumPyro's interface."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from probgrad._kernels.nuts import MAX_DEPTH
from probgrad.autograd.context import Seed
from probgrad.autograd.convert import as_count
from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.work import Work
from probgrad.infer.fitting.chain_runs import ChainRun, Plan, compiled_joint, run_plan
from probgrad.infer.fitting.chain_table import chain_table
from probgrad.infer.fitting.entry import fit
from probgrad.infer.fitting.options import fitting
from probgrad.infer.fitting.result import Fit
from probgrad.infer.joint.audit import audit_model
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint, no_starting_point
from probgrad.infer.joint.initialization import Strategy, init_to_uniform
from probgrad.infer.joint.latents import find_latents, require_named_sites
from probgrad.infer.keywords import check_model, refuse_shared_keywords
from probgrad.infer.mcmc.warmup import Tuning
from probgrad.infer.results.posterior import Training
from probgrad.infer.results.sites import labelled_verdict
from probgrad.infer.stages.failures import NoStartingPointError
from probgrad.infer.stages.starts import finite_starts
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, block, substitute
from probgrad.model.provenance import with_provenance

ALARMING_ESS = 100  # `run` warns below this. The stricter mark of `fit` waits for `to_fit`
CHAIN_METHODS = ("parallel", "sequential", "vectorized")
FIELDS = ("diverging", "energy", "num_steps", "accept_prob", "potential_energy", "step_size", "tree_depth")


class NUTS:
    """The No-U-Turn sampler for `model`, to be run by `MCMC`.

    Sites whose scale is latent are recentred automatically, and discrete sites that are marked are summed out.

    Args:
        model: A function of `sample` statements.
        step_size: The first step size.
        adapt_step_size: Whether the warm-up tunes the step size.
        adapt_mass_matrix: Whether the warm-up learns a metric and a centring. If not, the model is sampled as written.
        dense_mass: Correct every correlation that the warm-up finds. By default, only those that repay their cost.
        target_accept_prob: The mean acceptance probability that the step size aims at. Nearer 1 gives shorter steps.
        max_tree_depth: An iteration takes fewer than `2 ** max_tree_depth` steps. A pair gives the warm-up its own.
        init_strategy: Where each chain starts, such as `init_to_median` or `init_to_value(values=...)`.
    """

    def __init__(
        self,
        model: Model,
        *,
        step_size: float = 1.0,
        adapt_step_size: bool = True,
        adapt_mass_matrix: bool = True,
        dense_mass: bool | Sequence[tuple[str, ...]] = False,
        target_accept_prob: float = 0.8,
        max_tree_depth: int | tuple[int, int] = 10,
        init_strategy: Strategy = init_to_uniform,
    ) -> None:
        check_model("NUTS", model)
        if not 0 < target_accept_prob < 1:
            raise ValueError(f"target_accept_prob must lie strictly between 0 and 1, not {target_accept_prob!r}.")
        if not 0 < step_size < np.inf:
            raise ValueError(f"step_size must be positive and finite, not {step_size!r}.")
        depths = max_tree_depth if isinstance(max_tree_depth, (tuple, list)) else (max_tree_depth,) * 2
        if len(depths) != 2 or max(as_count("max_tree_depth", depth) for depth in depths) > MAX_DEPTH:
            raise ValueError(f"max_tree_depth must be at most {MAX_DEPTH}, or a pair of such, not {max_tree_depth!r}.")
        if not callable(init_strategy):
            raise TypeError(f"init_strategy must be a strategy such as init_to_median, not {init_strategy!r}.")
        self.model, self._init_strategy, self._step_size = model, init_strategy, float(step_size)
        self._depths = int(depths[0]), int(depths[1])
        self._tuning = Tuning(target_accept_prob if adapt_step_size else None, adapt_mass_matrix, bool(dense_mass))


class MCMC:
    """Runs chains of a `NUTS` kernel, and holds their draws.

    The chains share their warm-up's findings, and run on threads. Their draws do not depend on the number of threads.

    Args:
        kernel: A `NUTS`.
        num_warmup: Iterations of each chain that tune it, and are then dropped.
        num_samples: Iterations of each chain after those.
        num_chains: Several chains give R-hat its power to see a second mode.
        thinning: Keep one iteration in so many.
        seed: An integer or a NumPy Generator. Each `run` draws on from where the last left off.
        progress: Force the bar on or off. By default it appears in a terminal or a notebook, once a run is slow.
        progress_bar: NumPyro's name for `progress`.
        chain_method: Accepted for NumPyro's sake. `set_num_threads` decides how many chains run at once.
        jit_model_args: Accepted for NumPyro's sake. Each `run` records the model anew, in milliseconds.
    """

    def __init__(
        self,
        kernel: NUTS,
        *,
        num_warmup: int,
        num_samples: int,
        num_chains: int = 1,
        thinning: int = 1,
        seed: Seed = None,
        progress: bool | None = None,
        progress_bar: bool | None = None,
        chain_method: str = "parallel",
        jit_model_args: bool = False,
    ) -> None:
        if not isinstance(kernel, NUTS):
            raise TypeError(f"MCMC needs a kernel, as in MCMC(NUTS(model), ...), not {kernel!r}.")
        if chain_method not in CHAIN_METHODS:
            raise ValueError(f"chain_method must be one of {CHAIN_METHODS}, not {chain_method!r}.")
        self.kernel = kernel
        self.num_warmup = as_count("num_warmup", num_warmup, least=0)
        self.num_chains, self.thinning = as_count("num_chains", num_chains), as_count("thinning", thinning)
        self.num_samples = as_count("num_samples", num_samples, least=self.thinning)
        self._rng, self._progress = np.random.default_rng(seed), progress_bar if progress is None else progress
        self._last: ChainRun | None = None

    def run(self, /, *args: Any, extra_fields: Collection[str] = (), **kwargs: Any) -> None:
        """Warm up and sample, for `model(*args, **kwargs)`. Chains that plainly failed give one `FitWarning`.

        Every extra field is always collected, so `extra_fields` is only checked.

        Raises:
            FitError: The density is nowhere finite, or the posterior is improper.
        """
        kernel = self.kernel
        refuse_shared_keywords("run", kernel.model, args, extra_fields=extra_fields or None)
        known = (*FIELDS, "adapt_state.step_size", "mean_accept_prob")
        if isinstance(extra_fields, str) or not set(extra_fields) <= set(known):
            raise ValueError(f"extra_fields must be a tuple of some of {known}, not {extra_fields!r}.")
        training = Training(args, kwargs).snapshot()  # `to_fit` may come after the caller has edited them
        bound = BoundModel(kernel.model, *wrap_arguments(training.args, training.kwargs))
        plan = Plan(self.num_warmup, self.num_samples, self.thinning, kernel._tuning, kernel._step_size, kernel._depths)
        with fitting(self._rng, self._progress, None, None, None) as options:
            audit_model(bound.model, bound.args, bound.kwargs)
            joint, target = compiled_joint(bound, "NUTS")
            starts = _starts(joint, target, kernel._init_strategy, self.num_chains, options.rng)
            self._last = run_plan(joint, target, starts, plan, options)
        self._training = training._replace(refit=partial(_fit_holding, joint.bound.params))
        self._extra_fields = tuple(extra_fields)
        self._fit: Fit | None = None
        if not (verdict := self._last.first_verdict(ALARMING_ESS)).reliable:
            labelled_verdict(verdict, self._last.infos).warn()

    def get_samples(self, group_by_chain: bool = False) -> Draws:
        """The draws of the latent and deterministic sites, chain after chain, or with a leading axis of chains."""
        run = self._ran("get_samples")
        return with_provenance(self._shaped(run.draws, group_by_chain), run.provenance)

    def get_extra_fields(self, group_by_chain: bool = False) -> Draws:
        """The sampler's statistics for each draw.

        They are `diverging`, `energy`, `num_steps` (gradients), `accept_prob`, `potential_energy`, `step_size` and
        `tree_depth`. The energies are those of the coordinates that were sampled, which centring may have changed.
        """
        run = self._ran("get_extra_fields")
        fields = {name: run.statistics[name] for name in FIELDS}
        if "adapt_state.step_size" in self._extra_fields:
            fields["adapt_state.step_size"] = fields["step_size"]
        if "mean_accept_prob" in self._extra_fields:
            means = fields["accept_prob"].reshape(run.shape).cumsum(axis=1) / np.arange(1, run.shape[1] + 1)
            fields["mean_accept_prob"] = means.ravel()
        return self._shaped(fields, group_by_chain)

    def print_summary(self, prob: float = 0.9, exclude_deterministic: bool = True) -> None:
        """Print each entry's moments, narrowest `prob` interval, effective sample size and R-hat."""
        run = self._ran("print_summary")
        draws = self._shaped(run.latents if exclude_deterministic else run.draws, True)
        print(f"\n{chain_table(draws, run.infos, prob)}\n\nNumber of divergences: {run.samples.divergences}")

    def to_fit(self) -> Fit:
        """The draws as a `Fit`, with all the checks that `fit` makes, its search for other modes included."""
        run = self._ran("to_fit")
        if self._fit is None:
            with fitting(run.seed, self._progress, None, None, None) as options:
                posterior = run.checked(options)
            diagnostics = labelled_verdict(posterior.diagnostics, run.infos)
            self._fit = Fit(self.kernel.model, posterior._replace(diagnostics=diagnostics), self._training, options.rng)
            if run.first_verdict(ALARMING_ESS).reliable:  # or `run` has warned already
                diagnostics.warn()
        return self._fit

    def _ran(self, method: str) -> ChainRun:
        if self._last is None:
            raise RuntimeError(f"There are no draws yet: call run() before {method}().")
        return self._last

    def _shaped(self, arrays: Mapping[str, np.ndarray], group_by_chain: bool) -> Draws:
        """Copies, so that the caller's edits do not reach a later summary or fit."""
        shape = self._ran("get_samples").shape
        return {
            name: np.array(array.reshape(shape + array.shape[1:]) if group_by_chain else array)
            for name, array in arrays.items()
        }


def _fit_holding(params: Mapping[str, Any], model: Model, /, *args: Any, **kwargs: Any) -> Fit:
    """`fit`, with the parameters where the chains had them. It would optimise any that it could see."""
    return fit(block(substitute(model, params), hide_types=["param"]), *args, **kwargs)


def _starts(joint: Joint, target: CompiledTarget, strategy: Strategy, count: int, rng: np.random.Generator) -> Array:
    """A point with a finite density and gradient for each chain."""
    work = Work(target)
    if strategy is init_to_uniform or (isinstance(strategy, partial) and strategy.func is init_to_uniform):
        radius = getattr(strategy, "keywords", {}).get("radius", 2)
        points = rng.uniform(-radius, radius, (count, joint.dim))
        try:
            while (invalid := np.flatnonzero(np.isinf(work.value_and_grad(points)[0]))).size:
                others = rng.permutation(finite_starts(work, rng))[: len(invalid)]
                points[invalid[: len(others)]] = others
        except NoStartingPointError:
            raise no_starting_point(joint.explain_failure()) from None
        return points

    require_named_sites(joint.bound, (), {}, strategy, joint.latents)
    found = [find_latents(joint.bound, (), {}, strategy)[0] for _ in range(count)]
    points = np.array([np.concatenate([each.start for each in latents], axis=None) for latents in found], np.float64)
    if np.isinf(work.value_and_grad(points)[0]).any():
        raise no_starting_point("where init_strategy starts, the log density or its gradient is not finite")
    return points
