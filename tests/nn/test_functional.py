"""Each function against a plain NumPy or SciPy version, with its derivatives, its precision and its errors."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse, special

import probgrad as pg
import probgrad.nn.functional as F
from probgrad.autograd.context import using_generator

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 3, 4, 2))
P, Q = rng.uniform(0.1, 0.9, (2, 3, 4, 2))
WEIGHT = np.array([0.5, 1.0, 2.0, 3.0])
LABELS = np.array([[0, 3], [-100, 1], [2, 2]])
ONE_HOT = LABELS[:, None] == np.arange(4)[:, None]
SPARSE = sparse.csr_array(np.array([[0, 2.0, 0, 1], [0, 0, 0, 0], [3, 0, 0, -1]], np.float32))


def normal(*shape):
    return rng.normal(size=shape)


def every(steps):
    return tuple(slice(None, None, step) for step in steps)


def windows(x, kernel, stride, padding, dilation, fill=0.0):
    """Shape (batch, channels, *windows, *kernel)."""
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad) for pad in padding], constant_values=fill)
    spans = [gap * (k - 1) + 1 for k, gap in zip(kernel, dilation)]
    return sliding_window_view(x, spans, range(2, x.ndim))[(..., *every(stride), *every(dilation))]


def conv_reference(x, w, b, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad) for pad in padding])
    spread = np.zeros((*w.shape[:2], *[gap * (k - 1) + 1 for k, gap in zip(w.shape[2:], dilation)]))
    spread[(..., *every(dilation))] = w
    planes = [
        [
            signal.correlate(np.split(image, groups)[out * groups // len(w)], spread[out], "valid")[0] + b[out]
            for out in range(len(w))
        ]
        for image in x
    ]
    return np.array(planes)[(..., *every(stride))]


def multi_margin_reference(x, labels, p):
    hinges = np.maximum(0.7 - np.take_along_axis(x, labels[:, None], 1) + x, 0) ** p
    return np.mean(WEIGHT[labels] * (hinges.sum(1) - 0.7**p) / 4)


def multilabel_reference(x):
    pairs = [(0, 3, 1), (0, 3, 2), (0, 0, 1), (0, 0, 2), (2, 1, 0), (2, 1, 2), (2, 1, 3)]
    return sum(max(0, 1 - x[row, label] + x[row, other]) for row, label, other in pairs) / 12


def smoothed_reference(x, w):
    target = (0.8 * ONE_HOT + 0.2 / 4) * (LABELS >= 0)[:, None]
    return -(target * w[:, None] * special.log_softmax(x, 1)).sum() / (ONE_HOT * w[:, None]).sum()


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


# name: (function, reference, floating inputs)
CASES = {
    "prelu": (F.prelu, lambda x, w: np.where(x > 0, x, w[:, None] * x), (X, WEIGHT)),
    "rrelu": (F.rrelu, lambda x: np.where(x > 0, x, x * 11 / 48), (X,)),
    "softplus": (lambda x: F.softplus(x, 3), lambda x: np.logaddexp(0, 3 * x) / 3, (X,)),
    "tanh": (F.tanh, np.tanh, (X,)),
    "glu": (lambda x: F.glu(x, 1), lambda x: x[:, :2] * special.expit(x[:, 2:]), (X,)),
    "softmax": (lambda x: F.softmax(x, 0), lambda x: special.softmax(x, 0), (X,)),
    "log_softmax": (lambda x: F.log_softmax(x, -2), lambda x: special.log_softmax(x, 1), (X,)),
    "l1": (F.l1_loss, lambda x, y: np.abs(x - y).mean(), (X, Y[0])),
    "mse": (lambda x, y: F.mse_loss(x, y, reduction="sum"), lambda x, y: ((x - y) ** 2).sum(), (X, Y)),
    "smooth_l1": (
        lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=2),
        lambda x, y: special.huber(2, x - y) / 2,
        (X, Y),
    ),
    "soft_margin": (F.soft_margin_loss, lambda x, y: -special.log_expit(x * y).mean(), (X, Y)),
    "kl_div": (F.kl_div, lambda x, p: special.rel_entr(p, np.exp(x)).mean(), (X, P)),
    "kl_div log": (
        lambda x, y: F.kl_div(x, y, reduction="batchmean", log_target=True),
        lambda x, y: special.rel_entr(np.exp(y), np.exp(x)).sum() / 3,
        (X, Y),
    ),
    "bce": (
        F.binary_cross_entropy,
        lambda p, q, w: -(w * (q * np.log(p) + (1 - q) * np.log1p(-p))).mean(),
        (P, Q, WEIGHT[:2]),
    ),
    "bce logits": (
        lambda x, q, w: F.binary_cross_entropy_with_logits(x, q, pos_weight=w),
        lambda x, q, w: -(w * q * special.log_expit(x) + (1 - q) * special.log_expit(-x)).mean(),
        (X, Q, WEIGHT[:2]),
    ),
    "nll": (
        lambda x, w: F.nll_loss(x, LABELS, w, reduction="none"),
        lambda x, w: -(x * ONE_HOT * w[:, None]).sum(1),
        (X, WEIGHT),
    ),
    "cross_entropy": (lambda x: F.cross_entropy(x, LABELS), lambda x: -special.log_softmax(x, 1)[ONE_HOT].mean(), (X,)),
    "smoothed": (lambda x, w: F.cross_entropy(x, LABELS, w, label_smoothing=0.2), smoothed_reference, (X, WEIGHT)),
    "soft labels": (
        F.cross_entropy,
        lambda x, p, w: -(p * w[:, None] * special.log_softmax(x, 1)).sum(1).mean(),
        (X, P, WEIGHT),
    ),
    **{
        f"multi_margin {p}": (
            lambda x, p=p: F.multi_margin_loss(x, LABELS[:, 1], p, 0.7, WEIGHT),
            lambda x, p=p: multi_margin_reference(x, LABELS[:, 1], p),
            (X[..., 0],),
        )
        for p in (1, 2)
    },
    "multilabel_margin": (
        lambda x: F.multilabel_margin_loss(x, [[3, 0, -1, 1], [-1, 0, 0, 0], [1, -1, -1, -1]]),
        multilabel_reference,
        (X[..., 0],),
    ),
    "linear": (F.linear, lambda x, w, b: x @ w.T + b, (X, normal(5, 2), normal(5))),
    "sparse linear": (lambda w, b: F.linear(SPARSE, w, b), lambda w, b: SPARSE @ w.T + b, (normal(5, 4), normal(5))),
    "embedding": (lambda w: F.embedding(LABELS[::2], w), lambda w: w[LABELS[::2]], (X[0],)),
    "constant pad": (
        lambda x: F.pad(x, (1, 0, -1, 2), value=3.0),
        lambda x: np.pad(x[:, 1:], [(0, 0), (0, 2), (1, 0)], constant_values=3),
        (X,),
    ),
    **{
        f"{mode} pad": (
            lambda x, mode=mode: F.pad(x, (1, 0, 2, 3), mode),
            lambda x, numpy_mode=numpy_mode: np.pad(x, [(0, 0), (2, 3), (1, 0)], numpy_mode),
            (X,),
        )
        for mode, numpy_mode in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    },
    "batch_norm": (
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        lambda x, w, b: standardised(x, (0, 2)) * w[:, None] + b[:, None],
        (X, WEIGHT, normal(4)),
    ),
    "batch_norm eval": (
        F.batch_norm,
        lambda x, mean, var: (x - mean[:, None]) / np.sqrt(var[:, None] + 1e-5),
        (X, normal(4), WEIGHT),
    ),
    "layer_norm": (lambda x, w: F.layer_norm(x, (4, 2), w), lambda x, w: standardised(x, (1, 2)) * w, (X, Y[0])),
    "same padding": (
        lambda x, w: F.conv1d(x, w, padding="same"),
        lambda x, w: np.correlate(np.pad(x[0], (1, 2)), w[0, 0])[None],
        (normal(1, 6), normal(1, 1, 4)),
    ),
    "ceil_mode": (
        lambda x: F.avg_pool1d(x, 3, 2, 1, ceil_mode=True),
        lambda x: np.stack([x[:, :2].sum(1) / 3, x[:, 1:].sum(1) / 3, x[:, 3] / 2], 1),
        (normal(2, 4),),
    ),
}


def window_cases(dims):
    grid, kernel, stride = (7, 4, 5)[:dims], (3, 2, 2)[:dims], (2, 1, 3)[:dims]
    padding, dilation = (1, 0, 1)[:dims], (1, 2, 2)[:dims]
    x, cells, ones = normal(2, 4, *grid), tuple(range(-dims, 0)), (1,) * dims
    conv, avg_pool, max_pool = (getattr(F, f"{name}{dims}d") for name in ("conv", "avg_pool", "max_pool"))

    def unfolded(x):
        patches = np.moveaxis(windows(x, kernel, stride, padding, dilation), cells, range(2, 2 + dims))
        return patches.reshape(2, 4 * np.prod(kernel), -1)

    return {
        f"conv{dims}d": (
            lambda *operands: conv(*operands, stride, padding, dilation, 2),
            lambda *operands: conv_reference(*operands, stride, padding, dilation, 2),
            (x, normal(6, 2, *kernel), normal(6)),
        ),
        f"unfold{dims}d": (lambda x: F.unfold(x, kernel, dilation, padding, stride), unfolded, (x,)),
        f"avg_pool{dims}d": (
            lambda x: avg_pool(x, kernel, stride, padding, count_include_pad=False),
            lambda x: np.nanmean(windows(x, kernel, stride, padding, ones, np.nan), cells),
            (x,),
        ),
        f"max_pool{dims}d": (
            lambda x: max_pool(x, kernel, stride, padding, dilation),
            lambda x: windows(x, kernel, stride, padding, dilation, -np.inf).max(cells),
            (x,),
        ),
        f"max_unpool{dims}d": (
            lambda x: getattr(F, f"max_unpool{dims}d")(*max_pool(x, 3, 1, return_indices=True), 3, 1),
            lambda x: x * np.isin(x, windows(x, (3,) * dims, ones, (0,) * dims, ones).max(cells)),
            (x,),
        ),
    }


for dims in (1, 2, 3):
    CASES |= window_cases(dims)
every_case = pytest.mark.parametrize(("f", "reference", "inputs"), CASES.values(), ids=CASES)


@every_case
def test_value_and_derivatives(f, reference, inputs):
    assert_allclose(f(*inputs).numpy(), reference(*inputs), rtol=1e-12, atol=1e-13, strict=True)
    assert pg.gradcheck(f, inputs)


@every_case
def test_float32_stays_float32(f, reference, inputs):
    result = f(*(x.astype(np.float32) for x in inputs))
    assert result.dtype == np.float32
    assert_allclose(result, reference(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("dims", "groups", "batch"), list(itertools.product([1, 2, 3], [1, 2], [(), (0,), (3,)])))
def test_transposed_convolution_is_the_adjoint_of_convolution(dims, groups, batch):
    conv, transposed = getattr(F, f"conv{dims}d"), getattr(F, f"conv_transpose{dims}d")
    x, w = normal(*batch, 2 * groups, *(8, 7, 6)[:dims]), normal(3 * groups, 2, *[3] * dims)
    y, pullback = pg.vjp(lambda x: conv(x, w, None, 2, 1, 2, groups), x)
    g = normal(*y.shape)

    def back(g, w):
        return transposed(g, w, None, 2, 1, (1, 0, 1)[:dims], groups, 2)

    assert_allclose(back(g, w).numpy(), pullback(g)[0].numpy(), atol=1e-12, strict=True)
    assert pg.gradcheck(back, (g, w))


def test_fold_adds_up_overlapping_windows():
    x = normal(1, 2, 3, 3)
    assert_allclose(F.fold(F.unfold(x, 2), (3, 3), 2), x * np.outer([1, 2, 1], [1, 2, 1]))


def test_a_window_that_holds_only_padding_has_no_maximum():
    assert_array_equal(F.max_pool1d([[5.0]], 2, padding=1, dilation=2), [[-np.inf]])


def test_the_padding_row_of_an_embedding_gets_no_gradient():
    assert_array_equal(pg.grad(lambda w: F.embedding([0, 2, 2], w, -1).sum())(np.ones((3, 1))), [[1], [0], [0]])


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix, sparse.lil_array])
def test_any_sparse_format_will_do(kind):
    w = normal(2, 4)
    assert_allclose(F.linear(kind(SPARSE.astype(int)), w), SPARSE @ w.T)


def test_dropout_and_rrelu_draw_from_the_current_generator():
    x = np.full(20_000, -1, np.float32)
    with using_generator(0):
        dropped, gradient = pg.vjp(lambda x: F.dropout(x, 0.2), x)
        slopes = -F.rrelu(x, training=True).numpy()
    with using_generator(0):
        assert_array_equal(F.dropout(x, 0.2), dropped)
    assert set(dropped.numpy()) == {0, -1.25} and abs(np.mean(dropped.numpy() == 0) - 0.2) < 0.01
    assert_array_equal(gradient(x)[0], dropped)
    assert slopes.dtype == np.float32
    assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [1 / 8, 11 / 48, 1 / 3], atol=0.003)
    assert_array_equal(F.dropout(x, 1), 0)
    assert_array_equal(F.dropout(x, training=False), x)


def test_batch_norm_updates_running_statistics_or_says_that_it_cannot():
    mean, var = np.zeros(4), np.ones(4)
    F.batch_norm(pg.Tensor(X, requires_grad=True), mean, var, training=True)
    assert_allclose([mean, var], [0.1 * X.mean((0, 2)), 0.9 + 0.1 * X.var((0, 2), ddof=1)])
    with pytest.warns(UserWarning, match="has not updated"):
        F.batch_norm(X, pg.Tensor(mean), pg.Tensor(var), training=True)


def test_a_column_against_a_vector_is_pointed_out():
    with pytest.warns(UserWarning, match="9 pairs"):
        F.mse_loss(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize("label", [4, -2, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "call",
    [
        lambda label: F.nll_loss(np.ones((1, 4)), [label]),
        lambda label: F.nll_loss(np.ones((1, 4)), [label], WEIGHT),
        lambda label: F.cross_entropy(np.ones((1, 4)), [label]),
        lambda label: F.multi_margin_loss(np.ones((1, 4)), [label]),
        lambda label: F.multilabel_margin_loss(np.ones(4), [0, label, -1, -1]),
        lambda label: F.embedding([label], np.ones((4, 2))),
        lambda label: F.max_unpool1d([[1.0, 2.0]], [[0, label]], 2),
    ],
)
def test_a_bad_label_or_index_raises(call, label):
    with pytest.raises(IndexError, match=str(label)):
        call(label)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.glu(np.ones(3)), "odd"),
        (lambda: F.glu(1.0), "0-d"),
        (lambda: F.softmax(X), "needs dim"),
        (lambda: F.prelu(X, np.ones(3)), r"shape \(4,\)"),
        (lambda: F.elu(X, pg.Tensor(1.0, requires_grad=True)), "alpha is a constant"),
        (lambda: F.mse_loss(X, Y, reduction="total"), "reduction"),
        (lambda: F.nll_loss(X, LABELS * 1.0), "integers"),
        (lambda: F.cross_entropy(X, LABELS[0]), "labels of shape"),
        (lambda: F.binary_cross_entropy(X, P), "with_logits"),
        (lambda: F.linear(X, np.ones((2, 3))), "in_features"),
        (lambda: F.conv1d(X, np.ones((1, 3, 1))), "4 channels"),
        (lambda: F.conv1d(X, np.ones((1, 4, 3))), "does not fit"),
        (lambda: F.conv1d(X, np.ones((1, 4, 1)), stride=0), "stride"),
        (lambda: F.conv3d(X, X), "3 spatial sizes"),
        (lambda: F.conv_transpose1d(X, np.ones((4, 1, 1)), output_padding=1), "output_padding"),
        (lambda: F.max_pool1d(X, 2, padding=2), "half"),
        (lambda: F.pad(X, (2, 0), "reflect"), "does not fit"),
        (lambda: F.dropout(X, 1.5), "between 0 and 1"),
        (lambda: F.batch_norm(np.ones((1, 4)), None, None, training=True), "several values"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
