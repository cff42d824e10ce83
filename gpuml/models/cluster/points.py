"""Dense or sparse rows on the device, as k-means measures and sums them.

Centres are float64, in the units of X. Squared distances are in the scaled units of `affine`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gpuml.data.streaming.chunks import row_chunks
from gpuml.kernels.distance.kmeans import Assigner, Centres, Tally, centre_distances
from gpuml.kernels.distance.packing import AffineScaler, PanelCache, Unpacked
from gpuml.kernels.linalg.group_sums import GroupSums, sum_groups
from gpuml.kernels.sparse.products import product, row_totals, sums_by_group
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models.preprocessing.scaler import far_centres
from gpuml.runtime.backend import Array, Backend

_ROUNDING = 2.0**-46  # A distance below this share of the row's squared norm is none.


class Points(ABC):
    def __init__(self, backend: Backend, X: Array, weights: Array | None) -> None:
        self.backend, self.X, self.weights = backend, X, weights

    @staticmethod
    def of(backend: Backend, X: Array, weights: Array | None, affine: AffineScaler) -> "Points":
        """`affine` is isotropic, and on the host."""
        kind = SparsePoints if isinstance(X, SparseRows) else DensePoints
        return kind(backend, X, weights, affine)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def tally(self, centres: Array, earlier: Tally | None) -> Tally:
        """`nearest` and its `sums`. With an earlier tally, they read only the rows that moved."""
        return self._tally_of(self.nearest(centres), len(centres), earlier)

    def _tally_of(self, labels: Array, count: int, earlier: Tally | None) -> Tally:
        if earlier is None:
            return Tally(labels, self.sums(labels, count, None))
        before, change = earlier.sums, self.sums(labels, count, earlier.labels)
        sums = before.weights + change.weights, before.differences + change.differences
        return Tally(labels, GroupSums(*sums, change.squares))

    @abstractmethod
    def as_centres(self, indices: Array) -> Array:
        """Some of the rows."""

    @abstractmethod
    def squared_distances(self, centres: Array) -> Array:
        """(centres, rows)"""

    @abstractmethod
    def nearest(self, centres: Array) -> Array:
        """Each row's centre, as int32. Every call must give as many centres."""

    @abstractmethod
    def distances(self) -> Array:
        """The squared distance from each row to the centre that it was last given."""

    @abstractmethod
    def sums(self, labels: Array, count: int, earlier: Array | None) -> GroupSums:
        """As `sum_groups` about the centre of `affine`. The squares need not be right."""


class DensePoints(Points):
    def __init__(
        self, backend: Backend, X: Array, weights: Array | None, affine: AffineScaler
    ) -> None:
        super().__init__(backend, X, weights)
        self.affine = affine.on(backend)
        self.panels = PanelCache(backend, Unpacked(X, self.affine))
        self._assigner: Assigner | None = None

    def as_centres(self, indices: Array) -> Array:
        return self.X[indices].astype(np.float64)

    def squared_distances(self, centres: Array) -> Array:
        return centre_distances(self.backend, self.panels.read(), self._packed(centres)).distances

    def nearest(self, centres: Array) -> Array:
        return self._assigner_for(centres).nearest(self._packed(centres))

    def tally(self, centres: Array, earlier: Tally | None) -> Tally:
        assigner, packed = self._assigner_for(centres), self._packed(centres)
        found = assigner.tally(packed, self.weights, earlier)
        return found or self._tally_of(assigner.nearest(packed), len(centres), earlier)

    def distances(self) -> Array:
        assert self._assigner is not None
        return self._assigner.distances()

    def sums(self, labels: Array, count: int, earlier: Array | None) -> GroupSums:
        anchor = self.affine.centre
        return sum_groups(self.backend, self.X, labels, count, self.weights, anchor, earlier)

    def _assigner_for(self, centres: Array) -> Assigner:
        self._assigner = self._assigner or Assigner(self.backend, self.panels, len(centres))
        return self._assigner

    def _packed(self, centres: Array) -> Centres:
        return Centres.of(self.backend, centres, self.affine, self.X.dtype)


class SparsePoints(Points):
    """Distances come from products in float64. Only columns with a far offset are centred."""

    def __init__(
        self, backend: Backend, X: SparseRows, weights: Array | None, affine: AffineScaler
    ) -> None:
        super().__init__(backend, X, weights)
        self._scale = float(affine.scale[0])
        origin = far_centres(affine.centre, 1 / self._scale)
        self._rows, self._origin = (
            X.minus(origin),
            backend.asarray(origin) if origin.any() else None,
        )
        rest = affine.centre - origin
        self._anchor = backend.asarray(rest) if rest.any() else None
        squares = backend.xp.multiply(self._rows.values, self._scale, dtype=np.float64)
        with np.errstate(over="ignore"):
            squares *= squares
        self._norms = row_totals(backend, self._rows, squares)
        self._distances: Array = None

    def as_centres(self, indices: Array) -> Array:
        return self.X[indices].astype(np.float64).dense()

    def squared_distances(self, centres: Array) -> Array:
        found = self.backend.xp.empty((len(centres), len(self.X)))
        for span, scores in self._scores(centres):
            found[:, span] = scores.T
        return self._completed(found)

    def nearest(self, centres: Array) -> Array:
        xp = self.backend.xp
        labels, least = xp.empty(len(self.X), np.int32), xp.empty(len(self.X))
        for span, scores in self._scores(centres):
            labels[span] = best = scores.argmin(axis=1)
            least[span] = scores[xp.arange(len(best)), best]
        self._distances = self._completed(least)
        return labels

    def distances(self) -> Array:
        return self._distances

    def sums(self, labels: Array, count: int, earlier: Array | None) -> GroupSums:
        backend, xp, rows = self.backend, self.backend.xp, self._rows
        weights = xp.ones(len(rows)) if self.weights is None else self.weights
        if earlier is not None:  # A row that has moved counts once more, with the other sign.
            moved = xp.flatnonzero(labels != earlier)
            rows = rows[xp.concatenate([moved, moved])]
            labels = xp.concatenate([labels[moved], earlier[moved]])
            weights = xp.concatenate([weights[moved], -weights[moved]])
        ones = SparseRows.of(xp.ones((len(rows), 1)))
        totals, sums = (sums_by_group(backend, own, labels, count, weights) for own in (ones, rows))
        if self._anchor is not None:
            sums -= totals * self._anchor
        return GroupSums(totals[:, 0], sums, xp.zeros(rows.n_columns))

    def _scores(self, centres: Array) -> Iterator[tuple[slice, Array]]:
        """The squared distances less the rows' squared norms, some rows at a time."""
        backend, xp, centres = self.backend, self.backend.xp, self.backend.asarray(centres)
        centres = centres if self._origin is None else centres - self._origin
        factors = xp.multiply(centres.T, self._scale, out=xp.empty(centres.shape[::-1]))
        with np.errstate(over="ignore", invalid="ignore"):
            norms = xp.einsum("ij,ij->j", factors, factors)
        for span in row_chunks(backend, len(self.X), 32 * len(centres)):
            scores = product(backend, self._rows[span], factors)
            with np.errstate(over="ignore", invalid="ignore"):
                scores *= -2 * self._scale
                scores += norms
            yield span, scores

    def _completed(self, scores: Array) -> Array:
        with np.errstate(invalid="ignore"):
            scores += self._norms
        return self.backend.xp.where(scores < _ROUNDING * self._norms, 0.0, scores)
