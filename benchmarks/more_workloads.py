"""Six more SVI workloads, unlike the eight of workloads.py, to show up any kind of model that is slow.

One source for probgrad and NumPyro, chosen by PPL as there. `build(name)` returns (model, guide, args).
All arithmetic is float64, except the convolutional VAE (float32). Data is synthetic and seeded.
"""

import numpy as onp
from workloads import PPL, AutoNormal, dist, init_to_feasible, logsumexp, np, pg, scan, softplus

# Each library gets images in the layout that it convolves faster: channels last for XLA, and first for probgrad.
if PPL == "numpyro":
    from jax import lax
    from jax.nn import relu

    def halve(x, w, b):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w.transpose(2, 3, 1, 0), (2, 2), "SAME", dimension_numbers=layout) + b

    def double(x, w, b):
        return lax.conv_transpose(x, w.transpose(2, 3, 0, 1)[::-1, ::-1], (2, 2), "SAME") + b

    def as_images(x, channels, side):
        return x.reshape(-1, side, side, channels)
else:
    from probgrad.nn.functional import conv2d, conv_transpose2d, relu

    def halve(x, w, b):
        return conv2d(x, w, b, stride=2, padding=1)

    def double(x, w, b):
        return conv_transpose2d(x, w, b, stride=2, padding=1)

    def as_images(x, channels, side):
        return x.reshape(-1, channels, side, side)


SHOPS, PRODUCTS = 200, 50
PUPILS, ITEMS = 500, 30
STATES = 4
DOCUMENTS, TOPICS, WORDS, LENGTH = 200, 10, 500, 100
LATENT, BATCH = 16, 64


def crossed(shop, product, x, exposure, y):
    """Poisson regression with two crossed, unsorted groupings."""
    intercept = pg.sample("intercept", dist.Normal(0.0, 5.0))
    w = pg.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    shop_scale = pg.sample("shop_scale", dist.HalfNormal(1.0))
    product_scale = pg.sample("product_scale", dist.HalfNormal(1.0))
    with pg.plate("shops", SHOPS):
        by_shop = pg.sample("by_shop", dist.Normal(0.0, shop_scale))
    with pg.plate("products", PRODUCTS):
        by_product = pg.sample("by_product", dist.Normal(0.0, product_scale))
    with pg.plate("rows", x.shape[0]):
        rate = exposure * np.exp(intercept + by_shop[shop] + by_product[product] + x @ w)
        pg.sample("y", dist.Poisson(rate), obs=y)


def item_response(correct):
    """The two-parameter logistic model of pupils answering test items."""
    pupils, items = pg.plate("pupils", PUPILS, dim=-2), pg.plate("items", ITEMS, dim=-1)
    with pupils:
        ability = pg.sample("ability", dist.Normal(0.0, 1.0))
    with items:
        difficulty = pg.sample("difficulty", dist.Normal(0.0, 2.0))
        discrimination = pg.sample("discrimination", dist.LogNormal(0.0, 0.5))
    with pupils, items:
        pg.sample("correct", dist.Bernoulli(logits=discrimination * (ability - difficulty)), obs=correct)


def hmm(y):
    """A hidden Markov model with normal emissions, whose states are summed out by the forward algorithm."""
    with pg.plate("states", STATES):
        transition = pg.sample("transition", dist.Dirichlet(np.ones(STATES)))
        loc = pg.sample("loc", dist.Normal(np.linspace(-3.0, 3.0, STATES), 1.0))
        scale = pg.sample("scale", dist.LogNormal(0.0, 0.5))

    def step(forward, observed):
        predicted = logsumexp(forward[:, None] + np.log(transition), axis=0)
        return predicted + dist.Normal(loc, scale).log_prob(observed), None

    forward, _ = scan(step, np.full(STATES, -np.log(STATES)), y)
    pg.factor("y", logsumexp(forward))


def gp(x, y):
    """Gaussian process regression with a squared-exponential kernel."""
    variance = pg.sample("variance", dist.LogNormal(0.0, 1.0))
    length = pg.sample("length", dist.LogNormal(0.0, 1.0))
    noise = pg.sample("noise", dist.LogNormal(0.0, 1.0))
    covariance = variance * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + (noise + 1e-6) * np.eye(len(x))
    pg.sample("y", dist.MultivariateNormal(np.zeros(len(x)), covariance_matrix=covariance), obs=y)


def topics():
    """Latent Dirichlet allocation, with Dirichlet draws in a guide written by hand."""
    start, positive = onp.random.default_rng(1).uniform(0.5, 1.5, (TOPICS, WORDS)), dist.constraints.positive

    def model(counts):
        with pg.plate("topics", TOPICS):
            words = pg.sample("words", dist.Dirichlet(np.full(WORDS, 0.1)))
        with pg.plate("documents", DOCUMENTS):
            shares = pg.sample("shares", dist.Dirichlet(np.full(TOPICS, 0.3)))
            pg.sample("counts", dist.Multinomial(LENGTH, shares @ words), obs=counts)

    def guide(counts):
        by_topic = pg.param("by_topic", start, constraint=positive)
        by_document = pg.param("by_document", np.ones((DOCUMENTS, TOPICS)), constraint=positive)
        with pg.plate("topics", TOPICS):
            pg.sample("words", dist.Dirichlet(by_topic))
        with pg.plate("documents", DOCUMENTS):
            pg.sample("shares", dist.Dirichlet(by_document))

    return model, guide


def _layer(name, apply, shape, outputs):
    w = onp.random.default_rng(shape).normal(0, 0.03, shape).astype("float32")
    b = onp.zeros(outputs, "float32")
    return lambda x: apply(x, pg.param(name + ".w", w), pg.param(name + ".b", b))


def conv_vae():
    """A VAE for 28 x 28 images, with two strided convolutions each way."""

    def dense(x, w, b):
        return x @ w + b

    down1, down2 = _layer("down1", halve, (16, 1, 4, 4), 16), _layer("down2", halve, (32, 16, 4, 4), 32)
    encode = _layer("encode", dense, (32 * 49, 2 * LATENT), 2 * LATENT)
    decode = _layer("decode", dense, (LATENT, 32 * 49), 32 * 49)
    up1, up2 = _layer("up1", double, (32, 16, 4, 4), 16), _layer("up2", double, (16, 1, 4, 4), 1)
    zero, one = onp.zeros(LATENT, "float32"), onp.ones(LATENT, "float32")

    def model(pixels):
        with pg.plate("images", len(pixels), subsample_size=BATCH):
            z = pg.sample("z", dist.Normal(zero, one).to_event(1)).astype("float32")  # NumPyro draws in float64
            logits = up2(relu(up1(as_images(relu(decode(z)), 32, 7)))).reshape(BATCH, -1)
            pg.sample("pixels", dist.Bernoulli(logits=logits).to_event(1), obs=pg.subsample(pixels, event_dim=1))

    def guide(pixels):
        with pg.plate("images", len(pixels), subsample_size=BATCH):
            images = as_images(pg.subsample(pixels, event_dim=1), 1, 28)
            code = encode(relu(down2(relu(down1(images)))).reshape(BATCH, -1))
            pg.sample("z", dist.Normal(code[:, :LATENT], softplus(code[:, LATENT:])).to_event(1))

    return model, guide


def data(name):
    """The arguments of one workload, as NumPy arrays."""
    rng = onp.random.default_rng(0)
    if name == "crossed":
        n = 10_000
        shop, product = rng.integers(SHOPS, size=n), rng.integers(PRODUCTS, size=n)
        x, exposure = rng.normal(size=(n, 3)), rng.uniform(0.5, 2.0, n)
        effect = rng.normal(0, 0.5, SHOPS)[shop] + rng.normal(0, 0.3, PRODUCTS)[product] + x @ [0.3, -0.2, 0.1]
        return shop, product, x, exposure, rng.poisson(exposure * onp.exp(1.0 + effect))
    if name == "item_response":
        logits = rng.lognormal(0, 0.3, ITEMS) * (rng.normal(size=(PUPILS, 1)) - rng.normal(size=ITEMS))
        return ((rng.logistic(size=logits.shape) < logits).astype(int),)
    if name == "hmm":
        states = onp.cumsum((rng.random(500) < 0.1) * rng.integers(1, STATES, 500)) % STATES
        return (rng.normal(onp.linspace(-3.0, 3.0, STATES)[states], 0.7),)
    if name == "gp":
        x = rng.uniform(0, 10, 150)
        return x, onp.sin(x) + rng.normal(0, 0.5, 150)
    if name == "topics":
        chances = rng.dirichlet(onp.full(TOPICS, 0.3), DOCUMENTS) @ rng.dirichlet(onp.full(WORDS, 0.1), TOPICS)
        return (rng.multinomial(LENGTH, chances),)
    if name == "conv_vae":
        return ((rng.random((1024, 784)) < 0.2).astype("float32"),)
    raise KeyError(name)


NAMES = ["crossed", "item_response", "hmm", "gp", "topics", "conv_vae"]


def build(name):
    args = tuple(np.asarray(a) for a in data(name))
    if name in ("topics", "conv_vae"):
        return (*globals()[name](), args)
    model = globals()[name]
    return model, AutoNormal(model, init_loc_fn=init_to_feasible), args
