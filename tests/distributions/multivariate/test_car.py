"""What a conditional autoregression refuses."""

import numpy as np
import pytest
from scipy import sparse

import probgrad.distributions as dist


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("adjacency", [[[0, 1], [2, 0]], [[0, 0], [0, 0]], [[2, -1], [-1, 2]]])
def test_a_matrix_that_is_no_map_is_refused(adjacency, is_sparse):
    with pytest.raises(ValueError, match="adj_matrix must be symmetric"):
        dist.CAR(0, 0.5, 1, np.array(adjacency), is_sparse=is_sparse)


def test_too_many_regions_are_refused_before_any_work():
    with pytest.raises(ValueError, match="up to 10,000 regions"):
        dist.CAR(0, 0.5, 1, sparse.eye_array(10**6))
