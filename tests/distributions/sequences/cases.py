"""The rows of the table for `probgrad.distributions.sequences`, and dense accounts of the hidden Markov models."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import linalg, special, stats

import probgrad.distributions as dist
from probgrad.distributions import constraints
from tests.distributions.multivariate.cases import gaussian
from tests.distributions.table import POSITIVE, SCALE, Case


def walk(scale, num_steps):
    steps = np.arange(1, num_steps + 1)
    return gaussian(np.zeros(num_steps), scale**2 * np.minimum.outer(steps, steps))


def dense_state_space(start, spread, F, drift, Q, H, offset, R):
    """The joint mean and covariance of all the states and then all the observations."""
    steps, n = drift.shape
    rows, state = [], np.eye(n, n * (steps + 1))
    for t in range(steps):
        state = F[t].T @ state + np.eye(n, n * (steps + 1), n * (t + 1))
        rows.append(state)
    states = np.vstack(rows)
    seen = linalg.block_diag(*H.mT) @ states
    weights = np.block([[states, np.zeros((len(states), len(seen)))], [seen, np.eye(len(seen))]])
    return weights @ np.concatenate([start, drift, offset], None), weights @ linalg.block_diag(
        spread, *Q, *R
    ) @ weights.T


def damped_level(decay, scale):
    one = np.ones((1, 1), decay.dtype)
    noise = dist.Normal(0.5, scale[..., None, None]).to_event(1)
    unit = dist.Normal(0, one[0]).to_event(1)
    return dist.GaussianHMM(unit, decay[..., None, None, None], noise, one, unit, duration=3)


def damped_level_reference(decay, scale):
    ones = np.ones((3, 1, 1))
    mean, covariance = dense_state_space(
        [0], [[1]], decay * ones, 0.5 * ones[:, 0], scale**2 * ones, ones, 0 * ones, ones
    )
    exact = stats.multivariate_normal(mean[3:], covariance[3:, 3:])
    column = {"mean": exact.mean[:, None], "var": np.diag(exact.cov)[:, None]}
    return SimpleNamespace(logpdf=lambda y: exact.logpdf(y[:, 0]), rvs=exact.rvs, **column)


def log_path_weights(log_initial, log_transition, log_emission):
    """Every path of states, and its log weight."""
    steps, states = log_emission.shape
    paths, t = np.array(list(itertools.product(range(states), repeat=steps + 1))), np.arange(steps)
    moves = np.broadcast_to(log_transition, (steps, states, states))[t, paths[:, :-1], paths[:, 1:]]
    return paths, log_initial[paths[:, 0]] + (moves + log_emission[t, paths[:, 1:]]).sum(1)


def switching_counts(logits, rate):
    return dist.DiscreteHMM(logits[0], logits, dist.Poisson(rate[..., None, :]), duration=2)


def switching_counts_reference(logits, rate):
    logs = special.log_softmax(logits, -1)
    return SimpleNamespace(
        logpmf=lambda y: special.logsumexp(log_path_weights(logs[0], logs, stats.poisson(rate).logpmf(y[:, None]))[1])
    )


CASES = [
    Case(dist.GaussianRandomWalk, SCALE, walk, {"num_steps": 4}),
    Case(
        damped_level,
        {"decay": 0.8, **SCALE},
        damped_level_reference,
        outside=[np.full((3, 1), np.inf)],
        domains={"scale": POSITIVE},
        lacks=("entropy",),
    ),
    Case(
        switching_counts,
        {"logits": [[1.0, 0.0], [-0.5, 0.5]], "rate": [[0.3, 2.0], [1.0, 0.1]]},
        switching_counts_reference,
        outside=[[1, -1]],
        domains={"logits": constraints.real_matrix, "rate": constraints.independent(POSITIVE, 1)},
        lacks=("mean", "variance", "entropy"),
    ),
]
