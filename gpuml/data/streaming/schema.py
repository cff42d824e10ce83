"""The columns and the classes of rows that come in chunks: those that one table would have."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from gpuml.data.encoding.categories import distinct_values, numbers_as_text
from gpuml.data.encoding.columns import Columns
from gpuml.data.encoding.labels import (
    classes_among_numbers,
    encode_labels,
    positions_in,
    union_of_labels,
)
from gpuml.data.streaming.chunks import Chunk, joined
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import ArraySource, ChunkFunction, ReadPlan, RowSource
from gpuml.data.validation import as_vector, is_frame
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host, where_it_lies


def columns_of(backend: Backend, source: RowSource, categorical: Any = None) -> Columns:
    """As `Columns.of`. A column is categorical, or holds dates, if it does in any chunk. The
    source learns whether its rows are sparse."""

    def described(declared: Any, first: Columns | None) -> list[tuple[int, Columns]]:
        parts = list(source.apply(backend, ChunkFunction(_columns, (declared, first)), ReadPlan()))
        if any(stored is not None for *_, stored in parts):
            cells = sum(n * own.count if stored is None else stored for n, own, stored in parts)
            source.cells_per_row = cells / sum(part[0] for part in parts)
        return [part[:2] for part in parts]

    found = described(categorical, None)
    if not found:
        if isinstance(source, ArraySource):
            Columns.of(source.batch.table)  # Its error gives the shape.
        raise ValueError("X has 0 sample(s); at least 1 is required.")
    limits.refuse_above(limits.MAX_ROWS, sum(count for count, _ in found), "rows")
    first, start = found[0][1], 0
    for count, other in found:
        if other.count != first.count or set(other.names or ()) != set(first.names or ()):
            raise ValueError(f"The rows from {start} on have other columns than those before.")
        start += count
    places = {name: place for place, name in enumerate(first.names or ())}
    declared = {
        places[part.names[at]] if part.names else at for _, part in found for at in part.categories
    }
    if any(part.names != first.names or part.categories.keys() != declared for _, part in found):
        found = described(sorted(declared), first)
    return first if len(found) == 1 else _merged([part for _, part in found])


def classes_of(rows: ChunkedRows) -> HostArray:
    """The sorted labels of all chunks."""
    classes: HostArray = reduce(union_of_labels, rows.map_responses(_classes))
    return classes


def class_codes(backend: Backend, chunk: Chunk, classes: HostArray, dtype: Any = np.int32) -> Array:
    """Each row's index among sorted `classes`, which hold all its labels, on the device."""

    def codes() -> Array:
        y: Array = chunk.y
        # Where they serve, these two spare every pass over streamed rows a search.
        if y.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
            labels = backend.asarray(y).reshape(-1)
            if len(classes) == 2:
                return labels == classes[1]
            is_count = np.array_equal(classes, np.arange(len(classes)))
            if is_count and (labels.min() >= 0) & (labels.max() <= classes[-1]):
                return labels
        seen, own = _labels(backend, chunk)
        places = positions_in(classes, seen)
        if places[-1] >= len(classes) or (classes[places] != seen).any():
            raise ValueError("y changed between two passes over the rows.")
        return own if len(seen) == len(classes) else backend.asarray(places)[own]

    return chunk.cached(f"codes as {dtype}", lambda: backend.contiguous(codes(), dtype))


def _labels(backend: Backend, chunk: Chunk) -> tuple[HostArray, Array]:
    return chunk.cached("labels", lambda: encode_labels(backend, chunk.y, len(chunk)))


def _classes(backend: Backend, chunk: Chunk) -> HostArray:
    if chunk.y is None or chunk.y.dtype.kind not in "biuf":
        return _labels(backend, chunk)[0]
    return classes_among_numbers(as_vector(chunk.y, "y", len(chunk)))


def _columns(
    backend: Backend, chunk: Chunk, declared: Any, first: Columns | None
) -> tuple[int, Columns, int | None]:
    table = chunk.batch.table
    stored = table.nnz if isinstance(table, SparseRows) else None
    if first is not None and first.names is not None:
        table = table[first.names]
    if declared is None and not is_frame(table) and table.dtype.kind in "biuf":
        table = table[:1]  # Only the type matters, and some tables would be copied whole.
    with where_it_lies(table):
        return len(chunk), Columns.of(table, declared), stored


def _merged(parts: list[Columns]) -> Columns:
    first = parts[0]
    categories = {}
    for at in first.categories:
        seen = [to_host(part.categories[at]) for part in parts if len(part.categories[at])]
        values = joined(numbers_as_text(seen)) if seen else first.categories[at]
        categories[at] = distinct_values(values, first.place(at))
    return replace(
        first,
        categories=categories,
        dates=sorted({at for part in parts for at in part.dates}),
        empty=[at for at in first.empty if all(at in part.empty for part in parts)],
        dtype="float32" if all(part.dtype == "float32" for part in parts) else "float64",
    )
