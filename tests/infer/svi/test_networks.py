"""Networks under SVI: which weights are trained and shared, and batch normalisation's statistics."""

import copy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers, nn
from probgrad.distributions.transforms import InverseAutoregressiveTransform
from probgrad.infer import SVI, Predictive, Trace_ELBO
from probgrad.model.isolation import isolated
from probgrad.optim import SGD

ONE = np.ones((1, 1))
X = np.random.default_rng(0).normal([2, -5], [3, 0.5], (40, 2))


def svi_of(model, guide=lambda *args: None, step_size=0.1, particles=1, **options):
    return SVI(model, guide, SGD(step_size), Trace_ELBO(particles), **{"seed": 0, "jit": True} | options)


def pull(name, value, target):
    pg.factor(name, -np.sum((value - target) ** 2))


def weight():
    return nn.Linear(1, 1, bias=False, rng=0)


@pytest.mark.parametrize("only_the_weight", [False, True])
def test_what_two_networks_share_stays_one_parameter_under_both_names(tmp_path, only_the_weight):
    left = nn.Sequential(weight())
    right = nn.Sequential(weight() if only_the_weight else left[0])
    right[0].weight = left[0].weight

    def model():
        pull("u", pg.module("left", left)(ONE), 1.0)
        pull("v", pg.module("right", right)(ONE), 3.0)

    svi = svi_of(model)
    params = svi.run(60).params
    assert_allclose([right.with_parameters(params, "right")(ONE), params["left.0.weight"]], 2.0)
    svi.save(tmp_path / "a")
    resumed = svi_of(model).load(tmp_path / "a")
    assert resumed.params.keys() == params.keys()
    np.testing.assert_equal(tuple(resumed.run(2)), tuple(svi.run(2)))


def test_one_network_under_two_names_and_two_under_one_are_reported():
    net = weight()

    def fit(name, second):
        return svi_of(lambda: pull("u", pg.module(name, second)(ONE), 1), lambda: pg.module("a", net)).step()

    with pytest.warns(UserWarning, match="Two networks .* 'a.weight'"):
        fit("a", weight())
    with pytest.warns(UserWarning, match="One network .* 'a.weight' and 'b.weight'"):
        fit("b", net)
    with warnings.catch_warnings(action="error"):
        fit("a", net), fit("b", copy.deepcopy(net))


class Many(nn.Module):
    def __init__(self):
        self.own, self.late = nn.Parameter(0.0), []
        self.pair = (nn.Parameter(0.0), [nn.Parameter(0.0), np.tanh])
        self.named = {"forward": nn.Parameter(0.0), 7: weight()}
        self.listed, self.keyed = nn.ParameterList([np.zeros(())]), nn.ParameterDict({"a": np.zeros(())})
        self.late.append(nn.Parameter(0.0))

    def model(self):
        with pg.handlers.scale(scale=1.0):
            pg.module("m", self)
        held = [
            self.own,
            self.late[0],
            self.pair[0],
            self.pair[1][0],
            self.named["forward"],
            self.named[7].weight.sum(),
        ]
        pull("u", np.stack([*held, *self.listed, *self.keyed.values()]), np.arange(8.0))


def test_a_modules_own_parameters_are_trained_wherever_it_keeps_them():
    net = Many()
    params = svi_of(net.model, step_size=0.5).run(3).params
    names = ["own", "late.0", "pair.0", "pair.1.0", "named.forward", "named.7.weight", "listed.0", "keyed.a"]
    assert_allclose([params.pop(f"m.{name}").item() for name in names], np.arange(8.0))
    assert not params and net.own.item() == 0 and sorted(net.state_dict()) == sorted(names)


@pytest.mark.parametrize("particles", [1, 3])
def test_a_network_that_no_site_declares_is_reported_and_held_fixed(particles):
    net = weight()

    def fit(function):
        return svi_of(lambda: pull("u", pg.param("a", 0.0), function(ONE)), step_size=0.5, particles=particles).run(4)

    with pytest.warns(UserWarning, match=r"probgrad\.module"):
        assert_allclose(fit(net).params["a"], net.weight.item())
    with warnings.catch_warnings(action="error"):
        fit(net.with_parameters(net.state_dict()))
    with pytest.raises(ValueError, match=r"nothing to optimise.*probgrad\.module"):
        svi_of(lambda: pull("u", net(ONE), 0.0)).step()


def test_a_declared_network_stays_declared_through_other_runs_and_inside_a_scan():
    net = weight()

    def step(carry, x):
        pg.sample("y", dist.Normal(net(x), 1), obs=2.0)
        return carry, None

    def model():
        pg.module("net", net)
        with isolated(), pg.handlers.trace():
            pg.module("net", net)
        pg.scan(step, 0.0, np.ones((2, 1)))

    assert_allclose(svi_of(model, step_size=0.5).run(3).params["net.weight"], 2.0)


def normalised(net):
    def model(x):
        pg.module("f", net)
        pg.sample("y", dist.Normal(pg.deterministic("out", net(x)), 1), obs=np.zeros(x.shape))

    return model


@pytest.mark.parametrize("momentum", [0.3, None])
@pytest.mark.parametrize(("jit", "particles"), [(True, 1), (True, 3), (False, 1)])
def test_batch_norm_tracks_its_statistics_under_svi(momentum, jit, particles):
    net = nn.Sequential(nn.BatchNorm1d(2, momentum=momentum))
    svi, mean, variance = svi_of(normalised(net), step_size=0.0, particles=particles, jit=jit), 0.0, 1.0
    for count, batch in enumerate(np.split(X, 5), 1):
        svi.step(batch), svi.evaluate(X)
        share = momentum or 1 / count
        mean, variance = mean + share * (batch.mean(0) - mean), variance + share * (batch.var(0, ddof=1) - variance)
    assert_allclose([svi.params["f.0.running_mean"], svi.params["f.0.running_var"]], [mean, variance])
    assert_array_equal(net[0].running_mean, 0)

    expected = (X[:1] - mean) / np.sqrt(variance + 1e-5)
    assert_allclose(net.with_parameters(svi.params, "f").eval()(X[:1]), expected)
    for mode in (True, False):
        net.train(mode)
        assert_allclose(Predictive(svi.model, params=svi.params, num_samples=3)(X[:1])["out"][2], expected)
        assert_allclose(svi.evaluate(X[:1]), np.sum(expected**2) / 2 + np.log(2 * np.pi))


def test_batch_norms_statistics_resume_from_a_file_and_are_optional_in_params(tmp_path):
    model = normalised(nn.BatchNorm1d(2))
    svi = svi_of(model, step_size=0.001)
    svi.run(3, X), svi.save(tmp_path / "a")
    resumed = svi_of(model, step_size=0.001).load(tmp_path / "a")
    np.testing.assert_equal(tuple(resumed.run(3, X)), tuple(svi.run(3, X)))
    out = Predictive(model, params={"f.weight": np.ones(2), "f.bias": np.zeros(2)}, num_samples=1)(X)["out"]
    assert_allclose(out[0].std(0), 1, rtol=1e-4)


def test_a_batch_norm_that_is_used_twice_tracks_both_inputs():
    net = nn.Sequential(*[nn.BatchNorm1d(2, momentum=None)] * 2)
    trained = net.with_parameters(svi_of(normalised(net), step_size=0.0).run(3, X).params, "f")
    assert_allclose(trained[1].running_mean, X.mean(0) / 2)


def test_batch_norm_in_a_scan_refuses_statistics_that_it_could_not_track():
    net = nn.BatchNorm1d(2)

    def model(x):
        pg.module("f", net)
        pull("u", pg.scan(lambda carry, batch: (carry, net(batch)), 0.0, x.reshape(4, 10, 2))[1], 1.0)

    trained = net.with_parameters(svi_of(model, step_size=0.01).run(3, X).params, "f")
    assert np.all(trained.bias.numpy() > 0.5)
    with pytest.raises(RuntimeError, match="calibrated"):
        trained.eval()(X)


class Penalised(nn.Module):
    def __init__(self):
        self.gain, self.temperature = nn.Parameter(0.0), 1.0

    def forward(self):
        self.penalty = self.gain**2
        return self.gain / self.temperature


def test_a_declared_network_shares_its_attributes_with_the_copy_that_runs():
    net = Penalised()

    def model(temperature):
        pg.module("net", net)
        net.temperature = temperature
        pull("data", net(), 5.0)
        pg.factor("penalty", -net.penalty)

    svi = svi_of(model)
    assert_allclose(svi.run(200, 2.0).params["net.gain"], 2.0)
    assert_allclose(svi.evaluate(1.0), 3**2 + 2**2)


def test_a_step_that_only_reads_the_mode_follows_it():
    net = Penalised()

    def model():
        pg.module("net", net)
        pull("data", net.gain, 1.0 if net.training else 3.0)

    svi = svi_of(model, step_size=0.0)
    assert [svi.step() for _ in range(5)] == [1.0] * 5
    net.eval()
    assert svi.evaluate() == 9.0


def test_a_flow_on_a_declared_network_is_scored_with_the_trained_weights():
    net = nn.AutoregressiveNN(2, [4], rng=0)

    def flow(net):
        return dist.TransformedDistribution(
            dist.Normal(np.zeros(2), 1).to_event(1), InverseAutoregressiveTransform(net)
        )

    def model(built=flow(net)):  # noqa: B008
        pg.module("net", net)
        pg.sample("x", built, obs=X)

    svi = svi_of(model, step_size=1e-4)
    params, losses = svi.run(20)
    assert svi.evaluate() < 0.9 * losses[0]
    assert_allclose(svi.evaluate(), -flow(net.with_parameters(params, "net")).log_prob(X).sum().numpy())


def test_weights_that_a_fit_cannot_take_or_keep_are_reported():
    net = Penalised()

    def model():
        pull("data", pg.module("net", net)() + pg.param("shift", 0.0), 5.0)

    svi = svi_of(model)
    params = svi.run(5).params
    with warnings.catch_warnings(action="error"):
        net.load_state_dict(net.with_parameters(params, "net").state_dict())
        svi.step()
    net.load_state_dict({"gain": 7.0})
    with pytest.warns(handlers.ModelWarning, match="'net.gain' was given new weights"):
        svi.step()
    svi.model = handlers.block(model, hide=["shift"])
    with pytest.warns(handlers.ModelWarning, match="'shift' is blocked"):
        svi.step()


def test_every_program_sees_a_global_that_changed_before_a_run():
    settings = {"target": 1.0}
    svi = svi_of(lambda x: pull("data", pg.param("w", 0.0) * x, settings["target"]), step_size=0.0)
    for settings["target"] in [1.0] * 5 + [2.0, 3.0]:
        svi.run(2, np.ones(4))
        assert [svi.evaluate(np.ones(rows)) for rows in (4, 1)] == [rows * settings["target"] ** 2 for rows in (4, 1)]


def test_state_outlasts_a_second_declaration_but_not_its_deletion():
    class Counter(nn.Module):
        def forward(self):
            self.total = getattr(self, "total", 0.0) + self.inner(ONE)
            return self.total

    net = Counter()
    net.inner = nn.Identity()

    def model():
        totals = [pg.module("net", net)(), pg.module("net", net)()]
        del net.total
        net.inner = nn.Tanh()
        pg.deterministic("totals", np.stack([*totals, net()]).ravel())

    assert_allclose(handlers.trace(model).get_trace()["totals"].value, [1, 2, np.tanh(1)])


@pytest.mark.parametrize("holder", [lambda net: [net], lambda net: {0: net}, nn.Sequential])
def test_a_distribution_may_hold_a_declared_network_in_any_container(holder):
    class Pulled(dist.Distribution):
        support = dist.constraints.real

        def __init__(self, nets):
            self.nets = nets
            super().__init__()

        def log_prob(self, value):
            return -((self.nets[0](ONE).sum() - value) ** 2)

    def model():
        pg.module("net", net)
        pg.sample("y", Pulled(holder(net)), obs=3.0)

    net = weight()
    assert_allclose(svi_of(model).run(100).params["net.weight"], 3.0)
