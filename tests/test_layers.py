"""The package's structure: who may import whom, and what importing it costs."""

import ast
import shutil
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import probgrad

ROOT = Path(probgrad.__file__).parent
# For each package with an order inside it: a row may import only from the rows before it.
LAYERS = {
    "probgrad": [
        "_kernels _lazy",
        "autograd",
        "ops",
        "special linalg",
        "inputs",
        "replay",
        "nn distributions optim integrate",
        "model",
        "handlers",
        "infer",
        "distributed",
    ],
    "probgrad.replay": ["ir", "program", "analysis", "passes", "lowering", "control", "runners"],
    "probgrad.distributions": [
        "equality matrices intermediates",
        "constraints",
        "parameters",
        "search",
        "tails",
        "distribution",
        "kl inversion from_gammas transforms",
        "degenerate",
        "real",
        "positive",
        "bounded",
        "counts",
        "multivariate",
        "combinators",
        "spellings sequences",
    ],
    "probgrad.infer": [
        "arrays archive progress keywords reparam",
        "diagnostics",
        "density",
        "mcmc",
        "stages",
        "nested",
        "joint",
        "prediction",
        "svi",
        "autoguide",
        "results",
        "fitting",
        "assessment",
    ],
}
CLOSED = ("probgrad.inputs", "probgrad.replay", "probgrad.infer")  # entered only at the top of a folder
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


@cache
def imports(module):
    """The modules of ours that `module` imports when it runs, at its top or inside a function."""
    tree = ast.parse(SOURCES[module].read_text(encoding="utf-8"))
    for_types = [node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    skipped, found = {statement for node in for_types for statement in node.body}, set()
    for node in set(ast.walk(tree)) - skipped:
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in SOURCES else node.module for name in names)
        elif isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
    return {name for name in found if name.startswith("probgrad.")} - {module}


def part_of(package, module):
    """The folder or file directly inside `package` that holds `module`, if any does."""
    return module.removeprefix(f"{package}.").split(".")[0] if module.startswith(f"{package}.") else None


@pytest.mark.parametrize("package", LAYERS)
def test_each_part_has_a_layer_and_imports_only_from_those_before_it(package):
    rank = {name: position for position, row in enumerate(LAYERS[package]) for name in row.split()}
    assert {part_of(package, module) for module in SOURCES} - {None} == set(rank)
    for module in SOURCES:
        if own := part_of(package, module):
            for other in {part_of(package, each) for each in imports(module)} - {None, own}:
                assert rank[other] < rank[own], f"{module} imports {package}.{other}"


@pytest.mark.parametrize("package", CLOSED)
def test_other_packages_use_only_what_a_package_exports(package):
    for module in SOURCES:
        if module != package and not part_of(package, module):
            for other in (each for each in imports(module) if part_of(package, each)):
                is_door = package == "probgrad.infer" and other.count(".") == 2  # its own `__all__` is for users
                assert is_door, f"{module} reaches into {other}"


def test_no_modules_import_each_other():
    order = TopologicalSorter({module: imports(module) & SOURCES.keys() for module in SOURCES}).static_order()
    assert set(order) == set(SOURCES)  # a cycle raises, and the error lists its modules


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT.parent).stdout.split())


def test_importing_loads_no_heavy_library():
    loaded = loaded_by("from probgrad import fit; from probgrad.infer import *; from probgrad.nn import *")
    assert not {"scipy", "matplotlib", "pandas", "polars", "tqdm", "dask"} & loaded


def test_a_script_loads_only_the_parts_that_it_uses():
    loaded = loaded_by("from probgrad.infer import SVI; from probgrad.infer.autoguide import AutoNormal")
    assert not {"probgrad.nn.layers", "probgrad.infer.stages", "probgrad.distributions.spellings"} & loaded


def test_an_unbuilt_source_tree_says_how_to_build(tmp_path):
    shutil.copytree(ROOT, tmp_path / "probgrad", ignore=shutil.ignore_patterns("*.so", "*.pyd", "__pycache__"))
    # An editable install's import hook would find the built kernels elsewhere, so only the standard finders are kept.
    code = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in str(f)]; import probgrad"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert "pip install -e ." in result.stderr
