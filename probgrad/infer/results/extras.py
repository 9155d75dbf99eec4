"""Importing the optional libraries, which only some methods need."""

import importlib
from typing import Any


def import_extra(module: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{needed_by} needs {package}: pip install {package}") from error
