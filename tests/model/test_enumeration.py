"""Exact sums over marked sites, against brute force."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.handlers import mask, scale, substitute, trace
from probgrad.model.enumeration import Enumeration, EnumerationError
from probgrad.model.observations import ShapeError
from probgrad.replay.runners.mapped import Mapped

MARK = {"enumerate": "parallel"}
Y = np.array([[0.3, -1.2], [2.0, 0.4], [1.1, 0.9]])
MOVES = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.2, 0.2, 0.6]])
LOCS = np.array([-1.0, 0.5, 2.0])


def run(model, *args, **values):
    enumeration = Enumeration(model, args, {}, values)
    with trace() as sites, enumeration, substitute(data=values):
        model(*args)
    return enumeration, sites


def summed(model, *args, **values):
    enumeration, sites = run(model, *args, **values)
    return enumeration.log_density(sites)


def every_assignment(model, layout, *args):
    """Each joint value of the sites in `layout`, {name: (size, shape)}, and its log joint."""
    options = [
        [np.reshape(each, shape) for each in itertools.product(range(size), repeat=int(np.prod(shape)))]
        for size, shape in layout.values()
    ]
    assignments = [dict(zip(layout, values)) for values in itertools.product(*options)]
    return assignments, np.array([float(pg.log_density(model, args, {}, each)) for each in assignments])


def nested(shift):
    top = pg.sample("top", dist.Bernoulli(0.4), infer=MARK)
    with pg.plate("groups", 2):
        group = pg.sample("group", dist.Bernoulli(logits=top - shift), infer=MARK)
        with pg.plate("rows", 2):
            row = pg.sample("row", dist.Bernoulli(0.2 + 0.5 * group), infer=MARK)
            pg.sample("y", dist.Normal(shift * row + top, 1.0), obs=Y[:2])


def chain(shift, y=Y[:, 0]):
    states = [0]
    for t in range(len(y)):
        states.append(pg.sample(f"z{t}", dist.Categorical(pg.Tensor(MOVES)[states[-1]]), infer=MARK))
    for t, state in enumerate(states[1:]):
        pg.sample(f"y{t}", dist.Normal(pg.Tensor(LOCS)[state] + shift, 1.0), obs=y[t])


def loop(shift):
    """Three sites in a ring, one of which indexes a plain array, and data with no plate."""
    a = pg.sample("a", dist.Categorical(MOVES[1]), infer=MARK)
    b = pg.sample("b", dist.Binomial(3, logits=LOCS[a]), infer=MARK)
    c = pg.sample("c", dist.Bernoulli(logits=b - shift), infer=MARK)
    pg.sample("y", dist.Normal(LOCS[a] * c + shift, 1.0), obs=Y)
    pg.factor("tilt", 0.3 * b)


CASES = [
    (nested, {"top": (2, ()), "group": (2, (2,)), "row": (2, (2, 2))}),
    (chain, {f"z{t}": (3, ()) for t in range(3)}),
    (loop, {"a": (3, ()), "b": (4, ()), "c": (2, ())}),
]


@pytest.mark.parametrize(("model", "layout"), CASES)
def test_sum_marginals_and_draws_match_brute_force(model, layout):
    assignments, joints = every_assignment(model, layout, 0.7)
    posterior = special.softmax(joints)
    enumeration, sites = run(model, 0.7)
    assert_allclose(enumeration.log_density(sites), special.logsumexp(joints), rtol=1e-12)
    assert pg.gradcheck(lambda shift: summed(model, shift), (0.7,), order=2)
    for name, marginal in enumeration.marginals(sites).items():
        indicators = np.array([each[name][..., None] == np.arange(layout[name][0]) for each in assignments])
        assert_allclose(marginal, np.tensordot(posterior, indicators, 1), atol=1e-12)
    with using_generator(0):
        sampler = Mapped(lambda: list(enumeration.draw(sites).values()), ())
        draws, _ = sampler(count=20_000)
    position = {np.concatenate(list(each.values()), None).tobytes(): at for at, each in enumerate(assignments)}
    rows = np.concatenate([each.reshape(20_000, -1) for each in draws], 1)
    shares = np.bincount([position[row.tobytes()] for row in rows], minlength=len(posterior)) / 20_000
    assert np.all(np.abs(shares - posterior) <= 4.5 * np.sqrt(posterior / 20_000) + 1e-4 * (posterior > 0))


def test_a_long_chain_needs_two_axes():
    y = np.random.default_rng(0).normal(size=150)
    forward, expected = np.eye(3)[0], 0.0
    for each in y:
        forward = forward @ MOVES * stats.norm.pdf(each, LOCS)
        expected, forward = expected + np.log(forward.sum()), forward / forward.sum()
    enumeration, sites = run(chain, 0.0, y)
    assert max(site.value.ndim for site in sites.values()) == 2
    assert_allclose(enumeration.log_density(sites), expected, rtol=1e-12)


def mixture(y, size=None):
    with pg.plate("rows", len(y), size):
        z = pg.sample("z", dist.Categorical(MOVES[1]), infer=MARK)
        pg.sample("y", dist.Normal(pg.Tensor(LOCS)[z], 1.0), obs=pg.subsample(y, 0))


def test_scales_and_masks_apply_to_each_row_after_its_sum():
    y = Y[:, 0]
    rows = np.log(stats.norm.pdf(y[:, None], LOCS) @ MOVES[1])
    weights, keep = np.array([2.0, 0.0, 0.5]), np.array([True, False, True])
    assert_allclose(summed(mixture, y, 2, rows=np.array([2, 0])), 1.5 * (rows[2] + rows[0]))
    assert_allclose(summed(scale(mixture, scale=3.0), y), 3.0 * rows.sum())
    assert_allclose(summed(scale(mixture, scale=weights), y), weights @ rows)
    assert_allclose(summed(mask(mixture, mask=keep), y), rows[keep].sum())
    assert_allclose(summed(mask(mixture, mask=False), y), 0.0, atol=1e-15)


def test_a_scale_on_the_likelihood_alone_tempers_it():
    def model():
        z = pg.sample("z", dist.OneHotCategorical(MOVES[1]), infer=MARK)
        with scale(scale=0.5):
            pg.sample("y", dist.Normal((z * LOCS).sum(-1), 1.0), obs=0.2)

    assert_allclose(summed(model), np.log(stats.norm.pdf(0.2, LOCS) ** 0.5 @ MOVES[1]))


def test_a_column_against_a_flat_mean_is_still_refused():
    def model():
        with pg.plate("rows", 3):
            z = pg.sample("z", dist.Categorical(MOVES[1]), infer=MARK)
            pg.sample("y", dist.Normal(z, 1.0), obs=Y[:, :1])

    with pytest.raises(ShapeError, match=r"'y' observes shape \(3, 1\)"):
        run(model)


def coin(name="z"):
    return pg.sample(name, dist.Bernoulli(0.5), infer=MARK)


def in_rows(use):
    def model():
        with pg.plate("rows", 3):
            pg.sample("y", dist.Normal(use(coin()), 1.0), obs=Y[:, 0])

    return model


def crossed():
    rows, columns = pg.plate("rows", 3, dim=-2), pg.plate("columns", 2, dim=-1)
    with rows:
        a = coin("a")
    with columns:
        b = coin("b")
    with rows, columns:
        pg.sample("y", dist.Normal(a + b, 1.0), obs=Y)


def from_outside():
    with pg.plate("rows", 3):
        z = coin()
    with pg.plate("others", 3):
        pg.sample("y", dist.Normal(z, 1.0), obs=Y[:, 0])


def above_a_minibatch():
    z = coin()
    with pg.plate("rows", 3, 2):
        pg.sample("y", dist.Normal(z, 1.0), obs=pg.subsample(Y[:, 0], 0))


def into_an_event():
    pg.sample("y", dist.Normal(coin() + np.zeros(2), 1.0).to_event(1), obs=Y[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (crossed, r"'y' couples the marked sites \['a', 'b'\] across plates \['columns', 'rows'\]"),
        (from_outside, "'y' depends on the marked site 'z' from outside its plate 'rows'"),
        (above_a_minibatch, r"'y' is in the subsampled plate 'rows', but depends on the marked sites \['z'\]"),
        (into_an_event, r"site 'y' is not the same when the marked sites \['z'\]"),
        (in_rows(lambda z: z.sum()), r"site 'y' is not the same when the marked sites \['z'\]"),
        (in_rows(lambda z: z - z.mean()), r"site 'y' is not the same when the marked sites \['z'\]"),
        (in_rows(lambda z: z.cumsum(-1)), r"site 'y' is not the same when the marked sites \['z'\]"),
        (lambda: pg.factor("f", 1.0 if coin() else 0.0), r"fails once the marked sites \['z'\] are enumerated"),
        (lambda: pg.sample("n", dist.Poisson(1.0), infer=MARK), "'n' .* has no finite support"),
        (lambda: pg.sample("z", dist.Bernoulli(np.full(3, 0.5)), infer=MARK), "'z' .* an axis that no plate declares"),
        (lambda: [LOCS[coin(f"z{t}")] for t in range(40)], "'z24' is tied to 24 other marked sites"),
    ],
)
def test_what_cannot_be_summed_is_refused_by_name(model, message):
    with pytest.raises(EnumerationError, match=message):
        summed(model)


@pytest.mark.parametrize("table", [pg.Tensor(np.arange(200.0)), np.arange(200.0)])
def test_a_table_past_the_limit_is_refused_before_it_is_made(table):
    def model():
        marked = [
            pg.sample(name, dist.Categorical(logits=np.zeros(200)), infer={"enumerate": "parallel"})
            for name in "abcdefg"
        ]
        pg.sample("y", dist.Normal(sum(table[each] for each in marked), 1), obs=1.0)

    with pytest.raises(EnumerationError, match="joint values"):
        Enumeration(model, (), {}, {})


def test_a_support_that_changes_with_the_minibatch_is_refused_as_such():
    def model(trials):
        with pg.plate("rows", len(trials), 1) as rows:
            pg.sample("count", dist.Binomial(trials[rows], 0.5), infer=MARK)

    trials = pg.Tensor(np.arange(1, 4))
    enumeration = Enumeration(substitute(model, {"rows": np.array([0])}), (trials,), {}, {})
    with pytest.raises(EnumerationError, match="has 2 values to sum over in one run and 4 in another"), enumeration:
        substitute(model, {"rows": np.array([2])})(trials)
