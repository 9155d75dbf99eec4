"""Compiled kernels and the executor. Nothing here knows about tensors.

A `Kernel` is named ``"family.function"`` after its definition in ``families/family.pyx``. A family is loaded
when one of its kernels is first used, in the best variant that the CPU supports.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from probgrad._kernels.blas_threads import follow_limit, watching_for_blas
from probgrad._kernels.signature import SHAPES_ONLY, Binding, KernelFailure, Shape, Signature, Status

try:
    from probgrad._kernels.eager import ArrayPlan, ElementwiseLoops, cpu_variants, describe, empty
except ModuleNotFoundError as error:
    raise ImportError(
        "probgrad's compiled kernels are not built. In the source folder, run `pip install -e .` "
        "(or `make test`, which builds into .venv). If probgrad is already installed, start Python in another folder."
    ) from error

__all__ = [
    "SHAPES_ONLY",
    "Kernel",
    "KernelFailure",
    "Status",
    "available_variants",
    "blocks",
    "describe",
    "empty",
    "follow_limit",
    "kernel",
    "use_variant",
]


def _module_name(family: str, variant: str) -> str:
    return f"{__name__}.families.{family}_{variant}"


def available_variants() -> list[str]:
    """The CPU variants that were built and that this machine can run, best first."""
    return [variant for variant in cpu_variants() if find_spec(_module_name("arithmetic", variant))]


def _checked(variant: str) -> str:
    if variant not in available_variants():
        raise ValueError(f"CPU variant {variant!r} is not available here; choose from {available_variants()}.")
    return variant


def _best_variant() -> str:
    if variants := available_variants():
        return variants[0]
    raise ImportError(
        f"probgrad's kernels were built for another CPU; this one runs {cpu_variants()}. "
        "Build again on this machine, or with PROBGRAD_VARIANTS unset."
    )


_variant = _checked(os.environ.get("PROBGRAD_CPU") or _best_variant())


@cache
def _module(family: str, variant: str) -> Any:
    name = _module_name(family, variant)
    with watching_for_blas():
        return import_module(name if find_spec(name) else _module_name(family, "baseline"))


def blocks() -> Any:
    """The module that runs a program's blocks. They take any number of operands, so are not declared as kernels."""
    return _module("blocks", _variant)


@cache
def _family(family: str, variant: str) -> dict[str, tuple[dict[str, Any], list[int]]]:
    import json  # here, like the family itself, to keep `import probgrad` short

    module = _module(family, variant)
    addresses = iter(module.ADDRESSES)
    table = json.loads(module.TABLE)
    return {name: (each, [next(addresses) for _ in each["entries"]]) for name, each in table.items()}


class Kernel:
    """A compiled function, callable on arrays of exactly the dtypes that it declares."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def signature(self) -> Signature:
        family, function = self.name.split(".")
        return Signature(function, *_family(family, _variant)[function])

    @cached_property
    def loops(self) -> dict[np.dtype | None, ElementwiseLoops]:
        """An elementwise kernel at each of its precisions."""
        signature = self.signature
        return {
            special: ElementwiseLoops(
                entries, *([each.dtype(special) for each in side] for side in (signature.inputs, signature.outputs))
            )
            for special, entries in signature.entries.items()
        }

    @cached_property
    def same_dtype_loops(self) -> dict[np.dtype | None, ElementwiseLoops]:
        """`loops`, if there is one output and every input has the kernel's precision; otherwise nothing."""
        uniform = all(each.is_fused for each in self.signature.inputs) and len(self.signature.outputs) == 1
        return self.loops if uniform else {}

    @cached_property
    def plan(self) -> Callable[..., ArrayPlan]:
        """An array kernel's plan for `(describe(inputs), *dims.items())`."""
        return lru_cache(maxsize=256)(partial(_plan, self.signature))

    def __call__(self, *inputs: np.ndarray, rng: "np.random.Generator | None" = None, **dims: Any) -> Any:
        """The output, or a tuple of them. `dims`, which may include `dtype`, give what the inputs leave open.

        Raises `KernelFailure` if the kernel returns a status other than OK.
        """
        signature = self.signature
        if signature.elementwise:
            return self.loops[signature.specialise([array.dtype for array in inputs])](*inputs)
        plan = self.plan(describe(inputs), *dims.items())
        if rng is None:
            return plan(inputs, None)
        with rng.bit_generator.lock:
            return plan(inputs, rng.bit_generator.capsule)


def _plan(signature: Signature, inputs: tuple[tuple[Shape, np.dtype], ...], *given: Any) -> ArrayPlan:
    """Check one kind of call, and work out what to allocate for it."""
    shapes, dtypes = [shape for shape, _ in inputs], [each for _, each in inputs]
    dims = dict(given)
    special = signature.specialise(dtypes, dims.pop("dtype", None))
    if special not in signature.entries or not all(
        operand.accepts(each, special) for operand, each in zip(signature.inputs, dtypes)
    ):
        raise TypeError(f"kernel {signature.name} does not take inputs of types {', '.join(map(str, dtypes))}")
    if any(operand.role == "updated" or operand.strides is not None for operand in signature.operands):
        raise TypeError(f"kernel {signature.name} works in place or on strides, so it runs only inside a program")
    binding: Binding = signature.bind(shapes, dims)
    moved = next((each for operand, each in zip(signature.inputs, dtypes) if operand.type == "word"), None)
    layout = []
    for operand, shape in zip(signature.operands, binding.shapes):
        kind = None if operand.role == "generator" else moved if operand.type == "word" else operand.dtype(special)
        layout.append((operand.role, shape, kind))
    sizes = tuple(binding.dims[name] for name in signature.dims)
    return ArrayPlan(signature.entry(special, 0, binding.dims), sizes, binding.batch, layout)


_kernels: dict[str, Kernel] = {}


def kernel(name: str) -> Kernel:
    """The kernel called ``"family.function"``. Its family is not loaded until it runs."""
    return _kernels.setdefault(name, Kernel(name))


def current_variant() -> str:
    return _variant


@contextmanager
def use_variant(variant: str) -> Iterator[None]:
    """Force a CPU variant for the whole process, for tests. Programs keep the variant that they were built with."""

    def switch(to: str) -> None:
        global _variant
        _variant = to
        for each in _kernels.values():
            each.__dict__ = {"name": each.name}  # forget what was loaded

    previous = _variant
    switch(_checked(variant))
    try:
        yield
    finally:
        switch(previous)
