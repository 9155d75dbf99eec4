"""Microseconds for an eager forward and backward pass, beside PyTorch's, which must be installed.

    OPENBLAS_NUM_THREADS=1 taskset -c 0 python benchmarks/nn_kernels.py

The libraries take turns, and each figure is the best of its rounds, so that other load on the machine hits both alike.
"""

import itertools
import time

import numpy as np
import torch

import probgrad.nn.functional
from probgrad import Tensor

LIBRARIES = [(torch.nn.functional, torch.tensor), (probgrad.nn.functional, Tensor)]
FUNCTIONS = {
    "elu": lambda F, x, soft, labels: F.elu(x),
    "softplus": lambda F, x, soft, labels: F.softplus(x),
    "logsigmoid": lambda F, x, soft, labels: F.logsigmoid(x),
    "glu": lambda F, x, soft, labels: F.glu(x),
    "log_softmax": lambda F, x, soft, labels: F.log_softmax(x, dim=-1),
    "smooth_l1_loss": lambda F, x, soft, labels: F.smooth_l1_loss(x, soft),
    "cross_entropy": lambda F, x, soft, labels: F.cross_entropy(x, labels),
    "bce_with_logits": lambda F, x, soft, labels: F.binary_cross_entropy_with_logits(x, soft),
}
ROUNDS = 25


def timer(F, tensor, f, shape, dtype):
    rng = np.random.default_rng(0)
    x = tensor(rng.normal(size=shape).astype(dtype), requires_grad=True)
    targets = tensor(rng.random(shape).astype(dtype)), tensor(rng.integers(shape[1], size=shape[0]))
    seed = tensor(rng.normal(size=tuple(f(F, x, *targets).shape)).astype(dtype))
    calls = max(3, 50_000 // np.prod(shape))

    def microseconds():
        start = time.perf_counter()
        for _ in range(calls):
            x.grad = None
            f(F, x, *targets).backward(seed)
        return (time.perf_counter() - start) / calls * 1e6

    return microseconds


torch.set_num_threads(1)
ratios = []
print(f"{'':36}{'PyTorch':>9}{'probgrad':>9}{'ratio':>7}")
for dtype, shape, name in itertools.product(["float32", "float64"], [(16, 64), (1024, 512)], FUNCTIONS):
    timers = [timer(*library, FUNCTIONS[name], shape, dtype) for library in LIBRARIES]
    theirs, ours = np.min([[each() for each in timers] for _ in range(ROUNDS)], axis=0)
    ratios.append(theirs / ours)
    print(f"{f'{name} {dtype} {shape}':36}{theirs:9.1f}{ours:9.1f}{ratios[-1]:7.2f}")
print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.2f}, worst {min(ratios):.2f}")
