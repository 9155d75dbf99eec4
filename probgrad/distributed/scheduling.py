"""What the scheduler must know about a fit. Its rounds are no tasks, so the workers look idle while they serve them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def minding_shards(client: Any, name: str) -> Iterator[None]:
    """For the length of the block, the scheduler looks after the tasks whose keys begin with `name`."""
    from distributed import SchedulerPlugin

    class Minder(SchedulerPlugin):  # local, so that it is sent by value, and the scheduler needs no probgrad
        def valid_workers_downscaling(self, scheduler: Any, workers: list[Any]) -> list[Any]:
            """An adaptive cluster may not retire a worker that holds a shard."""
            return [each for each in workers if not any(str(task.key).startswith(name) for task in each.has_what)]

        def add_worker(self, scheduler: Any, worker: str) -> None:
            """A task that merely prefers a worker waits for ever once all the workers have gone, so free it."""
            scheduler.set_restrictions({task.key: [] for task in scheduler.unrunnable if task.loose_restrictions})

    client.register_plugin(Minder(), name=name)
    try:
        yield
    finally:
        if client.status == "running":
            with suppress(OSError):  # the cluster is shutting down
                client.unregister_scheduler_plugin(name)
