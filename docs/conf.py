"""Sphinx's settings for the site that `make docs` builds."""

import inspect
from typing import Any

from sphinx.application import Sphinx

import probgrad
from probgrad.distributions import biject_to
from probgrad.distributions.constraints import Constraint

# The classes whose methods are described once, and not again under each subclass.
BASES = ("AutoGuide", "Distribution", "ELBO", "Handler", "Module", "Optimizer", "Transform")

project = "probgrad"
release = probgrad.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]

html_theme = "furo"
html_title = f"probgrad {release}"
html_show_copyright = False
highlight_language = "none"  # indented blocks hold mathematics
myst_heading_anchors = 4  # the anchors that a git host gives to headings

default_role = "literal"  # docstrings quote code as Markdown does
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_default_options = {
    "members": True,
    "show-inheritance": True,
    "inherited-members": ",".join(("object", "tuple", "BaseException", *BASES)),
}


def keep_instances(app: Sphinx, owner: str, name: str, thing: Any, skip: bool, options: Any) -> bool | None:
    """Autodoc skips an instance, which has no docstring of its own."""
    return False if owner == "module" and (isinstance(thing, Constraint) or thing is biject_to) else None


def describe_instance(app: Sphinx, kind: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    if isinstance(thing, Constraint):
        lines[:] = [f"Requires a value to be {thing.description}.", ""]
    elif thing is biject_to:
        lines[:] = [*inspect.getdoc(thing).splitlines(), ""]


def skip_private_bases(app: Sphinx, name: str, cls: type, options: Any, bases: list[type]) -> None:
    ancestors = cls.__mro__[1:]
    bases[:] = [next(each for each in ancestors if each.__name__ in BASES or "probgrad" not in each.__module__)]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", keep_instances)
    app.connect("autodoc-process-docstring", describe_instance)
    app.connect("autodoc-process-bases", skip_private_bases)
