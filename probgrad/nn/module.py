"""The base class of networks, and its containers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from probgrad.autograd.context import MODE, no_grad
from probgrad.autograd.tensor import Tensor, as_float, is_trainable

# By the id of a module, which stays its own because the copy refers to it. The dict is replaced, never edited.
_STAND_INS: ContextVar[dict[int, tuple[Module, Callable[[], bool]]]] = ContextVar("probgrad.stand_ins", default={})  # noqa: B039


def Parameter(data: Any) -> Tensor:
    """A tensor with `requires_grad=True`. Assigned to an attribute of a `Module`, it is one of its parameters."""
    return Tensor(data.detach() if isinstance(data, Tensor) else data, requires_grad=True)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """A function with parameters. Subclasses assign parameters and other modules to attributes, and define `forward`.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         self.factor = Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale().with_parameters({"factor": 3.0})(5.0)
    Tensor(15.)
    """

    training = True
    _parameters: tuple[str, ...] = ()
    _buffers: tuple[str, ...] = ()
    _origin: Module | None = None  # the module that `with_parameters` copied this one from
    _revision = 0  # counts the changes to its parameters, buffers and children

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        twin, applies = _STAND_INS.get().get(id(self), (self, None))
        module = twin if applies is not None and applies() else self
        recorder = MODE.get().recorder
        watched: Module | None = module
        while recorder is not None and watched is not None:
            recorder.watch(watched._fingerprint)
            watched = watched._origin
        return module.forward(*args, **kwargs)

    def _fingerprint(self) -> tuple[bool, int]:
        """When this changes, a recording of `forward` is out of date."""
        return self.training, self._revision

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if name in self._parameters and value is None:
            state["_parameters"] = tuple(each for each in self._parameters if each != name)
        elif name in self._parameters and not isinstance(value, Tensor):
            value = Parameter(value)
        elif name not in self._parameters and isinstance(value, Tensor) and is_trainable(value):
            state["_parameters"] = (*self._parameters, name)
        elif type(value) in (list, tuple) and any(isinstance(item, Module) for item in value):
            value = ModuleList(value)  # or their parameters would silently go untrained
        if name in (*self._parameters, *self._buffers) or isinstance(value, Module):
            state["_revision"] = self._revision + 1
        super().__setattr__(name, value)

    def register_buffer(self, name: str, value: Any) -> None:
        """Keep an array as an attribute that is saved in `state_dict` but is not trained."""
        self._buffers = (*(each for each in self._buffers if each != name), name)
        setattr(self, name, np.array(value))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules among this one's attributes."""
        attributes = vars(self).items()
        return ((name, value) for name, value in attributes if isinstance(value, Module) and name != "_origin")

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and every one inside it, each under its dotted path."""
        yield prefix, self
        for name, child in self.named_children():
            yield from child.named_modules(_join(prefix, name))

    def modules(self) -> Iterator[Module]:
        """This module and every one inside it, once each."""
        return iter({id(module): module for _, module in self.named_modules()}.values())

    def _slots(self, buffers: bool, prefix: str = "") -> Iterator[tuple[str, Module, str]]:
        """The dotted name, owner and attribute of each parameter, and perhaps each buffer."""
        for path, module in self.named_modules(prefix):
            for name in module._parameters + (module._buffers if buffers else ()):
                yield _join(path, name), module, name

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """Each parameter under its dotted name. One that layers share appears once."""
        found: dict[int, tuple[str, Tensor]] = {}
        for path, module, name in self._slots(False, prefix):
            found.setdefault(id(getattr(module, name)), (path, getattr(module, name)))
        return iter(found.values())

    def parameters(self) -> Iterator[Tensor]:
        """Each parameter, once."""
        return (parameter for _, parameter in self.named_parameters())

    def zero_grad(self) -> None:
        """Forget the gradients that `backward` has added up."""
        for parameter in self.parameters():
            parameter.grad = None

    def update_parameters(self, rule: Callable[[Tensor], Any]) -> None:
        """Replace each parameter `p` by a new one, with no gradient yet, whose value is `rule(p)`."""
        with no_grad():
            self.load_state_dict({name: rule(parameter) for name, parameter in self.named_parameters()}, strict=False)

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and buffers, which `np.savez(path, **state)` can save."""
        with no_grad():
            return {path: np.array(getattr(module, name)) for path, module, name in self._slots(True)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Take on these values. Unless `strict` is False, their names must be exactly those of `state_dict()`."""
        slots = {path: getattr(module, name) for path, module, name in self._slots(True)}
        if strict:
            _check_names(slots, state_dict, "load_state_dict")
        new: dict[int, Any] = {}
        with no_grad():
            for path in [path for path in slots if path in state_dict]:
                old, value = slots[path], np.array(state_dict[path], slots[path].dtype)
                _check_shape(path, value, old)
                new[id(old)] = Parameter(value) if isinstance(old, Tensor) else value
        for path, module, name in list(self._slots(True)):  # only now, so that an error leaves everything as it was
            setattr(module, name, new.get(id(slots[path]), slots[path]))

    def with_parameters(self, values: Mapping[str, Any], prefix: str = "") -> Self:
        """A light copy that computes with these values, and passes gradients to them. This module keeps its own.

        The names are those of `named_parameters(prefix)`. With a `prefix`, names outside it are ignored, so
        `net.with_parameters(svi.params, "decoder")` is the network trained as `probgrad.module("decoder", net)`.
        """
        own = dict(self.named_parameters(prefix))
        _check_names(own, [name for name in values if name.startswith(_join(prefix, ""))], "with_parameters")
        new = {id(old): _check_shape(name, as_float(values[name]), old) for name, old in own.items()}
        return self._substituted(new)

    def _substituted(self, new: dict[int, Any]) -> Self:
        if id(self) not in new:
            twin = new[id(self)] = copy.copy(self)
            vars(twin).update({name: new[id(getattr(self, name))] for name in self._parameters}, _origin=self)
            vars(twin).update({name: child._substituted(new) for name, child in self.named_children()})
        return new[id(self)]

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode, which matters to dropout, rrelu and batch norm."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def extra_repr(self) -> str:
        """The settings to show in `repr`."""
        shapes = [f"{name}: {getattr(self, name).shape}" for name in self._parameters]
        return ", ".join(shapes)

    def __repr__(self) -> str:
        lines = [f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()]
        return f"{type(self).__name__}({self.extra_repr()}{''.join(lines)}{chr(10) * bool(lines)})"


def stand_in(net: Module, twin: Module, applies: Callable[[], bool]) -> None:
    """For as long as `applies()`, this thread's calls of `net`, or of any part of it, go to its copy `twin`."""
    live = {key: entry for key, entry in _STAND_INS.get().items() if entry[1]()}
    _STAND_INS.set(live | {id(old): (new, applies) for old, new in zip(net.modules(), twin.modules())})


def _check_names(expected: Iterable[str], given: Iterable[str], caller: str) -> None:
    missing, unknown = sorted({*expected} - {*given}), sorted({*given} - {*expected})
    if missing or unknown:
        problems = [f"{what} {names}" for what, names in [("lacks", missing), ("does not know", unknown)] if names]
        raise ValueError(f"{caller} {' and '.join(problems)}. The module's names are {list(expected)}.")


def _check_shape(name: str, value: Any, old: Any) -> Any:
    if value.shape != old.shape:
        raise ValueError(f"{name!r} has shape {old.shape} in the module, but the new value has shape {value.shape}.")
    return value


class ModuleList(Module):
    """A list of modules, which are named by their positions."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, such as nn.Tanh(), not {module!r}.")
        setattr(self, str(len(self)), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(self)[index]
        if isinstance(chosen, Module):
            return chosen
        return Sequential(*chosen) if isinstance(self, Sequential) else ModuleList(chosen)


class Sequential(ModuleList):
    """Modules applied one after another. They may also be given, and named, by one dict."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in zip(modules[0], ModuleList(modules[0].values())):
                setattr(self, name, module)
        else:
            super().__init__(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
