"""What a user is told when the compiled kernels are missing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probgrad


@pytest.mark.parametrize(
    ("missing", "advice"),
    [(["*.so", "*.pyd"], "pip install -e ."), (["*_baseline.*", "*_avx2.*", "*_avx512.*"], "built for another CPU")],
    ids=["unbuilt", "no variant for this CPU"],
)
def test_importing_without_kernels_says_how_to_build(tmp_path, monkeypatch, missing, advice):
    monkeypatch.delenv("PROBGRAD_CPU", raising=False)
    shutil.copytree(Path(probgrad.__file__).parent, tmp_path / "probgrad", ignore=shutil.ignore_patterns(*missing))
    # -S keeps out the import hook of an editable install, which would find the kernels in the checkout.
    program = f"import sys; sys.path[1:] = {sys.path!r}; import probgrad"
    result = subprocess.run([sys.executable, "-S", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert advice in result.stderr.splitlines()[-1]
