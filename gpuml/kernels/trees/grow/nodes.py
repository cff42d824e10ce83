"""The nodes as either body writes them, and their assembly into a Forest."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.float_keys import from_ranks
from gpuml.kernels.trees.forest import IS_SUBSET, SUBSET_WORDS, Forest, Surrogates, is_shared_leaf
from gpuml.kernels.trees.grow import BinnedTable, Limits, Targets
from gpuml.runtime.backend import Array, HostArray, namespace_of, to_host

ROW_MASK = 2**32 - 1
"""A sample is a row in the low half of an int64, under its weight. A leaf's entry is the same
with a class for the row; the entries overwrite the leaf's samples in the first row buffer."""

DENSE_SHARE = 16
"""A node with more than one row in this many reads the codes by column, and others by row."""


FEATURE, FLAGS, THRESHOLD, AGREEING, AGREEMENT, SIDES = range(6)
"""A surrogate's words. Its two sets of categories start at SIDES, if the table has any."""


COLUMN_CELLS = 2 * N_BINS
_MAX_HISTOGRAM_COLUMNS = 2048


def tries_all_in_order(source: BinnedTable, limits: Limits) -> bool:
    return bool(limits.in_column_order and limits.n_candidates == source.values.shape[1])


def can_share_candidates(source: BinnedTable, limits: Limits) -> bool:
    """Whether a large node's best column can be found by searching shares of them side by side."""
    return (
        tries_all_in_order(source, limits) and limits.n_candidates > 1 and not limits.n_surrogates
    )


def node_histogram_size(source: BinnedTable, targets: Targets, limits: Limits) -> int:
    """The cells in a node's histograms of every column at once; or 0 unless every node
    tries every column with the same two sums, in the same units."""
    n_columns: int = source.values.shape[1]
    has_two_sums = (targets.n_classes == 2 or targets.bound > 0) and limits.min_samples_leaf == 1
    tries_all = tries_all_in_order(source, limits) and n_columns <= _MAX_HISTOGRAM_COLUMNS
    return n_columns * COLUMN_CELLS * (has_two_sums and tries_all and not source.probes)


def surrogate_words(source: BinnedTable) -> int:
    return SIDES + SUBSET_WORDS * source.has_categories


class Nodes(NamedTuple):
    start: Array
    n_rows: Array
    left_child: Array
    """Its index on the CPU, and its number of rows on the GPU."""
    weight: Array
    feature: Array
    threshold: Array
    flags: Array
    gain: Array
    """At a regression leaf, its variance."""
    mean: Array
    """float64 (nodes, responses)"""
    n_entries: Array
    subsets: Array
    n_surrogates: Array
    surrogates: Array
    """int64 (nodes, surrogates, words), with the words below."""

    @staticmethod
    def empty(source: BinnedTable, targets: Targets, limits: Limits, count: int) -> "Nodes":
        xp = source.backend.xp
        return Nodes(
            start=xp.empty(count, np.int64),
            n_rows=xp.empty(count, np.int32),
            left_child=xp.empty(count, np.int32),
            weight=xp.empty(count, np.uint32),
            feature=xp.empty(count, np.int32),
            threshold=xp.empty(count, np.int64),
            flags=xp.empty(count, np.uint8),
            gain=xp.empty(count, np.float64),
            mean=xp.empty((0 if targets.n_classes else count, targets.n_responses), np.float64),
            n_entries=xp.empty(count if targets.n_classes else 0, np.uint16),
            subsets=xp.empty((count if source.has_categories else 0, SUBSET_WORDS), np.uint32),
            n_surrogates=xp.empty(count if limits.n_surrogates else 0, np.uint8),
            surrogates=xp.empty((count, limits.n_surrogates, surrogate_words(source)), np.int64),
        )


def assemble(
    source: BinnedTable,
    targets: Targets,
    nodes: Nodes,
    order: Array,
    tree_sizes: HostArray,
    samples: Array,
) -> Forest:
    """The forest whose nodes, in canonical order, are `nodes[order]`. Those two may have come to
    the host already, without the samples."""
    xp, fetch = namespace_of(order), source.backend.to_host

    def ordered(column: Array) -> Array:
        return column.take(order, axis=0) if len(column) else column

    flags, n_entries, subsets = ordered(nodes.flags), ordered(nodes.n_entries), nodes.subsets
    if source.has_categories:
        subsets = subsets[order[flags & IS_SUBSET != 0]]
    entries = np.empty(0, np.int64)
    if targets.n_classes:
        leaves = n_entries.nonzero()[0]
        runs = _runs(xp, nodes.start[order[leaves]], n_entries[leaves])
        entries = samples[namespace_of(samples).asarray(runs)]
    feature, n_rows = ordered(nodes.feature), ordered(nodes.n_rows)
    gain, mean, variances = ordered(nodes.gain), ordered(nodes.mean), None
    if targets.n_responses and not targets.bound:
        mixed = is_shared_leaf(feature, n_rows).nonzero()[0]
        variances, gain[mixed] = fetch(gain[mixed]), 0
    return Forest(
        n_features=source.values.shape[1],
        n_classes=targets.n_classes,
        tree_sizes=tree_sizes.astype(np.int64),
        feature=fetch(feature),
        threshold=fetch(from_ranks(xp, ordered(nodes.threshold), source.values.dtype)),
        flags=fetch(flags),
        gain=fetch(gain),
        weight=fetch(ordered(nodes.weight)),
        n_rows=fetch(n_rows),
        mean=fetch(mean if targets.n_responses > 1 else mean.ravel()),
        n_entries=fetch(n_entries),
        subsets=fetch(subsets),
        entry_class=fetch(entries.astype(np.uint16)),
        entry_weight=fetch((entries >> 32).astype(np.uint32)),
        surrogates=_surrogates(source, nodes, order) if nodes.surrogates.size else None,
        leaf_impurities=variances,
    )


def _surrogates(source: BinnedTable, nodes: Nodes, order: Array) -> Surrogates:
    xp = namespace_of(order)
    counts, (_, most, n_words) = nodes.n_surrogates[order], nodes.surrogates.shape
    ranks = xp.arange(most)[None, :]
    places = (order[:, None] * most + ranks)[ranks < counts[:, None]]
    words = to_host(nodes.surrogates.reshape(-1, n_words)[places])
    sides = words[words[:, FLAGS] & IS_SUBSET != 0, SIDES:].copy().view(np.uint32)
    return Surrogates(
        counts=to_host(counts),
        feature=words[:, FEATURE].astype(np.int32),
        threshold=from_ranks(np, words[:, THRESHOLD], source.values.dtype),
        flags=words[:, FLAGS].astype(np.uint8),
        agreement=words[:, AGREEMENT].copy().view(np.float64),
        subsets=sides.reshape(-1, 2 * SUBSET_WORDS),
    )


def _runs(xp: Any, starts: Array, lengths: Array) -> Array:
    """The indices of all the runs, one after another. No run is empty."""
    ends = lengths.cumsum(dtype=np.int64)
    steps = xp.ones(int(ends[-1]), np.int64)
    steps[:1] = starts[:1]
    steps[ends[:-1]] = starts[1:] - starts[:-1] - lengths[:-1] + 1
    return steps.cumsum()
