"""Every workload of the benchmarks replays without a call back into Python, and as it runs eagerly."""

import importlib
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    patch.setenv("PPL", "probgrad")
    MODULES = [importlib.import_module(name) for name in ("workloads", "more_workloads")]
BUILDERS = {name: module.build for module in MODULES for name in module.NAMES}


@pytest.mark.parametrize("name", BUILDERS)
def test_replay_agrees_with_eager(name):
    def fit(jit):
        model, guide, args = BUILDERS[name](name)
        svi = SVI(model, guide, Adam(0.001), Trace_ELBO(), seed=0, progress=False, jit=jit)
        return svi.run(6, *args).losses, svi.program

    (replayed, program), (eager, _) = fit(True), fit(False)
    assert "python:" not in program
    assert_allclose(replayed, eager, rtol=1e-4 if name.endswith("vae") else 1e-10)
