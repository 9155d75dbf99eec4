"""Value and gradient of a Gaussian process's marginal likelihood, beside the Cholesky factorisation alone.

If PyTorch is installed, it is timed too. Figures are CPU time on one thread.
"""

import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import numpy as np

import probgrad as pg


def microseconds(f):
    for _ in range(3):
        f()
    best = np.inf
    for _ in range(5):
        start, calls = time.process_time(), 0
        while time.process_time() - start < 0.04:
            f()
            calls += 1
        best = min(best, (time.process_time() - start) / calls)
    return 1e6 * best


def loss(rate, distances, noise, y):
    factor = np.linalg.cholesky(np.exp(distances * -rate) + noise)
    white = pg.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * white @ white + np.log(np.diag(factor)).sum()


def contenders(n):
    x = np.linspace(0, 10, n)
    y, distances, noise = np.sin(x), np.subtract.outer(x, x) ** 2, 0.1 * np.eye(n)
    covariance, data = np.exp(-distances) + noise, [pg.Tensor(each) for each in (distances, noise, y)]
    eager, replayed = pg.value_and_grad(loss), pg.jit(pg.value_and_grad(loss))
    yield "np.linalg.cholesky", lambda: np.linalg.cholesky(covariance)
    yield "eager", lambda: eager(1.0, *data)
    yield "replayed", lambda: replayed(1.0, *data)
    try:
        import torch
    except ImportError:
        return
    squares, jitter, column = map(torch.tensor, (distances, noise, y[:, None]))

    def with_torch():
        rate = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
        factor = torch.linalg.cholesky(torch.exp(squares * -rate) + jitter)
        white = torch.linalg.solve_triangular(factor, column, upper=False)
        (0.5 * white.square().sum() + factor.diagonal().log().sum()).backward()

    yield "PyTorch", with_torch


if __name__ == "__main__":
    for n in (8, 32, 100, 300, 1000):
        print(f"n = {n:4}", *(f"{name} {microseconds(f):9.1f} µs" for name, f in contenders(n)), sep="   ")
