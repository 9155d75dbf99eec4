"""The public names, with their signatures and docstrings: what the modules of the API reference export."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from probgrad.distributions.constraints import Constraint

REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = re.findall(r"^ +(probgrad[\w.]*)$", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)


class Entry(NamedTuple):
    """A public name, or a member of a public class."""

    name: str
    signature: str  # empty for a constant or a property
    doc: str
    base: str = ""  # a class's nearest public ancestor
    members: tuple["Entry", ...] = ()


def exported(module_name: str) -> dict[str, Any]:
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in sorted(module.__all__, key=lambda name: (name.lower(), name))}


def entries(module_name: str) -> Iterator[Entry]:
    public = {each for module in MODULES for each in exported(module).values() if inspect.isclass(each)}
    for name, thing in exported(module_name).items():
        if inspect.isclass(thing):
            yield _class_entry(name, thing, public)
        elif inspect.isroutine(thing):
            yield Entry(name, signature_text(thing), inspect.getdoc(thing) or "")
        elif isinstance(thing, Constraint):
            yield Entry(name, "", thing.description)
        elif not inspect.ismodule(thing):
            yield Entry(name, signature_text(thing), inspect.getdoc(thing) or "")


def _class_entry(name: str, cls: type, public: set[type]) -> Entry:
    base = next((each for each in cls.__mro__[1:] if each in public or not _is_ours(each)), object)
    own = [each for each in cls.__mro__ if _is_ours(each) and each not in base.__mro__]
    members = []
    for attribute in sorted({attribute for each in own for attribute in vars(each) if not attribute.startswith("_")}):
        member = inspect.getattr_static(cls, attribute)
        is_plain_override = hasattr(base, attribute) and not member.__doc__
        if _is_method_or_property(cls, attribute, member) and not is_plain_override:
            member = getattr(cls, attribute)
            members.append(
                Entry(attribute, signature_text(member) if callable(member) else "", inspect.getdoc(member) or "")
            )
    signature = "" if issubclass(cls, BaseException) else signature_text(cls)
    doc = inspect.cleandoc(cls.__doc__ or "")
    return Entry(name, signature, doc, "" if base in (object, tuple) else base.__name__, tuple(members))


def _is_method_or_property(cls: type, attribute: str, member: Any) -> bool:
    is_field = inspect.ismemberdescriptor(member) or attribute in getattr(cls, "_fields", ())
    return hasattr(member, "__get__") and not is_field


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("probgrad")


class _Verbatim(str):
    __repr__ = str.__str__


def signature_text(function: Any) -> str:
    """Without annotations or `self`, and with defaults that read the same in every version of Python."""
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return value
    text = getattr(value, "__name__", None) or repr(value)
    return _Verbatim("..." if text.startswith("<") else text)
