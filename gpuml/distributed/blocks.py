"""From Dask collections to delayed blocks of whole rows, and back."""

import re
import uuid
from itertools import combinations
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
from dask.utils import key_split
from distributed import Future

# The tasks that reorder a frame's rows. Those of arrays are named otherwise, and keep an order.
_REORDERING = re.compile(r"(p2p|task|disk|simple)shuffle|(hash|broadcast)join")


def is_dask(data: Any) -> bool:
    return bool(dask.is_dask_collection(data))


def require_dask(data: Any, name: str) -> None:
    if not is_dask(data) or not (hasattr(data, "npartitions") and getattr(data, "ndim", None)):
        raise ValueError(
            f"{name} must be a Dask array or DataFrame, not {type(data).__name__}. Make one with "
            "dask.array.from_array or dask.dataframe.from_pandas."
        )


def row_blocks(data: Any, name: str = "X", *, as_written: bool = False) -> list[Any]:
    """Delayed stretches of whole rows: one for each partition, or each row of chunks."""
    require_dask(data, name)
    if not isinstance(data, da.Array):
        # Dask's full optimisation would also join partitions.
        return list((data if as_written else data.simplify()).to_delayed(optimize_graph=False))
    if max(data.numblocks[1:], default=1) > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return list(data.to_delayed().ravel())


def blocks_in_step(collections: dict[str, Any]) -> dict[str, list[Any]]:
    """The `row_blocks` of collections whose rows go together by position.

    Optimising two selections from one frame gives each its own copy of a merge or a sort, and the
    copies order their rows differently. So frames are taken as written. An array that was made
    from a frame has been optimised already.
    """
    if len(collections) > 1 and any(isinstance(data, da.Array) for data in collections.values()):
        steps = {name: _reordering_tasks(data) for name, data in collections.items()}
        for one, other in combinations(steps, 2):
            if steps[one] - steps[other] and steps[other] - steps[one]:
                raise ValueError(
                    f"{one} and {other} come from separate runs of a merge, sort or shuffle, so "
                    "their rows may be in different orders. Give both as columns of the frame, "
                    "or persist it before making arrays of it."
                )
    return {
        name: row_blocks(data, name, as_written=len(collections) > 1)
        for name, data in collections.items()
    }


def require_fixed_order(data: Any, name: str, matched_with: str) -> None:
    """Raise if the rows may come in another order each time that they are computed."""
    if is_dask(data) and _reordering_tasks(data):
        raise ValueError(
            f"{name} comes from a merge, sort or shuffle, which may order its rows differently in "
            f"each run, so they cannot be matched with {matched_with}. Persist the frame first."
        )


def lazy_rows(blocks: list[Any], counts: list[float], like: Any) -> Any:
    """Delayed blocks as one array, with rows like those of `like`. NaN is an unknown count."""
    name, rest = f"gpuml-{uuid.uuid4().hex}", like.shape[1:]
    layer = {(name, at, *[0] * len(rest)): block.key for at, block in enumerate(blocks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=blocks)
    return da.Array(graph, name, (tuple(counts), *((size,) for size in rest)), meta=like)


def row_counts(data: Any, n_blocks: int) -> list[float]:
    """Those of `row_blocks`, or NaN where Dask does not know them."""
    return list(data.chunks[0]) if isinstance(data, da.Array) else [np.nan] * n_blocks


def empty_like(data: Any) -> Any:
    """No rows, with the columns of `data`."""
    if not isinstance(data, da.Array):
        return data._meta
    if np.isnan(data.shape[1:]).any():
        raise ValueError("Dask does not know the width of X. Call X.compute_chunk_sizes() first.")
    return np.empty((0, *data.shape[1:]), data.dtype)


def _reordering_tasks(data: Any) -> set[Any]:
    """Those still to run. A persisted frame keeps their names for its futures."""
    tasks = data.__dask_graph__().items()
    keys = (key for key, task in tasks if not isinstance(task, Future | Alias))
    return {key for key in keys if _REORDERING.search(key_split(key))}
