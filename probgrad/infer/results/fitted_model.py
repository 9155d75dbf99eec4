"""A model together with its posterior: running it at the stored draws, on the training data or on new data."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from probgrad.autograd.context import using_generator
from probgrad.autograd.tensor import Shape
from probgrad.infer.archive import FileFormatError, refusal
from probgrad.infer.arrays import Draws
from probgrad.infer.keywords import named_arguments
from probgrad.infer.prediction.predictive import provenance_of_guide
from probgrad.infer.prediction.runs import Inspect, Marked, Read, Values, over_draws
from probgrad.infer.prediction.splitting import RowArguments, SplitError, rows_in
from probgrad.infer.results import layout
from probgrad.infer.results.layout import Layout
from probgrad.infer.results.posterior import Posterior, Training
from probgrad.infer.results.probes import RowTrials, couples_groups, runs_alike
from probgrad.infer.results.sites import family_of, labels_by_plate, provenance_in
from probgrad.model.dependencies import ancestors, find_parents
from probgrad.model.handlers import Model, Trace
from probgrad.model.observations import scored_entries
from probgrad.model.primitives import UNOBSERVED, is_factor
from probgrad.model.provenance import fingerprint
from probgrad.model.site import Handler, warn

T = TypeVar("T")


class _Seen(Exception):
    """Ends a call once its first run has been looked at. Its argument is what was found."""


def _shapes_and_digests(run: Callable[[], Any], sites: Trace) -> dict[str, tuple[Shape, str]]:
    observed = [site for site in sites.values() if site.is_observed and not is_factor(site)]
    return {site.name: (scored_entries(site).shape, fingerprint(site).values) for site in observed}


class FittedModel:
    """`path` is the file that the posterior was loaded from, in which case `model` may not be the one it is of."""

    def __init__(self, model: Model, posterior: Posterior, training: Training | None, path: str | None = None) -> None:
        self.model, self.posterior, self.training, self.path = model, posterior, training, path

    @property
    def has_data(self) -> bool:
        """Whether the training data are in this process."""
        return self.training is not None and not self.training.is_remote

    def needs_training(self, what: str, instead: str) -> Training:
        if self.training is None:
            raise ValueError(f"{what} needs the training data, which this fit does not hold. {instead}.")
        return self.training

    @cached_property
    def layout(self) -> Layout:
        """Worked out when it is first needed, since that can take a run of the model."""
        if self.training is None or self.training.is_remote:
            return self.posterior.layout
        arguments = named_arguments(self.model, self.training.args, self.training.kwargs)
        codings = []
        if columns := layout.label_columns(arguments):
            codings = self.look(self.training, lambda run, sites: layout.find_codings(run, sites, columns))
        trials = RowTrials(self, self.training)
        coupled = [
            plate
            for plate, labels in labels_by_plate(self.posterior.sites).items()
            if couples_groups(self, self.training, plate, len(labels)) or trials.reads_positions(plate)
        ]
        is_whole = not any(info.partial for info in self.posterior.sites.values())  # or it may be too large to read
        seen = self.look(self.training, _shapes_and_digests) if is_whole else {}
        digests = {name: digest for name, (_, digest) in seen.items()}
        pooled = trials.pooled_sites(needs_every_group=bool(codings or coupled))
        return Layout(layout.column_names(arguments), codings, coupled, pooled, digests)

    def require_training_data(self, what: str, data: Training) -> None:
        """Refuse arguments that a loaded fit was given as its training data, if their observations are others."""
        if data is self.training:
            return
        infos, digests = self.posterior.sites, self.layout.observations
        for name, (shape, digest) in self.look(data, _shapes_and_digests).items():
            if name in infos and (shape != infos[name].shape or digest != digests.get(name, digest)):
                raise ValueError(
                    f"{what} needs the data that were fitted, but site {name!r} observes others. To score new data, "
                    "use log_likelihood."
                )

    @property
    def lacks_latents(self) -> bool:
        """Whether some latent had too many entries to store, and so must come from the guide."""
        posterior = self.posterior
        return any(info.role == "latent" and name not in posterior.draws for name, info in posterior.sites.items())

    def warn_of_missing_labels(self) -> None:
        """Look at the codes now, if a row of the training data may have been given another group's."""
        if self.training is not None and self.has_data:
            columns = layout.label_columns(named_arguments(self.model, self.training.args, self.training.kwargs))
            if any(map(layout.may_lack_labels, columns.values())):
                self.layout  # noqa: B018

    def given(self, rows: np.ndarray | None, roles: Collection[str] = ("latent",)) -> Draws:
        """The stored draws of the sites in these roles: all of them, uncopied, or those at `rows`."""
        draws, infos = self.posterior.draws, self.posterior.sites
        wanted = {name: array for name, array in draws.items() if infos[name].role in roles}
        return wanted if rows is None else {name: array[rows] for name, array in wanted.items()}

    def run(
        self,
        data: Training,
        rows: np.ndarray | None,
        read: Read,
        *,
        roles: Collection[str] = ("latent",),
        under: Handler | None = None,
        marked: Marked = "posterior",
        chunk_size: int | None = None,
        inspect: Inspect | None = None,
    ) -> Draws:
        """`over_draws` on `data`, at the stored draws or those at `rows`, with the model `under` a handler."""
        posterior, draws = self.posterior, self.given(rows, roles)
        labels = labels_by_plate(posterior.sites)
        args, kwargs, columns = data.args, data.kwargs, {}
        if data is not self.training:
            arguments = named_arguments(self.model, args, kwargs)
            columns = layout.label_columns(arguments)
            if columns or layout.column_names(arguments):
                args, kwargs = layout.in_fitted_order(self.layout, arguments, (tuple(args), dict(kwargs)))

        def check(run: Callable[[], Any], sites: Trace, given: Values) -> None:
            if self.path:
                self._check_is_same_model(run, sites, given)
            if columns and (self.layout.codings or any(map(layout.may_lack_labels, columns.values()))):
                layout.check_codings(self.layout, run, columns)
            for plate, fitted in labels.items():
                is_changed = plate in sites and sites[plate].kwargs.get("labels") != fitted
                if is_changed and data is not self.training and plate in self.layout.coupled:
                    warn(
                        f"The model mixes the values of the groups {plate!r}, as `level - level.mean()` or `level[0]` "
                        "does, and these data have other groups than the fit, so even a known label's effect changes. "
                        "Include a row of every fitted group, and no other."
                    )
            if data is not self.training and chunk_size is None:  # chunks are refused if a row depends on others
                self._warn_of_pooled_rows(sites, data)
                self._warn_of_strange_columns(Training(args, kwargs, data.guide))
            if inspect is not None:
                inspect(run, sites, given)

        model = self.model if under is None else under(self.model)
        guide = data.guide if self.lacks_latents else None
        provenance = None
        if data is not self.training:
            provenance = provenance_of_guide(guide) or provenance_in(posterior.sites)
        try:
            return over_draws(
                model,
                draws,
                posterior.num_draws if rows is None else len(rows),
                args,
                kwargs,
                read,
                guide=guide,
                params=posterior.params,
                marked=marked,
                chunk_size=chunk_size,
                inspect=check,
                provenance=provenance,
            )
        except ValueError as error:
            if not self.path or isinstance(error, (FileFormatError, SplitError)):
                raise
            cause = f"it does not suit this model and these arguments. {error}".rstrip(".")
            raise refusal(self.path, cause) from error

    def look(self, data: Training, at: Callable[[Callable[[], Any], Trace], T]) -> T:
        """`at(run, sites)`: `run()` runs the model on `data` at the first draw, and `sites` are from such a run."""

        def stop(run: Callable[[], Any], sites: Trace, given: Values) -> None:
            raise _Seen(at(run, sites))

        try:
            with using_generator(0):
                self.run(data, np.arange(1), lambda sites, given: {}, inspect=stop, marked="summed")
        except _Seen as seen:
            return seen.args[0]
        raise AssertionError("over_draws inspects the first run of every call")

    def _check_is_same_model(self, run: Callable[[], Any], sites: Trace, given: Values) -> None:
        """Refuse a model that cannot use the loaded values, and warn of one that has changed in a way that shows."""
        infos, path = self.posterior.sites, self.path or ""
        fitted = [name for name, info in infos.items() if name in given or info.role == "param"]
        # New data may have no gaps, and the site is then there under its own name.
        if absent := [name for name in fitted if name not in sites and name.removesuffix(UNOBSERVED) not in sites]:
            raise refusal(path, f"it is a fit of another model, with sites {absent} that this one lacks")
        fixed = [name for name, info in infos.items() if info.role in ("param", "deterministic")]
        new = {name for name, site in sites.items() if site.is_latent and (name in fixed or name not in infos)}
        parents = find_parents(run, sites) if new else {}
        for name, site in sites.items():
            if (info := infos.get(name)) is None or (info.role == "deterministic" and site.type != "sample"):
                continue
            if drawn := sorted(new & ancestors(parents, name, lambda each: sites[each].type == "deterministic")):
                change = f"site {name!r} depends on {drawn}, which it has no draws of, and which come from their priors"
            elif name in fitted and site.type != ("param" if info.role == "param" else "sample"):
                change = f"site {name!r} was a {info.role} site, and is now a {site.type} site"
            elif info.family and site.type == "sample" and family_of(site) != info.family:
                change = f"site {name!r} was {info.family}, and is now {family_of(site)}"
            else:
                continue
            warn(f"The fit in {path!r} seems to be of another model: {change}.")
            return

    def _warn_of_strange_columns(self, data: Training) -> None:
        arguments = named_arguments(self.model, data.args, data.kwargs)
        if not layout.column_names(arguments):
            return
        for name, strange in layout.strange_columns(self.layout, arguments).items():
            args, kwargs = layout.without_columns(arguments[name], strange, (data.args, data.kwargs))
            if not runs_alike(self, data, data._replace(args=args, kwargs=kwargs)):
                warn(
                    f"The model reads the columns {strange} of {name!r}, which the fit did not have, so they and their "
                    f"neighbours may get the weights of other columns. The fit had {self.layout.columns[name]}."
                )

    def _warn_of_pooled_rows(self, sites: Trace, data: Training) -> None:
        # An argument that still has the fitted number of rows may be a reference set, which supplies the means.
        _, arrays = RowArguments.split(data.args, data.kwargs, lambda leaf: rows_in(leaf) > 0)
        kept = {(rows_in(array),) for array in arrays}
        fitted = {name: info.shape[:1] for name, info in self.posterior.sites.items() if info.role == "observed"}
        resized = [name for name in fitted if name in sites and sites[name].value.shape[:1] != fitted[name]]
        if pooled := [name for name in resized if fitted[name] not in kept and name in self.layout.pooled]:
            warn(
                f"A row of site {pooled[0]!r} depends on the other rows that come with it, as under `x - x.mean()`, so "
                "these rows are not treated as the fitted ones were. Work out means and scales from the training "
                "data, outside the model."
            )
