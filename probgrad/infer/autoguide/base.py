"""What automatic guides share: finding the model's latents, mapping draws onto them, and summarising a fit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import numpy as np

from probgrad.autograd.context import Seed, current_generator, recording, using_generator
from probgrad.autograd.doubts import muted
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.distributions import Delta, Distribution, constraints
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.joint.initialization import Strategy, init_to_uniform
from probgrad.infer.joint.latents import Latent, constrain, find_latents, require_named_sites, require_own_supports
from probgrad.infer.prediction.runs import PREPARED, over_draws
from probgrad.infer.svi.pairing import SITE_BY_SITE, LearningGuide
from probgrad.infer.svi.posterior import at_params, deterministic_sites, posterior_draws
from probgrad.inputs import Arguments, wrap_arguments
from probgrad.model.groups import regroup
from probgrad.model.handlers import Model, Trace, block, substitute
from probgrad.model.plate import all_rows, plate
from probgrad.model.primitives import sample
from probgrad.model.provenance import Provenance, provenance_of, remembered_by, with_provenance
from probgrad.model.site import ModelWarning, PlateFrame, warn
from probgrad.ops.packing import starts, unpack
from probgrad.ops.special import ndtri

Params = Mapping[str, Any]
Plates = Mapping[str, plate]
CreatePlates = Callable[..., plate | Sequence[plate]] | None
Marginals = dict[str, tuple[Tensor, Any]]  # by site, the means and standard deviations of unconstrained normals

SUMMARY_DRAWS = 4000  # for quantiles that have no closed form


class AutoGuide(LearningGuide):
    """A guide over the continuous latents of `model`. A subclass defines `_draw`.

    It learns the model's sites and shapes on its first call, and again when a new fit has data of other shapes. Its
    summaries are for the arguments that it was last trained on. Its parameters belong to the SVI. `create_plates`, a
    function of the model's arguments, may return the plates for it to use; otherwise it subsamples as the model did.
    """

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        create_plates: CreatePlates = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"{type(self).__name__} needs the model function, not {type(model).__name__}.")
        if not callable(init_loc_fn):
            raise TypeError(f"init_loc_fn must be a strategy such as init_to_value(values=...), not {init_loc_fn!r}.")
        self.model, self.prefix, self.init_loc_fn, self.create_plates = model, prefix, init_loc_fn, create_plates
        self.latents: list[Latent] = []
        self._has_deterministic_sites = True  # until a run of the model shows that it has none
        self._has_provenance = False  # whether the model has groups, gaps or a scan
        self._arguments: Arguments | None = None  # those that it was last trained on, or else first called with
        self._fitted_to: set[frozenset[bytes]] = set()  # a glimpse of the data that each of its fits began with

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arguments": self._arguments and self._arguments.wrapped()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        arguments = attributes["_arguments"]
        vars(self).update(attributes, _arguments=arguments and Arguments(*arguments))

    @property
    def _automatic(self) -> list[AutoGuide]:
        """The automatic guides that this one is made of."""
        return [self]

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        """Declare the parameters, and draw every latent in unconstrained space at auxiliary sites."""
        raise NotImplementedError

    def _marginals(self) -> Marginals:
        """The latents whose draws are normal, for exact medians and quantiles. The others' come from draws."""
        return {}

    def _centres(self) -> dict[str, Tensor]:
        """The medians of the latents in unconstrained space, where those are known without running the model."""
        return {name: loc for name, (loc, _) in self._marginals().items()}

    def _fitted(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Self:
        """The guide to summarise, if that is not the one that was optimised."""
        return self

    def _find_latents(self, args: Sequence[Any], kwargs: Mapping[str, Any], whole: Model) -> list[Latent]:
        """The latents of `self.model`, which may be `whole` with some sites blocked, each with a start for all rows."""
        latents = self._search(args, kwargs)
        if any(latent.is_subsampled for latent in latents):
            names = [latent.name for latent in latents]
            full, _ = find_latents(all_rows(whole), args, kwargs, self.init_loc_fn, only=names)
            if chosen := [latent.name for latent in full if latent.is_subsampled]:
                raise ValueError(
                    f"The model chooses the rows of site {chosen[0]!r} itself, so an automatic guide cannot follow. "
                    "Give the plate a subsample_size, and put the `substitute` of its rows around the guide alone."
                )
            latents = [latent._replace(start=each.start) for latent, each in zip(latents, full)]
        return latents

    def _search(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Latent]:
        latents, sites = find_latents(self.model, args, kwargs, self.init_loc_fn)
        self._has_deterministic_sites = any(site.type == "deterministic" for site in sites.values())
        self._has_provenance = bool(provenance_of(sites))
        return latents

    def _provenance(self, call: Any = None) -> Provenance:
        """The groups and gaps of the arguments that it was last trained on, or of the (args, kwargs) in `call`."""
        if self._arguments is None or not self._has_provenance:
            return Provenance()
        (args, kwargs), names = call or self._arguments.wrapped(), [latent.name for latent in self.latents]
        with using_generator(0):
            return provenance_of(find_latents(all_rows(self.model), args, kwargs, only=names)[1])

    def _setup(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        # The search draws from a copy of the generator, so that a seeded fit is the same with a new or a used guide.
        with using_generator(int(copy.deepcopy(current_generator()).integers(1 << 63))):
            self.latents = self._find_latents(args, kwargs, self.model)
            require_own_supports(self.model, args, kwargs, self.latents)
            for part in self._automatic:
                require_named_sites(self.model, args, kwargs, part.init_loc_fn, part.latents)
        self._arguments = Arguments(args, kwargs)

    def _train_on(self, arguments: Arguments, is_new_fit: bool, is_training: bool = True) -> None:
        if is_training and (is_new_fit or not self._fitted_to):
            for guide in (self, *self._automatic):
                guide._fitted_to = guide._fitted_to | {arguments.glimpse()}
        if self._arguments is None:
            return
        if arguments.key != self._arguments.key:  # a shape or an integer differs, and either may be built into a latent
            if is_new_fit:
                self._arguments = None
                return
            self._follow_bounds(*arguments.wrapped())
        for guide in (self, *self._automatic):
            guide._arguments = arguments

    def _blank(self) -> Self:
        """A copy that can be set up without changing this guide."""
        return copy.copy(self)

    def _follow_bounds(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Bring up to date the supports whose bounds are plain numbers, as in `Uniform(0, len(y))`."""
        supports = [constraints.entrywise(latent.support) for latent in self.latents if latent.transform is not None]
        if all(support.name for support in supports):
            return
        with using_generator(0):
            found = {each.name: each for each in self._blank()._find_latents(args, kwargs, self.model)}
        for guide in (self, *self._automatic):
            pairs = [(old, found.get(old.name, old)) for old in guide.latents]
            guide.latents = [old._replace(transform=new.transform, support=new.support) for old, new in pairs]

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if self._arguments is not None:
            return self._sample(args, kwargs, {})
        with self._on_trial():
            self._setup(*wrap_arguments(args, kwargs))
            values = self._sample(args, kwargs, {})
        if PREPARED.get() is not None and (moving := [each.name for each in self.latents if each.transform is None]):
            warn(
                f"This guide is new, so it takes the supports of {moving} from the arguments of a prediction. To use "
                "saved parameters, first call it once with the training arguments."
            )
        return values

    @contextmanager
    def _on_trial(self) -> Iterator[None]:
        """Forget a first call that fails. If it was a prediction, it took the absent observations for latents."""
        is_new = self._arguments is None
        try:
            yield
        except ValueError as error:
            if is_new and self._arguments is not None:
                self._arguments = None
                error.add_note(
                    f"This {type(self).__name__} is new, and found the latents {[each.name for each in self.latents]} "
                    "with these arguments. To use saved parameters, first call it once with the training arguments."
                )
            raise

    def _sample(self, args: Sequence[Any], kwargs: Mapping[str, Any], given: Params) -> dict[str, Tensor]:
        plates = self._plates(args, kwargs)
        rows = {name: each.rows for name, each in plates.items()}
        mapped = self._constrain(self._draw(plates), args, kwargs, {**given, **rows})
        coordinates = {name: each for part in self._automatic for name, each in part._coordinates().items()}
        for latent in self.latents:
            log_jacobian = None if latent.is_point else mapped.log_jacobians.get(latent.name)
            at_value = Delta(
                mapped.values[latent.name], 0.0 if log_jacobian is None else -log_jacobian, latent.event_dim
            )
            hints = {"coordinates": coordinates[latent.name], "keeps_prior": latent.keeps_prior}
            with entered(plates, latent.plates):
                sample(latent.name, at_value, infer=hints)
        return mapped.values

    def _coordinates(self) -> dict[str, dict[str, Any]]:
        """For each latent, what a saved file needs in order to tell that the parameters still mean the same."""
        return {latent.name: {"support": _kind_of(latent.support), "offset": None} for latent in self.latents}

    def _plates(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Plates:
        """The plates to draw in: the subsampled ones, or all of them if the objective reads the sites one by one."""
        made = self.create_plates(*args, **kwargs) if self.create_plates else ()
        plates = {each.name: each for each in ([made] if isinstance(made, plate) else made)}
        everywhere = SITE_BY_SITE.get()
        for latent in self.latents:
            for frame in latent.plates:
                if frame.name in plates:
                    plates[frame.name].dim = frame.dim
                elif everywhere or frame.size != frame.full_size:
                    plates[frame.name] = plate(frame.name, frame.full_size, frame.size or None, frame.dim)
        return plates

    def _constrain(
        self, draws: Mapping[str, Tensor], args: Sequence[Any], kwargs: Mapping[str, Any], given: Params
    ) -> constrain:
        mapped = self._onto_fixed_supports(draws)
        if len(mapped.values) == len(draws):
            return mapped

        # Some support depends on other latents or on data, as only the model knows.
        def by_model(model: Model, call: Any, *exposed: str) -> constrain:
            mapped = self._onto_fixed_supports(draws)
            with muted(ModelWarning), block(expose_types=exposed), naming_sites(), mapped, substitute(data=given):
                model(*call[0], **call[1])
            return mapped

        def as_trained() -> constrain:
            is_local = any(latent.is_subsampled for latent in self.latents)
            return by_model(all_rows(self.model) if is_local else self.model, self._resolve(), "param")

        prepared = PREPARED.get()
        if prepared is not None and len(self._fitted_to) == 1:  # new data must not move the support
            return as_trained()
        mapped = by_model(self.model, (args, kwargs), "param", "plate")
        if prepared is not None and (self, "supports") not in prepared:
            prepared[self, "supports"] = True
            with recording(None), using_generator(0), suppress(ValueError):  # the draws may not fit the last data
                _warn_of_moved_supports(mapped, as_trained())
        return mapped

    def _onto_fixed_supports(self, draws: Mapping[str, Tensor]) -> constrain:
        mapped = constrain(draws)
        for latent in self.latents:
            if latent.transform is not None and latent.name in draws:
                mapped.add(latent.name, latent.transform)
        return mapped

    def _resolve(self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        """The arguments for a summary: these, or if there are none, those that the guide was last trained on."""
        if args or kwargs:
            args, kwargs = wrap_arguments(args, kwargs or {})
            if self._arguments is None:
                self._setup(args, kwargs)
            return args, kwargs
        if self._arguments is None:
            try:
                self._setup((), {})
            except TypeError as error:
                raise RuntimeError(
                    f"This {type(self).__name__} has not seen its model run. Call it with the model's arguments first."
                ) from error
        assert self._arguments is not None
        return self._arguments.wrapped()

    def sample_posterior(
        self, params: Params, /, *args: Any, sample_shape: Shape = (), rng: Seed = None, **kwargs: Any
    ) -> dict[str, np.ndarray]:
        """Draws of the latent, summed-out and deterministic sites, for all rows, with leading axes `sample_shape`.

        The model's arguments default to those that the guide was last trained on. `rng` is a Generator or a seed.
        """
        if len(args) == 1 and not sample_shape and type(args[0]) is tuple and {*map(type, args[0])} == {int}:
            raise TypeError(
                f"The model gets what follows params. For that shape of draws, write sample_shape={args[0]}; "
                "for the model's argument, use its keyword."
            )
        with self._on_trial():
            with at_params(params, 0):
                call = self._resolve(args, kwargs)
                guide = self._fitted(*call)
            provenance = self._provenance(call)
            model = regroup((self._provenance() if args or kwargs else provenance).labels)(self.model)
            draws = posterior_draws(params, model, guide, call[0], call[1], sample_shape, rng)
            return with_provenance(draws, provenance._replace(params=remembered_by(draws).params))

    def median(self, params: Params) -> dict[str, np.ndarray]:
        """Each latent at the centre of the guide, which for a single number is its median.

        A simplex or a matrix is the image of the unconstrained centre, so that it lies in its support. Deterministic
        sites have their values at that point, unless they depend on a site that the guide does not cover.
        """
        with at_params(params, 0), all_rows():
            args, kwargs = self._resolve()
            centres = self._centres()
            medians = self._sampled_quantiles(params, 0.5, exact=centres)
            values = medians | self._constrain(centres, args, kwargs, medians).values
        if self._has_deterministic_sites:  # otherwise there is no need to run the model on all its rows
            with at_params(params, 0):
                values |= deterministic_sites(self.model, args, kwargs, values)
        return {name: np.array(value) for name, value in values.items()}

    def quantiles(self, params: Params, quantiles: Any) -> dict[str, np.ndarray]:
        """The marginal quantiles of each entry of each latent, along a new first axis.

        They are exact for a normal mapped entry by entry onto a fixed support, and otherwise come from 4,000 draws.
        """
        levels = np.asarray(quantiles, float)
        if not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"quantiles must lie strictly between 0 and 1, not {quantiles!r}.")
        with at_params(params, 0), all_rows():
            guide = self._fitted(*self._resolve())
            marginals = guide._marginals()
            exact = {
                latent.name: _normal_quantiles(latent, *marginals[latent.name], levels)
                for latent in self.latents
                if latent.name in marginals and _is_entrywise(latent)
            }
            return exact | guide._sampled_quantiles(params, levels, exact)

    def _sampled_quantiles(self, params: Params, levels: Any, exact: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Quantiles from draws, for the sites whose `exact` ones are not known."""
        if self._covers(exact):
            return {}

        def read(sites: Trace, given: Params) -> dict[str, Tensor]:
            drawn = (site for site in sites.values() if site.is_latent and not site.infer.get("is_auxiliary"))
            return {site.name: site.value for site in drawn if site.name not in exact}

        args, kwargs = self._resolve()
        draws = over_draws(self, {}, SUMMARY_DRAWS, args, kwargs, read, params=params or None, marked="prior")
        return {
            name: np.quantile(each, levels, 0, method="linear" if each.dtype.kind == "f" else "nearest")
            for name, each in draws.items()
        }

    def _covers(self, names: Mapping[str, Any]) -> bool:
        return all(latent.name in names for latent in self.latents)


def _warn_of_moved_supports(mapped: constrain, before: constrain) -> None:
    for name in mapped.values.keys() & before.values.keys():
        if not np.array_equal(mapped.values[name]._array, before.values[name]._array):
            warn(
                f"The support of site {name!r} comes from these arguments, since this guide cannot tell which data the "
                "parameters were fitted to. For new data, give Predictive the draws of sample_posterior on those."
            )


def _kind_of(support: Any) -> str:
    """The same words for supports that are mapped onto in the same way, whatever their bounds."""
    support = constraints.entrywise(support)
    if not isinstance(support, constraints.Interval):
        return support.name or "custom"
    if support.bounded_below:
        return "interval" if support.bounded_above else "greater_than"
    return "less_than" if support.bounded_above else "real"


def _is_entrywise(latent: Latent) -> bool:
    return latent.transform is not None and (
        latent.is_point or isinstance(constraints.entrywise(latent.support), constraints.Interval)
    )


def _normal_quantiles(latent: Latent, loc: Tensor, scale: Any, levels: np.ndarray) -> np.ndarray:
    assert latent.transform is not None
    normal = ndtri(levels.reshape(levels.shape + (1,) * loc.ndim)).numpy().astype(loc.dtype)
    ends = [latent.transform(loc + scale * wrap(np.asarray(side))).numpy() for side in (normal, -normal)]
    return np.where(normal < 0, np.minimum(*ends), np.maximum(*ends))  # the transform may decrease


def split(flat: Tensor, latents: Sequence[Latent]) -> dict[str, Tensor]:
    parts = unpack(flat, [latent.shape for latent in latents])
    return {
        latent.name: part if part.dtype == latent.start.dtype else part.astype(latent.start.dtype)
        for latent, part in zip(latents, parts)
    }


def entered(plates: Plates, frames: Sequence[PlateFrame]) -> ExitStack:
    """Those of `plates` that enclose a site."""
    stack = ExitStack()
    for frame in frames if plates else ():
        if frame.name in plates:
            stack.enter_context(plates[frame.name])
    return stack


class AutoContinuous(AutoGuide):
    """A guide with one joint distribution over all the latents, as a flat vector. A subclass defines `_posterior`."""

    def _posterior(self) -> Distribution:
        """Declare the parameters, and return the distribution of the flat vector."""
        raise NotImplementedError

    def _find_latents(self, args: Sequence[Any], kwargs: Mapping[str, Any], whole: Model) -> list[Latent]:
        latents = self._search(args, kwargs)
        if not latents:
            raise ValueError(f"{type(self).__name__} found no continuous latent site in the model to approximate.")
        if local := [latent.name for latent in latents if latent.is_subsampled]:
            raise ValueError(
                f"{type(self).__name__} draws all latents at once, so it cannot handle {local} in a subsampled plate. "
                "Use AutoNormal, for the whole model or for those sites in an AutoGuideList."
            )
        self._start = np.concatenate([latent.start for latent in latents], None)
        return latents

    def _coordinates(self) -> dict[str, dict[str, Any]]:
        offsets = starts([latent.shape for latent in self.latents])
        return {name: each | {"offset": at} for (name, each), at in zip(super()._coordinates().items(), offsets)}

    def _draw(self, plates: Plates) -> dict[str, Tensor]:
        return split(sample(f"_{self.prefix}_latent", self._posterior(), infer={"is_auxiliary": True}), self.latents)

    def _centres(self) -> dict[str, Tensor]:
        if exact := super()._centres():
            return exact
        return split(wrap(np.median(self._posterior().sample((SUMMARY_DRAWS,)).numpy(), 0)), self.latents)

    def get_posterior(self, params: Params) -> Distribution:
        """The distribution of all the latents as one unconstrained vector, in the order that the model samples them."""
        with at_params(params, 0):
            return self._fitted(*self._resolve())._posterior()
