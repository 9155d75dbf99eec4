"""Sphinx's settings for the site that `make docs` builds."""

import inspect
import sys
from typing import Any

from sphinx.application import Sphinx

import probgrad
from probgrad.distributions import biject_to, constraints

# The classes whose methods are described once, and not again under each subclass.
BASES = ("AutoGuide", "Distribution", "ELBO", "Handler", "Module", "Optimizer", "Transform")
CONSTRAINTS = {
    name: f"Requires a value to be {each.description}."
    for name in constraints.__all__
    if isinstance(each := getattr(constraints, name), constraints.Constraint)
}

project = "probgrad"
release = probgrad.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]

html_theme = "furo"
html_title = f"probgrad {release}"
html_show_copyright = False
highlight_language = "none"  # indented blocks hold mathematics
smartquotes = False  # docstrings put string values in plain quotes
myst_heading_anchors = 4  # the anchors that a git host gives to headings

default_role = "literal"  # docstrings quote code as Markdown does
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True, "inherited-members": True, "show-inheritance": True}
autosummary_context = {
    "instances": {  # which autodoc leaves out, as they have no docstrings of their own
        "probgrad.distributions": {"biject_to": "See :data:`probgrad.distributions.transforms.biject_to`."},
        "probgrad.distributions.constraints": CONSTRAINTS,
        "probgrad.distributions.transforms": {"biject_to": inspect.getdoc(biject_to)},
    }
}


def described_base(cls: type) -> type:
    """The nearest ancestor that is one of `BASES`, or is not probgrad's. Those in between are mostly private."""
    return next(each for each in cls.__mro__[1:] if each.__name__ in BASES or "probgrad" not in each.__module__)


def show_described_base(app: Sphinx, name: str, cls: type, options: Any, bases: list[type]) -> None:
    bases[:] = [described_base(cls)]


def skip_what_the_base_has(app: Sphinx, kind: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    place = app.env.current_document
    if kind == "module" or not place.autodoc_class:
        return None
    cls = getattr(sys.modules[place.autodoc_module], place.autodoc_class)
    return True if name not in vars(cls) and hasattr(described_base(cls), name) else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-bases", show_described_base)
    app.connect("autodoc-skip-member", skip_what_the_base_has)
