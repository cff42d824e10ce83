"""What k-means, mixtures and normal Bayes share: weighted chunks, scaling and checked arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpuml.data.row_numbers import counting_rows_from, row_number
from gpuml.data.streaming.chunks import Chunk, Encoding, in_c_order
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import RowSource
from gpuml.data.validation import as_array
from gpuml.kernels.distance.packing import AffineScaler, scale_for
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models.preprocessing.scaler import Scaler
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FLOAT32_RANGE = 2.0**19  # Rounding is then at most a thirtieth of what must be resolved.
_BYTES_BESIDE_PANELS = 48  # for each row: weights, labels, distances and the like
_BYTES_PER_STORED_CELL = 16
_SUM_TOLERANCE = 1e-5


class ChunkedEstimator(NumericEstimator):
    """An estimator that is fitted on chunks of weighted rows."""

    _sparse_bytes_per_row: ClassVar[int | None] = None
    """The room for a sparse row's work, beside its cells, if it computes on those."""

    def _chunked(
        self, backend: Backend, source: RowSource, n_copies: int, extra_bytes: int = 0
    ) -> ChunkedRows:
        """Each row needs room for `n_copies` of itself in panels, and for `extra_bytes`."""
        row_bytes = self.columns_.count * np.dtype(self.columns_.dtype).itemsize
        work_bytes = n_copies * row_bytes + extra_bytes + _BYTES_BESIDE_PANELS
        sparse_bytes = self._sparse_bytes_per_row
        if sparse_bytes is not None:
            sparse_bytes += _BYTES_PER_STORED_CELL * int(source.cells_per_row or 0)
        return ChunkedRows(
            backend, source, super()._encoding(), work_bytes, sparse_work_bytes=sparse_bytes
        )

    def _promoted(self, offsets: HostArray, resolutions: HostArray | float) -> bool:
        """Turn a float32 model to float64 if, at these offsets from the centre, float32 cannot
        hold differences as small as `resolutions`. Returns whether it did."""
        is_lost = (resolutions > 0) & (np.abs(offsets) > _FLOAT32_RANGE * resolutions)
        if self.columns_.dtype != "float32" or not np.any(is_lost):
            return False
        self.columns_ = replace(self.columns_, dtype="float64")
        return True

    def _encoding(self) -> Encoding:
        """Answers go through `_map_unchecked`, whose kernels show whether a check is needed."""
        return super()._encoding()._replace(check=None)

    def _map_unchecked(
        self, X: Any, compute: Callable[[Backend, Array], tuple[Array, float]], bytes_per_row: int
    ) -> Array:
        """As `_map_rows`, for a function that also bounds the magnitudes in its unchecked rows."""
        n_done = 0

        def answer(backend: Backend, rows: Array) -> Array:
            nonlocal n_done
            result, max_abs = compute(backend, in_c_order(backend, rows))
            if not max_abs <= limits.MAX_MEASURED_MAGNITUDE:
                with counting_rows_from(row_number(n_done)):
                    self._check_values(self.columns_, rows)
            n_done += len(rows)
            return result

        own = self._sparse_bytes_per_row
        return self._map_rows(
            X,
            answer,
            bytes_per_row + 16 * self.columns_.count + 32,
            sparse_bytes_per_row=own and own + bytes_per_row,
        )


def relative_weights(chunk: Chunk, weight_unit: float) -> Array | None:
    """The chunk's weights over the largest of all, so that no sum of them overflows."""
    weights = chunk.weights
    return None if weights is None else chunk.cached("relative", lambda: weights / weight_unit)


def isotropic(centre: HostArray, deviations: HostArray, dtype: Any) -> AffineScaler:
    """One scale for all columns, which keeps distances in proportion."""
    return AffineScaler(centre, np.full(len(centre), scale_for(deviations.max(), dtype)))


def distance_scales(scaler: Scaler) -> HostArray:
    """What each column adds to the distance between typical rows. By itself, a constant column
    with a fill value looks like a rare indicator, so it is judged beside the other columns."""
    return np.minimum(scaler.scales, 30 * scaler.ranges.max() or np.inf)


def checked_array(name: str, value: Any, shape: tuple[int, ...], most: float = np.inf) -> HostArray:
    """A float64 copy on the host, of this shape, finite and at most `most` in magnitude."""
    array = to_host(as_array(value, name))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}.")
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    array = array.astype(np.float64)
    if np.abs(array).max(initial=0) > most:
        raise ValueError(f"{name} is larger than {most:g} in magnitude, which is the limit.")
    return array


def checked_points(name: str, value: Any, shape: tuple[int, ...]) -> HostArray:
    # Twice the limit, since a mean of values at the limit may be rounded beyond it.
    return checked_array(name, value, shape, 2 * limits.MAX_MEASURED_MAGNITUDE)


def checked_probabilities(name: str, value: Any, count: int) -> HostArray:
    given = checked_array(name, value, (count,))
    if (given < 0).any() or abs(given.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"{name} must not be negative and must sum to 1, unlike {given}.")
    given /= given.sum()
    return given
