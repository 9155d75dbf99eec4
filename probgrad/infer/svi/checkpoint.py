"""The state of an SVI as a file. docs/files.md has the format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.distributions import constraints
from probgrad.infer.archive import Path, read_archive, refusal, write_archive
from probgrad.infer.svi.parameters import Parameter

KIND, VERSION = "SVI", 1
_UNKNOWN = "unknown"
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def constraint_name(constraint: Any) -> str:
    """What identifies a constraint in a file: its name, or its class if it has bounds that may move."""
    if constraint is None:
        return _UNKNOWN
    constraint = constraints.entrywise(constraint)
    return constraint.name or type(constraint).__name__


class Checkpoint(NamedTuple):
    """All that an SVI resumes from, by parameter name, so that it does not depend on how they are laid out."""

    step: int
    optimiser: str
    generator: np.random.Generator
    constraints: dict[str, str]
    late: list[str]  # parameters that the first run did not declare
    params: dict[str, np.ndarray]  # constrained; only for reading
    unconstrained: dict[str, np.ndarray]
    slots: dict[str, dict[str, np.ndarray]]
    path: str = ""  # where it came from

    def save(self, path: Path) -> None:
        meta = {
            "step": self.step,
            "optimiser": self.optimiser,
            "slots": list(self.slots),
            "generator": self.generator.bit_generator.state,
            "constraints": self.constraints,
            "late": self.late,
        }
        folders = {"params": self.params, "unconstrained": self.unconstrained}
        folders |= {f"slots/{slot}": arrays for slot, arrays in self.slots.items()}
        arrays = {f"{folder}/{name}": array for folder, named in folders.items() for name, array in named.items()}
        write_archive(path, KIND, VERSION, meta, arrays)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        archive = read_archive(path, KIND, VERSION)
        with archive.interpreting():
            meta, arrays = archive.meta, archive.arrays
            kinds = {name: str(kind) for name, kind in meta["constraints"].items()}
            values = {name: arrays[f"unconstrained/{name}"] for name in kinds}
            slots = {slot: {name: arrays[f"slots/{slot}/{name}"] for name in kinds} for slot in meta["slots"]}
            if not kinds or type(meta["step"]) is not int or not 0 <= meta["step"] < 2**53:
                raise ValueError(f"it has {len(kinds)} parameters, at step {meta['step']}")
            for name, value in values.items():
                for array in (value, *(slot[name] for slot in slots.values())):
                    alike = (array.shape, array.dtype) == (value.shape, value.dtype) and array.dtype.char in "fd"
                    if not (alike and np.isfinite(array).all()):
                        raise ValueError(f"the arrays of parameter {name!r} are not finite numbers of one shape")
            params = {name: arrays[f"params/{name}"] for name in kinds if f"params/{name}" in arrays}
            generator, late = _generator(meta["generator"]), list(map(str, meta["late"]))
            return cls(
                meta["step"], str(meta["optimiser"]), generator, kinds, late, params, values, slots, archive.path
            )

    def check_optimiser(self, name: str, slots: Sequence[str]) -> None:
        if list(slots) != list(self.slots):
            raise refusal(self.path, f"it was saved with {self.optimiser}, from whose state {name} cannot carry on")

    def parameters(self, declared: Mapping[str, Parameter]) -> dict[str, Parameter]:
        """The saved parameters, with the constraints that a run has `declared`. Refuses those of another model."""
        extra = [name for name in declared if name not in self.unconstrained]
        lacking = [name for name in self.unconstrained if name not in declared]
        if extra or (lacking and not self.late):  # a model that declares some late may declare any in a given run
            causes = [f"it has no parameters {extra}"] * bool(extra)
            causes += [f"it has parameters {lacking}, which this model and guide do not declare"] * bool(lacking)
            raise self._foreign(" and ".join(causes))
        for name, parameter in declared.items():
            value = self.unconstrained[name]
            kind = constraint_name(parameter.constraint)
            saved = _describe(value.shape, value.dtype, self.constraints[name].replace(_UNKNOWN, kind))
            if saved != (own := _describe(parameter.shape, parameter.dtype, kind)):
                raise self._foreign(f"parameter {name!r} has {saved} in the file, but {own} here")
        return {
            name: declared.get(name) or Parameter(value.shape, value.dtype, _named(self.constraints[name]))
            for name, value in self.unconstrained.items()
        }

    def _foreign(self, cause: str) -> Exception:
        return refusal(self.path, f"it was saved from another model or guide: {cause}")


def _named(name: str) -> Any:
    """The constraint of that name, or None if only the parameter's own site can supply it."""
    found = getattr(constraints, name, None)
    return found if isinstance(found, constraints.Constraint) else None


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
