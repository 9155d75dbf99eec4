"""The options of `fit`, and checks on the arguments of its result's methods."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, get_args

import numpy as np

from probgrad.autograd.context import MODE, Mode, Seed, setting, using_generator
from probgrad.autograd.convert import as_count
from probgrad.infer.progress import Progress
from probgrad.infer.stages import Stage
from probgrad.model.handlers import block

NUM_DRAWS = 4000


class Options(NamedTuple):
    rng: np.random.Generator
    bar: Progress
    max_steps: int | None
    num_draws: int
    last_stage: Stage


@contextmanager
def fitting(
    seed: Seed, progress: bool | None, max_steps: int | None, num_draws: int | None, last_stage: Stage | None
) -> Iterator[Options]:
    """The checked options, in a context that the caller's handlers, tape and recording do not see into."""
    check_count("max_steps", max_steps)
    check_count("num_draws", num_draws, least=2)
    if last_stage not in (None, *get_args(Stage)):
        raise ValueError(f"last_stage must be one of {get_args(Stage)}, not {last_stage!r}.")
    rng = np.random.default_rng(seed)
    with Progress(None, progress) as bar, using_generator(rng), setting(MODE, Mode()), block():
        yield Options(rng, bar, max_steps, int(num_draws or NUM_DRAWS), last_stage or "hmc")


def check_model(caller: str, model: Any) -> None:
    if not callable(model):
        raise TypeError(f"{caller} needs the model function, not {type(model).__name__}. Pass it uncalled.")


def check_count(name: str, count: Any, least: int = 1) -> None:
    """A count that may be left out."""
    if count is not None:
        as_count(name, count, least)


def check_site_names(names: Collection[str], known: Collection[str]) -> None:
    if isinstance(names, str):
        raise TypeError(f"sites takes a list of names, not one string: sites=[{names!r}].")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"sites names {unknown}, but this fit has {list(known)}.")
