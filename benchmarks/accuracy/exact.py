"""Exact means and standard deviations of small posteriors, in closed form or by dense quadrature."""

import numpy as np
from scipy import special

import probgrad.distributions as dist
from probgrad.distributions import Normal

SUMMED_OUT = {"enumerate": "parallel"}


class Targets(dict):
    """Name -> `build(rng)`, which returns a model and, by site, a law with `mean()` and `std()`."""

    def add(self, build):
        self[build.__name__] = build


class Blend:
    """A mixture of normals, or of points if `sds` is 0. The leading axes of `means` are those of `log_weights`."""

    def __init__(self, log_weights, means, sds=0.0):
        log_weights = np.asarray(log_weights)
        kept = log_weights > log_weights.max() - 40
        shape = kept.shape + np.shape(means)[kept.ndim :]
        self.weights = special.softmax(log_weights[kept])
        self.means, self.sds = (np.broadcast_to(each, shape)[kept] for each in (means, sds))

    def mean(self):
        return self.weights @ self.means

    def std(self):
        return np.sqrt(self.weights @ ((self.means - self.mean()) ** 2 + self.sds**2))


def grid(low, high, count=20_000):
    """The midpoints of equal cells."""
    return low + (high - low) * (np.arange(count) + 0.5) / count


def plane(first, second, count=600):
    """Two grids that broadcast against each other."""
    return grid(*first, count)[:, None], grid(*second, count)[None, :]


def normal(x, mean, sd):
    """The normal log density, less its constant."""
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd)


def linear(design, y, prior_sd, noise_sd):
    """The log evidence, and the posterior means and sds, of a regression with normal priors about 0. It broadcasts."""
    scaled = design * np.asarray(prior_sd)[..., None, :] / np.asarray(noise_sd)[..., None, None]
    response = y / np.asarray(noise_sd)[..., None]
    covariance = np.linalg.inv(scaled.swapaxes(-1, -2) @ scaled + np.eye(scaled.shape[-1]))
    pull = np.einsum("...ni,...n->...i", scaled, response)
    mean = np.einsum("...ij,...j->...i", covariance, pull)
    fit = (pull * mean).sum(-1) - (response**2).sum(-1) + np.linalg.slogdet(covariance)[1]
    sd = np.sqrt(np.einsum("...ii->...i", covariance))
    return 0.5 * fit - y.shape[-1] * np.log(noise_sd), mean * prior_sd, sd * prior_sd


def normal_mixture(weights, means, sds):
    return dist.MixtureSameFamily(dist.Categorical(np.array(weights)), Normal(means, sds))
