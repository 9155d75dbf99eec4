"""A variational autoencoder on the 8x8 digits of scikit-learn. It saves data, reconstructions and new digits."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import probgrad as pg
import probgrad.distributions as dist
import probgrad.nn.functional as F
from probgrad import nn
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam

LATENT, HIDDEN, BATCH, INK = 6, 128, 64, 16  # a pixel counts the inked cells in a 4x4 block of the original scan

rng = np.random.default_rng(0)
encoder = nn.Sequential(nn.Linear(64, HIDDEN, rng=rng), nn.SiLU(), nn.Linear(HIDDEN, 2 * LATENT, rng=rng))
decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN, rng=rng), nn.SiLU(), nn.Linear(HIDDEN, 64, rng=rng))


def model(images):
    decode = pg.module("decoder", decoder)
    with pg.plate("images", len(images), subsample_size=BATCH) as rows:
        z = pg.sample("z", dist.Normal(np.zeros(LATENT), 1).to_event(1))
        pg.sample("pixels", dist.Binomial(INK, logits=decode(z)).to_event(1), obs=images[rows])


def guide(images):
    encode = pg.module("encoder", encoder)
    with pg.plate("images", len(images), subsample_size=BATCH) as rows:
        code = encode(images[rows] / INK)
        pg.sample("z", dist.Normal(code[:, :LATENT], F.softplus(code[:, LATENT:])).to_event(1))


def main():
    images = load_digits().data
    svi = SVI(model, guide, Adam(0.003), Trace_ELBO(), seed=0)
    losses = svi.run(4000, images).losses
    print(f"ELBO: {-losses[-200:].mean() / len(images):.1f} nats per image")

    encode, decode = encoder.with_parameters(svi.params, "encoder"), decoder.with_parameters(svi.params, "decoder")
    panels = {
        "Data": images[:40] / INK,
        "Reconstructions": F.sigmoid(decode(encode(images[:40] / INK)[:, :LATENT])),
        "Samples from the prior": F.sigmoid(decode(rng.normal(size=(40, LATENT)))),
    }
    figure, axes = plt.subplots(3, figsize=(6, 8), layout="constrained")
    for ax, (title, digits) in zip(axes, panels.items()):
        tiles = np.pad(np.reshape(digits, (4, 10, 8, 8)), [(0, 0), (0, 0), (1, 1), (1, 1)])
        ax.imshow(tiles.swapaxes(1, 2).reshape(40, 100), cmap="gray_r", vmin=0, vmax=1)
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig("vae_digits.png", dpi=110)
    print("Saved vae_digits.png")


if __name__ == "__main__":
    main()
