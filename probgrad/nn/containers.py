"""Lists and dicts of modules or of parameters, under PyTorch's names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, is_trainable
from probgrad.nn.module import Dict, List, Module, Parameter


def _as_module(owner: Module, item: Any) -> Module:
    if not isinstance(item, Module):
        raise TypeError(f"{type(owner).__name__} holds modules, such as nn.Tanh(), not {item!r}.")
    return item


def _as_parameter(owner: Module, item: Any) -> Any:
    is_plain = isinstance(item, np.ndarray) or (isinstance(item, Tensor) and not is_trainable(item))
    return Parameter(item) if is_plain else item


class ModuleList(List):
    """A list of modules, which are named by their positions."""

    _admit = _as_module

    def _names(self) -> list[str]:
        return [name for name, _ in self._children()]  # a subclass may assign some by name

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)


class ModuleDict(Dict):
    """A dict of modules, which are named by their keys."""

    _admit = _as_module


class ParameterList(List):
    """A list of parameters, which are named by their positions. An array that is put in it becomes one."""

    _admit = _as_parameter


class ParameterDict(Dict):
    """A dict of parameters, which are named by their keys. An array that is put in it becomes one."""

    _admit = _as_parameter


class Sequential(ModuleList):
    """Modules applied one after another. They may also be given, and named, by one dict."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                setattr(self, name, self._admit(module))
        else:
            super().__init__(modules)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
