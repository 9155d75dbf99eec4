"""Every comparison with mpmath here has digits to spare."""

import mpmath as mp
import pytest


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(80):
        yield
