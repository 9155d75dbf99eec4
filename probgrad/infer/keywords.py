"""Options that are passed among a model's own arguments."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.inputs import is_leaf
from probgrad.model.handlers import Model
from probgrad.model.site import Handler


def refuse_shared_keywords(caller: str, model: Model, args: Sequence[Any], /, **options: Any) -> None:
    """Raise if an option was given whose name the model could have been meant to receive."""
    for position, parameter in enumerate(_parameters(model)):
        unfilled = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position >= len(args)
        if (unfilled or parameter.kind is parameter.KEYWORD_ONLY) and options.get(parameter.name) is not None:
            raise TypeError(
                f"Both {caller} and the model take a keyword {parameter.name!r}, so it is unclear which is meant. "
                "Rename the model's, or pass it by position."
            )


def named_arguments(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Each array or other leaf among the arguments, under a name such as `x` or `data['y']`, however it was passed."""
    positional = [each.name for each in _parameters(model) if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = [*positional, *(f"args[{position}]" for position in range(len(positional), len(args)))]
    return dict(pair for name, value in [*zip(names, args), *kwargs.items()] for pair in _leaves(name, value))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_text = type(value) in (list, tuple) and value and all(isinstance(item, str) for item in value)
    if is_text or is_leaf(value):
        yield name, np.array(value) if is_text else value
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key!r}]", item)


def needs_arguments(model: Model) -> bool:
    return bool(_parameters(model))


def unwrapped(function: Any) -> Any:
    """A model or a guide, without any handlers that wrap it."""
    while isinstance(function, Handler) and function.fn is not None:
        function = function.fn
    return function


def _parameters(model: Model) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(unwrapped(model)).parameters.values())
    except (TypeError, ValueError):  # it has no signature to read
        return []


def check_model(caller: str, model: Any) -> None:
    if not callable(model):
        raise TypeError(f"{caller} needs the model function, not {type(model).__name__}. Pass it uncalled.")


def check_count(name: str, count: Any, least: int = 1) -> None:
    """A count that may be left out."""
    if count is not None:
        as_count(name, count, least)


def check_site_names(names: Collection[str], known: Collection[str]) -> None:
    if isinstance(names, str):
        raise TypeError(f"sites takes a list of names, not one string: sites=[{names!r}].")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"sites names {unknown}, but this fit has {list(known)}.")
