"""A model as a density: finding its latent sites, unconstraining them, and naming the site at fault."""

from typing import TYPE_CHECKING

from probgrad._lazy import on_first_use as _on_first_use

if TYPE_CHECKING:
    from probgrad.infer.joint.audit import audit_model
    from probgrad.infer.joint.compiled import CompiledTarget
    from probgrad.infer.joint.flat import BoundModel, Joint
else:
    __getattr__, __dir__ = _on_first_use(__name__)

__all__ = ["BoundModel", "CompiledTarget", "Joint", "audit_model"]
