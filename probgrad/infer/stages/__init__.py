"""The ladder of methods behind `fit`, on a bare log density. `docs/fit-method.md` explains it."""

from probgrad.infer.stages.driver import Stage

__all__ = ["Stage"]
