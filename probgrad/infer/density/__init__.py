"""A bare log density over vectors, and the tools that need nothing else: Gaussians, curvature and L-BFGS."""

from probgrad.infer.density.target import BaseTarget

__all__ = ["BaseTarget"]
