"""Awkward data and options for `SVI` and `fit`, and files that are well-formed archives with nonsense inside."""

import copy
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Predictive, RenyiELBO, Trace_ELBO, TraceMeanField_ELBO, autoguide
from probgrad.infer.archive import FileFormatError, read_archive, write_archive
from probgrad.optim import Adam
from tests.stress.arrays import Refused, any_array, any_shape, assert_same, attempt, pick

LIKELIHOODS = [
    lambda mean, scale: dist.Normal(mean, scale),
    lambda mean, scale: dist.StudentT(3.0, mean, scale),
    lambda mean, scale: dist.Bernoulli(logits=mean),
    lambda mean, scale: dist.Poisson(np.exp(mean)),
    lambda mean, scale: dist.Gamma(scale, np.exp(mean)),
]
GUIDES = ["AutoNormal", "AutoDelta", "AutoMultivariateNormal", "AutoLowRankMultivariateNormal"]
NONSENSE = [None, -1, 0, 2**62, 10**400, 1.5, float("nan"), True, "", "x", [], [[]], [2**40, 2**40], {}, {"x": 1}]


def regression(x, group, y=None, likelihood=0, groups=3, batch=None):
    scale = pg.sample("scale", dist.HalfNormal(1.0))
    weights = pg.sample("weights", dist.Normal(np.zeros(x.shape[1:]), 1).to_event())
    with pg.plate("groups", groups):
        effect = pg.sample("effect", dist.Normal(0, 1))
    with pg.plate("rows", len(x), subsample_size=batch) as rows:
        mean = pg.deterministic("mean", x[rows] @ weights + effect[group[rows]])
        pg.sample("y", LIKELIHOODS[likelihood](mean, scale), obs=None if y is None else y[rows])


def _or_refused(function, *args, **kwargs):
    try:
        return attempt(function, *args, **kwargs)
    except (pg.FitError, FloatingPointError) as error:
        return Refused(error)


def models_case(rng, note):
    """Returns whether the model was fitted, as opposed to refused."""

    def usually(value, *others):
        return value if rng.random() < 0.85 else pick(rng, others)

    rows, columns = pick(rng, [0, 1, 2, 9, 33, 33]), pick(rng, [0, 1, 2, 2, 5])
    x = any_array(rng, usually((rows, columns), any_shape(rng, 2)), extreme=0.15)
    group = usually(rng.integers(3, size=rows).astype(pick(rng, ["i8", "u1", ">i4", "u8"])), any_array(rng, (rows,)))
    y = usually(rng.integers(2, size=rows).astype(pick(rng, ["?", "f2", "i8", ">f8"])), any_array(rng, (rows,)))
    options = {"likelihood": int(rng.integers(5)), "groups": usually(3, 0, 1, -1), "batch": usually(None, 0, 1, 4, 99)}
    by_fit = rng.random() < 0.25
    note("fit" if by_fit else "SVI", x, group, y, options)
    if by_fit:
        limits = {"max_steps": usually(20, 0, 1, -1, 2.5), "num_draws": usually(50, 0, 1, 2, 5)}
        fit = _or_refused(pg.fit, regression, x, group, y, seed=0, **limits, **options)
        if not isinstance(fit, Refused):
            _use(fit, x, group, y)
        return not isinstance(fit, Refused)
    family, loss = pick(rng, GUIDES), pick(rng, [Trace_ELBO(), Trace_ELBO(3), TraceMeanField_ELBO(), RenyiELBO(0.5, 2)])
    outcomes = []
    for jit in (False, "auto"):
        guide = getattr(autoguide, family)(regression)
        svi = SVI(regression, guide, Adam(0.01, eps=1e-2), loss, seed=0, jit=jit)
        outcomes.append(_or_refused(svi.run, 4, x, group, y, **options))
    eager, replayed = outcomes
    assert isinstance(eager, Refused) == isinstance(replayed, Refused)
    if not isinstance(eager, Refused):
        assert_same(replayed.losses, eager.losses, 1e-4)
        predictive = Predictive(regression, guide=guide, params=replayed.params, num_samples=4)
        attempt(predictive, x, group, **options)
    return not isinstance(eager, Refused)


def _use(fit, x, group, y):
    for use in (repr, lambda fit: str(fit.summary()), lambda fit: fit.sample(3), lambda fit: fit.sample()):
        attempt(use, fit)
    attempt(fit.predict, x, group, num_draws=2)
    attempt(fit.log_likelihood, x, group, y, num_draws=2)


DATA = np.linspace(-1, 1, 8).reshape(4, 2), np.array([0, 1, 2, 0]), np.array([0.5, 1.0, -0.5, 0.0])


def _new_svi():
    return SVI(regression, autoguide.AutoNormal(regression), Adam(0.01), Trace_ELBO(), seed=0, jit=False)


@cache
def _sound_archive(kind):
    if kind == "SVI":
        (saved := _new_svi()).run(2, *DATA)
    else:
        saved = attempt(pg.fit, regression, *DATA, seed=0, num_draws=40, last_stage="gaussian")
    with tempfile.TemporaryDirectory() as folder:
        saved.save(path := Path(folder, "sound"))
        return read_archive(path, kind, sys.maxsize)


def _spoil(rng, nest):
    """Replace or remove one entry, at any depth."""
    key = pick(rng, list(nest) if isinstance(nest, dict) else range(len(nest)))
    if isinstance(nest[key], (dict, list)) and nest[key] and rng.random() < 0.8:
        return key, *_spoil(rng, nest[key])
    if rng.random() < 0.15:
        del nest[key]
        return key, "removed"
    is_array = isinstance(nest[key], np.ndarray)
    nest[key] = any_array(rng, pick(rng, [nest[key].shape, any_shape(rng)])) if is_array else pick(rng, NONSENSE)
    return key, nest[key]


def files_case(rng, note):
    """A file is refused as such, or else all that it holds can be used."""
    kind = pick(rng, ["SVI", "Fit"])
    _, version, meta, arrays = copy.deepcopy(_sound_archive(kind))
    note(f"{kind} {str(_spoil(rng, pick(rng, [meta, meta, arrays])))[:70]}".replace("\n", ""))
    with tempfile.TemporaryDirectory() as folder:
        write_archive(path := Path(folder, "spoilt"), kind, version, meta, arrays)
        try:
            if kind == "SVI":
                outcome = _or_refused(_new_svi().load(path).run, 2, *DATA)
                assert not isinstance(outcome, Refused) or isinstance(outcome.error, (FileFormatError, ArithmeticError))
            else:
                fit = pg.load(path, regression)
                repr(fit), str(fit.summary()), fit.sample(), fit.save(path)
                fit.predict(*DATA[:2], num_draws=2), fit.log_likelihood(*DATA, num_draws=2)
        except FileFormatError:
            pass
