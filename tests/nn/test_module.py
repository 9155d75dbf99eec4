"""Modules: their parameters, copies, modes and precision."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.nn.functional as F
from probgrad import nn
from probgrad.autograd.context import using_generator

X = np.random.default_rng(0).normal(2, 3, (40, 3))


def small_net(seed=0):
    with using_generator(seed):
        return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))


def test_a_plain_loop_trains_a_network():
    net, y = small_net(), np.tanh(X[:, :1] - 2)
    for _ in range(400):
        loss = nn.MSELoss()(net(X - 2), y)
        loss.backward()
        net.update_parameters(lambda p: p - 0.05 * p.grad)
    assert loss.item() < 0.02 * y.var()


def test_state_survives_a_file_a_pickle_and_a_copy(tmp_path):
    net, other = small_net(), small_net(1)
    assert list(net.state_dict()) == ["0.weight", "0.bias", "2.weight"]
    np.savez(tmp_path / "net.npz", **net.state_dict())
    with np.load(tmp_path / "net.npz") as saved:
        other.load_state_dict(saved)
    for twin in (other, pickle.loads(pickle.dumps(net)), copy.deepcopy(net)):
        assert_array_equal(twin(X).numpy(), net(X).numpy())
        assert all(parameter.requires_grad for parameter in twin.parameters())


def test_a_bad_state_changes_nothing():
    net = small_net()
    before = net(X).numpy()
    with pytest.raises(ValueError, match=r"'2.weight' has shape \(1, 8\)"):
        net.load_state_dict(small_net(1).state_dict() | {"2.weight": np.ones(8)})
    with pytest.raises(ValueError, match=r"lacks \['0.bias', '2.weight'\] and does not know \['w'\]"):
        net.with_parameters({"0.weight": 0, "w": 0})
    assert_array_equal(net(X).numpy(), before)


def test_substituted_parameters_take_gradients_in_many_threads_at_once():
    net = small_net()

    def gradients(seed):
        return pg.grad(lambda values: net.with_parameters(values)(X).sum())(small_net(seed).state_dict())

    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(gradients, range(8))):
            alone = small_net(seed)
            alone(X).sum().backward()
            for name, parameter in alone.named_parameters():
                assert_allclose(found[name], parameter.grad)
    assert_array_equal(net(X).numpy(), small_net()(X).numpy())


def test_tied_parameters_stay_tied_and_lists_are_searched():
    class Tied(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)]
            self.layers[1].weight = self.layers[0].weight

        def forward(self, x):
            return self.layers[1](self.layers[0](x))

    net = Tied()
    assert [name for name, _ in net.named_parameters()] == ["layers.0.weight"]
    assert net.with_parameters({"layers.0.weight": [[3.0]]})([1.0]).item() == 9
    net.update_parameters(lambda p: [[2.0]])
    assert net([1.0]).item() == 4 and len(list(net.parameters())) == 1


@pytest.mark.parametrize(
    ("layer", "fan_in"),
    [
        (nn.Linear(50, 40, rng=0), 50),
        (nn.Conv2d(8, 60, 3, groups=2, rng=0), 36),
        (nn.ConvTranspose1d(90, 5, 4, rng=0), 20),
    ],
)
def test_weights_start_uniform_within_one_over_root_fan_in(layer, fan_in):
    assert_allclose(np.quantile(layer.weight.numpy(), [0, 0.25, 1]) * fan_in**0.5, [-1, -0.5, 1], atol=0.06)
    assert np.abs(layer.bias.numpy()).max() < fan_in**-0.5


@pytest.mark.parametrize("dtype", [None, np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_a_layer_computes_in_its_dtype_or_else_in_its_inputs(dtype, given):
    for layer in (nn.Linear(3, 2, dtype=dtype), nn.BatchNorm1d(3, dtype=dtype), nn.Conv1d(40, 2, 2, dtype=dtype)):
        y = layer(X.astype(given))
        y.sum().backward()
        assert y.dtype == (dtype or given) and layer.weight.grad.dtype == (dtype or np.float64)


def test_layers_pass_their_settings_on():
    x = X.reshape(2, 2, 6, 5)
    conv, up = nn.Conv2d(2, 4, 3, 2, (1, 2), padding_mode="reflect"), nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, 2)
    pooled, indices = nn.MaxPool2d(2, 2, 0, 1, True)(x)
    for got, expected in [
        (conv(x), F.conv2d(F.pad(x, (2, 2, 1, 1), "reflect"), conv.weight, conv.bias, 2)),
        (up(x), F.conv_transpose2d(x, up.weight, up.bias, 2, 1, 1, 2)),
        (nn.MaxUnpool2d(2)(pooled, indices, output_size=x.shape), x * np.isin(x, pooled.numpy())),
        (nn.ConstantPad2d(1, 7.0)(x), F.pad(x, (1, 1, 1, 1), value=7.0)),
        (nn.Sequential(nn.Flatten(), nn.Unflatten(1, (2, 6, -1)), nn.Dropout()).eval()(x), x),
        (nn.LeakyReLU(0.25)(x), nn.PReLU(2)(x)),
        (nn.LayerNorm(5)(x), F.layer_norm(x, 5)),
        (nn.Embedding(3, 2, padding_idx=1)([1]), [[0, 0]]),
    ]:
        assert_allclose(pg.stop_gradient(got), pg.stop_gradient(expected))
    with pytest.raises(TypeError, match=r"ReLU.*inplace"):
        nn.ReLU(inplace=True)


def test_batch_norm_tracks_eager_training():
    layer = nn.BatchNorm1d(3, momentum=None)
    layer(X[:20]), layer(X[20:])
    variance = (X[:20].var(0, ddof=1) + X[20:].var(0, ddof=1)) / 2
    assert_allclose(layer.eval()(X).numpy(), (X - X.mean(0)) / np.sqrt(variance + 1e-5))


def test_batch_norm_refuses_statistics_that_missed_some_training():
    net, saved = nn.Sequential(nn.BatchNorm1d(3)), nn.Sequential(nn.BatchNorm1d(3))
    net.with_parameters(dict(net.named_parameters()))(X)
    saved.load_state_dict(net.state_dict())
    expected = (X - X.mean(0)) / np.sqrt(X.var(0, ddof=1) + 1e-5)
    assert_allclose(nn.calibrated(net, X)(X).numpy(), expected)
    for stale in (net, saved):
        with pytest.raises(RuntimeError, match="calibrated"):
            stale.eval()(X)
