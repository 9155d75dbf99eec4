"""A model's sites and plates, as a graph to look at."""

import itertools
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from probgrad.inputs import wrap_arguments
from probgrad.model.dependencies import find_parents
from probgrad.model.handlers import Model
from probgrad.model.primitives import is_factor
from probgrad.model.shapes import example_run
from probgrad.model.site import Loop, PlateFrame, Site
from probgrad.model.stacked import step_family

_STYLES = {
    "latent": {"shape": "ellipse", "style": "filled", "fillcolor": "white"},
    "observed": {"shape": "ellipse", "style": "filled", "fillcolor": "grey"},
    "deterministic": {"shape": "ellipse", "style": "dashed"},
    "factor": {"shape": "box", "style": "filled", "fillcolor": "grey"},
    "param": {"shape": "plain"},
}


def render_model(
    model: Model,
    model_args: Sequence[Any] | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    filename: str | os.PathLike[str] | None = None,
    render_distributions: bool = False,
    render_params: bool = False,
) -> Any:
    """A `graphviz.Digraph` of the model: a node for each site, an arrow from each parent, and a box for each plate.

    Observed sites are grey, deterministic ones dashed, and factors square. A scan is a dashed box, in which a site that
    depends on its own past has an arrow to itself. This needs the graphviz package.

    Args:
        filename: Also draw it to this file, in the format of its suffix. That needs Graphviz's `dot` program.
        render_distributions: Write each sample site's family under its name.
        render_params: Show the `param` sites too.
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("render_model needs the graphviz package: pip install graphviz") from error
    if not isinstance(model_args, (tuple, list, type(None))):
        raise TypeError(f"render_model: model_args must be a tuple, such as (x,), not {type(model_args).__name__}.")
    args, kwargs = wrap_arguments(model_args or (), model_kwargs or {})
    sites = example_run(model, args, kwargs)
    parents = find_parents(partial(model, *args, **kwargs), sites)
    shown = [site for site in sites.values() if site.type != "plate" and (render_params or site.type != "param")]
    ids = {site.name: f"site{position}" for position, site in enumerate(shown)}  # a name could be read as a port
    box_numbers = itertools.count()

    def label(*lines: str) -> str:
        """Text that Graphviz shows as it is: not as HTML, an entity or an escape."""
        printable = (line if line.isprintable() else repr(line) for line in lines)
        return graphviz.nohtml(r"\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in printable))

    def fill(graph: Any, members: Sequence[Site], depth: int) -> None:
        """Draw sites whose first `depth` boxes are the same."""
        boxes: dict[PlateFrame | Loop, list[Site]] = {}
        for site in members:
            if further := _boxes(site)[depth:]:
                boxes.setdefault(further[0], []).append(site)
                continue
            has_family = render_distributions and _kind(site) in ("latent", "observed")
            family = [f"~ {type(step_family(site.fn)).__name__}"] if has_family else []
            graph.node(ids[site.name], label(site.name, *family), **_STYLES[_kind(site)])
        for box, inside in boxes.items():
            with graph.subgraph(name=f"cluster{next(box_numbers)}") as cluster:
                is_scan = isinstance(box, Loop)
                text = f"scan ({box.length})" if isinstance(box, Loop) else f"{box.name} ({box.full_size})"
                cluster.attr(label=label(text), labelloc="b", labeljust="r", style="dashed" if is_scan else "solid")
                fill(cluster, inside, depth + 1)

    graph = graphviz.Digraph()
    fill(graph, shown, 0)
    graph.edges((ids[parent], ids[name]) for name in parents for parent in parents[name] if parent in ids)
    if filename is not None:
        path = Path(filename)
        path.write_bytes(graph.pipe(format=path.suffix.removeprefix(".").lower() or "pdf"))
    return graph


def _boxes(site: Site) -> list[PlateFrame | Loop]:
    """What encloses a site, outermost first."""
    return [*reversed(site.cond_indep_stack), *([site.loop] if site.loop else [])]


def _kind(site: Site) -> str:
    if site.type != "sample":
        return site.type
    return "factor" if is_factor(site) else "observed" if site.is_observed else "latent"
