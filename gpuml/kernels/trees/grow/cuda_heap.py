"""A shallow tree in fixed places, as in a binary heap: node i has the children 2i + 1 and 2i + 2.

The same launches then grow any such tree with no read-back, so boosting can replay them as a graph.
"""

from math import prod

import numpy as np

from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import BinnedTable, Limits, Targets
from gpuml.kernels.trees.grow.cuda import Batch
from gpuml.kernels.trees.grow.cuda_large_nodes import Launch, Parents
from gpuml.kernels.trees.grow.cuda_nodes import Level
from gpuml.kernels.trees.grow.nodes import Nodes, assemble, node_histogram_size
from gpuml.runtime.backend import Array, HostArray

_MAX_DEPTH = 10


def fits_a_heap(source: BinnedTable, targets: Targets, limits: Limits) -> bool:
    n_cells = node_histogram_size(source, targets, limits)
    if not n_cells or limits.n_surrogates or limits.max_depth > _MAX_DEPTH:
        return False
    return bool(8 * n_cells << limits.max_depth <= source.backend.memory_budget() // 2)


class Heap:
    """All that describes the tree lies in `buffer`, so one copy keeps it. An absent node has no
    rows. A leaf of classes has its `entries`, and `values` are the caller's."""

    def __init__(self, source: BinnedTable, targets: Targets, limits: Limits, weights: Array):
        """`weights` are uint32 (1, rows), and may change from tree to tree."""
        xp, size = source.backend.xp, 2 ** (limits.max_depth + 1) - 1
        self._source, self._targets = source, targets
        self._layout = [
            (part.dtype, part.shape)
            for part in Level.empty(source, targets, limits, size).columns()
        ]
        self._layout += [
            (np.dtype("i8"), (size, 2)),
            (np.dtype("f8"), (size,)),
            (np.dtype("u4"), (1,)),
        ]
        self._ends = np.cumsum(
            [-(-prod(shape) * dtype.itemsize // 8) for dtype, shape in self._layout]
        )
        self.buffer = xp.empty(int(self._ends[-1]), np.int64)
        *columns, self.entries, self.values, tree_weight = self._parts(self.buffer)
        self.level = Level.of(columns)

        batch = Batch(source, targets, limits, 1, size)
        self.problem = batch.problem
        self.problem["tree_weights"] = tree_weight
        self._launches: list[Launch] = [batch.listing(weights, self.level.nodes)]
        listed, keys, parents = xp.arange(size, dtype=np.int32), xp.zeros(size, np.uint64), None
        for depth in range(limits.max_depth + 1):
            own = slice(2**depth - 1, 2 ** (depth + 1) - 1)
            level = Level.of([column[own] for column in columns])
            stats = batch.stats_for(2**depth, depth)
            frontier = batch.frontier(listed[: 2**depth], keys, depth)
            frontier |= {"entries": self.entries[own], "is_heap": True}
            self._launches += batch.splitting(batch.root_shape, frontier, level, stats, parents)
            start, n_rows, n_left = level.nodes[:3]
            parents = Parents(start, n_rows, n_left, stats["histograms"])

    def grow(self) -> None:
        self.buffer.fill(0)
        for launch in self._launches:
            launch()

    def trees(self, buffers: HostArray) -> tuple[Forest, HostArray]:
        """From copies of the buffer: the trees, and their `values`."""
        by_tree = zip(*map(self._parts, buffers), strict=True)
        *columns, _, entries, values, _ = map(np.concatenate, by_tree)
        nodes = Nodes(*columns)._replace(start=2 * np.arange(len(values)))
        order = np.flatnonzero(nodes.n_rows)
        sizes = np.count_nonzero(nodes.n_rows.reshape(len(buffers), -1), axis=1)
        forest = assemble(self._source, self._targets, nodes, order, sizes, entries.ravel())
        return forest, values[order]

    def _parts(self, buffer: Array) -> list[Array]:
        bounds = zip([0, *self._ends], self._ends, self._layout, strict=False)
        return [
            buffer[start:end].view(dtype)[: prod(shape)].reshape(shape)
            for start, end, (dtype, shape) in bounds
        ]
