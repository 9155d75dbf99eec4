"""What a round of `probgrad.distributed.fit` costs, and how much data it takes for Dask to pay. About a minute.

    python benchmarks/dask_rounds.py [--workers 1 2 4]

The model is a logistic regression in float64. Workers are single-threaded processes on this machine, with one chunk
each, and the one process that they are compared with has one thread. Prints the tables of docs/large-data.md.
"""

import argparse
import os
import statistics
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import probgrad as pg
import probgrad.distributed
import probgrad.distributions as dist
from probgrad.distributed.entry import sharded
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.inputs.arguments import wrap_arguments

POINTS = 16  # in a round
FEATURES = 10
PARAMETERS = (10, 1_000, 100_000)
ROUND_ROWS = (10_000, 100_000, 300_000, 1_000_000, 3_000_000)
FIT_ROWS = (100_000, 400_000, 1_000_000, 3_000_000)


def logistic(x, y):
    w = pg.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def grouped(group, y, levels):
    """Next to no work for each parameter, so that a round's time is its overhead."""
    level = pg.sample("level", dist.Normal(0.0, 1.0).expand([levels]).to_event(1))
    with pg.plate("rows", len(y)):
        pg.sample("y", dist.Bernoulli(logits=level[group]), obs=y)


def lazy_data(rows, chunks):
    """Made on the workers, and the same again in this process by `.compute`."""
    rng, size = da.random.default_rng(0), -(-rows // chunks)
    x = rng.standard_normal((rows, FEATURES), chunks=(size, FEATURES))
    return x, (x.sum(1) / 3 + rng.logistic(size=rows, chunks=size) > 0).astype(float)


def round_ms(target, seconds=0.6):
    points, times = np.random.default_rng(0).normal(0, 0.1, (POINTS, target.dim)), []
    target.value_and_grad(points)
    while len(times) < 5 or sum(times) < seconds:
        times.append(seconds_for(target.value_and_grad, points))
    return 1000 * statistics.median(times)


def seconds_for(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def local_round_ms(model, *args):
    joint = Joint(BoundModel(model, *wrap_arguments(args, {})))
    return round_ms(CompiledTarget(joint.log_density, joint.dim))


def sharded_round_ms(client, model, *args):
    with sharded(model, args, {}, "rows", client) as joint:
        return round_ms(joint.target)


def table(header, rows):
    print("", *(f"| {' | '.join(map(str, row))} |" for row in [header, ["---:"] * len(header), *rows]), sep="\n")


def overhead(client, workers):
    group = da.arange(100 * workers, chunks=100) % 10
    return [f"{sharded_round_ms(client, grouped, group, group % 2, levels):.1f}" for levels in PARAMETERS]


def compare(client, workers):
    rounds, fits = [], []
    for rows in ROUND_ROWS:
        arrays = lazy_data(rows, workers)
        alone = local_round_ms(logistic, *da.compute(*arrays, scheduler="sync"))
        shared = sharded_round_ms(client, logistic, *arrays)
        rounds.append([f"{rows:,}", f"{alone:.1f}", f"{shared:.1f}", f"{alone / shared:.2f}"])
    for rows in FIT_ROWS:
        arrays = lazy_data(rows, workers)
        alone = seconds_for(pg.fit, logistic, *da.compute(*arrays, scheduler="sync"), seed=0, progress=False)
        shared = seconds_for(probgrad.distributed.fit, logistic, *arrays, client=client, seed=0, progress=False)
        fits.append([f"{rows:,}", f"{alone:.1f}", f"{shared:.1f}", f"{alone / shared:.2f}"])
    table(["Rows", "A round in one process, ms", f"On {workers} workers, ms", "Speed-up"], rounds)
    table(["Rows", "A fit in one process, s", f"On {workers} workers, s", "Speed-up"], fits)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4], help="cluster sizes, in rising order")
    sizes = parser.parse_args().workers
    pg.set_num_threads(1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    compared = max((size for size in sizes if size <= cores), default=sizes[0])
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=0, threads_per_worker=1, memory_limit=0, scheduler_kwargs=scheduler, **loopback)
    overheads = []
    with cluster, Client(cluster) as client:
        for workers in sizes:
            cluster.scale(workers)
            client.wait_for_workers(workers)
            overheads.append([workers, *overhead(client, workers)])
            if workers == compared:
                compare(client, workers)
    table(["Workers", *(f"{count:,} parameters, ms" for count in PARAMETERS)], overheads)


if __name__ == "__main__":
    main()
