"""Names that load when they are first used, so that a script pays only for what it needs.

A package lists them once, as type checkers want them:

    if TYPE_CHECKING:
        from probgrad.infer.svi.training import SVI
    else:
        __getattr__, __dir__ = on_first_use(__name__)
"""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module


def on_first_use(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for `package`, which carry out the imports in its `if TYPE_CHECKING:` block."""
    namespace = vars(sys.modules[package])

    @cache
    def homes() -> dict[str, str]:
        source = ast.parse(namespace["__loader__"].get_source(package))
        (block,) = (each.body for each in source.body if isinstance(each, ast.If))
        return {
            name.name: str(each.module) for each in block if isinstance(each, ast.ImportFrom) for name in each.names
        }

    def load(name: str) -> object:
        if name.startswith("__") or name not in homes():  # the import system asks for dunders, and need not wait
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes()[name] == package:
            return import_module(f"{package}.{name}")
        return namespace.setdefault(name, getattr(import_module(homes()[name]), name))

    return load, lambda: sorted({*namespace, *homes()})
