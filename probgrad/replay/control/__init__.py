"""Functions that take a body, trace it once, and run it many times or not at all."""

from probgrad.replay.control.derivatives import region_vjp
from probgrad.replay.control.execute import REGION_OPS

for _op in REGION_OPS.values():  # the derivative of a region is made of regions, so it is attached last
    _op.define_vjp(region_vjp)
