"""Which values of a traced function are affine in its first argument."""

import numpy as np
import pytest

import probgrad as pg
from probgrad.replay.analysis.linearity import affine_values
from probgrad.replay.control.tracing import trace_body


@pytest.mark.parametrize(
    ("f", "is_affine"),
    [
        (lambda x, a: np.exp(a) * x - x / a + 1.0, True),
        (lambda x, a: np.where(a > 0, x, a)[::-1].cumsum(), True),
        (lambda x, a: np.concatenate([x, a]) @ np.ones((6, 2)), True),
        (lambda x, a: x * x, False),
        (lambda x, a: a / x, False),
        (lambda x, a: np.where(x > 0, x, a), False),
        (lambda x, a: pg.stop_gradient(x), False),  # its value is linear, but its derivative is not that map
    ],
)
def test_affine_values(f, is_affine):
    graph = trace_body(lambda inputs: [f(*inputs)], [pg.Tensor(np.ones(3)), pg.Tensor(np.ones(3))]).graph
    affine = affine_values(graph.nodes, graph.inputs[-2:-1])
    assert (affine is not None and graph.outputs[0] in affine) == is_affine
