"""The rows that a model learns from, with their targets and weights, in any chunks."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes
from gpuml.kernels.linalg.moments import Moments, column_moments
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FEW_TARGETS = 32

TargetReader = Callable[[Backend, Chunk], Array]
"""Gives a chunk's class codes, or its matrix of targets. It can be pickled."""


class Examples(NamedTuple):
    rows: Array
    targets: Array
    weights: Array | None


class Selection(NamedTuple):
    """Which of a chunk's rows count, and how much. Those without weight never do, so that their
    values cannot matter."""

    name: str
    """The key under which a chunk caches what it has made of this."""
    targets: TargetReader
    class_factors: tuple[HostArray, HostArray] | None = None
    """The classes, and a factor on the weights of each."""
    held_out: HostArray | None = None
    """The sorted indices of the rows that are held out."""
    takes_held_out: bool = False

    def indices(self, backend: Backend, chunk: Chunk) -> tuple[Array | slice, Array | None]:
        """An index into the chunk, and the weights of the rows that it picks."""

        def indices() -> tuple[Array | slice, Array | None]:
            weights = chunk.weights
            if self.class_factors is not None:
                classes, factors = self.class_factors
                own = backend.asarray(factors)[class_codes(backend, chunk, classes)]
                weights = own if weights is None else own * weights
            is_used = None if weights is None or weights.all() else weights > 0
            if self.held_out is not None:
                span = chunk.start, chunk.start + len(chunk)
                first, last = np.searchsorted(self.held_out, span)
                is_held_out = np.zeros(len(chunk), bool)
                is_held_out[self.held_out[first:last] - chunk.start] = True
                is_own = backend.asarray(is_held_out == self.takes_held_out)
                is_used = is_own if is_used is None else is_own & is_used
            index = slice(None) if is_used is None else backend.xp.flatnonzero(is_used)
            return index, None if weights is None else weights[index]

        return chunk.cached(f"{self.name} indices", indices)

    def examples(self, backend: Backend, chunk: Chunk) -> Examples:
        """There may be none."""

        def examples() -> Examples:
            index, weights = self.indices(backend, chunk)
            return Examples(chunk.X[index], self.targets(backend, chunk)[index], weights)

        return chunk.cached(f"{self.name} examples", examples)


class ExampleSet:
    """The rows that a selection picks. A position counts among these alone."""

    def __init__(self, rows: ChunkedRows, selection: Selection) -> None:
        self.backend, self.rows, self.selection = rows.backend, rows, selection
        self.n_rows, self.total_weight = len(rows), float(len(rows))
        if rows.has_weights or selection.class_factors or selection.held_out is not None:
            counts, totals = zip(*rows.map_responses(_count_and_weight, selection), strict=True)
            self.n_rows, self.total_weight = sum(counts), sum(totals)

    def take(self, positions: HostArray) -> Examples:
        chunk = self.rows.take(self._indices_at(positions))
        return self.selection._replace(held_out=None).examples(self.backend, chunk)

    def kept(self) -> Examples | None:
        """All of them, if they stay on this device."""
        chunk = self.rows.kept_chunk()
        return None if chunk is None else self.selection.examples(self.backend, chunk)

    def moments(self, *, of_targets: bool = False) -> Moments:
        """Of the columns, or of the targets."""
        apply = self.rows.map_responses if of_targets else self.rows.map
        parts = (part for part in apply(_moments, self.selection, of_targets) if part is not None)
        return reduce(Moments.merged, parts)

    def all_targets(self) -> HostArray:
        return np.concatenate(list(self.rows.map_responses(_targets_on_host, self.selection)))

    def target_range(self) -> tuple[HostArray, HostArray]:
        """The least and the greatest of each target."""
        extremes = np.concatenate(list(self.rows.map_responses(_extremes, self.selection)))
        return extremes.min(axis=0), extremes.max(axis=0)

    def split(self, positions: HostArray) -> tuple["ExampleSet", "ExampleSet"]:
        """The others, and those at these positions."""
        held_out = np.sort(self._indices_at(positions))
        rest = self.selection._replace(name="training", held_out=held_out)
        chosen = rest._replace(name="held_out", takes_held_out=True)
        return ExampleSet(self.rows, rest), ExampleSet(self.rows, chosen)

    def _indices_at(self, positions: HostArray) -> HostArray:
        return positions if self.n_rows == len(self.rows) else self._indices[positions]

    @cached_property
    def _indices(self) -> HostArray:
        return np.concatenate(list(self.rows.map_responses(_indices, self.selection)))


def class_targets(classes: HostArray, as_column: bool, backend: Backend, chunk: Chunk) -> Array:
    """With its first two arguments, a `TargetReader`. A lone output has the code as target."""
    codes = class_codes(backend, chunk, classes, bool if as_column else np.int32)
    return codes[:, None] if as_column else codes


def target_count(rows: ChunkedRows) -> int:
    """The columns of y."""
    counts = set(rows.map_responses(_target_count))
    if len(counts) > 1:
        raise ValueError(f"y has {min(counts)} columns in some rows, and {max(counts)} in others.")
    return counts.pop()


def _target_count(backend: Backend, chunk: Chunk) -> int:
    return 1 if chunk.y is None or chunk.y.ndim == 1 else int(chunk.y.shape[1])


def _count_and_weight(backend: Backend, chunk: Chunk, selection: Selection) -> tuple[int, float]:
    index, weights = selection.indices(backend, chunk)
    count = len(chunk) if isinstance(index, slice) else len(index)
    return count, float(count if weights is None else weights.sum())


def _indices(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    index, _ = selection.indices(backend, chunk)
    return chunk.start + (np.arange(len(chunk)) if isinstance(index, slice) else to_host(index))


def _targets(backend: Backend, chunk: Chunk, selection: Selection) -> Array:
    return selection.targets(backend, chunk)[selection.indices(backend, chunk)[0]]


def _targets_on_host(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    return to_host(_targets(backend, chunk, selection))


def _extremes(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    targets = _targets(backend, chunk, selection)
    if targets.shape[1] < _FEW_TARGETS:
        targets = backend.contiguous(targets.T).T  # NumPy is slow to reduce across short rows.
    if len(targets):
        targets = backend.xp.stack([targets.min(axis=0), targets.max(axis=0)])
    return to_host(targets)


def _moments(
    backend: Backend, chunk: Chunk, selection: Selection, of_targets: bool
) -> Moments | None:
    count, _ = _count_and_weight(backend, chunk, selection)
    if count == 0:
        return None
    index, weights = selection.indices(backend, chunk)
    values = selection.targets(backend, chunk) if of_targets else chunk.X
    return column_moments(backend, values[index], weights)
