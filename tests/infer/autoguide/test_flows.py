"""Flow transforms against their own Jacobians, and the flow guides on a bent target."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import nn
from probgrad.distributions.transforms.flows import (
    BlockNeuralAutoregressiveTransform,
    InverseAutoregressiveTransform,
    PermuteTransform,
)
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoBNAFNormal, AutoIAFNormal, AutoMultivariateNormal
from probgrad.optim import Adam, cosine_decay

X = np.random.default_rng(0).normal(size=(2, 3)) * [[1], [4]]


def shaken(net):
    rng = np.random.default_rng(1)
    return net.with_parameters({name: rng.normal(value, 0.3) for name, value in net.state_dict().items()})


FLOWS = {
    "permute": PermuteTransform([2, 0, 1]),
    "iaf": InverseAutoregressiveTransform(shaken(nn.AutoregressiveNN(3, [5, 4], rng=0))),
    "iaf, clipped": InverseAutoregressiveTransform(
        shaken(nn.AutoregressiveNN(3, [2], permutation=[1, 2, 0], skip_connections=True, rng=0)), -0.2, 0.2
    ),
    "bnaf": BlockNeuralAutoregressiveTransform(shaken(nn.BlockNeuralAutoregressiveNN(3, rng=0))),
    "bnaf, gated": BlockNeuralAutoregressiveTransform(shaken(nn.BlockNeuralAutoregressiveNN(3, [], "gated", rng=0))),
}


@pytest.mark.parametrize("name", FLOWS)
def test_a_flows_log_jacobian_and_inverse_are_those_of_its_value(name):
    flow = FLOWS[name]
    y, log_jacobian = flow.call_with_log_jacobian(X)
    jacobians = [np.transpose([(flow(x + h) - flow(x - h)).numpy() / 2e-6 for h in 1e-6 * np.eye(3)]) for x in X]
    assert_allclose(log_jacobian, np.linalg.slogdet(jacobians)[1], atol=1e-6)
    assert_allclose(flow.inv(y), X, rtol=1e-12)
    assert_allclose(pg.grad(lambda y: flow.inv(y).sum())(y[0]), np.linalg.inv(jacobians[0]).sum(0), atol=1e-6)


def bent():
    a = pg.sample("a", dist.Normal(0, 1))
    b = pg.sample("b", dist.Normal(a * a, 0.5))
    pg.sample("c", dist.Normal(a * b / 2, 0.5))


def divergence(guide):
    """The target has no data, so the loss is the divergence itself."""
    svi = SVI(bent, guide, Adam(cosine_decay(0.01, 3000)), Trace_ELBO(4), seed=0, jit=True)
    svi.run(3000)
    assert "python:" not in svi.program
    return svi.run(1000).losses.mean(), svi.params  # at a step size of zero


@pytest.mark.parametrize("kind", [AutoIAFNormal, AutoBNAFNormal])
def test_a_flow_removes_most_of_a_gaussians_divergence(kind):
    flow, params = divergence(guide := kind(bent))
    assert 0 < flow < 0.3 * divergence(AutoMultivariateNormal(bent))[0]
    assert_allclose(guide.quantiles(params, [0.25, 0.75])["a"], stats.norm.ppf([0.25, 0.75]), atol=0.15)


@pytest.mark.parametrize("kind", [AutoIAFNormal, AutoBNAFNormal])
def test_a_flow_takes_one_float32_latent_and_replays_as_it_runs(kind):
    def model():
        pg.sample("s", dist.HalfNormal(np.float32(1)))

    eager, replayed = (SVI(model, kind(model), Adam(0.01), Trace_ELBO(), seed=0, jit=jit) for jit in (False, True))
    assert_allclose(replayed.run(3).losses, eager.run(3).losses, rtol=1e-4)
    assert {value.dtype for value in replayed.params.values()} == {np.dtype(np.float32)}
