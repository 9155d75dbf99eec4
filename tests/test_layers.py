"""The package's structure: who may import whom, and what importing it costs."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probgrad

ROOT = Path(probgrad.__file__).parent
LAYERS = [
    ["_kernels"],
    ["autograd"],
    ["ops"],
    ["special", "linalg"],
    ["replay"],
    ["nn", "distributions", "optim"],
    ["model"],
    ["handlers"],
    ["infer"],
    ["distributed"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("probgrad."))


@pytest.mark.parametrize("package", RANK)
def test_a_package_imports_only_from_the_layers_above_it(package):
    for path in [*ROOT.glob(f"{package}.py"), *ROOT.glob(f"{package}/**/*.py")]:
        for other in imported_packages(path):
            assert other == package or RANK[other] < RANK[package], f"{path} imports {other}"


def test_every_package_has_a_layer():
    assert {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")} <= {*RANK, "__init__"}


def test_importing_loads_no_heavy_library():
    code = "import sys, probgrad, probgrad.infer, probgrad.nn; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT.parent)
    assert not {"scipy", "matplotlib", "pandas", "polars", "tqdm", "dask"} & set(loaded.stdout.split())


def test_an_unbuilt_source_tree_says_how_to_build(tmp_path):
    shutil.copytree(ROOT, tmp_path / "probgrad", ignore=shutil.ignore_patterns("*.so", "*.pyd", "__pycache__"))
    # An editable install's import hook would find the built kernels elsewhere, so only the standard finders are kept.
    code = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in str(f)]; import probgrad"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert "pip install -e ." in result.stderr
