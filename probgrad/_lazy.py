"""Names that load when they are first used, so that a script pays only for what it needs."""

import sys
from collections.abc import Callable, Collection, Mapping
from importlib import import_module


def on_first_use(
    package: str, homes: Mapping[str, Collection[str]], submodules: Collection[str] = ()
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for `package`. `homes` gives the names that each module inside it provides."""
    namespace = vars(sys.modules[package])
    home_of = {name: home for home, names in homes.items() for name in names}

    def load(name: str) -> object:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name in home_of:
            return namespace.setdefault(name, getattr(import_module(f"{package}.{home_of[name]}"), name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted({*namespace, *home_of, *submodules})
