"""Saving and resuming an SVI, and the container that Fit uses too."""

import copy
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, FileFormatError, Trace_ELBO
from probgrad.infer.archive import read_archive, write_archive
from probgrad.infer.autoguide import AutoMultivariateNormal, AutoNormal
from probgrad.optim import SGD, Adagrad, Adam, cosine_decay, warmup

Y = np.linspace(0, 3, 40)
VERSION_1 = Path(__file__).parent / "data" / "svi_version_1.npz"  # svi_of() after 20 steps


def model(y, width=()):
    mu, sigma = pg.sample("mu", dist.Normal(0, 1).expand(width)), pg.sample("sigma", dist.HalfNormal(1))
    with pg.plate("rows", len(y), subsample_size=20):
        pg.sample("y", dist.Normal(mu.sum(), sigma), obs=pg.subsample(y, 0))


def svi_of(guide=AutoNormal, optim=None, seed=0, **options):
    return SVI(model, guide(model), optim or Adam(0.05), Trace_ELBO(), seed=seed, **options)


@pytest.fixture
def path(tmp_path):
    svi = svi_of()
    svi.run(5, Y)
    svi.save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


@pytest.mark.parametrize(
    ("guide", "optim", "bits", "jit"),
    [
        (AutoNormal, Adam(cosine_decay(0.05, 60)), np.random.PCG64, True),
        (AutoMultivariateNormal, Adagrad(0.05, max_norm=5), np.random.MT19937, True),
        (AutoNormal, SGD(1e-4), np.random.Philox, False),
    ],
)
def test_a_new_svi_resumes_bit_for_bit(tmp_path, guide, optim, bits, jit):
    straight, first = (svi_of(guide, optim, np.random.Generator(bits(0)), jit=jit) for _ in range(2))
    expected, saved = straight.run(60, Y), first.run(25, Y).params
    first.save(tmp_path / "a")
    resumed = svi_of(guide, optim, seed=9, jit=jit).load(tmp_path / "a")
    np.testing.assert_equal((resumed.params, resumed.num_steps), (saved, 25))
    resumed.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for _ in range(2):  # the second time, it is an SVI that has run
        np.testing.assert_equal(tuple(resumed.run(35, Y)), (expected.params, expected.losses[25:]))
        resumed.load(tmp_path / "a")


def test_parameters_that_appeared_late_resume_too(tmp_path):
    def growing(late):
        pg.factor("a", -((pg.param("early", 1.0) - 3) ** 2))
        if late:
            pg.factor("b", -((pg.param("late", 1.0, constraints.interval(0.0, 5.0)) - 3) ** 2))

    svi, resumed = (SVI(growing, lambda late: None, Adam(0.1), Trace_ELBO()) for _ in range(2))
    svi.run(3, False), svi.run(3, True), svi.save(tmp_path / "a"), resumed.load(tmp_path / "a")
    for late in (False, True):
        assert_array_equal(resumed.run(4, late).losses, svi.run(4, late).losses)
    assert resumed.params == svi.params


def test_a_score_function_baseline_resumes_too(tmp_path):
    def coin():
        pg.sample("y", dist.Normal(pg.sample("z", dist.Bernoulli(probs=0.5)), 1), obs=2.0)

    def guide():
        pg.sample("z", dist.Bernoulli(logits=pg.param("logit", 0.0)))

    svi, resumed = (SVI(coin, guide, Adam(0.1), Trace_ELBO(), seed=seed) for seed in range(2))
    svi.run(9), svi.save(tmp_path / "a"), resumed.load(tmp_path / "a")
    assert resumed.params == svi.params
    assert_array_equal(resumed.run(9).losses, svi.run(9).losses)


def test_a_version_1_file_still_loads():
    svi = svi_of().load(VERSION_1)
    with np.load(VERSION_1, allow_pickle=False) as file:
        assert_allclose(svi.run(0, Y).params["sigma_auto_scale"], file["arrays/params/sigma_auto_scale"])
    assert svi.num_steps == 20 and np.isfinite(svi.run(5, Y).losses).all()


def rewrite(path, member=None, content=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | {member: content}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def edit_header(path, meta=None, **changes):
    with np.load(path) as file:
        header = json.loads(file["header"].item()) | changes
    header["meta"] |= meta or {}
    rewrite(path, "header.npy", npy(np.array(json.dumps(header).encode())))


def absurd_shape():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


def absurd_directory(path):
    content = bytearray(path.read_bytes())
    entry = content.rindex(b"PK\x01\x02")
    content[entry + 24 : entry + 28] = (4_000_000_000).to_bytes(4, "little")
    path.write_bytes(content)


class Doubled(constraints.Constraint):
    def check(self, value):
        return constraints.real.check(value)


dist.transforms.biject_to.register(Doubled)(lambda constraint: dist.transforms.AffineTransform(0.0, 2.0))


def test_a_file_names_no_class_and_version_1_names_are_still_read(tmp_path):
    def svi_under(**kinds):
        def bowl():
            for name, constraint in kinds.items():
                pg.factor(f"at_{name}", -((pg.param(name, 1.0, constraint) - 3) ** 2))

        return SVI(bowl, lambda: None, Adam(0.1), Trace_ELBO())

    kinds, path = {"a": constraints.interval(0, 5), "b": Doubled(), "c": constraints.positive}, tmp_path / "a"
    svi = svi_under(**kinds)
    svi.run(3), svi.save(path)
    assert read_archive(path, "SVI", 2).meta["constraints"] == {"a": "interval", "b": "custom", "c": "positive"}
    edit_header(path, {"constraints": {"a": "Interval", "b": "SinceRenamed", "c": "positive"}}, version=1)
    assert_array_equal(svi_under(**kinds).load(path).run(3).losses, svi.run(3).losses)
    with pytest.raises(FileFormatError, match=r"'a' has .* interval in the file, but .* custom here"):
        svi_under(**kinds | {"a": Doubled()}).load(path).step()


def swapped(y):
    sigma, mu = pg.sample("sigma", dist.HalfNormal(1)), pg.sample("mu", dist.Normal(0, 1))
    pg.sample("y", dist.Normal(mu, sigma), obs=y)


def positive_mean(y):
    pg.sample("y", dist.Normal(pg.sample("mu", dist.HalfNormal(1)), pg.sample("sigma", dist.Gamma(1, 1))), obs=y)


@pytest.mark.parametrize(("guide", "other"), [(AutoMultivariateNormal, swapped), (AutoNormal, positive_mean)])
def test_parameters_of_the_same_shapes_that_stand_for_other_sites_are_refused(tmp_path, guide, other):
    svi = svi_of(guide)
    svi.step(Y), svi.save(tmp_path / "a")
    with pytest.raises(FileFormatError, match=r"another model.*site 'mu'"):
        SVI(other, guide(other), Adam(0.1), Trace_ELBO()).load(tmp_path / "a").step(Y)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda svi: pickle.loads(pickle.dumps(svi))])
def test_a_copy_carries_on_as_the_original_does_and_apart_from_it(duplicate):
    svi = svi_of(optim=Adam(warmup(cosine_decay(0.05, 60), 5)))
    for _ in range(2):  # before the first step, and after some
        assert_array_equal(duplicate(svi).run(4, Y).losses, svi.run(4, Y).losses)


def test_a_save_or_a_copy_in_the_middle_of_a_step_holds_the_step_before(tmp_path):
    def interrupted(y):  # as a signal handler may, after the guide has drawn
        if svi.num_steps == 3 and not copies:
            svi.save(tmp_path / "a"), copies.append(copy.copy(svi))
        model(y)

    svi, copies = SVI(interrupted, AutoNormal(model), Adam(0.05), Trace_ELBO(), seed=0, jit=False), []
    losses = svi.run(6, Y).losses
    for resumed in (svi_of(jit=False).load(tmp_path / "a"), *copies):
        assert_array_equal(resumed.run(3, Y).losses, losses[3:])


LOC = "arrays/unconstrained/mu_auto_loc.npy"
STRAY = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**9}}
DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "truncated"),
    "cut": (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
    "text": (lambda path: path.write_text("a,b\n1,2\n"), "not a file that probgrad saved"),
    "other npz": (lambda path: np.savez(path, x=np.ones(3)), "not one that probgrad saved"),
    "other kind": (lambda path: edit_header(path, kind="Fit"), "saved Fit, not a saved SVI"),
    "newer": (lambda path: edit_header(path, version=3), "version 3, newer"),
    "bomb": (lambda path: rewrite(path, LOC, npy(np.zeros(10**6)), zipfile.ZIP_DEFLATED), "compressed"),
    "absurd shape": (lambda path: rewrite(path, LOC, absurd_shape()), r"claims shape \(10000000000000,\)"),
    "absurd size": (absurd_directory, "claims to hold 4,000"),
    "pickle": (lambda path: rewrite(path, LOC, npy(np.array([print], object))), "dtype object"),
    "missing": (lambda path: rewrite(path, LOC), "no entry"),
    "nan": (lambda path: rewrite(path, LOC, npy(np.nan)), "not finite"),
    "step": (lambda path: edit_header(path, {"step": "x"}), "damaged"),
    "generator": (lambda path: edit_header(path, {"generator": STRAY}), "out of range"),
    "optimiser": (lambda path: edit_header(path, {"slots": [], "optimiser": "SGD"}), "saved with SGD"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_refused_by_name_and_changes_nothing(path, damage):
    spoil, cause = DAMAGE[damage]
    spoil(path)
    svi = svi_of()
    svi.run(3, Y)
    with pytest.raises(FileFormatError, match=rf"fit\.npz.*{cause}"):
        svi.load(path)
    assert_array_equal(svi.run(2, Y).losses, svi_of().run(5, Y).losses[3:])


def test_a_flipped_byte_is_refused_or_harmless(path):
    content, expected = path.read_bytes(), svi_of().load(path).params
    for position in range(0, len(content), 23):
        path.write_bytes(content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :])
        try:
            assert svi_of().load(path).params == expected
        except FileFormatError as error:
            assert "fit.npz" in str(error)


def test_another_models_file_is_caught_before_the_first_step(path):
    svi = svi_of(AutoMultivariateNormal).load(path)
    with pytest.raises(FileFormatError, match=r"fit\.npz.*another model.*'auto_loc'"):
        svi.step(Y)
    assert svi.num_steps == 0 and svi.params == {}
    with pytest.raises(FileFormatError, match=r"'mu_auto_loc' has unconstrained shape \(\).*\(2,\)"):
        svi_of().load(path).step(Y, (2,))
    svi.step(Y)
    with pytest.raises(FileFormatError, match="another model"):
        svi.load(path)
    assert svi.num_steps == 1


def test_any_name_and_layout_survives(tmp_path):
    arrays = {"a/../b\\c \0é": np.arange(6).reshape(2, 3).T, "": np.zeros((0, 2)), "header": np.array(True)}
    write_archive(tmp_path / "a", "Fit", 1, {"k": [1.5]}, arrays)
    np.testing.assert_equal(tuple(read_archive(tmp_path / "a", "Fit", 2)[1:]), (1, {"k": [1.5]}, arrays))


def test_a_failed_or_killed_save_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*fit\.npz"):
        write_archive(path, "SVI", 1, {}, {})
    assert os.listdir(path.parent) == ["fit.npz"]
    code = (
        "import os, sys, numpy; from probgrad.infer.archive import write_archive; "
        "numpy.lib.format.write_array = lambda *args, **kwargs: os._exit(9); "
        "write_archive(sys.argv[1], 'SVI', 1, {}, {})"
    )
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 9
    assert path.read_bytes() == before
