"""The awkward data and options of the stress cases must often be fitted, and not merely refused."""

import numpy as np

from tests.stress.models import models_case


def test_a_fair_share_of_awkward_models_is_fitted():
    with np.errstate(all="ignore"):
        fitted = [models_case(np.random.default_rng(seed), lambda *details: None) for seed in range(10, 20)]
    assert np.mean(fitted) >= 0.5
