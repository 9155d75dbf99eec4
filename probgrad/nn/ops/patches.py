"""The primitives under convolution, pooling and sparse products. In a table of cells, -1 is padding, read as 0."""

import numpy as np

from probgrad._kernels import KernelFailure
from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example

_TABLE = np.array([3, -1, 0, 3, 1])

gather_cells: ArrayKernel = ArrayKernel(  # (planes, cells, width), (n,) -> (planes, n, width)
    "gather_cells",
    "patches.gather_cells",
    vjps=(lambda g, out, x, table: scatter_cells(g, table, cells=x.shape[-2]), None),
    separate=("planes", "n", "width"),
    linear=[(0,)],
    moves=(0,),
    reference=lambda x, table: x[:, table] * (table >= 0)[:, None],
    examples=[Example(shape, _TABLE) for shape in [(2, 4, 1), (2, 4, 19), (0, 4, 2), (2, 4, 0)]],
)
scatter_cells = ArrayKernel(  # its adjoint: (planes, n, width), (n,) -> (planes, cells, width)
    "scatter_cells",
    "patches.scatter_cells",
    vjps=(lambda g, out, values, table, cells: gather_cells(g, table), None),
    separate=("planes", "width"),
    linear=[(0,)],
    scatters=True,
    reference=lambda values, table, cells: (np.arange(cells)[:, None] == table) @ values,
    examples=[Example(shape, _TABLE, cells=6) for shape in [(2, 5, 1), (2, 5, 19), (0, 5, 2)]],
)
window_argmax = ArrayKernel(  # (planes, cells), (size, windows) -> (planes, windows)
    "window_argmax",
    "patches.window_argmax",
    separate=("planes",),
    reference=lambda x, table: table[np.where(table < 0, -np.inf, x[:, table]).argmax(1), range(table.shape[1])],
    examples=[Example((3, 4), np.array([[-1, 1, 2], [0, 2, 3], [1, 3, -1]]))],
)


def _bad_cell(error: KernelFailure, table: np.ndarray, cells: int) -> IndexError:
    bad = table[(table < 0) | (table >= cells)][0]
    return IndexError(
        f"max_unpool: index {bad} lies outside an output of {cells} cells. Pass the size before pooling as output_size."
    )


last_writers = ArrayKernel(
    "last_writers", "sequences.last_writers", failure=_bad_cell, examples=[Example([3, 0, 3], cells=5)]
)
sparse_product: ArrayKernel = ArrayKernel(  # the sparse matrix (values, rows, columns), of m rows, times `dense`
    "sparse_product",
    "patches.sparse_product",
    vjps=(
        lambda g, out, dense, values, rows, columns, m, gradient: sparse_product(
            g, values, columns, rows, m=dense.shape[-2], gradient=1
        ),
        *[None] * 3,
    ),
    failure=lambda error, *arrays, **params: IndexError("The sparse matrix has an entry outside its own shape."),
    separate=("n",),
    linear=[(0,)],
    examples=[Example((3, 2), (4,), [0, 0, 4, 0], [2, 1, 0, 2], m=5, gradient=0)],
)
