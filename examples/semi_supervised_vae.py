"""A semi-supervised autoencoder (Kingma et al. 2014) on the 8x8 digits of scikit-learn, with three labels a digit.

An image comes from a digit and a style. Where the digit is not given, the guide's classifier is averaged over all ten
exactly, so the unlabelled images train it too. It saves a picture of each digit in several styles.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import probgrad as pg
import probgrad.distributions as dist
import probgrad.nn.functional as F
from probgrad import nn
from probgrad.handlers import scale, scope
from probgrad.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from probgrad.optim import Adam

STYLE, HIDDEN, BATCH, INK = 3, 32, 24, 16  # a pixel counts the inked cells in a 4x4 block of the original scan
LABELS = 3  # for each digit
LABELLED_WEIGHT, CLASSIFIER_WEIGHT = 40.0, 2000.0  # so that the few labels are not drowned by the other images

rng = np.random.default_rng(0)


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, HIDDEN, rng=rng), nn.ReLU(), nn.Linear(HIDDEN, outputs, rng=rng))


classifier, encoder, decoder = network(64, 10), network(64 + 10, 2 * STYLE), network(STYLE + 10, 64)


def joined(features, digit):
    """Side by side. An enumerated digit has an extra axis on the left, over which the features are repeated."""
    batch = np.broadcast_shapes(features.shape[:-1], digit.shape[:-1])
    return np.concatenate([np.broadcast_to(each, (*batch, each.shape[-1])) for each in (features, digit)], -1)


def generate(images, digit=None):
    digit = pg.sample("digit", dist.OneHotCategorical(logits=np.zeros(10)), obs=digit)
    style = pg.sample("style", dist.Normal(np.zeros(STYLE), 1).to_event(1))
    pg.sample("pixels", dist.Binomial(INK, logits=decoder(joined(style, digit))).to_event(1), obs=images)


def recognise(images, digit=None):
    if digit is None:
        guess = dist.OneHotCategorical(logits=classifier(images / INK))
        digit = pg.sample("digit", guess, infer={"enumerate": "parallel"})
    code = encoder(joined(images / INK, digit))
    pg.sample("style", dist.Normal(code[..., :STYLE], F.softplus(code[..., STYLE:])).to_event(1))


def over_both(function, labelled, digits, unlabelled):
    with scope(prefix="labelled"), scale(scale=LABELLED_WEIGHT), pg.plate("rows", len(labelled)):
        function(labelled, digits)
    with pg.plate("rows", len(unlabelled), subsample_size=BATCH) as rows:
        function(unlabelled[rows])


def fit_labels(labelled, digits, *_):
    logits = pg.module("classifier", classifier)(labelled / INK)
    pg.factor("labels", -CLASSIFIER_WEIGHT * F.cross_entropy(logits, digits, reduction="sum"))


def model(*data):
    pg.module("decoder", decoder)
    over_both(generate, *data)
    fit_labels(*data)


def guide(*data):
    pg.module("classifier", classifier)
    pg.module("encoder", encoder)
    over_both(recognise, *data)


def main():
    images, digits = load_digits(return_X_y=True)
    order = rng.permutation(len(images))
    test, train = order[:400], order[400:]
    known = np.concatenate([train[digits[train] == digit][:LABELS] for digit in range(10)])
    data = images[known], np.eye(10)[digits[known]], images[np.setdiff1d(train, known)]

    def accuracy(params):
        guesses = classifier.with_parameters(params, "classifier")(images[test] / INK).argmax(-1)
        return np.mean(guesses.numpy() == digits[test])

    alone = SVI(fit_labels, lambda *data: None, Adam(0.005), Trace_ELBO()).run(300, *data).params
    params = SVI(model, guide, Adam(0.005), TraceEnum_ELBO(), seed=0).run(2000, *data).params
    print(f"Accuracy on held-out images from {len(known)} labels alone: {accuracy(alone):.1%}")
    print(f"With {len(data[2])} unlabelled images as well: {accuracy(params):.1%}")

    codes = joined(rng.normal(size=(5, 1, STYLE)), np.eye(10))
    tiles = F.sigmoid(decoder.with_parameters(params, "decoder")(codes)).numpy().reshape(5, 10, 8, 8)
    figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    ax.imshow(np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1)]).swapaxes(1, 2).reshape(50, 100), cmap="gray_r")
    ax.set(title="Each row is one style", xticks=[], yticks=[])
    figure.savefig("semi_supervised_vae.png", dpi=110)
    print("Saved semi_supervised_vae.png")


if __name__ == "__main__":
    main()
