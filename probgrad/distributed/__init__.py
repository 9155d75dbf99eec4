"""`fit` for data that is spread over a Dask cluster. It needs the `dask` extra."""

from probgrad.distributed.entry import fit
from probgrad.infer.prediction import SplitError

__all__ = ["SplitError", "fit"]
