"""The one way to run a model at many draws of its latents, and to stack what is read from each run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal

from probgrad.autograd.context import MODE, Bookmark, current_generator, setting, taping
from probgrad.autograd.tensor import ARGUMENT, Tensor, as_tensor, live_roots
from probgrad.distributions import core_of
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.prediction.cautions import gaps_of_other_data, warn_of_tables
from probgrad.infer.prediction.chunks import Chunk, Chunks
from probgrad.infer.prediction.splitting import SplitError
from probgrad.inputs import wrap_arguments
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.groups import regroup
from probgrad.model.handlers import Model, Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.names import checking_names
from probgrad.model.observations import ShapeError
from probgrad.model.plate import all_rows
from probgrad.model.primitives import OBSERVED, UNOBSERVED, steps_of_past
from probgrad.model.provenance import Provenance
from probgrad.model.site import Handler, Site, warn
from probgrad.ops.checks import InvalidValueError
from probgrad.replay import Mapped

Values = Mapping[str, Tensor]
Read = Callable[[Trace, Values], Values]  # from a run's sites, and the latents that it was given, to its results
Inspect = Callable[[Callable[[], Any], Trace, Values], None]
Marked = Literal["posterior", "prior", "summed", "left_out"]

MAX_BYTES = 1 << 38  # of one call's results: 256 GB

# While a guide runs for prediction, it may keep here what it has worked out once for all the draws.
PREPARED: ContextVar[dict[Any, Any] | None] = ContextVar("probgrad.prepared", default=None)


def over_draws(
    model: Model,
    draws: Draws,
    count: int,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    read: Read,
    *,
    guide: Model | None = None,
    params: Mapping[str, Any] | None = None,
    marked: Marked = "posterior",
    chunk_size: int | None = None,
    subsample: bool = False,
    quiet: bool = False,
    inspect: Inspect | None = None,
    provenance: Provenance | None = None,
) -> Draws:
    """Run the model `count` times, unseen by the caller's handlers, and stack what `read(sites, given)` returns.

    The latents in `given` took their values from a row of `draws` or from a run of `guide`. Other latents are drawn
    from their priors, except those marked to be summed out.

    Args:
        params: A value for every parameter. With None, they all keep their initial values.
        marked: What becomes of the marked sites that are not given. They are drawn from their "posterior" given the
            data and the other latents, or from their "prior", or "summed" out as by `Enumeration.summed_out`.
            "left_out" is the same, unless some are given. Then all are summed out, by `each_given_the_rest`.
        chunk_size: The most rows of the data to read at once.
        subsample: Let plates subsample. Otherwise each run covers all their rows.
        quiet: Give no warning if the model cannot be replayed, because the caller has given it already.
        inspect: Called before the work with a function that runs the model, and the `sites` and `given` of one run.
        provenance: That of the draws and the guide, if these arguments may not be the ones that they were fitted to.
    """
    recorder: Any = MODE.get().recorder
    if recorder is not None:
        recorder.obstruct("It makes predictions, which are plain arrays. Call Predictive or predict outside it.")
    fitted = None if params is None else {name: as_tensor(value) for name, value in params.items()}
    remembered: Values = {}
    if provenance is not None:
        model = regroup(provenance.labels, provenance.is_in_label_order)(model)
        remembered = {name: as_tensor(value) for name, value in provenance.params.items()}
    problem = _Problem(model, guide, args, kwargs, fitted, marked, subsample, remembered)
    with setting(PREPARED, {}):
        if provenance is not None and provenance.fingerprints:
            problem = _without_other_gaps(problem, draws, provenance)
        if chunk_size is not None and len(chunks := Chunks(chunk_size, model, args, kwargs, params, guide)) > 1:
            return _over_chunks(problem, chunks, draws, count, read, inspect)
        return _over_rows(problem, draws, count, read, inspect, quiet)


class _Given(Handler):
    """Give latent sites and parameters the values that a fit found, and refuse a value of the wrong shape."""

    def __init__(self, latents: Values, params: Values | None, remembered: Values, draws_gaps: bool) -> None:
        super().__init__()
        self.latents, self.params, self.remembered, self.draws_gaps = latents, params, remembered, draws_gaps
        self._simulated_gaps: set[str] = set()  # gaps among observations that are drawn, and so must be drawn too

    def _value_for(self, site: Site) -> Any:
        return self.latents.get(site.name)

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None:
            site.value = (self.params or {}).get(site.name, self.latents.get(site.name, self.remembered.get(site.name)))
            if site.value is None and self.params is not None and not site.infer.get("is_statistic"):
                raise ValueError(f"There is no fitted value for parameter {site.name!r}. Pass params=svi.params.")
        elif site.is_observed:
            site.infer["draws_gaps"] = self.draws_gaps
        elif site.is_latent and site.name.endswith(OBSERVED) and site.name not in self.latents:
            self._simulated_gaps.add(site.name.removesuffix(OBSERVED) + UNOBSERVED)
        elif site.name in self._simulated_gaps and site.infer.get("is_padded"):
            return
        elif site.is_latent and site.value is None and site.name in self.latents:
            fitted = self.latents[site.name]
            site.value = site.infer["regroup"](site, fitted) if "regroup" in site.infer else fitted  # to new labels
            if "plate_nesting" in site.infer or _fits(site):
                return
            if site.infer.get("is_padded"):  # these are other rows, with gaps of their own
                site.value = None
            else:
                raise ShapeError(
                    f"Site {site.name!r} has shape {site.fn.shape()} with these arguments, but each of its draws has "
                    f"shape {site.value.shape}. Fitted values belong to the rows or groups that they were fitted to. "
                    "To draw it afresh for new ones, leave it out of the draws that you give to Predictive, or use "
                    f"guide=handlers.block(guide, hide=[{site.name!r}])."
                )


def _fits(site: Site) -> bool:
    """Whether a site's value has its shape. That of a series may lack the last steps, which are then forecast."""
    have, want = list(site.value.shape), list(site.fn.shape())
    if len(have) == len(want):
        if site.loop is not None:
            want[0] = min(want[0], have[0])
        elif count := steps_of_past(site.fn, site.value):
            want[-core_of(site.fn).event_dim] = count
    return have == want


@dataclass(frozen=True)
class _Problem:
    """What all the runs have in common."""

    model: Model
    guide: Model | None
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    params: Values | None
    marked: Marked
    subsample: bool
    remembered: Values  # the parameters that came with the draws, for any that `params` lacks
    unused: Collection[str] = ()  # latents whose draws are passed over, such as the gaps of other data

    def wrapped(self) -> _Problem:
        args, kwargs = wrap_arguments(self.args, self.kwargs)
        return replace(self, args=args, kwargs=kwargs)

    def call(
        self, function: Model, latents: Values, enumeration: Enumeration | None = None, draws_gaps: bool = False
    ) -> None:
        given = _Given(latents, self.params, self.remembered, draws_gaps and self.marked in ("posterior", "prior"))
        with given, enumeration or Handler(), Handler() if self.subsample else all_rows():
            function(*self.args, **self.kwargs)

    def trace(self, function: Model, latents: Values, enumeration: Enumeration | None = None) -> Trace:
        with trace() as sites:
            self.call(function, latents, enumeration, draws_gaps=enumeration is None)
        return sites

    def with_guide(self, latents: Values) -> Values:
        """`latents`, and the others that one run of the guide draws."""
        drawn = {} if self.guide is None else self.trace(self.guide, latents)
        return {**latents, **{name: site.value for name, site in drawn.items() if site.is_latent}}

    def usable(self, given: Values) -> Values:
        return {name: value for name, value in given.items() if name not in self.unused}


def _first_row(draws: Draws) -> Values:
    return {name: as_tensor(array[0]) for name, array in draws.items()}


def _without_other_gaps(problem: _Problem, draws: Draws, provenance: Provenance) -> _Problem:
    def find() -> list[str]:
        given = whole.with_guide(_first_row(draws))
        return gaps_of_other_data(whole.trace(whole.model, given), given, provenance)

    whole = problem.wrapped()
    with isolated(0):
        return replace(problem, unused=_naming_sites_on_failure(find))


class _Runs:
    """Runs of one problem. A first run, at `example`, shows which sites have no value and what to do about them."""

    def __init__(self, problem: _Problem, example: Values, inspect: Inspect | None) -> None:
        offered = problem.with_guide(example)
        given = problem.usable(offered)
        with checking_names() if inspect else nullcontext():
            sites = problem.trace(problem.model, given)
        if any(ARGUMENT in live_roots(site.value) for site in sites.values() if site.type != "plate"):
            warn(
                "Predictions are plain arrays, so no gradient flows through them: it will be zero. To differentiate, "
                "run the model itself under handlers.substitute."
            )
        if example and sites.keys().isdisjoint(example) and problem.guide is None:
            raise ValueError(f"The draws are of {list(example)}, but the model's sites are {list(sites)}.")
        if inspect is not None:
            warn_of_tables(sites, given)
            inspect(lambda: problem.call(problem.model, given), sites, offered)
        # A drawn state is never one that its observations rule out, so it cannot show what leaving one out would do.
        drawn = [name for name, site in sites.items() if site.is_latent and is_enumerated(site) and name in given]
        self.leaves_out = problem.marked == "left_out" and bool(drawn)
        self.problem = problem = replace(problem, unused=[*problem.unused, *drawn]) if self.leaves_out else problem
        given = problem.usable(offered)
        self.enumeration: Enumeration | None = None
        self.stand_ins: Values = {}  # for the latents that cannot be drawn until the marked sites have been
        if problem.marked != "prior" and _has_evidence_on_marked_sites(sites, given):
            lacking = {name: site for name, site in sites.items() if site.is_latent and name not in given}
            others = {name: site.value for name, site in lacking.items() if not is_enumerated(site)}
            self.enumeration = Enumeration(problem.call, (problem.model, {}), {}, {**given, **others})
            self.stand_ins = {name: each for name, each in others.items() if self.enumeration.depends_on_marked(name)}

    def __call__(self, latents: Values) -> tuple[Trace, Values]:
        """The sites of one run, and the latents that it was given."""
        problem = self.problem
        offered = problem.with_guide(latents)
        given = problem.usable(offered)
        if self.enumeration is None:
            return problem.trace(problem.model, given), offered
        sites = problem.trace(problem.model, {**given, **self.stand_ins}, self.enumeration)
        if self.leaves_out:
            return self.enumeration.each_given_the_rest(sites), offered
        if problem.marked in ("summed", "left_out"):
            return self.enumeration.summed_out(sites), offered
        sites = {name: site for name, site in sites.items() if name not in self.stand_ins}
        values = {name: site.value for name, site in sites.items() if site.is_latent} | self.enumeration.draw(sites)
        return problem.trace(problem.model, values), offered


def _has_evidence_on_marked_sites(sites: Trace, given: Values) -> bool:
    """Whether an observed or given site comes after a marked site that has no value, and so may depend on it."""
    is_after_marked = False
    for name, site in sites.items():
        if site.is_observed or (site.is_latent and name in given):
            if is_after_marked:
                return True
        elif site.is_latent and is_enumerated(site):
            is_after_marked = True
    return False


def _naming_sites_on_failure(function: Callable[[], Any]) -> Any:
    """`function()`. If a check fails, the same draws are made again more slowly, for an error that names the site."""
    bookmark = Bookmark(current_generator())
    try:
        return function()
    except InvalidValueError:
        bookmark.rewind()
        with naming_sites():
            function()
        raise


def _over_rows(
    problem: _Problem, draws: Draws, count: int, read: Read, inspect: Inspect | None, quiet: bool = False
) -> Draws:
    problem, example = problem.wrapped(), _first_row(draws)
    names: list[str] = []

    def at(*point: Tensor) -> list[Tensor]:
        results = _naming_sites_on_failure(lambda: read(*runs(dict(zip(draws, point)))))
        if not names:
            names.extend(results)
            _check_size(results, count)
        if results.keys() != set(names):
            raise ValueError(f"The model's sites differ between draws: {names} in one, and {list(results)} in another.")
        return [results[name] for name in names]

    is_taping = MODE.get().taping
    with isolated():
        bookmark = Bookmark(current_generator())
        with taping(is_taping):  # to see whether the caller is differentiating
            runs = _naming_sites_on_failure(lambda: _Runs(problem, example, inspect))
        bookmark.rewind()
        mapped = Mapped(at, [array[0] for array in draws.values()], problem.model, quiet=quiet)
        outputs, _ = mapped(*draws.values(), count=count)
    return dict(zip(names, outputs))


def _check_size(results: Values, count: int) -> None:
    size = count * max(1, sum(value.size * value.dtype.itemsize for value in results.values()))
    if size > MAX_BYTES:
        raise ValueError(
            f"{count:,} draws of {list(results)} would take {size / 2**30:,.0f} GB, which is too many. Ask for fewer "
            "draws or fewer sites, or pass the rows a part at a time."
        )


def _over_chunks(
    problem: _Problem, chunks: Chunks, draws: Draws, count: int, read: Read, inspect: Inspect | None
) -> Draws:
    """Latents that belong to no row are drawn first, so that every chunk sees the same ones."""
    from_prior: set[str] = set()
    first_only = iter([inspect])

    def run(chunk: Chunk, reader: Read, marked: Marked = problem.marked) -> Draws:
        part = replace(problem, model=chunk.model, guide=chunk.guide, args=chunk.args, kwargs=chunk.kwargs)
        return _over_rows(replace(part, marked=marked), chunk.draws, count, reader, next(first_only, None))

    def read_common(sites: Trace, given: Values) -> Values:
        drawn = {name: site for name, site in sites.items() if site.is_latent and not chunks.has_rows(name)}
        from_prior.update(drawn.keys() - given.keys())
        if problem.marked != "prior" and (marked := [name for name in from_prior if is_enumerated(sites[name])]):
            raise SplitError(f"Site {marked[0]!r} was summed out over all the rows at once, so leave out chunk_size.")
        values = {**given, **{name: site.value for name, site in drawn.items()}}
        return {name: value for name, value in values.items() if name not in draws and not chunks.has_rows(name)}

    def read_chunk(sites: Trace, given: Values) -> Values:
        return read(sites, {name: value for name, value in given.items() if name not in from_prior})

    common = run(chunks.first(draws), read_common, "prior") if chunks.draws_common(draws) else {}
    return chunks.map(lambda chunk: run(chunk, read_chunk), draws | common)
