"""Linear algebra that differentiates and replays, under SciPy's names. `np.linalg` takes tensors as well.

Every function takes stacks of matrices, whose leading axes broadcast. A factorisation that fails raises
`np.linalg.LinAlgError`. SciPy's `overwrite_a`, `check_finite` and choices of driver are accepted, and do nothing.
"""

from probgrad.ops.joining import block_diag
from probgrad.ops.linalg import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    eigh,
    eigvalsh,
    expm,
    inv,
    slogdet,
    solve,
    solve_triangular,
    toeplitz,
)
from probgrad.ops.norms import norm
from probgrad.ops.rectangular import pinv, svd, svdvals

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "norm",
    "pinv",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "toeplitz",
]
