"""A program written against a release keeps working: released_api.txt only ever grows, and only at a release."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints, transforms
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoContinuous
from probgrad.optim import Adam, Optimizer
from tests.public_names import signature_text

LINE = re.compile(r"(?P<indent> *)\.?(?P<name>[\w.]+)(?P<signature>\(.*\))?(?:: (?P<base>\w+))?")


def released_entries():
    """(module, path of attributes, signature, base class) for each released name and member."""
    for line in Path(__file__).with_name("released_api.txt").read_text(encoding="utf-8").splitlines():
        indent, name, signature, base = LINE.fullmatch(line).groups()
        if not indent:
            module = name
        elif len(indent) == 4:
            owner = name
            yield module, (name,), signature, base
        else:
            yield module, (owner, name), signature, base


def parameters(signature):
    """The positional parameters in order, the keyword-only ones, their defaults, and the parsed whole."""
    parsed = ast.parse(f"def f{signature}: ...").body[0].args
    positional, keywords = (
        [each.arg for each in group] for group in (parsed.posonlyargs + parsed.args, parsed.kwonlyargs)
    )
    defaults = dict(zip(positional[::-1], parsed.defaults[::-1])) | dict(zip(keywords, parsed.kw_defaults))
    return positional, keywords, {name: ast.unparse(value) for name, value in defaults.items() if value}, parsed


def breaks(released, present):
    """The ways in which a call that suited the `released` signature could fail, or mean something else, now."""
    (positional, keywords, defaults, old), (now_positional, now_keywords, now_defaults, new) = map(
        parameters, (released, present)
    )
    added = {*now_positional, *now_keywords} - {*positional, *keywords}
    faults = {
        "the positional order changed": now_positional[: len(positional)] != positional,
        "a keyword is gone": not {*keywords} <= {*now_positional, *now_keywords},
        "a name became positional-only": len(new.posonlyargs) > len(old.posonlyargs),
        "a default changed": not defaults.items() <= now_defaults.items(),
        "a new parameter is required": not added <= now_defaults.keys(),
        "*args takes less": old.vararg and not (new.vararg and now_positional == positional),
        "**kwargs is gone": old.kwarg and not new.kwarg,
        "a new keyword takes a name from the user's model": old.vararg and old.kwarg and added,
    }
    return [fault for fault, found in faults.items() if found]


def test_every_released_name_still_takes_the_same_calls():
    broken = {}
    for module_name, path, signature, base in released_entries():
        thing = module = importlib.import_module(module_name)
        assert path[0] in module.__all__, path
        for name in path:
            thing = getattr(thing, name)
        assert base is None or base in [each.__name__ for each in inspect.getmro(thing)], path
        if signature and (faults := breaks(signature, signature_text(thing))):
            broken[".".join((module_name, *path))] = faults
    assert broken == {}


@pytest.mark.parametrize(
    ("released", "present", "is_break"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", False),
        ("(a, *, b=1)", "(a=0, b=1)", False),
        ("(a, b=1)", "(a, c=2, b=1)", True),
        ("(a, b=1)", "(a, b=2)", True),
        ("(a, b=1)", "(a, *, b=1)", True),
        ("(a, *, b=1)", "(a)", True),
        ("(a)", "(a, /)", True),
        ("(a)", "(a, b)", True),
        ("(model, *args, **kwargs)", "(model, *args, extra=None, **kwargs)", True),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(released, present, is_break):
    assert bool(breaks(released, present)) == is_break


def test_subclasses_written_against_the_documented_hooks_still_work():
    class Doubling(transforms.Transform):
        def __call__(self, x):
            return 2 * x

        def _inverse(self, y):
            return y / 2

        def log_abs_det_jacobian(self, x, y):
            return np.log(2.0) + 0 * x

    class Diagonal(AutoContinuous):
        def _posterior(self):
            scale = pg.param("scale", np.full_like(self._start, 0.1), constraints.softplus_positive)
            return dist.Normal(pg.param("loc", self._start), scale).to_event(1)

    class Descent(Optimizer):
        def _update(self, step, size, x, g):
            return (x - size * g,)

    def model():
        pg.sample("z", dist.TransformedDistribution(dist.Normal(1.5, 0.5), Doubling()))

    for optimiser in (Adam(0.02), Descent(0.02)):
        params = SVI(model, Diagonal(model), optimiser, Trace_ELBO(64), seed=0).run(1500).params
        assert_allclose([params["loc"], params["scale"]], [[3.0], [1.0]], atol=0.1)
