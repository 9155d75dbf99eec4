"""Finding the parameters that a model and its guide declare, and where they start."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probgrad.autograd.context import no_grad, recording
from probgrad.autograd.tensor import Tensor, as_float, wrap
from probgrad.distributions import constraints
from probgrad.distributions.transforms import biject_to
from probgrad.infer.svi.parameters import RUNNING, Parameter, ParameterLayout
from probgrad.model.isolation import isolated
from probgrad.model.module import Member
from probgrad.model.observations import ShapeError
from probgrad.model.primitives import initial_value
from probgrad.model.site import Handler, Site, warn


class Discover(Handler):
    """Collects the parameters that a run declares, besides those of a `known` layout, and gives them their starts.

    `init_params` holds constrained values, by name, to use in place of the sites' own.
    """

    def __init__(self, known: ParameterLayout | None = None, init_params: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.parameters: dict[str, Parameter] = dict(known.parameters) if known else {}
        self.ties: dict[str, str] = dict(known.ties) if known else {}
        self.starts: dict[str, np.ndarray] = {}  # unconstrained, of the new parameters
        self.latents: dict[str, Any] = {}  # what an automatic guide says of how its parameters map onto each site
        self._init_params, self._is_lazy = init_params or {}, known is not None and known.is_lazy

    @property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(self.parameters, self.ties, self._is_lazy)

    def before(self, site: Site) -> None:
        if "coordinates" in site.infer:
            self.latents[site.name] = site.infer["coordinates"]
        if site.type != "param" or site.value is not None:
            return
        is_new = site.name not in self.parameters and site.name not in self.ties
        if is_new:
            self.declare(site)
        name = self.ties.get(site.name, site.name)
        site.value = biject_to(self.parameters[name].constraint)(wrap(self.starts[name]))
        if not is_new and site.kwargs["init"] is not None:
            _check_same_declaration(site, self.parameters[name])

    def declare(self, site: Site) -> None:
        """Note a param site whose name is new."""
        init, constraint = site.kwargs["init"], site.kwargs["constraint"]
        member = init if isinstance(init, Member) else None
        if member is not None and (first := self._first_name(member, site.name)):
            self.ties[site.name] = first
            if site.name in self._init_params and first in self.starts and first not in self._init_params:
                self.starts[first] = self._start(site)
            return
        self.starts[site.name] = start = self._start(site)
        is_statistic = site.name.startswith(RUNNING) or bool(site.infer.get("is_statistic"))
        self.parameters[site.name] = Parameter(start.shape, start.dtype, constraint, is_statistic, member)

    def _first_name(self, member: Member, name: str) -> str | None:
        """The name that a network's parameter already has as a part of another network, if it has one."""
        names = [first for first, each in self.parameters.items() if each.member and each.member.value is member.value]
        if not names:
            return None
        first = self.parameters[names[0]]
        if first.member.net is member.net and not first.is_statistic:  # type: ignore[union-attr]
            warn(
                f"One network is given to probgrad.module under two names, so {names[0]!r} and {name!r} are trained "
                "apart. To share its weights, use one name. To keep them apart, use a copy.deepcopy of the network."
            )
        return None if first.member.net is member.net else names[0]  # type: ignore[union-attr]

    def _start(self, site: Site) -> np.ndarray:
        constraint = site.kwargs["constraint"]
        with recording(None), no_grad():
            init = self._given(site) if site.name in self._init_params else initial_value(site)
            start = biject_to(constraint).inv(init).numpy()
            if not (np.all(np.isfinite(start)) and np.all(constraint.check(init))):
                raise ValueError(f"Parameter {site.name!r} must start strictly inside {constraint!r}, not at {init!r}.")
        return start

    def _given(self, site: Site) -> Tensor:
        """A site's value in `init_params`, in the shape and precision of its own."""
        given = as_float(self._init_params[site.name])
        if site.kwargs["init"] is None:
            return given
        own = initial_value(site)
        if given.ndim and given.shape != own.shape:
            raise ShapeError(f"init_params gives {site.name!r} shape {given.shape}, but it has shape {own.shape}.")
        return wrap(np.broadcast_to(given.numpy(), own.shape).astype(own.dtype))


def _check_same_declaration(site: Site, parameter: Parameter) -> None:
    """A name that is declared again gets the first declaration's value, so the two must mean the same thing."""
    with isolated(0):
        shape = initial_value(site).shape
    if shape != site.value.shape:
        raise ShapeError(
            f"Parameter {site.name!r} is declared with shape {site.value.shape}, and again with shape {shape}. Give "
            f"each its own name, or to read the first, leave out the initial value: param({site.name!r})."
        )
    first, again = constraints.entrywise(parameter.constraint), constraints.entrywise(site.kwargs["constraint"])
    if again is not constraints.real and (type(first), first.name) != (type(again), again.name):
        raise ValueError(
            f"Parameter {site.name!r} is declared with the constraint {first!r}, and again with {again!r}. "
            "Give each its own name, or both the same constraint."
        )
    init = site.kwargs["init"]
    if isinstance(init, Member) and parameter.member and init.value is not parameter.member.value:
        warn(
            f"Two networks are given to probgrad.module under one name, so they share the parameter {site.name!r}. "
            "Give each its own name, and build them outside the model."
        )
