"""Every workload of the benchmarks replays as it runs eagerly, and its program has lost no optimisation."""

import importlib
import math
from functools import cache
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam
from probgrad.replay.program.instructions import Loop, walk

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    patch.setenv("PPL", "probgrad")
    workloads = importlib.import_module("workloads")

# For one step: the most instructions, the most kernel calls over all rounds of its loops, and a kernel that it relies
# on. The counts are about 5% above today's. Lower them when a program gets shorter.
CEILINGS = {
    "schools": (30, 30, "normal_and_slopes"),
    "logistic": (37, 49, "signed_total"),
    "hierarchical": (53, 146, "take_runs"),
    "mixture": (89, 96, "normal_and_slopes"),
    "garch": (66, 66, "recurrence"),
    "fullrank": (55, 504, "product"),
    "minibatch": (28, 28, "product"),
    "vae": (90, 2860, "softplus_and_sigmoid"),
    "crossed": (81, 284, "scatter_runs"),
    "item_response": (62, 3310, "signed_total"),
    "hmm": (152, 5980, "coupled_recurrence"),
    "gp": (109, 1200, "cholesky"),
    "topics": (219, 4840, "product"),
    "conv_vae": (135, 7270, "product"),
    "kalman": (111, 26560, "block"),
    "egarch": (63, 10560, "block"),
    "recurrent": (145, 48410, "product"),
    "bnn": (94, 2120, "tanh_and_slope"),
    "sparse_gp": (165, 8020, "solve_triangular"),
    "slopes": (147, 632, "scatter_chains"),
    "clusters": (303, 1370, "solve_triangular"),
    "adverts": (124, 326, "power_and_slopes"),
}


@cache
def fitted(name, jit):
    model, guide, args = workloads.build(name)
    svi = SVI(model, guide, Adam(0.001), Trace_ELBO(), seed=0, progress=False, jit=jit)
    losses = svi.run(4, *args).losses
    return losses, svi._replayer.latest.machine.program if jit else None


@pytest.mark.parametrize("name", workloads.NAMES)
def test_replay_agrees_with_eager(name):
    (replayed, program), (eager, _) = fitted(name, True), fitted(name, False)
    assert "python:" not in str(program)
    assert_allclose(replayed, eager, rtol=1e-4 if name.endswith("vae") else 1e-10)


@pytest.mark.parametrize("name", workloads.NAMES)
def test_a_step_stays_under_its_ceilings(name):
    most_instructions, most_calls, kernel = CEILINGS[name]
    program = fitted(name, True)[1]
    listing = list(walk(program.body))
    calls = sum(math.prod(loop.count for loop in loops) for each, loops in listing if not isinstance(each, Loop))
    assert len(listing) <= most_instructions
    assert calls <= most_calls
    assert f"{kernel}(" in str(program)
