"""The rows that a network learns from, with their targets and weights, in any chunks."""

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

Wanted = Callable[[Backend, Chunk], Array]
"""Gives a chunk's class codes, or its matrix of targets. It can be pickled."""


class Examples(NamedTuple):
    rows: Array
    wanted: Array
    weights: Array | None


class Selection(NamedTuple):
    """Which of a chunk's rows count, and how much. Those without weight never do, so that their
    values cannot matter."""

    name: str
    """Under which a chunk keeps what it has made of this."""
    wanted: Wanted
    class_factors: tuple[HostArray, HostArray] | None = None
    """The classes, and a factor on the weights of each."""
    held: HostArray | None = None
    """The sorted indices of the rows that are held out."""
    takes_held: bool = False

    def places(self, backend: Backend, chunk: Chunk) -> tuple[Array | slice, Array | None]:
        """An index into the chunk, and the weights of the rows that it picks."""

        def places() -> tuple[Array | slice, Array | None]:
            weights = chunk.weights
            if self.class_factors is not None:
                classes, factors = self.class_factors
                own = backend.asarray(factors)[class_codes(backend, chunk, classes)]
                weights = own if weights is None else own * weights
            counts = None if weights is None or weights.all() else weights > 0
            if self.held is not None:
                first, last = np.searchsorted(self.held, [chunk.start, chunk.start + len(chunk)])
                is_held = np.zeros(len(chunk), bool)
                is_held[self.held[first:last] - chunk.start] = True
                is_own = backend.asarray(is_held == self.takes_held)
                counts = is_own if counts is None else is_own & counts
            index = slice(None) if counts is None else backend.xp.flatnonzero(counts)
            return index, None if weights is None else weights[index]

        return chunk.kept(f"{self.name} places", places)

    def examples(self, backend: Backend, chunk: Chunk) -> Examples:
        """There may be none."""

        def examples() -> Examples:
            index, weights = self.places(backend, chunk)
            return Examples(chunk.X[index], self.wanted(backend, chunk)[index], weights)

        return chunk.kept(f"{self.name} examples", examples)


class ExampleSet:
    """The rows that a selection picks. A position counts among these alone."""

    def __init__(self, rows: ChunkedRows, selection: Selection) -> None:
        self.backend, self.rows, self.selection = rows.backend, rows, selection
        self.n_rows, self.total_weight = len(rows), float(len(rows))
        if rows.has_weights or selection.class_factors or selection.held is not None:
            counts, totals = zip(*rows.map_responses(_tally, selection), strict=True)
            self.n_rows, self.total_weight = sum(counts), sum(totals)

    def take(self, positions: HostArray) -> Examples:
        chunk = self.rows.take(self._indices_at(positions))
        return self.selection._replace(held=None).examples(self.backend, chunk)

    def kept(self) -> Examples | None:
        """All of them, if they stay on this device."""
        chunk = self.rows.kept_chunk()
        return None if chunk is None else self.selection.examples(self.backend, chunk)

    def moments(self, *, of_wanted: bool = False) -> tuple[HostArray, HostArray]:
        """The weighted means and variances of the columns, or of the targets."""
        apply = self.rows.map_responses if of_wanted else self.rows.map
        parts = (part for part in apply(_moments, self.selection, of_wanted) if part is not None)
        moments = reduce(Moments.merged, parts)
        return moments.mean, moments.variance

    def all_wanted(self) -> HostArray:
        return np.concatenate(list(self.rows.map_responses(_wanted_on_host, self.selection)))

    def wanted_range(self) -> tuple[HostArray, HostArray]:
        """The least and the greatest of each target."""
        ends = np.concatenate(list(self.rows.map_responses(_ends, self.selection)))
        return ends.min(axis=0), ends.max(axis=0)

    def split(self, positions: HostArray) -> tuple["ExampleSet", "ExampleSet"]:
        """The others, and those at these positions."""
        held = np.sort(self._indices_at(positions))
        rest = self.selection._replace(name="training", held=held)
        chosen = rest._replace(name="held", takes_held=True)
        return ExampleSet(self.rows, rest), ExampleSet(self.rows, chosen)

    def _indices_at(self, positions: HostArray) -> HostArray:
        return positions if self.n_rows == len(self.rows) else self._indices[positions]

    @cached_property
    def _indices(self) -> HostArray:
        return np.concatenate(list(self.rows.map_responses(_indices, self.selection)))


def codes_wanted(classes: HostArray, as_column: bool, backend: Backend, chunk: Chunk) -> Array:
    """With its first two arguments, a `Wanted`. A lone output takes the code as its target."""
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


def _tally(backend: Backend, chunk: Chunk, selection: Selection) -> tuple[int, float]:
    index, weights = selection.places(backend, chunk)
    count = len(chunk) if isinstance(index, slice) else len(index)
    return count, float(count if weights is None else weights.sum())


def _indices(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    index, _ = selection.places(backend, chunk)
    return chunk.start + (np.arange(len(chunk)) if isinstance(index, slice) else to_host(index))


def _wanted(backend: Backend, chunk: Chunk, selection: Selection) -> Array:
    return selection.wanted(backend, chunk)[selection.places(backend, chunk)[0]]


def _wanted_on_host(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    return to_host(_wanted(backend, chunk, selection))


def _ends(backend: Backend, chunk: Chunk, selection: Selection) -> HostArray:
    wanted = _wanted(backend, chunk, selection)
    if wanted.shape[1] < _FEW_TARGETS:
        wanted = backend.contiguous(wanted.T).T  # NumPy is slow to reduce across short rows.
    ends = backend.xp.stack([wanted.min(axis=0), wanted.max(axis=0)]) if len(wanted) else wanted
    return to_host(ends)


def _moments(
    backend: Backend, chunk: Chunk, selection: Selection, of_wanted: bool
) -> Moments | None:
    count, _ = _tally(backend, chunk, selection)
    if count == 0:
        return None
    index, weights = selection.places(backend, chunk)
    values = selection.wanted(backend, chunk) if of_wanted else chunk.X
    return column_moments(backend, values[index], weights)
