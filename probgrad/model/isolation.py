"""Running a model where the caller's handlers, tape and recording cannot see it."""

from collections.abc import Iterator
from contextlib import contextmanager

from probgrad.autograd.context import MODE, Mode, Seed, setting, using_generator
from probgrad.model.site import STACK, WITNESS
from probgrad.ops.checks import immediate_checks


@contextmanager
def isolated(seed: Seed = None, *, taping: bool = False) -> Iterator[None]:
    """A fresh start for a block: no handler or plate is open, nothing is being recorded, and failed checks raise.

    Draws come from `seed`, or with None from the caller's generator. `grad` works whatever `taping` is; `backward`
    needs it to be true.
    """
    with setting(STACK, ()), setting(WITNESS, None), setting(MODE, Mode(taping)):  # noqa: SIM117
        with immediate_checks(), using_generator(seed):
            yield
