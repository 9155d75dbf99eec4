"""The log density of sharded data, as the client sees it: a round sends a batch of points, and adds up the replies."""

from __future__ import annotations

import itertools
import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import numpy as np

from probgrad.distributed.scheduling import minding_shards
from probgrad.distributed.shard import ROUND, Problem, Shard, serve_rounds
from probgrad.infer.arrays import Array
from probgrad.infer.density import BaseTarget

AWAKE_SECONDS = 5.0
MAX_REQUEST = 1 << 20  # numbers that the client sends to each worker in one round
MAX_REPLY = 1 << 25  # numbers that all the shards together send back in one round


class ShardedTarget(BaseTarget):
    """A sum over the row chunks of `arrays`, each scored where it lies. Leaving its `with` block frees the workers.

    The shards are ordinary task results, so Dask rebuilds those of a lost worker, and the client holds all the state
    of the fit. A round asks their workers directly, at a third of the cost of tasks. A shard for which no answer comes,
    whatever the reason, is asked again by a task, which waits for it to be rebuilt and raises any error.
    """

    def __init__(self, client: Any, problem: Problem, arrays: Sequence[Any], dim: int) -> None:
        self.client, self.dim = client, dim
        self._serving: set[str] = set()  # the workers that have our handler
        self._last_task = time.monotonic()
        name = f"probgrad-shard-{uuid.uuid4().hex}"
        with ExitStack() as cleanup:
            cleanup.enter_context(minding_shards(client, name))
            self.shards = _make_shards(client, problem, arrays, name)
            for shard in self.shards:
                cleanup.callback(shard.release)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> ShardedTarget:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @cached_property
    def cost(self) -> float:  # type: ignore[override]
        """The work that each of the cluster's threads does for one value."""
        threads = min(sum(self.client.nthreads().values()), len(self.shards))
        return sum(self.on_each(Shard.cost)) / max(threads, 1)

    def on_each(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        """The result of a method of `Shard`, for every shard."""
        return self._gather([self.client.submit(method, shard, *args, pure=False) for shard in self.shards])

    def log_density(self, points: Array) -> Array:
        return self._rounds(points, gradients=False)[0]

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self._rounds(points, gradients=True)
        return values, gradients

    def _rounds(self, points: Array, gradients: bool) -> list[Array]:
        """One round, unless the batch is too large to pass through the scheduler or to come back from every shard."""
        numbers = min(MAX_REQUEST, MAX_REPLY // len(self.shards)) if gradients else MAX_REQUEST
        most = numbers // (self.dim + 1) or 1
        rounds = [self._round(points[start : start + most], gradients) for start in range(0, len(points) or 1, most)]
        return [np.concatenate(parts) for parts in zip(*rounds)]

    def _round(self, points: Array, gradients: bool) -> list[Array]:
        keys = [shard.key for shard in self.shards]
        replies = self._ask_holders(keys, pickle.dumps((points, gradients)))
        if missing := [shard for shard in self.shards if shard.key not in replies]:
            tasks = [self.client.submit(Shard.evaluate, shard, points, gradients, pure=False) for shard in missing]
            replies.update(zip([shard.key for shard in missing], self._gather(tasks)))
        # Adding in the order of the rows makes the result the same wherever the chunks happen to lie.
        return [sum(parts[1:], parts[0]) for parts in zip(*(replies[key] for key in keys))]

    def _ask_holders(self, keys: list[str], request: bytes) -> dict[str, tuple[Array, ...]]:
        """Only the workers that hold shards are asked, so that one which is busy with other work delays nothing."""
        client = self.client
        holders = sorted({min(workers) for workers in client.who_has(self.shards).values() if workers})
        if new := [worker for worker in holders if worker not in self._serving]:
            self._serving.update(client.run(serve_rounds, workers=new, on_error="ignore"))
        if holders and time.monotonic() - self._last_task > AWAKE_SECONDS:
            # A scheduler that sees no tasks takes the cluster for idle, and may be set to shut it down.
            self._reminder = client.submit(int, pure=False, workers=holders, allow_other_workers=True)
            self._last_task = time.monotonic()
        message = {"op": ROUND, "keys": keys, "request": request}
        answers = client.sync(client.scheduler.broadcast, msg=message, workers=holders, on_error="ignore")
        return {key: reply for answer in answers.values() for key, reply in pickle.loads(answer).items()}

    def _gather(self, tasks: list[Any]) -> list[Any]:
        try:
            return self.client.gather(tasks)
        except CancelledError as error:
            if self.client.status != "running" or "scheduler" in str(error):
                raise RuntimeError("The Dask cluster shut down or was restarted during the fit.") from error
            raise RuntimeError(
                "A chunk of the data was lost, and Dask cannot make it again. Data that was scattered from "
                "the client has no recipe: read it on the workers, or keep a second copy with client.replicate."
            ) from error


def _blocks(array: Any) -> Any:
    """A task for each chunk. The graph is not optimised: Dask objects if two requests fuse one task differently."""
    return array.to_delayed(optimize_graph=False).ravel()


def fetch_heads(client: Any, arrays: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` rows from the first chunk that has any."""
    first = np.flatnonzero(arrays[0].chunks[0])[0]
    return client.compute([_blocks(array)[first][:count] for array in arrays], sync=True)


def _make_shards(client: Any, problem: Problem, arrays: Sequence[Any], name: str) -> list[Any]:
    """A future of each non-empty chunk's `Shard`, whose key begins with `name`."""
    from dask import delayed
    from distributed import futures_of

    make = delayed(partial(Shard, problem), name=name, pure=False, traverse=False)
    sizes = arrays[0].chunks[0]
    chunks = zip(itertools.accumulate(sizes, initial=0), sizes, *map(_blocks, arrays))
    shards = [make(start, *parts, dask_key_name=f"{name}-{start}") for start, size, *parts in chunks if size]
    workers = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]
    if not workers or futures_of(arrays):  # data that is on the cluster already stays where it is
        return client.compute(shards)
    # The scheduler would balance only the slight work of making the shards. The real work is to score them thousands
    # of times, so they are dealt out evenly here.
    turns = [workers[position * len(workers) // len(shards)] for position in range(len(shards))]
    return [
        future
        for worker, run in itertools.groupby(zip(turns, shards), key=lambda pair: pair[0])
        for future in client.compute([shard for _, shard in run], workers=[worker], allow_other_workers=True)
    ]
