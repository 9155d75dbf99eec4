"""The first few seeds of each kind of case. `python -m tests.stress.fuzz` runs as many more as there is time for."""

import os

import pytest

from tests.stress.fuzz import KINDS, run_case

COUNTS = {
    "arrays": 300,
    "indexing": 150,
    "layers": 150,
    "distributions": 60,
    "extents": 600,
    "damage": 100,
    "regressions": 5,
    "flows": 5,
    "steps": 40,
    "files": 60,
}


@pytest.mark.parametrize("kind", KINDS)
def test_random_cases(kind, capfd):
    if kind == "extents" and os.name != "posix":
        pytest.skip("it needs mprotect")
    for seed in range(COUNTS.get(kind, 10)):
        try:
            run_case(kind, seed, lambda *details: None)
        except Exception as error:
            error.add_note(f"To run it alone: python -m tests.stress.fuzz {kind} {seed}")
            raise
    assert "illegal value" not in "".join(capfd.readouterr())  # how LAPACK complains of its arguments
