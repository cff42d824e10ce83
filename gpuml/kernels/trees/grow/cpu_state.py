"""What the CPU grower's steps pass to one another. Inside kernels, arrays are pointers."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.forest import SUBSET_WORDS
from gpuml.kernels.trees.grow import ENTROPY, MAX_GROUPS, BinnedTable, Limits, Probes, Targets
from gpuml.kernels.trees.grow.cpu_pairs import STAGED_WORDS
from gpuml.kernels.trees.grow.nodes import surrogate_words

MAX_SLOTS = 32
"""The most candidates whose histograms are filled in one pass over a node's rows."""
SLOT_CELLS = 2**13
"""The cells that those histograms may take together, so that they stay in the nearest cache."""
SLOT_GAP = 8
ORDER_STRIDE = N_BINS + 8
TERM_TABLE_SIZE = 2**20
NO_SCORE = -np.inf
_NO_PROBES = Probes(
    np.empty((0, 0, 0)), np.empty((0, 2), "i4"), np.empty((0, 4), "f4"), np.empty(0, "u1")
)


class Problem(NamedTuple):
    """Read by all threads."""

    by_row: Pointer
    by_column: Pointer
    mixed: Pointer
    edges: Pointer
    traits: Pointer
    labels: Pointer
    responses: Pointer
    pixels: Pointer
    probe_offsets: Pointer
    response_bins: Pointer
    stop: Pointer
    """Once it is set, searches end early and their trees are dropped."""
    images_address: int
    """0 unless the features are probes."""
    height: int
    width: int
    values_address: int
    values_row_stride: int
    values_column_stride: int
    is_double: bool
    n_rows: int
    n_columns: int
    n_bins: int
    n_classes: int
    n_responses: int
    criterion: int
    bound: float
    surrogate_words: int
    limits: Limits

    @staticmethod
    def of(source: BinnedTable, targets: Targets, limits: Limits, stop: Pointer) -> "Problem":
        # A read-only array would be another type to Numba, and compile everything again.
        values, n_classes = np.require(targets.values, requirements=["C", "W"]), targets.n_classes
        probes = source.probes or _NO_PROBES
        return Problem(
            source.codes.by_row,
            source.codes.by_column,
            source.codes.mixed,
            source.edges,
            source.traits,
            values if n_classes else np.empty(0, np.uint16),
            np.empty(0, np.float64) if n_classes else values.reshape(-1),
            probes.pixels,
            probes.offsets,
            probes.response_bins,
            stop,
            probes.images.ctypes.data if source.probes else 0,
            probes.images.shape[1],
            probes.images.shape[2],
            source.values.ctypes.data,
            source.values.strides[0],
            source.values.strides[1],
            source.values.itemsize == 8,
            source.n_rows,
            source.values.shape[1],
            source.n_bins,
            n_classes,
            targets.n_responses,
            targets.criterion,
            float(targets.bound),
            surrogate_words(source),
            limits,
        )


class Work(NamedTuple):
    """One thread's scratch space. Cells, flags and class totals are zero between uses."""

    row_targets: Pointer
    """For each of a node's rows, its class's channel or its quantised response."""
    cells: Pointer
    """Histograms: by slot, then by bin, then by channel."""
    bin_flags: Pointer
    orders: Pointer
    """For each slot, its occupied bins in the order of the scan."""
    order_sizes: Pointer
    offsets: Pointer
    """For each slot, its column's place in the codes."""
    features: Pointer
    class_flags: Pointer
    class_totals: Pointer
    channel_of_class: Pointer
    class_of_channel: Pointer
    totals: Pointer
    lowests: Pointer
    """For each response, the origin from which the node quantises it."""
    row_sums: Pointer
    """One row's quantised responses."""
    present_totals: Pointer
    skipped: Pointer
    """The sums of the rows that lack the best split's column, when surrogates place those."""
    left: Pointer
    base: Pointer
    """The sums of the rows already sent left while a cut is refined."""
    sides: Pointer
    """A bit for each bin that goes left."""
    local_codes: Pointer
    terms: Pointer
    sort_keys: Pointer
    group_of: Pointer
    group_cells: Pointer
    stack: Pointer
    prefixes: Pointer
    scores: Pointer
    probe_offsets: Pointer
    """Two for each slot: all the steps across, and then all the steps down."""
    probe_places: Pointer
    staged: Pointer

    @staticmethod
    def sized_for(problem: Problem) -> "Work":
        n_channels = max(problem.n_classes, problem.n_responses + 1, 2) + 1

        def zeros(size: int, dtype: Any = np.int64) -> Any:
            return np.zeros(size + 64, dtype)  # Flags and cells are cleared in whole lines.

        return Work(
            row_targets=np.empty(problem.n_rows, np.int64),
            cells=zeros(max(SLOT_CELLS, N_BINS * n_channels) + MAX_SLOTS * SLOT_GAP),
            bin_flags=zeros(MAX_SLOTS * N_BINS, np.uint8),
            orders=zeros(MAX_SLOTS * ORDER_STRIDE, np.uint8),
            order_sizes=zeros(MAX_SLOTS),
            offsets=zeros(MAX_SLOTS),
            features=np.arange(problem.n_columns, dtype=np.int32),
            class_flags=zeros(n_channels, np.uint8),
            class_totals=zeros(n_channels),
            channel_of_class=zeros(n_channels),
            class_of_channel=zeros(n_channels),
            totals=zeros(n_channels),
            lowests=zeros(n_channels, np.float64),
            row_sums=zeros(n_channels),
            present_totals=zeros(n_channels),
            skipped=zeros(n_channels),
            left=zeros(n_channels),
            base=zeros(n_channels),
            sides=zeros(SUBSET_WORDS, np.uint32),
            local_codes=np.empty(problem.n_rows, np.uint8),
            terms=zeros(TERM_TABLE_SIZE if problem.criterion == ENTROPY else 0),
            sort_keys=zeros(N_BINS, np.float64),
            group_of=zeros(N_BINS, np.uint8),
            group_cells=zeros(MAX_GROUPS * (n_channels + 1)),
            stack=zeros(4 * 64),
            prefixes=zeros(3 * N_BINS),
            scores=zeros(N_BINS, np.float64),
            probe_offsets=zeros(4 * MAX_SLOTS, np.float32),
            probe_places=zeros(2 * MAX_SLOTS, np.int32),
            staged=zeros(STAGED_WORDS),
        )


class Node(NamedTuple):
    """The node being split."""

    samples: Pointer
    n_rows: int
    weight: int
    totals: Pointer
    n_sums: int
    """Channels that hold a class's weight or, for regression, the weight and the responses."""
    n_channels: int
    """One more than `n_sums` if rows are counted too."""
    min_weight: int
    lowest: float
    scale: float
    """A response is quantised as weight * (value - lowest) * scale. Classes have scale 0."""


class Column(NamedTuple):
    """Where each row's code lies."""

    codes: Pointer
    row_stride: int


class Bins(NamedTuple):
    """One column's histogram, and its occupied bins in the order of a scan."""

    cells: Pointer
    order: Pointer
    size: int


class Cut(NamedTuple):
    """The best place found so far in an order of bins: after `position`."""

    score: float
    position: int
    left_weight: int


class Split(NamedTuple):
    score: float
    feature: int
    low_bin: int
    high_bin: int
    left_weight: int
    missing_side: int


MISSING_UNSEEN, MISSING_GOES_LEFT, MISSING_GOES_RIGHT = range(3)
