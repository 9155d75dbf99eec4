"""Networks in models and guides."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.model.handlers import trace
from probgrad.model.plate import plate
from probgrad.model.primitives import param
from probgrad.model.site import STACK, Handler, Site, send
from probgrad.nn.module import Module, Statistic
from probgrad.nn.stand_ins import current, stand_in

M = TypeVar("M", bound=Module)


class Member(NamedTuple):
    """The `init` of a param site for a network's parameter or buffer. It tells SVI which sites share one."""

    net: Module
    value: Any

    def __call__(self) -> Tensor:
        if isinstance(self.value, Tensor):
            return self.value.detach()
        return as_float(np.array(self.value, np.result_type(self.value.dtype, np.float32)))


def module(name: str, net: M) -> M:
    """Declare each parameter of `net` as a `param` called "name.path", and return the network that uses their values.

    `net` only supplies the initial values and is never trained: `net.with_parameters(svi.params, name)` is the result
    of a fit. As in Pyro, `net` itself computes with the same values for the rest of the model. The running statistics
    of batch normalisation are declared too, and SVI keeps them up to date.
    """
    if not isinstance(net, Module):
        raise TypeError(f"module {name!r} needs a probgrad.nn.Module, not {type(net).__name__}.")
    values = {path: param(path, Member(net, value)) for path, value in net._own("_parameters", name).items()}
    twin = current(net).with_parameters(values, name)  # if it is declared again, it keeps what `forward` has stored
    buffers = net._own("_tracked", name)  # each under its first path, if a layer appears twice
    for path, layer, attribute in twin._slots("_tracked", prefix=name):
        if path in buffers:
            layer._statistics = {**layer._statistics, attribute: _statistic(path, Member(net, buffers[path]))}
    if (owner := _lasting_handler()) is not None:
        stand_in(net, twin, owner, _is_open)
    return twin


def _statistic(name: str, member: Member) -> Statistic:
    """Declare a running statistic. A step that tracks it leaves its own `Statistic` on the site."""

    def complete(site: Site) -> None:
        is_fitted = site.value is not None
        site.value = as_tensor(site.value) if is_fitted else member()
        site.kwargs.setdefault("statistic", Statistic(site.value, "fitted" if is_fitted else "initial"))

    site = Site("param", name, infer={"is_statistic": True}, kwargs={"init": member, "constraint": constraints.real})
    send(site, complete)
    return site.kwargs["statistic"]


def _lasting_handler() -> Handler | None:
    """A handler that stays open as long as this run of the model: its trace, or else the innermost but for plates."""
    others = [handler for handler in STACK.get() if not isinstance(handler, plate)]
    traces = [handler for handler in others if isinstance(handler, trace)]
    return (traces or others)[-1] if others else None


def _is_open(handler: Handler | None) -> bool:
    return any(each is handler for each in STACK.get())
