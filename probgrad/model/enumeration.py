"""Summing out, exactly, the sites marked `infer={"enumerate": "parallel"}`.

A marked site's value is its whole support, along an axis to the left of every batch axis, so each density that depends
on it becomes a table. Trial runs come first. They give each marked site an ordinary value, and follow it through the
ops to see which sites depend on it: marked sites that never meet then share an axis, so a chain of any length needs
two. The tables of an enumerated run must then hold the densities of the trials.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, as_float, wrap
from probgrad.autograd.transforms import grad
from probgrad.distributions import core_of
from probgrad.model.chains import MarkedAxes
from probgrad.model.density import scaled_total, total
from probgrad.model.elimination import (
    MAX_STATES,
    Elimination,
    EnumerationError,
    Table,
    Time,
    Variable,
    check_table_size,
    choose_along,
    sum_keeping,
)
from probgrad.model.handlers import Model, Trace, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import Factor
from probgrad.model.sensitivity import sites_affected
from probgrad.model.site import Handler, Loop, PlateFrame, Site, derive, plate_shape, weighted
from probgrad.model.stacked import Stacked
from probgrad.ops.checks import deferred_checks
from probgrad.ops.elementary import log, logaddexp
from probgrad.ops.indexing import take
from probgrad.ops.shape import crop, moveaxis, transpose
from probgrad.replay import Recorder, find_sources

MAX_AXES = 24  # for marked sites and plates together; NumPy broadcasts 32, and events need some
LOG_NEGLIGIBLE = -600.0  # a chance that changes no sum, and that float64 still holds with room to spare

_BROADCAST = (
    "A marked site's value has extra axes on the left, so the model must broadcast over them: index and reduce from "
    "the right (x[..., i], axis=-1), use np.where in place of `if`, and do not mix the rows of its plates."
)


def is_enumerated(site: Site) -> bool:
    """Whether a site is marked to be summed out."""
    return site.infer.get("enumerate") is not None


def _support(site: Site) -> Tensor:
    """The values of a site along the first axis, with no batch axes."""
    values = site.fn.enumerate_support(expand=False)
    return reshape(values, (len(values), *site.fn.event_shape))


def _times(sites: Trace, rank: int) -> dict[str, Time]:
    """The time axis of each site that is in a scan. It is named after the scan's first site."""
    by_loop: dict[Loop, Time] = {}
    times = {}
    for name, site in sites.items():
        if loop := site.loop:
            frame = PlateFrame(f"the scan of {name}", -rank, loop.length, loop.length)
            times[name] = by_loop.setdefault(loop, Time(frame, loop.reverse))
    return times


def _scale_of_sum(site: Site) -> Any:
    """The scale that can wait until a site has been summed out: not one that differs between the steps of a scan."""
    return None if site.loop is not None and np.ndim(site.scale) >= len(site.fn.batch_shape) else site.scale


class _Trial(Handler):
    """A recorded run in which each marked site has an arbitrary value. Another `shift` changes every one of them."""

    def __init__(self, run: Callable[[], Any], values: Mapping[str, Any], shift: int) -> None:
        super().__init__()
        self.recorder, self.shift = Recorder(), shift
        self.choices: dict[Variable, np.ndarray] = {}  # indices into the supports
        self._generator = np.random.default_rng(0)
        with recording(self.recorder), trace() as self.sites, self, substitute(data=values):
            run()
            self.densities = {name: site.log_prob() for name, site in self.sites.items() if site.type == "sample"}

    def before(self, site: Site) -> None:
        if not (site.is_latent and site.value is None and is_enumerated(site)):
            return
        if site.infer["enumerate"] != "parallel":
            raise EnumerationError(
                f"Site {site.name!r}: enumerate must be 'parallel', not {site.infer['enumerate']!r}."
            )
        if not site.fn.has_enumerate_support:
            raise EnumerationError(
                f"Site {site.name!r} is marked to be summed out, but {site.fn!r} has no finite support to enumerate. "
                "Bound a count by TruncatedDistribution(..., high=), use a plate in place of .to_event, or draw it in "
                "a guide."
            )
        support, shape = _support(site)._array, site.fn.batch_shape
        variable = Variable(len(self.choices), site.name, len(support), frozenset(site.cond_indep_stack))
        in_step = shape if site.loop is None else shape[1:]
        if in_step != plate_shape(variable.plates, len(in_step)):
            raise EnumerationError(
                f"Site {site.name!r} is marked to be summed out, but its batch shape {shape} has an axis that no plate "
                "declares. Put it in a plate for each axis, and in at most one scan."
            )
        spread = self._generator.permutation(math.prod(shape)) + self._generator.integers(len(support))
        self.choices[variable] = np.reshape((spread + self.shift) % len(support), shape)
        site.infer["keeps_prior"] = True
        site.value = self.recorder.input(np.asarray(support[self.choices[variable]]), varying=False)

    def choice(self, variable: Variable, rank: int, start: int) -> np.ndarray:
        """The indices that a marked site took, to broadcast against a density that has `rank` axes."""
        choice = next(choice for each, choice in self.choices.items() if each.name == variable.name)
        if variable.time is None:
            return choice
        if variable.is_previous:
            choice = np.roll(choice, -1 if variable.time.reverse else 1, 0)
            choice[-1 if variable.time.reverse else 0] = start
        return choice.reshape(len(choice), *[1] * (rank - choice.ndim), *choice.shape[1:])

    def sources(self) -> tuple[dict[str, frozenset[Variable]], frozenset[Variable]]:
        """The marked sites that each density was computed from, and those whose values escaped to Python.

        What Python did with a value cannot be followed, so any density may depend on one that escaped.
        """
        nothing: frozenset[Variable] = frozenset()
        found = find_sources(self.recorder.nodes, dict(zip(self.recorder.inputs, self.choices)))
        escaped = nothing.union(*[found[value] for value in self.recorder.guarded])
        outputs = self.recorder.finish(self.densities.values()).outputs
        sources = {name: found.get(value, nothing) for name, value in zip(self.densities, outputs)}
        return sources | {each.name: sources[each.name] | {each} for each in self.choices}, escaped


class Enumeration(Handler):
    """The handler that enumerates the marked sites of `model(*args, **kwargs)`. It is false if there are none.

    `values` holds any valid values of the other latent sites, for the trial runs; a marked site among them is not
    summed out. The result serves for all such values, and holds no state:

        with trace() as sites, enumeration:
            model(*args, **kwargs)
        enumeration.log_density(sites)
    """

    def __init__(
        self,
        model: Model,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        values: Mapping[str, Any],
        max_plate_nesting: int = 0,
    ) -> None:
        super().__init__()
        run = partial(model, *args, **kwargs)
        with isolated(0), deferred_checks():  # a failed check is left for the real run to report
            trial = _Trial(run, values, 0)
            self._batch_shapes = {name: density.shape for name, density in trial.densities.items()}
            self._rank = max([max_plate_nesting, *(each.ndim for each in trial.densities.values())])  # of the batch
            self._times = _times(trial.sites, self._rank)
            self.variables = {each.name: self._in_time(each) for each in trial.choices}
            sources, escaped = trial.sources()
            self._sources = {name: frozenset(map(self._in_time, each)) for name, each in sources.items()}
            self._escaped = frozenset(each for each in escaped if each.name not in self._times)
            self._dims = self._allocate_dims()
            self._allocate_chain_dims()
            if self.variables:
                self._check_sizes(run, trial)
                kept = (site for site in trial.sites.values() if not (site.is_observed or site.name in self.variables))
                self._verify(run, {site.name: site.value for site in kept}, trial)

    def __bool__(self) -> bool:
        return bool(self.variables)

    def _in_time(self, variable: Variable) -> Variable:
        time = self._times.get(variable.name)
        return variable if time is None else variable._replace(plates=variable.plates | {time.frame}, time=time)

    def _plates(self, site: Site) -> frozenset[PlateFrame]:
        time = self._times.get(site.name)
        return frozenset(site.cond_indep_stack if time is None else (*site.cond_indep_stack, time.frame))

    def _allocate_chain_dims(self) -> None:
        """Two axes for each marked site in a scan, laid out as `MarkedAxes` says. Different scans reuse them."""
        self._chains: dict[Time | None, list[Variable]] = {}
        for variable in (each for each in self.variables.values() if each.time is not None):
            self._chains.setdefault(variable.time, []).append(variable)
        outer, count = -min(self._dims.values(), default=-self._rank), max(map(len, self._chains.values()), default=0)
        for variables in self._chains.values():
            if outer + 2 * len(variables) > MAX_AXES:
                raise EnumerationError(f"The scan of site {variables[0].name!r} has too many marked sites to sum out.")
            for position, variable in enumerate(variables, 1):
                self._dims[variable], self._dims[variable.previous] = -outer - position, -outer - count - position
        if self.variables:
            self._marked_axes = MarkedAxes(self._rank, outer, count)

    def _allocate_dims(self) -> dict[Variable, int]:
        """For each marked site outside any scan, the rightmost axis that no site it meets has taken."""
        meets = {variable: set(self._escaped) for variable in self.variables.values() if variable.time is None}
        for sources in self._sources.values():
            for variable in sources & meets.keys():
                meets[variable] |= sources
        dims: dict[Variable, int] = {}
        for variable, others in meets.items():
            taken = {dims.get(other) for other in (dims if variable in self._escaped else others)}
            dims[variable] = next(dim for dim in itertools.count(-self._rank - 1, -1) if dim not in taken)
            if -dims[variable] > MAX_AXES:
                raise EnumerationError(
                    f"Site {variable.name!r} is tied to {len(taken - {None})} other marked sites, too many to sum out. "
                    "If they index a plain ndarray, pass that array as an argument or wrap it in probgrad.Tensor, so "
                    "that their effects can be told apart."
                )
        return dims

    def _check_sizes(self, run: Callable[[], Any], trial: _Trial) -> None:
        """Refuse a site whose table would be too large, before any table is made."""
        sources = {name: set(found) for name, found in self._sources.items()}
        if math.prod(each.size for each in self._escaped) > MAX_STATES:  # then it is worth finding where they go
            for variable in self._escaped:
                for name in sites_affected(run, trial.sites, variable.name, np.array(True)):
                    sources[name].add(variable)
        for name, found in sources.items():
            if found:
                check_table_size(max(found).name, math.prod(each.size for each in found), trial.densities[name].size)

    def _verify(self, run: Callable[[], Any], values: Mapping[str, Any], first: _Trial) -> None:
        """Check that the tables of an enumerated run, read at the values of two trials, give their densities."""
        try:
            with trace() as sites, self, substitute(data=values):
                run()
            tables = {name: self._density(site) for name, site in sites.items() if site.type == "sample"}
        except EnumerationError:
            raise
        except (ValueError, IndexError, TypeError) as error:
            marked = [name for name in sites if name in self.variables][-3:]
            raise EnumerationError(
                f"The model fails once the marked sites {marked} are enumerated: {error} {_BROADCAST}"
            ) from error
        starts = self._starts(sites)
        for trial, (name, (density, variables)) in itertools.product([first, _Trial(run, values, 1)], tables.items()):
            if not (variables or self._escaped or self._chains):
                continue
            if variables and name in self._times:  # a steady transition has no time axis
                density = broadcast_to(density, np.broadcast_shapes(density.shape, trial.densities[name].shape))
            for variable in variables:
                choice = trial.choice(variable, trial.densities[name].ndim, starts.get(variable.present, 0))
                density = choose_along(density, wrap(choice), density.ndim + self._dims[variable])
            seen, wanted = density._array.squeeze(), trial.densities[name]._array.squeeze()
            tolerance = np.finfo(seen.dtype).eps ** (1 / 3)
            if seen.shape != wanted.shape or not np.allclose(seen, wanted, tolerance, tolerance, equal_nan=True):
                raise self._mixed(name)

    def before(self, site: Site) -> None:
        if site.type != "sample" or not self.variables:
            return
        # Axes to the left of these are marked sites'. Shape checks skip the site, since the trials have made them.
        site.infer["plate_nesting"] = self._rank
        if site.name in self.variables:
            site.infer["keeps_prior"] = True  # under a mask too: without its probabilities, it would not sum to one
            site.infer["is_chain"] = site.loop is not None
            dim, support = self._dims[self.variables[site.name]], _support(site)
            if len(support) != (size := self.variables[site.name].size):
                raise EnumerationError(
                    f"Site {site.name!r} has {size} values to sum over in one run and {len(support)} in another, as "
                    "when a bound comes from a minibatch. Write it as a Categorical over all its possible values."
                )
            shape = [1] * (-dim if site.loop is None else self._marked_axes.total)
            shape[dim] = len(support)
            value = reshape(support, (*shape, *site.fn.event_shape))
            site.value = derive(site, lambda step: value)

    def _mixed(self, name: str) -> EnumerationError:
        marked = [variable.name for variable in sorted(self._sources.get(name, frozenset()) | self._escaped)]
        return EnumerationError(
            f"The density of site {name!r} is not the same when the marked sites {marked} are enumerated: one of "
            f"their axes has been summed, indexed or mixed into a batch or event axis. {_BROADCAST}"
        )

    def _log_prob(self, site: Site) -> Tensor:
        """A site's log density. The transition of a chain that does not vary has one entry along time."""
        core, variable = core_of(site.fn), self.variables.get(site.name)
        if variable is not None and isinstance(core, Stacked) and core.is_steady and _scale_of_sum(site) is site.scale:
            density = core.step.log_prob(site.value)
            if density.shape[self._dims[variable.previous]] > 1:
                return density
        return site.log_prob()

    def _density(self, site: Site) -> tuple[Tensor, tuple[Variable, ...]]:
        """A site's log density, and the marked sites whose axes it has."""
        density, known = self._log_prob(site), self._sources.get(site.name, frozenset())
        time = self._times.get(site.name)
        if beyond := sorted(each for each in known if each.time not in (None, time)):
            raise EnumerationError(
                f"Site {site.name!r} depends on the marked site {beyond[0].name!r} from outside its scan, so the "
                "forward algorithm cannot sum that out. Move it into the body of the scan."
            )
        # Where the trail of a marked site cannot be followed, the axes of the density show whether it is there.
        unsure = set(self._escaped)
        if time is not None:
            chains = self._chains.get(time, [])
            known, unsure = frozenset(), unsure.union(known, chains, [each.previous for each in chains])
        possible = {self._dims[each] for each in known | unsure}
        for dim in range(-density.ndim, -self._rank):
            # The density may have a marked site's axis and be constant along it, as after mask(False) or non-centring.
            if dim not in possible and density.shape[dim] != 1:
                density = crop(density, density.ndim + dim, 0, 1)
        sizes = {dim: density.shape[dim] for dim in range(-density.ndim, -self._rank) if density.shape[dim] != 1}
        variables = tuple(sorted(known.union(each for each in unsure if self._dims[each] in sizes)))
        if sizes != {self._dims[each]: each.size for each in variables if each.size != 1}:
            raise self._mixed(site.name)
        for variable in variables:
            if outside := sorted(variable.plates - self._plates(site)):
                raise EnumerationError(
                    f"Site {site.name!r} depends on the marked site {variable.name!r} from outside its plate "
                    f"{outside[0].name!r}, which ties the rows together. Move it into that plate, or draw "
                    f"{variable.name!r} in a guide."
                )
        return density, variables

    def _table(self, site: Site, log_floor: Tensor | None = None) -> Table:
        """A site's log density, with the axes of its marked sites first and any axis that no plate declares summed.

        A `log_floor` is added to the density of each entry, whatever the marked sites are.
        """
        (density, variables), plates = self._density(site), self._plates(site)
        density = density if log_floor is None else logaddexp(density, log_floor)
        if not variables:
            return Table(density, (), frozenset(site.cond_indep_stack), site.scale, site.name, frozenset([site.name]))
        scale = _scale_of_sum(site)
        if site.loop is not None:
            density = density if scale is site.scale else site.scaled(density)
            density = np.swapaxes(density, -len(site.fn.batch_shape), -self._rank)  # type: ignore[assignment]
        if undeclared := set(range(-self._rank, 0)) - {frame.dim for frame in plates}:
            if scale is not None and any(np.shape(scale)[dim] != 1 for dim in undeclared if -dim <= np.ndim(scale)):
                density, scale = weighted(density, scale), None
            density = sum_keeping(density, undeclared)
        leading = [density.ndim + self._dims[variable] for variable in variables]
        density = transpose(density, [*leading, *(axis for axis in range(density.ndim) if axis not in leading)])
        shape = (*(variable.size for variable in variables), *density.shape[density.ndim - self._rank :])
        return Table(reshape(density, shape), variables, plates, scale, site.name, frozenset([site.name]))

    def _starts(self, sites: Trace) -> dict[Variable, int]:
        """The states that chains begin from, where `MarkedAxes.steady_carry` found them."""
        chained = (each for each in self.variables.values() if each.time and "first_state" in sites[each.name].infer)
        return {
            each: sites[each.name].infer["first_state"][self._marked_axes.total + self._dims[each.previous]]
            for each in chained
        }

    def _eliminate(self, sites: Trace, extra: Sequence[Table] = (), floors: Mapping[str, Tensor] = {}) -> Elimination:
        tables = [self._table(site, floors.get(name)) for name, site in sites.items() if site.type == "sample"]
        scales = {each: _scale_of_sum(sites[name]) for name, each in self.variables.items()}
        return Elimination([*tables, *extra], scales, self._starts(sites))

    def terms(self, sites: Trace) -> list[Table]:
        """The parts of the log joint with the marked sites summed out, each still with the axes of its plates."""
        return self._eliminate(sites).results

    def summed_out(self, sites: Trace) -> Trace:
        """An enumerated run without its marked sites, in which each observed site scores its rows' marginal density.

        Observed sites that share a marked site are not independent, so they make one term, named like "y1+y2".
        """
        sites = {name: replace(site, scale=None) for name, site in sites.items()}
        result = {name: site for name, site in sites.items() if not (name in self.variables or site.is_observed)}
        terms = [term for term in self.terms(sites) if any(sites[name].is_observed for name in term.members)]
        # A term may hold the densities of unmarked latents, which are divided out to condition on them.
        has_latents = any(not term.members.isdisjoint(result) for term in terms)
        priors = self.terms({name: site for name, site in sites.items() if not site.is_observed}) if has_latents else []
        for term in terms:
            values = term.values
            for prior in (each for each in priors if each.members <= term.members):
                values = values - sum_keeping(prior.values, [frame.dim for frame in prior.plates - term.plates])
            observed = [site for name, site in sites.items() if name in term.members and site.is_observed]
            named = [site for site in observed if not site.infer.get("is_auxiliary")] or observed
            if term.members != {named[0].name} or self._sources[named[0].name]:
                rank = max((-frame.dim for frame in term.plates), default=0)
                values = values.reshape(values.shape[values.ndim - rank :])
            name = "+".join(site.name for site in named)
            result[name] = replace(named[0], name=name, fn=Factor(values))
        return result

    def each_given_the_rest(self, sites: Trace) -> Trace:
        """An enumerated run without its marked sites, in which each observation is scored given all the others.

        Each gets a negligible floor under its density, as if it might be noise. The posterior chance that it is noise
        is that floor over the density that we want, and it is also a slope of the sum. So one sweep gives them all.
        """
        sites = {name: replace(site, scale=None) for name, site in sites.items()}
        floors = {}
        for name in (name for name, site in sites.items() if site.is_observed):
            density, variables = self._density(sites[name])
            if variables:
                shape = self._batch_shapes[name]
                highest = density.max(tuple(range(density.ndim - len(shape))))
                floors[name] = broadcast_to(highest.astype(np.float64) + LOG_NEGLIGIBLE, shape)

        def log_sum(floors: dict[str, Tensor]) -> Tensor:
            return total([each.values.sum() for each in self._eliminate(sites, floors=floors).results])

        for name, chance in grad(log_sum)(floors).items():
            sites[name] = replace(sites[name], fn=Factor(floors[name] - log(chance)))
        return {name: site for name, site in sites.items() if name not in self.variables}

    def depends_on_marked(self, name: str) -> bool:
        """Whether the density of a sample site may depend on a marked site."""
        return bool(self._sources[name] or self._escaped)

    def log_density(self, sites: Trace) -> Tensor:
        """The log joint of an enumerated run, with the marked sites summed out."""
        return total([scaled_total(each.values, each.scale) for each in self.terms(sites)])

    def marginals(self, sites: Trace) -> dict[str, Tensor]:
        """Each marked site's probabilities, given the unmarked sites: its batch axes, then one for its values."""

        def tilted(tilts: dict[str, Tensor]) -> Tensor:
            pairs = self.variables.items()
            extra = [Table(tilts[name], (each,), each.plates, _scale_of_sum(sites[name]), name) for name, each in pairs]
            return total([each.values for each in self._eliminate(sites, extra).results])

        shapes = {name: (each.size, *plate_shape(each.plates, self._rank)) for name, each in self.variables.items()}
        zeros = {name: broadcast_to(as_float(0.0).astype(sites[name].fn.dtype), shapes[name]) for name in shapes}
        result = {}
        for name, slopes in grad(tilted)(zeros).items():
            slopes = moveaxis(slopes / slopes.sum(0), 0, -1)  # a scale multiplies all of a row's slopes alike
            result[name] = reshape(slopes, (*self._batch_shapes[name], self.variables[name].size))
        return result

    def draw(self, sites: Trace) -> dict[str, Tensor]:
        """One joint draw of the marked sites from their posterior, given the unmarked sites."""
        drawn = self._eliminate(sites).draw()
        return {
            name: take(_support(sites[name]), reshape(drawn[variable], self._batch_shapes[name]), 0)
            for name, variable in self.variables.items()
        }
