"""What the normal Bayes classifier needs to know of its rows. Those of any chunks can be merged."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import class_codes
from gpuml.kernels.gaussian.em import given_moments
from gpuml.kernels.gaussian.parameters import estimate
from gpuml.kernels.linalg.group_sums import sum_groups
from gpuml.models.cluster.scaler import Sample, Units, capped
from gpuml.models.mixture.covariances import diagonals, outer
from gpuml.models.preprocessing.robust_scale import middles
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_LEAST_SQUARABLE = 2.0**-45  # in float32, as a share of a deviation that a stray value has swollen
_CONSTANT = 1e-7  # A class's deviation this small a share of the whole is rounding.


class ClassSums(NamedTuple):
    """float64, on the host, in the units of X."""

    counts: HostArray
    """(classes,): the sums of the weights."""
    means: HostArray
    scatters: HostArray
    """(classes, columns, columns): the weighted sums of products about the means."""

    @classmethod
    def of(cls, rows: ChunkedRows, classes: HostArray) -> "ClassSums":
        parts = (part for part in rows.map(_sums_of_chunk, classes) if part is not None)
        return reduce(cls.merged, parts)

    @classmethod
    def of_sample(
        cls, backend: Backend, sample: Sample, codes: Array, n_classes: int
    ) -> "ClassSums":
        """One pass for the means, and one about them."""
        X, some = sample.X, sample.some_rows()
        centre = middles(some).astype(np.float64)
        sums = sum_groups(backend, X, codes, n_classes, sample.weights, backend.asarray(centre))
        units, usual = Units.from_sums(centre, sums), np.abs(some - centre)
        if ((usual > 0) & (usual < _LEAST_SQUARABLE * units.deviations)).any():
            X = X.astype(np.float64, copy=False)
            sample = sample._replace(X=X)
        frame = units.frame(X.dtype).on(backend)
        counts = backend.xp.where(sums.weights > 0, sums.weights, 1.0)[:, None]
        gaps = sums.gaps / counts
        anchors = backend.contiguous(gaps * frame.scale, X.dtype)
        moments = given_moments(
            backend, sample.rows_in(backend, frame), codes, anchors, is_full=True
        )
        scatters = estimate(backend, *moments[:3], anchors).covariances
        scatters *= moments.weights[:, None, None]
        scatters *= sample.weight_unit / outer(frame.scale)
        return cls(
            to_host(sums.weights) * sample.weight_unit, centre + to_host(gaps), to_host(scatters)
        )

    def placed(self, places: HostArray, n_classes: int) -> "ClassSums":
        """The same classes at these places among more."""
        wider = ClassSums(*(np.zeros((n_classes, *part.shape[1:])) for part in self))
        for target, part in zip(wider, self, strict=True):
            target[places] = part
        return wider

    def merged(self, other: "ClassSums") -> "ClassSums":
        counts = self.counts + other.counts
        shares, gaps = other.counts / np.where(counts > 0, counts, 1), other.means - self.means
        means = np.where(self.counts[:, None] > 0, self.means + shares[:, None] * gaps, other.means)
        between = outer(gaps * np.sqrt(self.counts * shares)[:, None])
        return ClassSums(counts, means, self.scatters + other.scatters + between)

    def divisors(self) -> HostArray:
        """n - 1 for the scatters from two rows up, n below one, and no jump between."""
        counts = self.counts
        return np.where(counts > 0, np.maximum(counts - 1, np.minimum(counts, 1)), 1)[:, None, None]

    def steady_deviations(self) -> HostArray:
        """Those of `units`, capped so that an outlier in one class does not blur the others."""
        deviations = self.units().deviations
        variances = diagonals(self.scatters / self.divisors())[self.counts > 0]
        typical = np.sqrt(np.maximum(np.sort(variances, axis=0)[(len(variances) - 1) // 2], 0))
        return capped(deviations, np.where(typical > _CONSTANT * deviations, typical, 0))

    def units(self) -> Units:
        """Of all classes together."""
        shares, centre = self.counts / self.counts.sum(), self.means[self.counts.argmax()]
        gaps = self.means - centre
        within = np.maximum(diagonals(self.scatters), 0).sum(axis=0) / self.counts.sum()
        between = shares @ (gaps - shares @ gaps) ** 2
        return Units(centre, np.sqrt(within + between))


def _sums_of_chunk(backend: Backend, chunk: Chunk, classes: HostArray) -> ClassSums | None:
    unit = 1.0 if chunk.weights is None else float(chunk.weights.max())
    if unit == 0:
        return None
    codes = class_codes(backend, chunk, classes)
    return ClassSums.of_sample(backend, Sample.of(chunk, unit), codes, len(classes))
