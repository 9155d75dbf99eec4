"""What a distributed fit refuses at the start: arrays that do not line up, and sites that it cannot carry."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from probgrad.infer.keywords import named_arguments
from probgrad.infer.prediction import SplitError, is_inside
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Model, Trace


def checked_client(client: Any) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise ImportError('probgrad.distributed needs Dask: pip install "dask[array,distributed]".') from error
    if client is None:
        try:
            return distributed.get_client()
        except ValueError:
            raise ValueError("There is no Dask client. Start one, and pass it as client=.") from None
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise TypeError(f"client must be a synchronous dask.distributed.Client, not {client!r}.")
    return client


def is_sharded(leaf: Any) -> bool:
    """An xarray has Dask's methods even if its values are in memory, but then it has no graph."""
    return hasattr(type(leaf), "__dask_graph__") and leaf.__dask_graph__() is not None


def check_chunks(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    arrays = [(repr(name), leaf) for name, leaf in named_arguments(model, args, kwargs).items() if is_sharded(leaf)]
    if not arrays:
        raise ValueError("None of the arguments is a Dask array. For data in one process, use probgrad.fit.")
    first, leader = arrays[0]
    for name, array in arrays:
        if not hasattr(type(array), "numblocks"):
            remedy = ".to_dask_array(lengths=True)" if hasattr(type(array), "to_dask_array") else "its .data"
            raise TypeError(f"Argument {name} is a {type(array).__name__}, not a Dask array. Use {remedy}.")
        if not hasattr(array, "to_delayed"):
            raise TypeError(
                f"Argument {name} cannot be taken apart into its chunks. Turn Dask's array.query-planning setting off."
            )
        if any(map(math.isnan, array.shape)):
            raise SplitError(f"Argument {name} has chunks of unknown size. Call .compute_chunk_sizes() on it.")
        if not array.ndim or not len(array):
            raise SplitError(f"Argument {name} has shape {array.shape}, and so no rows. Pass it with .compute().")
        if len(array) != len(leader):
            raise SplitError(
                f"Argument {name} has shape {array.shape}, and {first} has shape {leader.shape}, but every Dask "
                "array must have the same rows along its first axis. Pass any other whole, with .compute()."
            )
        if max(array.numblocks[1:], default=1) > 1:
            raise SplitError(
                f"Argument {name} is chunked along other axes than its rows, in {array.numblocks} blocks. "
                f"Use .rechunk({dict.fromkeys(range(1, array.ndim), -1)})."
            )
        if array.chunks[0] != leader.chunks[0]:
            raise SplitError(
                f"Arguments {first} and {name} are chunked differently, into {reprlib.repr(leader.chunks[0])} and "
                f"{reprlib.repr(array.chunks[0])} rows. Use .rechunk({{0: other.chunks[0]}}) on one of them."
            )


def check_sites(sites: Trace, plate: str) -> None:
    for name, site in sites.items():
        if site.type == "param":
            raise SplitError(
                f"Site {name!r} is a parameter, which a distributed fit cannot optimise. Give it a prior, or fix it."
            )
        if site.is_latent and is_inside(site, plate) and not is_enumerated(site):
            raise SplitError(
                f"Site {name!r} is a latent inside the sharded plate {plate!r}, so every round would carry a value for "
                "each row. If it is data, pass it in. If it is discrete, mark it infer={'enumerate': 'parallel'}. "
                "Otherwise integrate it out, or use probgrad.fit on minibatches."
            )
        if site.is_latent and is_enumerated(site) and not is_inside(site, plate):
            raise SplitError(
                f"Site {name!r} is summed out from outside the sharded plate {plate!r}, and that sum could tie the "
                "chunks together. Fit once for each of its values."
            )
    if not any(site.is_latent for site in sites.values()):
        raise ValueError("fit found nothing to infer: the model has no latent site.")
