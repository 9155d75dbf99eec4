"""The public names and signatures are promises, so a change to one must show in public_api.txt.

To accept a change that you mean: python -m tests.test_public_api
"""

import inspect
from pathlib import Path

from tests.public_names import MODULES, entries, exported

LISTING = Path(__file__).with_name("public_api.txt")


def listing():
    lines = []
    for module in MODULES:
        lines.append(module)
        for entry in entries(module):
            lines.append(f"    {entry.name}{entry.signature}" + (f": {entry.base}" if entry.base else ""))
            lines += [f"        .{member.name}{member.signature}" for member in entry.members]
    return lines


def test_names_and_signatures_are_as_promised():
    assert listing() == LISTING.read_text(encoding="utf-8").splitlines(), __doc__


def test_every_exported_module_is_covered():
    modules = {each.__name__ for name in MODULES for each in exported(name).values() if inspect.ismodule(each)}
    assert modules <= set(MODULES)


def test_everything_public_has_a_docstring():
    public = [entry for module in MODULES for entry in entries(module)]
    bare = [entry.name for entry in public if not entry.doc]
    bare += [f"{entry.name}.{member.name}" for entry in public for member in entry.members if not member.doc]
    assert bare == []


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n", encoding="utf-8")
