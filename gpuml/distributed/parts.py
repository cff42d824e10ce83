"""Dask collections as stretches of rows on the workers, each with its own responses."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import distributed
import numpy as np

from gpuml.data.streaming.chunks import joined
from gpuml.data.validation import as_array, is_frame
from gpuml.distributed.blocks import blocks_in_step, is_dask, require_fixed_order, row_counts
from gpuml.distributed.cluster import (
    large_graphs_allowed,
    preferring,
    results_of,
    threads_by_worker,
)


class Parts(NamedTuple):
    """Futures in row order. None is empty, and Dask can compute any of them again."""

    futures: list[Any]
    bounds: list[int]
    """The first row of each, and then the number of rows."""


class _Chunked:
    """A collection being computed, block by block."""

    def __init__(self, client: Any, data: Any, futures: list[Any]) -> None:
        self.futures, counts = futures, row_counts(data, len(futures))
        if np.isnan(counts).any():
            counts = results_of(client, client.map(len, futures, pure=False))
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
    for name, data in given.items():
        if not is_dask(data) and np.ndim(data):
            require_fixed_order(X, "X", f"a local {name}")
    blocks = blocks_in_step({name: data for name, data in given.items() if is_dask(data)})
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


def _part(build: Callable[..., Any], names: list[str], start: int, pieces: list[Any]) -> Any:
    for name, own in zip(names, pieces, strict=True):
        for whole, count, _, _ in own:
            if (n_rows := np.shape(whole)[0]) != count:  # A sparse matrix has no `len`.
                raise ValueError(
                    f"A chunk of {name} has {n_rows} rows, where Dask expected {count}. "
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
    """Dask sorts a frame that it takes from pandas. Matching it by position with a Series that is
    not sorted would pair the wrong rows."""
    are_sorted = own.is_monotonic_increasing and other.is_monotonic_increasing
    if not (are_sorted or own.equals(other)) and own.isin(other).any():
        raise ValueError(
            f"The indices of X and {name} are in different orders. Give y as the name of a column "
            f"of X or, to match by position, give {name} as an array."
        )
