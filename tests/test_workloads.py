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
    "logistic": (38, 50, "signed_total"),
    "hierarchical": (52, 145, "take_runs"),
    "mixture": (78, 86, "normal_and_slopes"),
    "garch": (65, 65, "recurrence"),
    "fullrank": (47, 487, "product"),
    "minibatch": (28, 28, "product"),
    "vae": (79, 2200, "softplus_and_sigmoid"),
    "crossed": (80, 283, "scatter_runs"),
    "item_response": (52, 1760, "signed_total"),
    "hmm": (147, 5430, "coupled_recurrence"),
    "gp": (99, 1190, "cholesky"),
    "topics": (212, 3430, "product"),
    "conv_vae": (129, 7190, "product"),
    "kalman": (101, 16480, "block"),
    "egarch": (52, 2150, "block"),
    "recurrent": (150, 42260, "product"),
    "bnn": (69, 1240, "tanh_and_slope"),
    "sparse_gp": (123, 5400, "solve_triangular"),
    "slopes": (125, 198, "scatter_chains"),
    "clusters": (298, 1440, "solve_triangular"),
    "adverts": (118, 235, "power_and_slopes"),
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
