"""A model as a density: finding its latent sites, unconstraining them, and naming the site at fault."""

from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint

__all__ = ["BoundModel", "CompiledTarget", "Joint"]
