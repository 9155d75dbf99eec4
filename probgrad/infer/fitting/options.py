"""The options of `fit`, checked, and the context in which it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.infer.density.work import Budget
from probgrad.infer.keywords import check_count
from probgrad.infer.progress import Progress
from probgrad.infer.stages.driver import Stage
from probgrad.model.isolation import isolated


class Options(NamedTuple):
    rng: np.random.Generator
    bar: Progress
    budget: Budget
    num_draws: int
    last_stage: Stage

    @property
    def worth(self) -> float:
        """The share of the usual number of draws that is to be stored, if it is less."""
        return min(1.0, self.num_draws / self.budget.policy.num_draws)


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
    with Progress(None, progress) as bar, isolated(rng, taping=True):
        budget = Budget(max_steps, lambda spent: bar.advance(spent.steps - bar.done, spent.stage))
        yield Options(rng, bar, budget, int(num_draws or budget.policy.num_draws), last_stage or "hmc")
