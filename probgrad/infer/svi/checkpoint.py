"""The state of an SVI as a file. docs/files.md has the format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from probgrad.distributions import constraints
from probgrad.infer.archive import Path, read_archive, read_labels, refusal, write_archive
from probgrad.infer.svi.parameters import RUNNING, Parameter, ParameterLayout
from probgrad.infer.svi.state import State
from probgrad.inputs import Label
from probgrad.optim import Optimizer

KIND, VERSION = "SVI", 2
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")

# A file names a constraint that is one of the public constants as `constraints` does, and any other by one of these.
_INTERVAL = "interval"  # its bounds are the model's to give, and may move
_CUSTOM = "custom"  # a class of the user's
_UNKNOWN = "unknown"  # its site has not run since an earlier file was loaded


def _constraint_name(constraint: Any) -> str:
    if constraint is None:
        return _UNKNOWN
    constraint = constraints.entrywise(constraint)
    if _constant(constraint.name) is not None:
        return constraint.name
    return _INTERVAL if type(constraint) is constraints.Interval else _CUSTOM


def _from_version_1(meta: dict[str, Any]) -> dict[str, Any]:
    def renamed(kind: str) -> str:
        """Version 1 gave the name of its class for a constraint that is not a constant."""
        if kind == _UNKNOWN or _constant(kind) is not None:
            return kind
        return _INTERVAL if kind == "Interval" else _CUSTOM

    kinds = {name: renamed(kind) for name, kind in meta["constraints"].items()}
    statistics = [name for name in kinds if name.startswith(RUNNING)]
    return meta | {"constraints": kinds, "statistics": statistics, "ties": {}, "latents": {}}


def _constant(name: str) -> Any:
    """The constraint of that name, or None if only the parameter's own site can supply it."""
    found = getattr(constraints, name, None)
    return found if isinstance(found, constraints.Constraint) else None


class Checkpoint(NamedTuple):
    """All that an SVI resumes from, by parameter name, so that it does not depend on how they are laid out."""

    step: int
    optimiser: str  # only for messages: it is the slots that must match
    generator: np.random.Generator
    constraints: dict[str, str]
    late: list[str]  # parameters that the first run did not declare
    statistics: list[str]  # parameters that no optimiser moves
    ties: dict[str, str]
    latents: dict[str, Any]  # what an automatic guide's parameters stand for
    labels: dict[str, tuple[Label, ...]]  # of each plate made by `groups`
    params: dict[str, np.ndarray]  # constrained; only for reading
    unconstrained: dict[str, np.ndarray]
    slots: dict[str, dict[str, np.ndarray]]
    path: str = ""  # where it came from

    @classmethod
    def of(cls, state: State, optim: Optimizer, latents: Mapping[str, Any], labels: Mapping[str, Any]) -> Checkpoint:
        return cls(
            step=state.num_steps,
            optimiser=type(optim).__name__,
            generator=state.detached().generator,
            constraints={name: _constraint_name(each.constraint) for name, each in state.layout.parameters.items()},
            late=list(state.late),
            statistics=[name for name, each in state.layout.parameters.items() if each.is_statistic],
            ties=state.layout.ties,
            latents=dict(latents),
            labels=dict(labels),
            params=state.params,
            unconstrained=state.unconstrained,
            slots=state.slots,
        )

    def save(self, path: Path) -> None:
        meta = {
            "step": self.step,
            "optimiser": self.optimiser,
            "slots": list(self.slots),
            "generator": self.generator.bit_generator.state,
            "constraints": self.constraints,
            "late": self.late,
            "statistics": self.statistics,
            "ties": self.ties,
            "latents": self.latents,
            "labels": self.labels,
        }
        folders = {"params": self.params, "unconstrained": self.unconstrained}
        folders |= {f"slots/{slot}": arrays for slot, arrays in self.slots.items()}
        arrays = {f"{folder}/{name}": array for folder, named in folders.items() for name, array in named.items()}
        write_archive(path, KIND, VERSION, meta, arrays)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        archive = read_archive(path, KIND, VERSION)
        with archive.interpreting():
            meta = _from_version_1(archive.meta) if archive.version == 1 else archive.meta
            arrays, kinds = archive.arrays, {name: str(kind) for name, kind in meta["constraints"].items()}
            values = {name: arrays[f"unconstrained/{name}"] for name in kinds}
            slots = {slot: {name: arrays[f"slots/{slot}/{name}"] for name in kinds} for slot in meta["slots"]}
            if not kinds or type(meta["step"]) is not int or not 0 <= meta["step"] < 2**53:
                raise ValueError(f"it has {len(kinds)} parameters, at step {meta['step']}")
            for name, value in values.items():
                for array in (value, *(slot[name] for slot in slots.values())):
                    alike = (array.shape, array.dtype) == (value.shape, value.dtype) and array.dtype.char in "fd"
                    if not (alike and np.isfinite(array).all()):
                        raise ValueError(f"the arrays of parameter {name!r} are not finite numbers of one shape")
            ties = dict(meta["ties"])
            if not set(ties.values()) <= kinds.keys():
                raise ValueError(f"its ties {ties} name a parameter that it lacks")
            return cls(
                step=meta["step"],
                optimiser=str(meta["optimiser"]),
                generator=_generator(meta["generator"]),
                constraints=kinds,
                late=list(map(str, meta["late"])),
                statistics=list(map(str, meta["statistics"])),
                ties=ties,
                latents=dict(meta["latents"].items()),
                labels={name: read_labels(each) for name, each in meta.get("labels", {}).items()},
                params={name: arrays[f"params/{name}"] for name in kinds | ties if f"params/{name}" in arrays},
                unconstrained=values,
                slots=slots,
                path=archive.path,
            )

    def check_optimiser(self, optim: Optimizer) -> None:
        if list(optim.slots) != list(self.slots):
            name = type(optim).__name__
            raise refusal(self.path, f"it was saved with {self.optimiser}, from whose state {name} cannot carry on")

    def state(self, declared: ParameterLayout, latents: Mapping[str, Any]) -> State:
        """The saved state, with the constraints that a run has `declared`. Refuses that of another model.

        A statistic that the file lacks is left out, to be declared again by the next step.
        """
        self._check_parameters(declared)
        self._check_latents(latents)
        parameters = {
            name: declared.parameters.get(name)
            or Parameter(value.shape, value.dtype, _constant(self.constraints[name]), name in self.statistics)
            for name, value in self.unconstrained.items()
        }
        layout = ParameterLayout(parameters, self.ties)
        return State.of(layout, self.step, self.unconstrained, self.slots, self.generator, self.late)

    def _check_latents(self, latents: Mapping[str, Any]) -> None:
        """A guide's parameters can keep their names and shapes while the sites that they stand for change."""
        for name in {**self.latents, **latents} if self.latents and latents else ():
            saved, own = self.latents.get(name, "no place"), latents.get(name, "no place")
            if saved != own:
                raise self._foreign(
                    f"site {name!r} has {saved} in the file, but {own} here. The model's latent sites, their order "
                    "and their supports must stay the same"
                )

    def _check_parameters(self, declared: ParameterLayout) -> None:
        optimised = [name for name, each in declared.parameters.items() if not each.is_statistic]
        extra = [name for name in optimised if name not in self.unconstrained]
        own_names = declared.parameters.keys() | declared.ties.keys()
        lacking = [name for name in [*self.unconstrained, *self.ties] if name not in own_names]
        causes = [f"it has no parameters {extra}"] if extra else []
        if lacking and not self.late:  # a model with branches need not declare every parameter in every run
            causes.append(f"it has parameters {lacking}, which this model and guide do not declare")
        if causes:
            raise self._foreign(" and ".join(causes))
        for name, parameter in declared.parameters.items():
            if name not in self.unconstrained:
                continue
            value, kind = self.unconstrained[name], _constraint_name(parameter.constraint)
            saved_kind = kind if self.constraints[name] == _UNKNOWN else self.constraints[name]
            saved = _describe(value.shape, value.dtype, saved_kind)
            own = _describe(parameter.shape, parameter.dtype, kind)
            if saved != own:
                raise self._foreign(f"parameter {name!r} has {saved} in the file, but {own} here")

    def _foreign(self, cause: str) -> Exception:
        return refusal(self.path, f"it was saved from another model or guide: {cause}")


def _describe(shape: tuple[int, ...], dtype: np.dtype, constraint: str) -> str:
    return f"unconstrained shape {shape}, dtype {dtype} and constraint {constraint}"


def _generator(state: Any) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"its generator is a {state['bit_generator']}, which is none of NumPy's")
    # NumPy indexes memory by these positions without checking them.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("its generator's position is out of range")
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return np.random.Generator(bits)
