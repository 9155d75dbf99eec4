"""The options of `fit`, checked, and the context in which it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.infer.density.policy import POLICY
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

    def require_room(self, numbers: int) -> None:
        """Refuse, before any work, to store draws that have this many `numbers` each if no machine could hold them."""
        if numbers * self.num_draws > (most := self.budget.policy.max_stored_numbers):
            raise ValueError(
                f"{self.num_draws:,} draws of {numbers:,} latent numbers would pass the limit of {most:,} stored "
                f"numbers. Pass num_draws={most // numbers} or fewer, or use SVI."
            )

    @property
    def worth(self) -> float:
        """The share of the usual number of draws that is to be stored, if it is less."""
        return min(1.0, self.num_draws / self.budget.policy.num_draws)


@contextmanager
def fitting(
    seed: Seed, progress: bool | None, max_steps: int | None, num_draws: int | None, last_stage: Stage | None
) -> Iterator[Options]:
    """The checked options, in a context that the caller's handlers, tape and recording do not see into.

    Trial points overflow as a matter of course, so the caller's `np.seterr` does not apply inside it either.
    """
    check_count("max_steps", max_steps)
    check_count("num_draws", num_draws, least=2)
    if num_draws is not None and num_draws > POLICY.max_draws:
        raise ValueError(
            f"num_draws is {num_draws:,}, and the limit is {POLICY.max_draws:,}. A few thousand are ample."
        )
    if last_stage not in (None, *get_args(Stage)):
        raise ValueError(f"last_stage must be one of {get_args(Stage)}, not {last_stage!r}.")
    rng = np.random.default_rng(seed)
    with Progress(None, progress) as bar, isolated(rng, taping=True), np.errstate(all="ignore"):
        budget = Budget(max_steps, lambda spent: bar.advance(spent.steps - bar.done, spent.stage))
        yield Options(rng, bar, budget, int(num_draws or budget.policy.num_draws), last_stage or "hmc")
