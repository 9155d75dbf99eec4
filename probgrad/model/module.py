"""Networks in models and guides."""

from typing import TypeVar

from probgrad.model.plate import plate
from probgrad.model.primitives import param
from probgrad.model.site import STACK
from probgrad.nn.module import Module, stand_in

M = TypeVar("M", bound=Module)


def module(name: str, net: M) -> M:
    """Declare each parameter of `net` as a `param` called "name.path", and return the network that uses their values.

    `net` only supplies the initial values and is never trained: `net.with_parameters(svi.params, name)` is the result
    of a fit. As in Pyro, calling `net` itself later in the same model calls the returned network.
    """
    if not isinstance(net, Module):
        raise TypeError(f"module {name!r} needs a probgrad.nn.Module, not {type(net).__name__}.")
    values = {path: param(path, initial.detach) for path, initial in net.named_parameters(name)}
    current = net.with_parameters(values, name)
    run = STACK.get()  # the handlers that last as long as this run of the model
    while run and isinstance(run[-1], plate):
        run = run[:-1]
    if run:
        stand_in(net, current, lambda: STACK.get()[: len(run)] == run)
    return current
