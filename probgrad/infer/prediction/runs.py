"""The one way to run a model at many draws of its latents, and to stack what is read from each run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from probgrad.autograd.context import Bookmark, current_generator
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.prediction.chunks import Chunk, Chunks
from probgrad.infer.prediction.splitting import SplitError
from probgrad.inputs import wrap_arguments
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Model, Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.observations import ShapeError
from probgrad.model.plate import all_rows
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import InvalidValueError
from probgrad.replay import Mapped

Values = Mapping[str, Tensor]
Read = Callable[[Trace, Values], Values]  # from a run's sites, and the latents that it was given, to its results
Marked = Literal["posterior", "prior", "summed"]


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
) -> Draws:
    """Run the model `count` times, unseen by the caller's handlers, and stack what `read(sites, given)` returns.

    The latents in `given` took their values from a row of `draws` or from a run of `guide`. Other latents are drawn
    from their priors, except those marked to be summed out.

    Args:
        params: A value for every parameter. With None, they all keep their initial values.
        marked: What becomes of the marked sites that are not given. They are drawn from their "posterior" given the
            data and the other latents, or from their "prior", or "summed" out as by `Enumeration.summed_out`.
        chunk_size: The most rows of the data to read at once.
        subsample: Let plates subsample. Otherwise each run covers all their rows.
        quiet: Give no warning if the model cannot be replayed, because the caller has given it already.
    """
    fitted = None if params is None else {name: as_tensor(value) for name, value in params.items()}
    problem = _Problem(model, guide, args, kwargs, fitted, marked, subsample)
    if chunk_size is not None and len(chunks := Chunks(chunk_size, model, args, kwargs, params, guide)) > 1:
        return _over_chunks(problem, chunks, draws, count, read)
    return _over_rows(problem, draws, count, read, quiet)


class _Given(Handler):
    """Give latent sites and parameters the values that a fit found, and refuse a value of the wrong shape."""

    def __init__(self, latents: Values, params: Values | None) -> None:
        super().__init__()
        self.latents, self.params = latents, params

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None and self.params is not None:
            if site.name not in self.params:
                raise ValueError(f"There is no fitted value for parameter {site.name!r}. Pass params=svi.params.")
            site.value = self.params[site.name]
        elif site.is_latent and site.value is None and site.name in self.latents:
            site.value = self.latents[site.name]
            if site.value.shape != site.fn.shape() and "plate_nesting" not in site.infer:
                raise ShapeError(
                    f"Site {site.name!r} has shape {site.fn.shape()} with these arguments, but each of its draws has "
                    f"shape {site.value.shape}. Fitted values belong to the rows or groups that they were fitted to. "
                    "To draw it afresh for new ones, leave it out of the draws that you give to Predictive, or use "
                    f"guide=handlers.block(guide, hide=[{site.name!r}])."
                )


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

    def call(self, function: Model, latents: Values, enumeration: Enumeration | None = None) -> None:
        with _Given(latents, self.params), enumeration or Handler(), Handler() if self.subsample else all_rows():
            function(*self.args, **self.kwargs)

    def trace(self, function: Model, latents: Values, enumeration: Enumeration | None = None) -> Trace:
        with trace() as sites:
            self.call(function, latents, enumeration)
        return sites

    def with_guide(self, latents: Values) -> Values:
        """`latents`, and the others that one run of the guide draws."""
        drawn = {} if self.guide is None else self.trace(self.guide, latents)
        return {**latents, **{name: site.value for name, site in drawn.items() if site.is_latent}}


class _Runs:
    """Runs of one problem. A first run, at `example`, shows which sites have no value and what to do about them."""

    def __init__(self, problem: _Problem, example: Values) -> None:
        self.problem = problem
        given = problem.with_guide(example)
        sites = problem.trace(problem.model, given)
        if example and sites.keys().isdisjoint(example) and problem.guide is None:
            raise ValueError(f"The draws are of {list(example)}, but the model's sites are {list(sites)}.")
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
        given = problem.with_guide(latents)
        if self.enumeration is None:
            return problem.trace(problem.model, given), given
        sites = problem.trace(problem.model, {**given, **self.stand_ins}, self.enumeration)
        if problem.marked == "summed":
            return self.enumeration.summed_out(sites), given
        sites = {name: site for name, site in sites.items() if name not in self.stand_ins}
        values = {name: site.value for name, site in sites.items() if site.is_latent} | self.enumeration.draw(sites)
        return problem.trace(problem.model, values), given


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


def _over_rows(problem: _Problem, draws: Draws, count: int, read: Read, quiet: bool = False) -> Draws:
    args, kwargs = wrap_arguments(problem.args, problem.kwargs)
    problem = replace(problem, args=args, kwargs=kwargs)
    example = {name: as_tensor(array[0]) for name, array in draws.items()}
    names: list[str] = []

    def at(*point: Tensor) -> list[Tensor]:
        results = _naming_sites_on_failure(lambda: read(*runs(dict(zip(draws, point)))))
        if not names:
            names.extend(results)
        if results.keys() != set(names):
            raise ValueError(f"The model's sites differ between draws: {names} in one, and {list(results)} in another.")
        return [results[name] for name in names]

    with isolated():
        bookmark = Bookmark(current_generator())
        runs = _naming_sites_on_failure(lambda: _Runs(problem, example))
        bookmark.rewind()
        mapped = Mapped(at, [array[0] for array in draws.values()], problem.model, quiet=quiet)
        outputs, _ = mapped(*draws.values(), count=count)
    return dict(zip(names, outputs))


def _over_chunks(problem: _Problem, chunks: Chunks, draws: Draws, count: int, read: Read) -> Draws:
    """Latents that belong to no row are drawn first, so that every chunk sees the same ones."""
    from_prior: set[str] = set()

    def run(chunk: Chunk, reader: Read, marked: Marked = problem.marked) -> Draws:
        part = replace(problem, model=chunk.model, guide=chunk.guide, args=chunk.args, kwargs=chunk.kwargs)
        return _over_rows(replace(part, marked=marked), chunk.draws, count, reader)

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
