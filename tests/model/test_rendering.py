"""Which sites depend on which, and the picture of that."""

import re
import shutil

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.model.dependencies import find_parents
from probgrad.model.shapes import example_run


def model():
    level = pg.sample("level", dist.ImproperUniform(constraints.real, (), ()))
    z = pg.sample("z", dist.Categorical(np.array([0.5, 0.5])))
    with pg.plate("rows", 3):
        mean = pg.deterministic("mean", level + np.zeros(3))
        y = pg.sample("y", dist.Normal(mean, pg.param("scale", 1.0)), obs=np.ones(3))
    pg.sample("picked", dist.Normal(np.array([0.0, 1.0])[z], 1))
    pg.factor("pull", -y.sum())
    pg.scan(lambda last, _: (pg.sample("x", dist.Normal(last, 1)), None), level, None, 4)


def test_parents_are_direct_and_found_through_python_too():
    assert find_parents(model, example_run(model, (), {})) == {
        "level": [],
        "z": [],
        "mean": ["level"],
        "y": ["mean", "scale"],
        "picked": ["z"],
        "pull": ["y"],
        "x": ["level", "x"],
    }


def test_the_graph_has_the_sites_plates_and_arrows():
    pytest.importorskip("graphviz")
    source = pg.render_model(model).source
    names = dict(re.findall(r"(site\d+) \[label=(\w+)", source))
    arrows = {f"{names[a]}>{names[b]}" for a, b in re.findall(r"(site\d+) -> (site\d+)", source)}
    assert arrows == {"level>mean", "mean>y", "z>picked", "y>pull", "level>x", "x>x"}
    assert re.findall(r"label=(\w+)", re.search(r'"rows \(3\)"(.*?)}', source, re.DOTALL)[1]) == ["mean", "y"]
    fuller = pg.render_model(model, render_distributions=True, render_params=True).source
    assert "label=scale" in fuller
    assert r'"x\n~ Normal"' in fuller


@pytest.mark.parametrize(
    ("name", "label"),
    [("<b>x</b>", '"<b>x</b>"'), (r"a:\N", r'"a:\\N"'), ('"]&lt;', r'"\"]&amp;lt;"'), ("\x1b", r'''"'\\x1b'"''')],
)
def test_names_stay_text(name, label):
    pytest.importorskip("graphviz")
    assert f"[label={label} " in pg.render_model(lambda: pg.sample(name, dist.Normal(0, 1))).source


@pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz's dot")
@pytest.mark.parametrize(("name", "start"), [("model.svg", b"<?xml"), ("model.PNG", b"\x89PNG"), ("model", b"%PDF")])
def test_a_file_has_the_format_of_its_suffix(tmp_path, name, start):
    pytest.importorskip("graphviz")
    pg.render_model(model, filename=tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_missing_dot_program_leaves_no_file(tmp_path, monkeypatch):
    graphviz = pytest.importorskip("graphviz")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(graphviz.ExecutableNotFound):
        pg.render_model(model, filename=tmp_path / "model.svg")
    assert not list(tmp_path.iterdir())
