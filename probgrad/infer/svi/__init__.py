"""Stochastic variational inference: the objectives, their gradient estimators, and the loop that optimises them."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use

if TYPE_CHECKING:
    from probgrad.infer.svi.training import SVI
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = ["SVI"]
