"""Dask collections as stretches of rows on the workers, each with its own responses."""

import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from gpuml.data.chunks import joined
from gpuml.data.validation import as_array, is_frame
from gpuml.distributed.cluster import large_graphs_allowed, preferring, threads_by_worker


class Parts(NamedTuple):
    """Futures in row order. None is empty, and Dask can compute any of them again."""

    futures: list[Any]
    bounds: list[int]
    """The first row of each, and then the number of rows."""


def is_dask(data: Any) -> bool:
    return bool(dask.is_dask_collection(data))


def require_dask(data: Any, name: str) -> None:
    if not is_dask(data) or not (hasattr(data, "npartitions") and getattr(data, "ndim", None)):
        raise ValueError(
            f"{name} must be a Dask array or DataFrame, not {type(data).__name__}. Make one with "
            "dask.array.from_array or dask.dataframe.from_pandas."
        )


def row_blocks(data: Any, name: str = "X") -> list[Any]:
    """Delayed stretches of whole rows."""
    require_dask(data, name)
    if not isinstance(data, da.Array):
        return list(data.to_delayed())
    if max(data.numblocks[1:], default=1) > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return list(data.to_delayed().ravel())


class _Chunked:
    """A collection being computed, block by block."""

    def __init__(self, client: Any, data: Any, futures: list[Any]) -> None:
        self.futures, counts = futures, row_counts(data, len(futures))
        if np.isnan(counts).any():
            counts = client.gather(client.map(len, futures, pure=False))
        self.bounds = np.cumsum([0, *counts]).tolist()

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def homes(self, client: Any) -> list[str]:
        """A worker for each block with rows: the one that has it, until that has its fair share.
        Dask would leave the blocks where they are, however few workers that keeps busy."""
        distributed.wait(self.futures)
        holders, threads = client.who_has(self.futures), threads_by_worker(client)
        room = {worker: len(self) * own / sum(threads.values()) for worker, own in threads.items()}
        sizes = [(f, n) for f, n in zip(self.futures, np.diff(self.bounds), strict=True) if n]
        homes: dict[int, str] = {}
        for may_move in (False, True):
            for at, (future, size) in enumerate(sizes):
                choice = room if may_move else room.keys() & holders.get(future.key, ())
                worker = max(choice, key=room.__getitem__, default="")
                if at not in homes and (may_move or room.get(worker, 0) >= size / 2):
                    homes[at] = worker
                    room[worker] -= size
        return [homes[at] for at in range(len(sizes))]

    def pieces(self, start: int, stop: int) -> list[list[Any]]:
        """For each block with some of these rows: it, its length, and the ends of their slice."""
        first, last = np.searchsorted(self.bounds, [start + 1, stop]) - 1
        return [
            [self.futures[at], after - before, max(start - before, 0), stop - before]
            for at, (before, after) in enumerate(pairwise(self.bounds[first : last + 2]), first)
            if after > before
        ]


def cut_into_parts(
    client: Any, build: Callable[..., Any], X: Any, *, spread: bool = False, **others: Any
) -> Parts:
    """`build(start, block, *others)` for each block of X, given the same rows of the others. Those
    may be chunked in any way, lie in this process, or be None. With `spread`, the workers get
    even shares of the parts."""
    given = {name: data for name, data in {"X": X, **others}.items() if data is not None}
    blocks = {name: row_blocks(data, name) for name, data in given.items() if is_dask(data)}
    # In one call, so that what their graphs share is computed once.
    computed = iter(client.compute([block for own in blocks.values() for block in own]))
    for name, data in given.items():
        if name in blocks:
            given[name] = _Chunked(client, data, [next(computed) for _ in blocks[name]])
        elif not hasattr(data, "iloc"):
            array = as_array(data, name)
            given[name] = array if array.ndim else np.broadcast_to(array, len(given["X"]))
        if len(given[name]) != len(given["X"]):
            raise ValueError(f"X has {len(given['X'])} rows, but {name} has {len(given[name])}.")

    def pieces(data: Any, start: int, stop: int) -> list[list[Any]]:
        if isinstance(data, _Chunked):
            return data.pieces(start, stop)
        return [] if data is None else [[_rows(data, start, stop), stop - start, 0, stop - start]]

    futures: dict[int, Any] = {}
    bounds, names = sorted(set(given["X"].bounds)), ["X", *others]
    rows = {
        span[0]: [pieces(given.get(name), *span) for name in names] for span in pairwise(bounds)
    }
    homes = given["X"].homes(client) if spread else [""] * len(rows)
    with large_graphs_allowed():
        for worker in set(homes):
            starts = [start for start, home in zip(rows, homes, strict=True) if home == worker]
            options = {"pure": False} | (preferring(worker) if worker else {})
            own = client.map(
                partial(_part, build, names), starts, [*map(rows.get, starts)], **options
            )
            futures.update(zip(starts, own, strict=True))
    return Parts([futures[start] for start in rows], bounds)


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


def _part(build: Callable[..., Any], names: list[str], start: int, pieces: list[Any]) -> Any:
    for name, own in zip(names, pieces, strict=True):
        for whole, count, _, _ in own:
            if len(whole) != count:
                raise ValueError(
                    f"A chunk of {name} has {len(whole)} rows, where Dask expected {count}. "
                    "Chunks must have their stated sizes, and be the same each time."
                )
    block, arrays = pieces[0][0][0], []
    for name, own in zip(names[1:], pieces[1:], strict=True):
        cut = [_rows(whole, first, stop) for whole, _, first, stop in own]
        if is_frame(block) and len(cut) == 1 and hasattr(cut[0], "iloc"):
            _refuse_other_order(block.index, cut[0].index, name)
        arrays.append(joined([as_array(piece, name) for piece in cut]) if cut else None)
    return build(start, block, *arrays)


def _rows(data: Any, start: int, stop: int) -> Any:
    return getattr(data, "iloc", data)[start:stop]


def _refuse_other_order(own: Any, other: Any, name: str) -> None:
    """Dask sorts a frame that it takes from pandas, and may shuffle X and a column of the same
    frame differently. Matching by position would then pair the wrong rows."""
    are_sorted = own.is_monotonic_increasing and other.is_monotonic_increasing
    if not (are_sorted or own.equals(other)) and own.isin(other).any():
        raise ValueError(
            f"The indices of X and {name} are in different orders. Give y as the name of a column "
            f"of X, persist their frame before splitting it or, to match by position, give {name} "
            "as an array."
        )
