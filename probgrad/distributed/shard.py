"""What a worker holds: one chunk of rows, and the programs that score it."""

from __future__ import annotations

import asyncio
import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from probgrad.autograd.tensor import Tensor, wrap
from probgrad.infer.arrays import Array
from probgrad.infer.joint import BoundModel, CompiledTarget, Joint
from probgrad.infer.prediction import RowArguments, SplitError, chunk_of, is_inside
from probgrad.inputs import wrap_arguments
from probgrad.model.density import scaled_total, site_log_density, total
from probgrad.model.handlers import Model
from probgrad.model.isolation import isolated
from probgrad.ops.checks import REFUSALS
from probgrad.replay import set_num_threads

J = TypeVar("J", bound=Joint)


def loose_in(joint: Joint) -> set[str]:
    """The masked latents that nothing in these rows reads."""
    return {latent.name for latent in joint.latents if latent.keeps_prior}


class Problem(NamedTuple):
    """What every chunk needs: the model, its arguments that are not sharded, and the plate of the rows."""

    model: Model
    arguments: RowArguments
    plate: str
    size: int  # of the plate, over all the chunks
    client_pid: int
    loose: frozenset[str] | None = None  # the masked latents that no chunk reads; None until all have been asked

    def bind(self, parts: Sequence[Any]) -> BoundModel:
        """The model on the rows in `parts`, which has a piece of each sharded array."""
        bound = BoundModel(self.model, *wrap_arguments(*self.arguments.filled(parts)))
        return bound.under(chunk_of(self.plate, self.size, len(parts[0])))

    def joint(self, parts: Sequence[Any], kind: type[J]) -> J:
        """A masked latent keeps its prior only if no row reads it, which these rows alone cannot tell."""
        joint = kind(self.bind(parts))
        if self.loose is not None:
            joint.latents = [latent._replace(keeps_prior=latent.name in self.loose) for latent in joint.latents]
        return joint

    def densities(self, joint: Joint, point: Tensor) -> tuple[Tensor, Tensor]:
        """The log density in two parts: that of the plate's rows, and all the rest."""
        sites, place = joint.run(point)
        sides: dict[bool, list[Tensor]] = {True: [], False: list(place.log_jacobians.values())}
        if joint.enumeration:
            for table in joint.enumeration.terms(sites):
                inside = any(frame.name == self.plate for frame in table.plates)
                sides[inside].append(scaled_total(table.values, table.scale))
        else:
            for site in sites.values():
                if site.type == "sample":
                    sides[is_inside(site, self.plate)].append(site_log_density(site))
        return total(sides[True]), total(sides[False])


@contextmanager
def _isolated() -> Iterator[None]:
    """A worker in the client's own process inherits its handlers and generator, which are not ours to use."""
    with isolated(seed=0, taping=True), np.errstate(all="ignore"):
        yield


class Shard:
    """The part of the log density that the rows from `start` on contribute. The first shard adds all the other terms.

    It is a function of its arguments alone, so Dask may move it, spill it or make it again on another worker.
    """

    def __init__(self, problem: Problem, start: int, *parts: Any) -> None:
        if os.getpid() != problem.client_pid:
            set_num_threads(1)  # Dask decides how many chunks run at once
        self.problem, self.start, self.parts = problem, start, parts
        self._lock = threading.Lock()
        with _isolated():
            try:
                self.joint = problem.joint(parts, Joint)
            except Exception as error:
                error.add_note(f"This arose in {self}. Any index above counts from the first of those.")
                raise
        self._target = CompiledTarget(self._density, self.joint.dim, problem.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.problem, self.start, *self.parts)

    def __sizeof__(self) -> int:
        """Tells the scheduler that it is cheaper to send work to the rows than the reverse."""
        return sum(part.nbytes for part in self.parts)

    def __repr__(self) -> str:
        return f"the chunk of rows {self.start} to {self.start + len(self.parts[0]) - 1}"

    def _density(self, point: Tensor) -> Tensor:
        rows, rest = self.problem.densities(self.joint, point)
        return rows if self.start else rows + rest

    def evaluate(self, points: Array, gradients: bool) -> tuple[Array, ...]:
        with self._lock, _isolated():
            return self._target.value_and_grad(points) if gradients else (self._target.log_density(points),)

    def loose(self) -> set[str]:
        return loose_in(self.joint)

    def cost(self) -> float:
        """The work in one value, which is known once a point has been scored."""
        self.evaluate(np.zeros((1, self.joint.dim)), gradients=False)
        return self._target.cost

    def explain_failure(self) -> str | None:
        """Why this chunk's density is not finite, if it is finite at none of a few points."""
        values, gradients = self.evaluate(np.random.default_rng(0).uniform(-1, 1, (8, self.joint.dim)), True)
        if np.isfinite(values + gradients.sum(axis=1)).any():
            return None
        with _isolated():
            return f"in {self}, {self.joint.explain_failure()}"

    def check_additive(self, few: int) -> None:
        """Refuse a model that scores this chunk differently in two pieces, the first of `few` rows, than in one.

        The survey of the model ran on `few` rows at most, so it cannot have met a branch such as `if len(x) > 1000`.
        """
        with _isolated():
            if len(self.parts[0]) > few and not self._adds_up(np.s_[:few, few:]):
                raise SplitError(
                    f"The rows of plate {self.problem.plate!r} cannot be split into chunks: {self} does not score "
                    "the same in two pieces as in one. Do not branch on the number of rows."
                )

    def _adds_up(self, cuts: Sequence[slice]) -> bool:
        pieces = [self.problem.joint([each[rows] for each in self.parts], Joint) for rows in cuts]
        if any(piece.dim != self.joint.dim for piece in pieces):
            return False
        point = wrap(np.random.default_rng(0).uniform(-1, 1, self.joint.dim))
        try:
            whole, head, tail = (np.array(self.problem.densities(each, point)) for each in (self.joint, *pieces))
        except REFUSALS:
            return True
        slack = 1e-6 * (abs(head) + abs(tail))  # terms of float32 data alone are rounded to float32
        return not (abs(whole - [head[0] + tail[0], head[1]]) > slack).any()


ROUND = "probgrad_round"  # the request that a worker answers once `serve_rounds` has run on it


def serve_rounds(dask_worker: Any) -> None:
    """Give a worker a handler of our own. `Client.run` would do for a round, but it logs a line every time."""

    async def answer(keys: Sequence[str], request: bytes) -> bytes:
        """The replies of those shards that it holds. One that fails is left out, for a task to raise its error."""
        points, gradients = pickle.loads(request)
        loop, held = asyncio.get_running_loop(), [key for key in keys if key in dask_worker.data]
        free_threads = asyncio.Semaphore(dask_worker.state.nthreads)  # a spilled shard is loaded only when it can run

        async def evaluate(key: str) -> tuple[Array, ...]:
            async with free_threads:
                shard = dask_worker.data[key]
                return await loop.run_in_executor(dask_worker.executor, shard.evaluate, points, gradients)

        replies = zip(held, await asyncio.gather(*map(evaluate, held), return_exceptions=True))
        return pickle.dumps({key: reply for key, reply in replies if not isinstance(reply, BaseException)})

    dask_worker.handlers[ROUND] = answer
