"""The units in which the solver works. Were a stray value to set them, the other rows would hardly
move the gradient, and the solver would stop before it had used them."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Chunk
from gpuml.models.neural_network.examples import ExampleSet, Selection
from gpuml.models.neural_network.inputs import scales_for
from gpuml.models.preprocessing import robust_scale as typical
from gpuml.runtime.backend import Backend, HostArray, to_host

WIDEST_SCALE = 100  # times a column's typical spread
_MOST_CLOSE_SHARE = 0.1  # of neighbours in the sample, in a column that needs no closer look
_LARGEST_ORDINARY = 1e12
_FEWEST_VALUES = 4  # With fewer in the sample, strays could be half of them.


class Units(NamedTuple):
    centres: HostArray
    scales: HostArray
    swellings: HostArray
    """Each column's standard deviation over its scale. Only stray values take it above 1."""

    @classmethod
    def of(cls, examples: ExampleSet, has_intercept: bool, least_scale: float) -> "Units":
        """A spread below `least_scale` is too small to matter."""
        dtype, spaced = examples.rows.dtype, typical.spaced_rows(examples.n_rows)
        kept, positions = examples.kept(), np.arange(spaced.start, spaced.stop, spaced.step)
        some = to_host(kept.rows[spaced] if kept else examples.take(positions).rows)
        centres, variances = examples.moments()
        if not has_intercept:
            centres, variances = np.zeros(len(centres)), variances + centres**2
        deviations = scales_for(variances, dtype)
        scales, halves = deviations.copy(), some / 2  # Their differences cannot overflow.
        is_close = np.abs(halves[1:] - halves[:-1]) < (deviations / WIDEST_SCALE).astype(dtype)
        columns = np.flatnonzero(is_close.sum(axis=0) > _MOST_CLOSE_SHARE * len(some))
        if len(columns):
            values = _values_to_judge(examples, some[:, columns], columns, deviations[columns])
            middles = _middles(*values) if has_intercept else centres[columns]
            spreads = typical.spreads(np.where(values[1], values[0], middles), middles)
            widest = np.maximum(WIDEST_SCALE * spreads, least_scale)
            has_strays = (np.sqrt(variances[columns]) > widest) & (spreads > 0)
            centres[columns[has_strays]] = middles[has_strays]
            scales[columns[has_strays]] = scales_for(widest[has_strays] ** 2, np.float64)
        return cls(centres.astype(dtype), scales, deviations / scales)

    @property
    def has_strays(self) -> bool:
        return bool(self.swellings.max() > 1)

    def widened(self, factors: HostArray) -> "Units":
        """Up to the standard deviations."""
        factors = np.minimum(factors, np.maximum(self.swellings, 1))
        return Units(self.centres, self.scales * factors, self.swellings / factors)

    def report_stray(self, examples: ExampleSet, place: Callable[[int], str]) -> None:
        """Name the farthest value of the most swollen column, in an error if it is huge."""
        column = int(self.swellings.argmax())
        centre = float(self.centres[column])
        found = examples.rows.map(_farthest, examples.selection, column, centre)
        _, row, value = max(found, key=lambda own: own[0])
        message = (
            f"{place(column)} holds {value:.3g} in row {row}, so far from its usual values that "
            "rounding keeps the fit from its optimum. If that marks a missing value, replace it. "
            "Otherwise clip or transform the column."
        )
        if abs(value) > _LARGEST_ORDINARY:
            raise ValueError(message)
        warn(message, ConvergenceWarning)


def _values_to_judge(
    examples: ExampleSet, some: HostArray, columns: HostArray, deviations: HostArray
) -> tuple[HostArray, HostArray]:
    """Sorted samples of these columns, and which cells are no repeats: a sentinel counts once,
    however common. Where a wide column's sample shows too little, all its rows are read."""
    values = np.sort(some, axis=0)
    is_thin = (_is_new(values).sum(axis=0) < _FEWEST_VALUES) & (deviations > WIDEST_SCALE)
    if is_thin.any():
        parts = examples.rows.map(_distinct_values, examples.selection, columns[is_thin])
        found = reduce(
            lambda *pair: [_some_of(np.append(*own)) for own in zip(*pair, strict=True)], parts
        )
        for at, own in zip(np.flatnonzero(is_thin), found, strict=True):
            values[:, at] = np.sort(np.resize(own, len(values)))
    return values, _is_new(values)


def _is_new(values: HostArray) -> HostArray:
    return np.vstack([np.ones(values.shape[1], bool), values[1:] != values[:-1]])


def _middles(values: HostArray, is_new: HostArray) -> HostArray:
    ranks = is_new.cumsum(axis=0)
    middles: HostArray = values[(2 * ranks >= ranks[-1]).argmax(axis=0), np.arange(ranks.shape[1])]
    return middles


def _distinct_values(
    backend: Backend, chunk: Chunk, selection: Selection, columns: HostArray
) -> list[HostArray]:
    rows = selection.examples(backend, chunk).rows
    return [_some_of(to_host(rows[:, column])) for column in columns.tolist()]


def _some_of(values: HostArray) -> HostArray:
    """Distinct values, chosen by a hash, so that where chunks are cut does not matter."""
    distinct = np.unique(values)
    hashes = distinct.astype(np.float64).view(np.uint64) % np.uint64(1_000_003)
    return distinct[np.argsort(hashes, kind="stable")[: typical.N_TYPICAL_ROWS]]


def _farthest(
    backend: Backend, chunk: Chunk, selection: Selection, column: int, centre: float
) -> tuple[float, int, float]:
    values, gaps = to_host(chunk.X[:, column]).astype(np.float64), np.zeros(len(chunk))
    index, _ = selection.places(backend, chunk)
    index = index if isinstance(index, slice) else to_host(index)
    gaps[index] = np.abs(values[index] - centre)
    row = int(gaps.argmax())
    return float(gaps[row]), chunk.start + row, float(values[row])
