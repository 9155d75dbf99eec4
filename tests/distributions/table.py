"""The rows that `test_families.py` runs. Each folder's `cases.py` adds its list `CASES`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from probgrad.distributions import biject_to, constraints

LOC_SCALE = {"loc": [[-1.5], [0.4]], "scale": [0.3, 2.0]}
SCALE = {"scale": [0.3, 2.0]}
POSITIVE = constraints.positive
NEGATIVE = (-1e-300, -2.0, -np.inf, np.inf)
INFINITE = (-np.inf, np.inf)
NO_COUNT = [-1.0, 0.5, np.inf, -np.inf]


@dataclass
class Case:
    """One batch of distributions, and an independent account of it.

    `family(**parameters, **fixed)` builds it; gradients are checked in `parameters`, and not in `fixed`.
    `reference(**parameters, **fixed)` is called with one member of the batch at a time, and returns a frozen SciPy
    distribution or anything like one: `logpdf` or `logpmf`; `cdf` if it is continuous and scalar, or `rvs` if it
    has an event shape; and any of `mean`, `var`, `entropy` and `ppf`.
    `outside` lists events that are not in the support. `domains` gives the constraint of any argument that is
    missing from the family's `arg_constraints`. `lacks` names whichever of `mean`, `variance`, `entropy`, and for
    single numbers `cdf` and `icdf`, the family does not have.
    """

    family: Callable[..., Any]
    parameters: dict[str, Any]
    reference: Callable[..., Any]
    fixed: dict[str, Any] = field(default_factory=dict)
    outside: Sequence[Any] = ()
    domains: dict[str, Any] = field(default_factory=dict)
    lacks: Sequence[str] = ()

    def __post_init__(self):
        self.parameters = {name: np.asarray(value, float) for name, value in self.parameters.items()}

    def __str__(self):
        return "-".join([self.family.__name__, *self.parameters])

    def build(self, **changes):
        return self.family(**{**self.parameters, **self.fixed, **changes})

    def has(self, name):
        return name not in self.lacks and not (name in ("cdf", "icdf") and self.build().event_shape)

    def domain(self, name):
        declared = {**getattr(self.family, "arg_constraints", {}), **self.build().arg_constraints, **self.domains}
        return declared.get(name, constraints.real)

    def members(self):
        """The index of each member of the batch, with its reference."""
        batch_shape = self.build().batch_shape

        def pick(name, value, index):
            if not isinstance(value, (np.ndarray, list)):
                return value
            event_shape = np.shape(value)[np.ndim(value) - self.domain(name).event_dim :]
            return np.broadcast_to(value, batch_shape + event_shape)[index]

        arguments = {**self.parameters, **self.fixed}
        for index in np.ndindex(batch_shape):
            yield index, self.reference(**{name: pick(name, value, index) for name, value in arguments.items()})

    def unconstrained(self):
        """A function from free arrays to the distribution, and the arrays that give this row."""
        maps = {name: biject_to(self.domain(name)) for name in self.parameters}

        def build(*free):
            return self.build(**{name: onto(x) for (name, onto), x in zip(maps.items(), free)})

        return build, [onto.inv(self.parameters[name]).numpy() for name, onto in maps.items()]


def all_cases():
    names = sorted(path.parent.name for path in Path(__file__).parent.glob("*/cases.py"))
    return [case for name in names for case in importlib.import_module(f"tests.distributions.{name}.cases").CASES]
