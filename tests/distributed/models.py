"""Models whose rows can be split, and models whose rows cannot, with data for both."""

import numpy as np
import scipy.special

import probgrad as pg
import probgrad.distributions as dist
from probgrad.nn import functional
from probgrad.special import softmax

SIZE = 500


def data(size=SIZE):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(size, 3)), rng.integers(0, 4, size)
    return x, g, x @ [1.0, -2.0, 0.5] + rng.normal(size=size)


def vector(name, *shape):
    return pg.sample(name, dist.Normal(0.0, 1.0).expand(shape).to_event())


def with_mean(mean):
    """A regression whose mean is `mean(x, g, w)`."""

    def model(x, g, y=None):
        w, sigma = vector("w", 3), pg.sample("sigma", dist.HalfNormal(1.0))
        mu = pg.deterministic("mu", mean(x, g, w))
        with pg.plate("rows", len(x)):
            pg.sample("y", dist.Normal(mu, sigma), obs=y)

    return model


def with_site(site):
    """A model whose one observed site is the pair `site(x, g, y, w)`, of a distribution and a value."""

    def model(x, g, y):
        w = vector("w", 3, 4)
        with pg.plate("rows", len(x)):
            fn, value = site(x, g, y, w)
            pg.sample("y", fn, obs=value)

    return model


def along_columns(x, g, w):
    return pg.scan(lambda h, column: (np.tanh(w[0] * h + column), h), np.zeros(len(x)), x.T)[1].sum(0)


def by_plate_indices(x, g, y):
    w = vector("w", 3)
    with pg.plate("rows", len(x), subsample_size=20) as rows:
        pg.sample("y", dist.Normal(x[rows] @ w, 1.0), obs=pg.subsample(y, 0))


def with_total_size(x, g, y):
    w = vector("w", 3)
    pg.factor("penalty", -np.sum(w**4))
    with pg.plate("rows", SIZE):
        pg.factor("terms", -abs(y - x @ w))


def nested_plates(x, g, y):
    with pg.plate("columns", 3, dim=-1):
        loc = pg.sample("loc", dist.Normal(0.0, 1.0))
        with pg.plate("rows", len(x), dim=-2):
            pg.sample("x", dist.StudentT(4.0, loc, 1.0), obs=x)


def enumerated(x, g, y):
    weights, loc = pg.sample("weights", dist.Dirichlet(np.ones(3))), vector("loc", 3)
    with pg.plate("rows", len(x)):
        z = pg.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pg.sample("y", dist.Normal(loc[z], 2.0), obs=y)


SEPARABLE = {
    "product": with_mean(lambda x, g, w: x @ w),
    "gather": with_mean(lambda x, g, w: vector("level", 4)[g] + x[:, 0] * w[1]),
    "slopes by group": with_mean(lambda x, g, w: (vector("slopes", 4, 3)[g] * x).sum(-1)),
    "table by two indices": with_mean(lambda x, g, w: vector("table", 4, 2)[g, (x[:, 0] > 0).astype(int)]),
    "intercept column": with_mean(lambda x, g, w: np.column_stack([np.ones(len(x)), x[:, 1:]]) @ w),
    "transposed": with_mean(lambda x, g, w: w @ x.T),
    "einsum": with_mean(lambda x, g, w: np.einsum("ni,nj,ij->n", x, x, vector("a", 3, 3))),
    "within rows": with_mean(lambda x, g, w: np.sort(np.cumsum(x - x.mean(1, keepdims=True), 1), 1)[:, ::-1] @ w),
    "own entry": with_mean(lambda x, g, w: (x * w)[np.arange(len(x)), g % 3]),
    "network": with_mean(lambda x, g, w: softmax(functional.relu(x @ vector("a", 3, 5)), -1) @ vector("b", 5)),
    "no op of ours": with_mean(lambda x, g, w: scipy.special.j0(x) @ w + np.isin(g, [1, 3])),
    "interpolated": with_mean(lambda x, g, w: np.interp(x[:, 0], np.array([-1.0, 0.0, 1.0]), w)),
    "scan along columns": with_mean(along_columns),
    "constant mean": with_mean(lambda x, g, w: w[0]),
    "categorical": with_site(lambda x, g, y, w: (dist.Categorical(logits=x @ w), g)),
    "ordered": with_site(lambda x, g, y, w: (dist.OrderedLogistic(x @ w[:, 0], np.exp(w[:, 1]).cumsum()), g)),
    "counts": with_site(lambda x, g, y, w: (dist.NegativeBinomial2(np.exp(x @ w[:, 0]), 3.0), g)),
    "masked": with_site(lambda x, g, y, w: (dist.Normal(x @ w[:, 0], 1.0).mask(g > 0), y)),
    "multivariate": with_site(lambda x, g, y, w: (dist.MultivariateNormal(w[:, 0], w @ w.T + np.eye(3)), x)),
    "truncated": with_site(lambda x, g, y, w: (dist.TruncatedNormal(x @ w[:, 0], 1.0, low=0.0), abs(y))),
    "mixture": with_site(
        lambda x, g, y, w: (dist.MixtureSameFamily(dist.Categorical(logits=w[0]), dist.Normal(x @ w, 1.0)), y)
    ),
    "plate indices": by_plate_indices,
    "total size": with_total_size,
    "nested plates": nested_plates,
    "enumerated": enumerated,
}


def observed_outside(x, g, y):
    w = vector("w", 3)
    with pg.plate("rows", len(x)):
        pg.sample("g", dist.Poisson(1.0), obs=g)
    pg.sample("y", dist.Normal(x @ w, 1.0), obs=y)


def prior_from_count(x, g, y):
    loc = pg.sample("loc", dist.Normal(0.0, len(x) ** 0.5))
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Normal(loc, 1.0), obs=y)


def counted_factor(x, g, y):
    with pg.plate("rows", len(x)):
        pg.factor("constant", float(len(x)))


def trend_from_indices(x, g, y):
    slope = pg.sample("slope", dist.Normal(0.0, 1.0))
    with pg.plate("rows", len(x)) as rows:
        pg.sample("y", dist.Normal(slope * rows, 1.0), obs=y)


def filter_rows(x, g, w):
    return pg.scan(lambda h, value: (np.tanh(w[0] * h + value),) * 2, 0.0, x[:, 0])[1]


class Doubled(pg.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g


# With what the refusal must say.
INSEPARABLE = {
    "centred": (with_mean(lambda x, g, w: (x - x.mean(0)) @ w), r"`mean` \(.*models.py, line \d+: .*x.mean\(0\)"),
    "scaled": (with_mean(lambda x, g, w: x @ w / x.std()), "`std`"),
    "running sum": (with_mean(lambda x, g, w: np.cumsum(x @ w)), "`cumsum`"),
    "first row": (with_mean(lambda x, g, w: (x - x[0]) @ w), "`indexing`"),
    "first hundred": (with_mean(lambda x, g, w: x @ w + x[:100].sum()), "`indexing`|`sum`"),
    "reversed": (with_mean(lambda x, g, w: x[::-1] @ w), "`indexing`"),
    "rows by index": (with_mean(lambda x, g, w: (x @ w)[g]), "`indexing`"),
    "rolled": (with_mean(lambda x, g, w: np.roll(x @ w, 1)), "`roll`"),
    "differenced": (with_mean(lambda x, g, w: np.diff(x @ w, prepend=0.0)), "`diff`"),
    "sorted": (with_mean(lambda x, g, w: np.sort(x @ w)), "`sort`"),
    "scan over rows": (with_mean(filter_rows), "`scan`"),
    "softmax over rows": (with_mean(lambda x, g, w: softmax(x @ w)), "`softmax`"),
    "reshaped": (with_mean(lambda x, g, w: w @ x.reshape(3, -1)), "`matmul`|`reshape"),
    "gram": (with_mean(lambda x, g, w: x @ (x.T @ x) @ w), "`matmul`"),
    "kernel": (with_mean(lambda x, g, w: (x @ x.T) @ (x @ w)), "`matmul`"),
    "unique": (with_mean(lambda x, g, w: vector("level", len(np.unique(g)))[g]), "`numpy.unique`"),
    "largest": (with_mean(lambda x, g, w: vector("level", int(g.max()) + 1)[g]), "`max`"),
    "group sizes": (with_mean(lambda x, g, w: w[0] / np.bincount(g, minlength=4)[g]), "bincount`"),
    "length": (with_mean(lambda x, g, w: x @ w / len(x)), r"`divide`.*len\(x\)"),
    "length of a broadcast": (with_mean(lambda x, g, w: np.broadcast_to(w[0], g.shape).sum()), "`sum`"),
    "position": (with_mean(lambda x, g, w: w[0] * np.linspace(0, 1, len(x))), "where a row stands"),
    "next row": (with_mean(lambda x, g, w: (x @ w)[(np.arange(len(x)) + g) % len(x)]), "where a row stands"),
    "escape": (with_mean(lambda x, g, w: (np.asarray(x) - np.asarray(x).mean(0)) @ w), "hands rows to Python"),
    "filtered": (with_mean(lambda x, g, w: (x[g > 0] @ w).sum()), "a boolean index"),
    "function": (with_mean(lambda x, g, w: Doubled.apply(x @ w)), "not known to treat each row by itself"),
    "branch on a draw": (with_mean(lambda x, g, w: x @ w if w[0] > 0 else x[:, 0]), "branching"),
    "latent for each row": (with_mean(lambda x, g, w: vector("noise", len(x))), "site 'noise' is outside"),
    "observed outside": (observed_outside, "site 'y' is outside"),
    "prior from the count": (prior_from_count, r"site 'loc'.*len\(x\)"),
    "factor from the count": (counted_factor, r"site 'constant'.*len\(x\)"),
    "trend": (trend_from_indices, "where a row stands"),
}
