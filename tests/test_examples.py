"""Every example runs to its end as a script, in an empty directory, with no warning of probgrad's."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def run(example, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, example]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """The examples that were selected, started together."""
    selected = [item.callspec.params["example"] for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        yield {example: pool.submit(run, example, tmp_path_factory.mktemp(example.stem)) for example in selected}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(example, runs):
    result = runs[example].result()
    assert result.returncode == 0, result.stderr
    assert "ReplayWarning" not in result.stderr and "FitWarning" not in result.stderr, result.stderr
    assert result.stdout
