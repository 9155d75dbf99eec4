"""Linear algebra that differentiates and replays, under SciPy's names. `np.linalg` takes tensors as well.

Every function takes stacks of matrices, whose leading axes broadcast. A factorisation that fails raises
`np.linalg.LinAlgError`.
"""

from probgrad.ops.linalg import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    slogdet,
    solve,
    solve_triangular,
)

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "slogdet",
    "solve",
    "solve_triangular",
]
