"""Minibatch models, and every way for an array to lie in a file. As a script, it runs them under a cap on memory."""

import mmap
import sys
import warnings
from pathlib import Path

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoMultivariateNormal, AutoNormal
from probgrad.optim import Adam

CAP = 512 << 20  # bytes that the script may allocate
FILE = 8 * CAP

# name -> (dtype, shape of a stored row, order, offset, the part that is used)
LAYOUTS = {
    "float64": ("<f8", (4,), "C", 0, np.s_[:]),
    "float32": ("<f4", (4,), "C", 0, np.s_[:]),
    "float16": ("<f2", (4,), "C", 0, np.s_[:]),
    "uint8": ("u1", (4,), "C", 0, np.s_[:]),
    "bool": ("?", (4,), "C", 0, np.s_[:]),
    "big-endian": (">f8", (4,), "C", 0, np.s_[:]),
    "big-endian Fortran": (">i2", (4,), "F", 0, np.s_[:]),
    "unaligned": ("<f8", (4,), "C", 3, np.s_[:]),
    "packed field": ([("flag", "u1"), ("x", "<f4", 4)], (), "C", 0, "x"),
    "Fortran": ("<f8", (4,), "F", 0, np.s_[:]),
    "some columns": ("<f4", (6,), "C", 0, np.s_[:, 1:5]),
    "backwards": ("<f8", (4,), "C", 0, np.s_[::-1]),
    "images": ("u1", (2, 2), "C", 0, np.s_[:]),
    "cropped images": ("<f4", (3, 3), "C", 0, np.s_[:, 1:, :2]),
    "Fortran images": ("<f4", (2, 2), "F", 0, np.s_[:]),
}

# name -> a minibatch of x, given the plate's indices
READERS = {
    "index": lambda x, rows: x[rows],
    "subsample": lambda x, rows: pg.subsample(x, x.ndim - 1),
    "take": lambda x, rows: np.take(x, rows, axis=0),
    "one column": lambda x, rows: x[rows, 1],
    "columns first": lambda x, rows: x[:, 1:][rows],
    "listed columns": lambda x, rows: x[rows[:, None], [1, 0]],
}


def open_map(path, layout, size, mode="r"):
    """The file's first `size` bytes, as rows of four numbers."""
    dtype, shape, order, offset, part = LAYOUTS[layout]
    rows = (size - offset) // (np.dtype(dtype).itemsize * int(np.prod(shape)))
    whole = np.memmap(path, dtype, mode, offset, (rows, *shape), order)
    if hasattr(mmap, "MADV_RANDOM"):
        whole.base.madvise(mmap.MADV_RANDOM)  # so that only the pages that are read are loaded
    return whole[part]


def model(x, read="index"):
    loc = pg.sample("loc", dist.Normal(0.0, 1.0))
    with pg.plate("rows", len(x), subsample_size=8) as rows:
        batch = READERS[read](x, rows).reshape(len(rows), -1)
        pg.sample("x", dist.Normal(loc, 1.0).expand(batch.shape).to_event(1), obs=batch.astype(float))


def closing_over(x):
    return lambda: model(x, "subsample")


def by_hand(*args):
    pg.sample("loc", dist.Normal(pg.param("mean", 0.3), pg.param("sd", 0.1, constraints.positive)))


def losses(model, guide, *args):
    svi = SVI(model, guide, Adam(0.01), Trace_ELBO(), seed=0, jit=True)
    return [*svi.run(4, *args).losses, svi.step(*args), svi.step(*args)]


def main(folder):
    import resource

    path = folder / "rows"
    with path.open("wb") as file:
        file.truncate(FILE)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    try:
        np.array(open_map(path, "float64", FILE // 4))
    except MemoryError:
        print("capped")
    for layout in LAYOUTS:
        x = open_map(path, layout, FILE)
        for read in READERS:
            losses(model, by_hand, x, read)
        losses(model, AutoNormal(model), x)
        closed = closing_over(x)
        losses(closed, AutoMultivariateNormal(closed))
    warnings.simplefilter("ignore", pg.FitWarning)  # a fit to minibatches cannot be checked
    for arguments in ((model, open_map(path, "big-endian", FILE)), (closing_over(open_map(path, "uint8", FILE)),)):
        fit = pg.fit(*arguments, seed=0, max_steps=200, num_draws=100)
        fit.summary(), fit.sample(5), fit.save(folder / "fit.npz")
    # Not ru_maxrss, which starts from the peak of the parent process.
    print(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
