"""The log density of sharded data, as the client sees it: a round sends a batch of points, and adds up the replies."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import numpy as np

from probgrad.distributed.shard import Problem, Shard, evaluate_all
from probgrad.infer.stages import BaseTarget
from probgrad.infer.stages.target import Array

REGROUP_SECONDS = 1.0  # between asking the scheduler where the shards are
MAX_REPLY = 1 << 25  # numbers that one round brings back to the client


class ShardedTarget(BaseTarget):
    """A sum over the row chunks of `arrays`, each scored where it lies. Leaving its `with` block frees the workers.

    The shards are ordinary task results and a round is ordinary tasks, so after the loss of a worker Dask itself
    rebuilds and reruns what is missing. The client holds all the state of the fit.
    """

    def __init__(self, client: Any, problem: Problem, arrays: Sequence[Any], dim: int) -> None:
        self.client, self.dim = client, dim
        self.shards = _make_shards(client, problem, arrays)
        self._groups: list[list[int]] = []
        self._grouped_at = -np.inf

    def __enter__(self) -> ShardedTarget:
        return self

    def __exit__(self, *exception: object) -> None:
        for shard in self.shards:
            shard.release()

    def on_each(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        """The result of a method of `Shard`, for every shard."""
        return self._gather([self.client.submit(method, shard, *args, pure=False) for shard in self.shards])

    def log_density(self, points: Array) -> Array:
        return self._round(points, gradients=False)[0]

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        most = max(MAX_REPLY // (len(self.shards) * (self.dim + 1)), 1)
        rounds = [self._round(points[start : start + most], True) for start in range(0, len(points) or 1, most)]
        values, gradients = map(np.concatenate, zip(*rounds))
        return values, gradients

    def _round(self, points: Array, gradients: bool) -> list[Array]:
        groups = self._by_thread()
        shards = [[self.shards[position] for position in group] for group in groups]
        tasks = self.client.map(evaluate_all, shards, points=points, gradients=gradients, pure=False)
        replies = dict(zip(itertools.chain(*groups), itertools.chain(*self._gather(tasks))))
        # Adding in the order of the rows makes the result the same wherever the chunks happen to lie.
        return [sum(parts[1:], parts[0]) for parts in zip(*(replies[position] for position in sorted(replies)))]

    def _by_thread(self) -> list[list[int]]:
        """The shards in groups, one for each thread of the worker that has them: a task costs milliseconds."""
        if time.monotonic() - self._grouped_at > REGROUP_SECONDS:
            holders, threads = self.client.who_has(self.shards), self.client.nthreads()
            held: dict[Any, list[int]] = {}
            for position, shard in enumerate(self.shards):  # one that is being rebuilt is a group by itself
                held.setdefault(min(holders.get(shard.key) or [position]), []).append(position)
            counts = {worker: min(threads.get(worker, 1), len(own)) for worker, own in held.items()}
            self._groups = [held[worker][k::count] for worker, count in counts.items() for k in range(count)]
            self._grouped_at = time.monotonic()
        return self._groups

    def _gather(self, tasks: list[Any]) -> list[Any]:
        try:
            return self.client.gather(tasks)
        except CancelledError as error:
            raise RuntimeError(
                "A chunk of the data was lost, and Dask cannot make it again. Data that was scattered from the client "
                "has no recipe: read it on the workers, or keep a second copy with client.replicate."
            ) from error


def _make_shards(client: Any, problem: Problem, arrays: Sequence[Any]) -> list[Any]:
    """A future of each non-empty chunk's `Shard`."""
    from dask import delayed
    from distributed import futures_of

    make = delayed(partial(Shard, problem), name=f"probgrad-shard-{uuid.uuid4().hex}", pure=False, traverse=False)
    sizes = arrays[0].chunks[0]
    chunks = zip(itertools.accumulate(sizes, initial=0), sizes, *(array.to_delayed().ravel() for array in arrays))
    shards = [make(start, *parts) for start, size, *parts in chunks if size]
    workers = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]
    if not workers or futures_of(arrays):  # data that is on the cluster already stays where it is
        return client.compute(shards)
    # The scheduler balances the work of making the chunks, which is slight. Ours is to score them, thousands of times.
    turns = [workers[position * len(workers) // len(shards)] for position in range(len(shards))]
    return [
        future
        for worker, run in itertools.groupby(zip(turns, shards), key=lambda pair: pair[0])
        for future in client.compute([shard for _, shard in run], workers=[worker], allow_other_workers=True)
    ]
