"""Random contractions against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg


def random_contraction(rng):
    sizes = dict(zip("ijklM", rng.integers(1, 4, 5)))
    batch, inputs, arrays = tuple(rng.integers(1, 4, 2)), [], []
    for _ in range(rng.integers(1, 5)):
        labels = rng.choice(list(sizes), rng.integers(0, 4)).tolist()
        own = {label: 1 if rng.random() < 0.1 else size for label, size in sizes.items()}
        shape, at = [own[label] for label in labels], rng.integers(len(labels) + 1)
        if rng.random() < 0.3:
            labels.insert(at, "...")
            shape[at:at] = batch[rng.integers(3) :]
        inputs.append("".join(labels))
        arrays.append(rng.normal(size=shape))
    used = [label for label in rng.permutation(list(sizes)) if label in "".join(inputs) and rng.random() < 0.5]
    used.insert(rng.integers(len(used) + 1), "...")
    return ",".join(inputs) + ("" if rng.random() < 0.3 else " -> " + "".join(used)), arrays


def test_random_contractions():
    rng = np.random.default_rng(0)
    for trial in range(300):
        subscripts, arrays = random_contraction(rng)
        expected, actual = np.einsum(subscripts, *arrays), np.einsum(subscripts, *map(pg.Tensor, arrays))
        assert actual.shape == expected.shape, subscripts
        assert_allclose(actual.numpy(), expected, atol=1e-11)
        if trial < 25:
            assert pg.gradcheck(np.einsum, (subscripts, *arrays))


def test_the_sublist_form_and_integers():
    a, b = np.arange(6, dtype=np.int32).reshape(2, 3), np.arange(3, dtype=np.int32)
    for rest in ([], [[1]], [[..., 0]]):
        np.testing.assert_array_equal(
            np.einsum(pg.Tensor(a), [0, 1], b, [1], *rest).numpy(), np.einsum(a, [0, 1], b, [1], *rest), strict=True
        )


def test_a_chain_is_contracted_from_its_cheap_end():
    n = 200_000  # the outer product of the first two would not fit in memory
    x = pg.Tensor(np.ones(n))
    assert np.einsum("i,j,i,j", x, x, x, x).item() == n * n


@pytest.mark.parametrize(
    "subscripts", ["ij,jk,k", "ij,ij", "i,j", "ij,jk->iz", "ij,jk->ii", "i1,jk", "ii,jk", "...,jk->j"]
)
def test_bad_subscripts(subscripts):
    with pytest.raises(ValueError, match="einsum"):
        np.einsum(subscripts, pg.Tensor(np.ones((2, 3))), np.ones((3, 4)))
