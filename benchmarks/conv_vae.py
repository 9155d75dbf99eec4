"""Microseconds per SVI step of a small convolutional VAE on 28x28 images, in batches of 64.

OPENBLAS_NUM_THREADS=1 taskset -c 0 python benchmarks/conv_vae.py probgrad|numpyro [float32|float64]
"""

import sys
import time

import numpy as np

LIBRARY, DTYPE = sys.argv[1], (*sys.argv, "float32")[2]
LATENT, BATCH, STEPS = 16, 64, 40
SHAPES = {
    "conv1": (16, 1, 4, 4),
    "conv2": (32, 16, 4, 4),
    "encode": (2 * LATENT, 32 * 49),
    "decode": (32 * 49, LATENT),
    "up1": (32, 16, 4, 4),
    "up2": (16, 1, 4, 4),
}

if LIBRARY == "numpyro":
    import jax
    import numpyro as ppl
    import numpyro.distributions as dist
    from jax.nn import relu, softplus
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.optim import Adam

    jax.config.update("jax_enable_x64", DTYPE == "float64")

    # Channels last, which is XLA's faster layout on a CPU.
    def conv(x, w, b):
        w, layout = w.transpose(2, 3, 1, 0), ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=layout) + b

    def up(x, w, b):
        return jax.lax.conv_transpose(x, w.transpose(2, 3, 0, 1), (2, 2), "SAME") + b

    def image_shape(channels, side):
        return (-1, side, side, channels)
else:
    import probgrad as ppl
    import probgrad.distributions as dist
    from probgrad.infer import SVI, Trace_ELBO
    from probgrad.nn.functional import conv2d, conv_transpose2d, relu, softplus
    from probgrad.optim import Adam

    def conv(x, w, b):
        return conv2d(x, w, b, 2, 1)

    def up(x, w, b):
        return conv_transpose2d(x, w, b, 2, 1)

    def image_shape(channels, side):
        return (-1, channels, side, side)


rng = np.random.default_rng(0)
INITIAL = {name: rng.normal(0, 0.03, shape).astype(DTYPE) for name, shape in SHAPES.items()}


def layer(name):
    biases = np.zeros(SHAPES[name][name.startswith("up")], DTYPE)
    return ppl.param(f"{name}.weight", INITIAL[name]), ppl.param(f"{name}.bias", biases)


def linear(x, w, b):
    return x @ w.T + b


def model(images):
    decode, up1, up2 = map(layer, ["decode", "up1", "up2"])
    with ppl.plate("images", len(images), subsample_size=BATCH) as rows:
        z = ppl.sample("z", dist.Normal(np.zeros(LATENT, DTYPE), 1).to_event(1))
        logits = up(relu(up(relu(linear(z, *decode)).reshape(image_shape(32, 7)), *up1)), *up2)
        ppl.sample("pixels", dist.Bernoulli(logits=logits).to_event(3), obs=images[rows])


def guide(images):
    conv1, conv2, encode = map(layer, ["conv1", "conv2", "encode"])
    with ppl.plate("images", len(images), subsample_size=BATCH) as rows:
        code = linear(relu(conv(relu(conv(images[rows], *conv1)), *conv2)).reshape(BATCH, -1), *encode)
        ppl.sample("z", dist.Normal(code[:, :LATENT], softplus(code[:, LATENT:])).to_event(1))


images = (rng.random((1024, 784)) < 0.2).astype(DTYPE).reshape(image_shape(1, 28))
if LIBRARY == "numpyro":
    svi, images = SVI(model, guide, Adam(1e-3), Trace_ELBO()), jax.numpy.asarray(images)
    state, update = svi.init(jax.random.key(0), images), jax.jit(svi.update)

    def step():
        global state
        state, loss = update(state, images)
        return float(loss)
else:
    svi = SVI(model, guide, Adam(1e-3), Trace_ELBO(), seed=0, jit=True)

    def step():
        return svi.step(images)


def seconds():
    start = time.process_time()
    step()
    return time.process_time() - start


print(f"{LIBRARY} {DTYPE}: {np.median([seconds() for _ in range(STEPS)]) * 1e6:.0f} us, loss {step():.0f}")
