"""Options that are passed among a model's own arguments."""

import inspect
from collections.abc import Sequence
from typing import Any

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


def needs_arguments(model: Model) -> bool:
    return bool(_parameters(model))


def _parameters(model: Model) -> list[inspect.Parameter]:
    while isinstance(model, Handler) and model.fn is not None:
        model = model.fn
    try:
        return list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):  # it has no signature to read
        return []
