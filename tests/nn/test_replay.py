"""Networks inside jit and SVI."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
import probgrad.nn.functional as F
from probgrad import nn
from probgrad.autograd.context import using_generator
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam
from tests.nn.test_functional import CASES, X

pytestmark = pytest.mark.filterwarnings("error::probgrad.ReplayWarning")
FUNCTIONS = {name: (f, inputs) for name, (f, _, inputs) in CASES.items()} | {
    "dropout": (F.dropout, (X,)),
    "rrelu in training": (lambda x: F.rrelu(x, training=True), (X,)),
    "conv_transpose": (lambda x, w: F.conv_transpose1d(x, w, stride=2), (X, X.transpose(1, 0, 2))),
}
ROWS = np.random.default_rng(0).normal(size=(50, 2))
TARGETS = ROWS @ [[2.0], [-1.0]] + 0.5


@pytest.mark.parametrize(("f", "inputs"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_replay_agrees_and_needs_no_python(f, inputs):
    step = pg.value_and_grad(lambda inputs: np.sum(f(*inputs) ** 2))
    jitted = pg.jit(step)
    for seed, scale in enumerate([1.0, 0.9, 0.8]):
        scaled, results = tuple(scale * x for x in inputs), []
        for run in (step, jitted):
            with using_generator(seed):
                value, gradients = run(scaled)
            results.append(np.concatenate([np.ravel(each) for each in (value, *gradients)]))
        assert_allclose(*results, rtol=1e-10, atol=1e-12)
    assert "python" not in jitted.program


def test_a_bad_label_stops_a_replay():
    loss = pg.jit(F.cross_entropy)
    for label in (0, 1):
        loss(ROWS[:1], [label])
    with pytest.raises(IndexError, match="label 2"):
        loss(ROWS[:1], [2])


def test_a_program_does_not_outlive_a_change_to_its_module():
    net = nn.Sequential(nn.Linear(2, 1), nn.Dropout(1.0))
    predict = pg.jit(pg.no_grad()(lambda x: net(x)))
    for _ in range(4):
        assert not predict(ROWS).any()
    net.eval()
    for _ in range(4):
        assert predict(ROWS).all()
    net.load_state_dict({"0.weight": [[2, -1]], "0.bias": [0.5]})
    assert_allclose(predict(ROWS), TARGETS)


def fit(net, use_result=True):
    def model(x, y):
        current = pg.module("net", net)
        pg.sample("y", dist.Normal((current if use_result else net)(x), 1).to_event(2), obs=y)

    svi = SVI(model, lambda x, y: None, Adam(0.05), Trace_ELBO(), seed=0, jit=True)
    return net.with_parameters(svi.run(1000, ROWS, TARGETS).params, "net")


@pytest.mark.parametrize("use_result", [True, False])
def test_svi_trains_a_module_and_leaves_the_original_alone(use_result):
    net = nn.Linear(2, 1, rng=0)
    before = net(ROWS).numpy()
    assert_allclose(fit(net, use_result)(ROWS), TARGETS, atol=1e-4)
    assert_allclose(net(ROWS).numpy(), before)
