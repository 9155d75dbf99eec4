"""The base class of networks."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from probgrad.autograd.context import MODE, no_grad
from probgrad.autograd.tensor import Tensor, is_trainable
from probgrad.nn.functional.arguments import as_weight
from probgrad.nn.stand_ins import current


def Parameter(data: Any) -> Tensor:
    """A tensor with `requires_grad=True`. Assigned to an attribute of a `Module`, it is one of its parameters."""
    return Tensor(data.detach() if isinstance(data, Tensor) else data, requires_grad=True)


@dataclass
class Statistic:
    """A buffer that inference keeps in place of the module, for one run of a model and its guide."""

    value: Tensor
    # A step that is "tracking" stores whatever the module leaves in `value`. Otherwise the value is the module's own
    # "initial" one, or was "fitted" earlier.
    role: Literal["initial", "tracking", "fitted"]
    recorder: Any = field(default_factory=lambda: MODE.get().recorder)  # the recording that `value` belongs to


# Attributes that a module keeps to itself, whatever stands in for it.
_MACHINERY = frozenset({"__dict__", "_parameters", "_buffers", "_tracked", "_origin", "_revision"})
_ESCAPE = " "  # begins the attribute for a key such as "forward", which would hide a method


def _join(prefix: str, name: str) -> str:
    name = name.removeprefix(_ESCAPE)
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
    _tracked: tuple[str, ...] = ()  # the buffers that training updates
    _statistics: Mapping[str, Statistic] = {}  # what stands for those, in a copy that `probgrad.module` made
    _origin: Module | None = None  # the module that `with_parameters` copied this one from
    _revision = 0  # counts the changes to its parameters, buffers and children

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = current(self)
        module._watch()
        return module.forward(*args, **kwargs)

    def _watch(self) -> None:
        """Tie any recording to the state of this module, and of those that it was copied from."""
        recorder = MODE.get().recorder
        watched: Module | None = self
        while recorder is not None and watched is not None:
            recorder.watch(watched._fingerprint)
            watched = watched._origin

    def _fingerprint(self) -> tuple[bool, int]:
        """When this changes, a recording of `forward` is out of date."""
        return object.__getattribute__(self, "training"), self._revision

    def __getattribute__(self, name: str) -> Any:
        """While a copy stands in for the module, it has the values. The children have stand-ins of their own."""
        if name == "training":
            current(self)._watch()
        if name not in _MACHINERY and (twin := current(self)) is not self:
            state = vars(twin)
            if name in state and not isinstance(state[name], Module):
                return state[name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if name in self._parameters and value is None:
            state["_parameters"] = tuple(each for each in self._parameters if each != name)
        elif name in self._parameters and not isinstance(value, Tensor):
            value = Parameter(value)
        elif name not in self._parameters and isinstance(value, Tensor) and is_trainable(value):
            state["_parameters"] = (*self._parameters, name)
        elif _hides_members(value):
            value = Dict(value) if isinstance(value, dict) else List(value)
        if name in (*self._parameters, *self._buffers) or isinstance(value, Module):
            state["_revision"] = self._revision + 1
        if name not in _MACHINERY and name not in self._parameters:
            vars(current(self))[name] = value
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        twin = current(self)
        if twin is not self and name in vars(twin):
            del vars(twin)[name]
            vars(self).pop(name, None)
        else:
            super().__delattr__(name)

    def register_buffer(self, name: str, value: Any) -> None:
        """Keep an array as an attribute that is saved in `state_dict` but is not trained."""
        self._buffers = (*(each for each in self._buffers if each != name), name)
        setattr(self, name, np.array(value))

    def _children(self) -> list[tuple[str, Module]]:
        """The attributes that are modules. A list or a dict may have been filled since it was assigned."""
        for name, value in list(vars(self).items()):
            if _hides_members(value):
                setattr(self, name, value)
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Module) and name != "_origin"]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules among this one's attributes."""
        return ((_join("", name), child) for name, child in self._children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and every one inside it, each under its dotted path."""
        yield prefix, self
        for name, child in self.named_children():
            yield from child.named_modules(_join(prefix, name))

    def modules(self) -> Iterator[Module]:
        """This module and every one inside it, once each."""
        return iter({id(module): module for _, module in self.named_modules()}.values())

    def _slots(self, *kinds: str, prefix: str = "") -> list[tuple[str, Module, str]]:
        """The dotted name, owner and attribute of each of these `kinds`: "_parameters", "_buffers" or "_tracked"."""
        return [
            (_join(path, name), module, name)
            for path, module in self.named_modules(prefix)
            for kind in kinds
            for name in getattr(module, kind)
        ]

    def _own(self, kind: str, prefix: str = "") -> dict[str, Any]:
        """The values of one kind, whatever stands in for them. One that layers share appears once."""
        found: dict[int, tuple[str, Any]] = {}
        for path, module, name in self._slots(kind, prefix=prefix):
            found.setdefault(id(vars(module)[name]), (path, vars(module)[name]))
        return dict(found.values())

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """Each parameter under its dotted name. One that layers share appears once."""
        own, slots = self._own("_parameters", prefix), self._slots("_parameters", prefix=prefix)
        return ((path, getattr(module, name)) for path, module, name in slots if path in own)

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
            return {
                path: np.array(getattr(module, name)) for path, module, name in self._slots("_parameters", "_buffers")
            }

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Take on these values. Unless `strict` is False, their names must be exactly those of `state_dict()`."""
        places = self._slots("_parameters", "_buffers")
        slots = {path: vars(module)[name] for path, module, name in places}
        if strict:
            _check_names(slots, state_dict, "load_state_dict")
        new: dict[int, Any] = {}
        with no_grad():
            for path in [path for path in slots if path in state_dict]:
                old, value = slots[path], np.array(state_dict[path], slots[path].dtype)
                _check_shape(path, value, old)
                new[id(old)] = Parameter(value) if isinstance(old, Tensor) else value
        for path, module, name in places:  # only now, so that an error leaves everything as it was
            setattr(module, name, new.get(id(slots[path]), slots[path]))

    def with_parameters(self, values: Mapping[str, Any], prefix: str = "") -> Self:
        """A light copy that computes with these values, and passes gradients to them. This module keeps its own.

        The names are those of `named_parameters(prefix)`, and may include buffers. With a `prefix`, names outside it
        are ignored, so `net.with_parameters(svi.params, "decoder")` is the network that was trained as
        `probgrad.module("decoder", net)`.
        """
        own, buffers = self._own("_parameters", prefix), self._own("_buffers", prefix)
        optional = {path for path, _, _ in self._slots("_parameters", "_buffers", prefix=prefix)} - own.keys()
        given = [name for name in values if name.startswith(_join(prefix, "")) and name not in optional]
        _check_names(own, given, "with_parameters")
        new = {id(old): _check_shape(name, as_weight(values[name]), old) for name, old in own.items()}
        for name in buffers.keys() & values.keys():
            value = values[name] if isinstance(values[name], Tensor) else np.array(values[name], buffers[name].dtype)
            new[id(buffers[name])] = _check_shape(name, value, buffers[name])
        return self._substituted(new)

    def _substituted(self, new: dict[int, Any]) -> Self:
        """A copy in which each value is replaced by its entry in `new`, by id. Copied modules are added there."""
        if id(self) not in new:
            children = self._children()
            twin = new[id(self)] = copy.copy(self)
            for name in self._parameters + self._buffers:
                vars(twin)[name] = new.get(id(vars(self)[name]), vars(self)[name])
            vars(twin).update({name: child._substituted(new) for name, child in children}, _origin=self)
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
        shapes = [f"{_join('', name)}: {getattr(self, name).shape}" for name in self._parameters]
        return ", ".join(shapes)

    def __repr__(self) -> str:
        lines = [f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()]
        return f"{type(self).__name__}({self.extra_repr()}{''.join(lines)}{chr(10) * bool(lines)})"


def _hides_members(value: Any) -> bool:
    """Whether this is a plain list, tuple or dict with modules or parameters in it, which would go untrained."""
    if type(value) not in (list, tuple, dict, OrderedDict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return any(
        isinstance(item, Module) or (isinstance(item, Tensor) and is_trainable(item)) or _hides_members(item)
        for item in items
    )


def _check_names(expected: Iterable[str], given: Iterable[str], caller: str) -> None:
    missing, unknown = sorted({*expected} - {*given}), sorted({*given} - {*expected})
    if missing or unknown:
        problems = [f"{what} {names}" for what, names in [("lacks", missing), ("does not know", unknown)] if names]
        raise ValueError(f"{caller} {' and '.join(problems)}. The module's names are {list(expected)}.")


def _check_shape(name: str, value: Any, old: Any) -> Any:
    if value.shape != old.shape:
        raise ValueError(f"{name!r} has shape {old.shape} in the module, but the new value has shape {value.shape}.")
    return value


class _Container(Module):
    """Items that are kept as attributes, so that the parameters and modules among them are found."""

    def _admit(self, item: Any) -> Any:
        """The item to store for one that is put in."""
        return item


class List(_Container):
    """What a list or a tuple of modules or parameters becomes when it is assigned to a module."""

    def __init__(self, modules: Iterable[Any] | None = ()) -> None:
        self.extend(() if modules is None else modules)

    def _names(self) -> list[str]:
        return [name for name in vars(self) if name.isdigit()]

    def append(self, module: Any) -> Self:
        """Add an item at the end."""
        setattr(self, str(len(self)), self._admit(module))
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add each of these at the end."""
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index] if isinstance(index, slice) else getattr(self, self._names()[index])

    def __setitem__(self, index: int, item: Any) -> None:
        setattr(self, self._names()[index], self._admit(item))


class Dict(_Container):
    """What a dict of modules or parameters becomes when it is assigned to a module."""

    _attributes: Mapping[Any, str] = {}  # by key. It is replaced, never edited, since copies share it

    def __init__(self, items: Any = None) -> None:
        self.update(() if items is None else items)

    def update(self, items: Any) -> None:
        """Add or replace the entries of a dict, or of a list of pairs."""
        for key, item in dict(items).items():
            self[key] = item

    def keys(self) -> Iterable[Any]:
        """The keys, in the order that they were added."""
        return self._attributes.keys()

    def values(self) -> list[Any]:
        """The items, in the order of the keys."""
        return [self[key] for key in self]

    def items(self) -> list[tuple[Any, Any]]:
        """Each key with its item."""
        return [(key, self[key]) for key in self]

    def get(self, key: Any, default: Any = None) -> Any:
        """The item under `key`, or else `default`."""
        return self[key] if key in self._attributes else default

    def __iter__(self) -> Iterator[Any]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, self._attributes[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        name = _ESCAPE * hasattr(type(self), str(key)) + str(key)
        if key not in self._attributes and name in vars(self):
            raise KeyError(f"Two keys of this {type(self).__name__} would both be named {str(key)!r}.")
        setattr(self, name, self._admit(item))
        self._attributes = {**self._attributes, key: name}
