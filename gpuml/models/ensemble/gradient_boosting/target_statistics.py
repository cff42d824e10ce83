"""Columns with more categories than byte codes, as ordered columns of target statistics.

A category stands for its rows' mean response, shrunk towards that of all (Micci-Barreca, 2001).
A training row gets the statistic of the other folds, so that it cannot see its own response, and is
missing if they lack its category, as a new category will be. Rare categories are missing in all
rows, and the model forgets them: their statistics would disclose the responses of single rows.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sampling import uniform_draws
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.models.ensemble.gradient_boosting.losses import Sample
from gpuml.models.tree.binning import category_codes
from gpuml.runtime.backend import Array, Backend, HostArray

_N_FOLDS = 5
_PRIOR_ROWS, _MIN_ROWS = 10, 5
_MAX_AXES = 16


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


class TargetStatistics:
    def __init__(
        self,
        rows: ChunkedRows,
        indices: Iterable[int],
        sample: Sample,
        n_classes: int,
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
        prior = _PRIOR_ROWS * sample.total / sample.n_rows
        by_chunk = zip(*rows.map(_codes_of, sizes), strict=True)
        for (index, size), parts in zip(sizes.items(), by_chunk, strict=True):
            codes = xp.concatenate(parts)
            counts = machines.sums_by_group(codes, xp.sign(sample.weights), size + 1)
            codes[backend.asarray(counts < _MIN_ROWS)[codes]] = size
            responses = sample.weighted(_responses(backend, sample, n_classes, codes, size + 1))
            groups, shape = self.folds * (size + 1) + codes, (_N_FOLDS + 1, size + 1)
            sums, weights = (
                machines.sums_by_group(groups, part, shape[0] * shape[1]).reshape(shape)
                for part in (responses, sample.weights)
            )
            sums, weights = sums.sum(axis=0) - sums, weights.sum(axis=0) - weights
            table = (sums / (weights + prior)).astype(rows.dtype)
            table[:-1][weights[:-1] == 0] = table[:, -1] = np.nan
            table[:, counts < _MIN_ROWS] = np.nan
            self.tables[index] = table

    @property
    def places(self) -> dict[int, HostArray]:
        """As `category_places_`, with NaN for rare categories."""
        return {index: table[-1, :-1].copy() for index, table in self.tables.items()}

    def keep(self, places: dict[int, HostArray]) -> None:
        """For a warm start. On other rows than the first fit's, the statistics stay that fit's,
        which its trees split on and `predict` will use."""
        for index, own in self.places.items():
            if not np.allclose(own, places[index], rtol=1e-6, atol=1e-12):
                self.tables[index][:, :-1] = places[index]


def out_of_fold_matrix(backend: Backend, chunk: Chunk, statistics: TargetStatistics) -> Array:
    """The fit's last look at a chunk. Its matrix is overwritten, since a table with categories is
    always encoded into a copy."""
    if not statistics.tables:
        return chunk.matrix
    matrix, folds = chunk.matrix, statistics.folds[chunk.start :][: len(chunk)]
    for index, table in statistics.tables.items():
        codes = category_codes(backend.xp, matrix[:, index], table.shape[1] - 1)
        matrix[:, index] = backend.asarray(table)[folds, codes]
    return matrix


def _codes_of(backend: Backend, chunk: Chunk, sizes: dict[int, int]) -> list[Array]:
    return [category_codes(backend.xp, chunk.matrix[:, at], size) for at, size in sizes.items()]


def _responses(backend: Backend, sample: Sample, n_classes: int, codes: Array, size: int) -> Array:
    """From -1 to 1, with mean 0. Many classes are projected on the axis along which the categories
    differ most (Coppersmith, Hong and Hosking, 1999), with the rarest classes taken as one."""
    if n_classes <= 2:
        return (sample.targets - sample.mean()) / sample.spread
    ranks = np.argsort(np.argsort(-sample.class_weights(n_classes), kind="stable"))
    n_axes = min(n_classes, _MAX_AXES)
    axes = backend.asarray(np.minimum(ranks, n_axes - 1))[sample.targets.astype(np.int32)]
    table = sample.machines.sums_by_group(codes * n_axes + axes, sample.weights, size * n_axes)
    joint = table.reshape(size, n_axes) / sample.total
    by_category, by_class = joint.sum(axis=1, keepdims=True), joint.sum(axis=0)
    contrasts = (joint - by_category * by_class) / np.sqrt(
        by_category + _PRIOR_ROWS / sample.n_rows
    )
    axis = np.linalg.eigh(np.einsum("ij,ik->jk", contrasts, contrasts))[1][:, -1]
    # One axis may leave many classes together, so they are also spread a little by their ranks.
    axis = axis * np.sign(axis[np.abs(axis).argmax()]) + np.linspace(0, 0.5, n_axes)
    return backend.asarray((axis - axis @ by_class) / 2.5)[axes]
