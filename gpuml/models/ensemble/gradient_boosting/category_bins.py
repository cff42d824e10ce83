"""Bins for columns with more categories than byte codes. Trees split them by subsets.

A frequent category has a bin to itself. Others share bins by a target statistic: their rows' mean
response, shrunk towards that of all (Micci-Barreca, 2001). A training row gets the statistic of the
other folds, so that it cannot see its own response, and is missing if they lack its category, as a
new category will be. Rare categories are missing in all rows, and the model forgets them: their
bins would disclose the responses of single rows.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import uniform_draws
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.boost import PINBALL
from gpuml.models.ensemble.gradient_boosting.losses import Loss, Sample
from gpuml.models.tree.binning import category_codes
from gpuml.runtime.backend import Array, Backend, HostArray

_N_FOLDS = 5
_PRIOR_ROWS, _MIN_ROWS = 10, 5
_LEAST_OWN_ROWS, _LEAST_OWN_SHARE = 20, 1 / 1024  # for a bin of a category's own
_LEVELS, _CLASS_LEVELS = 24, 8  # Finer levels of a statistic only add noise to a subset.
_LEAST_CLASS_BINS, _LEAST_LEVEL_ROWS = 64, 40
_TAIL = 0.05


def crowded_columns(columns: Columns) -> list[int]:
    return [index for index, own in columns.categories.items() if len(own) > MISSING_BIN]


def without_rare(
    columns: Columns, places: dict[int, HostArray]
) -> tuple[Columns, dict[int, HostArray]]:
    kept = {index: ~np.isnan(own) for index, own in places.items()}
    categories = {index: columns.categories[index][own] for index, own in kept.items()}
    return (
        replace(columns, categories=columns.categories | categories),
        {index: places[index][own] for index, own in kept.items()},
    )


class CategoryBins:
    def __init__(
        self,
        rows: ChunkedRows,
        indices: Iterable[int],
        sample: Sample,
        loss: Loss,
        is_held_out: Array | None,
    ) -> None:
        sizes = {index: len(rows.encoding.columns.categories[index]) for index in indices}
        self.tables: dict[int, HostArray] = {}
        """By column: for each fold and then for new rows, by category and then for NaN."""
        if not sizes:
            return
        backend, machines, xp = rows.backend, sample.machines, rows.backend.xp
        draws = uniform_draws(backend, 0, machines.place(len(rows))[0], len(rows))
        self.folds = (draws * 2**16).astype(np.int64) % _N_FOLDS
        if is_held_out is not None:
            self.folds[is_held_out] = _N_FOLDS
        self.sample, self.loss = sample, loss
        most_own = MISSING_BIN - (_LEVELS if loss.n_classes <= 2 else _LEAST_CLASS_BINS)
        by_chunk = zip(*rows.map(_codes_of, sizes), strict=True)
        for (index, size), parts in zip(sizes.items(), by_chunk, strict=True):
            codes = xp.concatenate(parts)
            counts = machines.sums_by_group(codes, xp.sign(sample.weights), size + 1)
            least = max(_LEAST_OWN_ROWS, _LEAST_OWN_SHARE * counts.sum())
            own = np.argsort(-counts[:-1], kind="stable")[:most_own]
            own = own[counts[own] >= least]
            sharing = np.setdiff1d(np.flatnonzero(counts[:-1] >= _MIN_ROWS), own)
            table = self.tables[index] = np.full((_N_FOLDS + 1, size + 1), np.nan, rows.dtype)
            table[:, own] = np.arange(len(own))
            if len(sharing):
                numbers = np.full(size + 1, len(sharing))
                numbers[sharing] = np.arange(len(sharing))
                options = backend.asarray(numbers)[codes], len(sharing), MISSING_BIN - len(own)
                table[:, sharing] = len(own) + self._shared_bins(*options)

    def _shared_bins(self, codes: Array, size: int, n_bins: int) -> HostArray:
        """By fold and category. The rows of other categories have the code `size`."""
        sample, n_classes = self.sample, self.loss.n_classes
        weights = self._out_of_fold(codes, size, sample.weights)
        row_weight, ranks = sample.total / sample.n_rows, np.zeros(weights.shape, np.int64)
        # The prior is in proportion to the folds, so that new rows are shrunk as training rows are.
        folds = np.append(np.full(_N_FOLDS, 1 - 1 / _N_FOLDS), 1)[:, None]
        shrunk = weights + folds * (_PRIOR_ROWS * row_weight)
        if n_classes <= 2:
            statistics = self._out_of_fold(codes, size, _responses(sample, self.loss)) / shrunk
            n_levels = _LEVELS
        else:
            # One number cannot tell many classes apart. These bins go by the class that a category
            # has most in excess, and then by how much.
            shares = sample.class_weights(n_classes) / sample.total
            statistics = np.full(weights.shape, -np.inf)
            for rank, label in enumerate(np.argsort(-shares, kind="stable")[:n_bins]):
                own = self._out_of_fold(codes, size, sample.weights * (sample.targets == label))
                excess = (own - weights * shares[label]) / shrunk
                ranks[excess > statistics], statistics = rank, np.maximum(statistics, excess)
            n_levels = min(max(n_bins // n_classes, 1), _CLASS_LEVELS)
        bins, n_rows = np.full(weights.shape, np.nan), (weights[-1] - weights) / row_weight
        for rank in np.unique(ranks[weights > 0]):
            own = (ranks == rank) & (weights > 0)
            bins[own] = rank * n_levels + _levels(statistics[own], n_rows[own], n_levels)
        return bins

    def _out_of_fold(self, codes: Array, size: int, integers: Array) -> HostArray:
        """By fold and category, the sums over the other folds."""
        groups, n_groups = self.folds * (size + 1) + codes, (_N_FOLDS + 1) * (size + 1)
        sums = self.sample.machines.sums_by_group(groups, integers, n_groups).reshape(-1, size + 1)
        others: HostArray = sums.sum(axis=0) - sums
        return others[:, :-1]

    @property
    def places(self) -> dict[int, HostArray]:
        """As `category_places_`, with NaN for rare categories."""
        return {index: table[-1, :-1].copy() for index, table in self.tables.items()}

    def keep(self, places: dict[int, HostArray]) -> None:
        """For a warm start. On other rows than the first fit's, the bins stay that fit's,
        which its trees split on and `predict` will use."""
        for index, own in self.places.items():
            if not np.array_equal(own, places[index]):
                self.tables[index][:, :-1] = places[index]


def out_of_fold_matrix(backend: Backend, chunk: Chunk, bins: CategoryBins) -> Array:
    """The fit's last look at a chunk. Its matrix is overwritten, since a table with categories is
    always encoded into a copy."""
    if not bins.tables:
        return chunk.matrix
    matrix, folds = chunk.matrix, bins.folds[chunk.start :][: len(chunk)]
    for index, table in bins.tables.items():
        codes = category_codes(backend.xp, matrix[:, index], table.shape[1] - 1)
        matrix[:, index] = backend.asarray(table)[folds, codes]
    return matrix


def _codes_of(backend: Backend, chunk: Chunk, sizes: dict[int, int]) -> list[Array]:
    return [category_codes(backend.xp, chunk.matrix[:, at], size) for at, size in sizes.items()]


def _responses(sample: Sample, loss: Loss) -> Array:
    """Weighted, with mean 0. The outliers that a quantile ignores must not decide a bin either."""
    if loss.kind == PINBALL:
        low, high = min(_TAIL, loss.quantile / 2), max(1 - _TAIL, (1 + loss.quantile) / 2)
        sample = sample.clipped(sample.quantile(low), sample.quantile(high))
    return sample.weighted((sample.targets - sample.mean()) / sample.spread)


def _levels(statistics: HostArray, n_rows: HostArray, count: int) -> HostArray:
    """Below `count`, given how many training rows have each statistic. Half the cuts are quantiles,
    and half are evenly spaced to part the tails. Every level has rows enough to be learnt."""
    order = np.argsort(statistics, kind="stable")
    values, so_far, n_even = statistics[order], np.append(0, n_rows[order].cumsum()), count // 2
    quantiles = values[
        so_far[1:].searchsorted(np.linspace(0, so_far[-1], count - n_even + 1)[1:-1])
    ]
    even = np.linspace(values[0], values[-1], n_even + 2)[1:-1]
    cuts, n_passed = [], 0
    for cut in np.union1d(quantiles, even):
        n_below = so_far[values.searchsorted(cut, "right")]
        if min(n_below - n_passed, so_far[-1] - n_below) >= _LEAST_LEVEL_ROWS:
            cuts.append(cut)
            n_passed = n_below
    return np.searchsorted(cuts, statistics)
