"""The rules by which SVI tunes itself."""

import numpy as np
import pytest

import probgrad as pg
from probgrad.infer import NonFiniteError, Trace_ELBO
from probgrad.infer.fitting.tuning import TunedSVI
from probgrad.infer.progress import Progress
from probgrad.ops.random import standard_normal


def optimum(gain):
    def model():
        pg.factor("f", gain(pg.param("x", 0.0) + 0.01 * standard_normal((), np.dtype(float))))

    svi = TunedSVI(model, lambda: None, Trace_ELBO(), np.random.default_rng(0))
    return svi.optimise((), {}, 30_000, Progress(None, False))


def test_huge_early_gradients_do_not_freeze_a_coordinate():
    found = optimum(lambda x: -np.exp(20 * (1 - x)) - (x - 5) ** 2)
    assert found.converged and len(found.losses) < 15_000 and found.params["x"] == pytest.approx(5, abs=0.02)


def test_a_descent_that_keeps_failing_ends_unconverged_unless_it_never_began():
    assert not optimum(lambda x: np.where(x < 30, x, np.nan)).converged
    with pytest.raises(NonFiniteError):
        optimum(lambda x: np.where(x < 0.015, -(x**2), np.nan))
