"""The CUDA body: batches of trees, a level at a time, with one read-back per level."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import (
    BinnedTable,
    Limits,
    Targets,
)
from gpuml.kernels.trees.grow.cuda_split import Splitter
from gpuml.kernels.trees.grow.cuda_variants import (
    BLOCK_SHAPES,
    SOURCE,
    BlockShape,
)
from gpuml.kernels.trees.grow.nodes import (
    Nodes,
    assemble,
    surrogate_words,
    whole_size,
)
from gpuml.runtime.backend import Array, HostArray, to_host

_BYTES_PER_ROW, _BYTES_PER_HELD_ROW, _BYTES_PER_NODE, _BYTES_PER_SUBSET = 21, 8, 160, 64
_FEW_BYTES = 2**16  # of nodes, which the host puts in order sooner than a card could be told to


def grow_trees(
    source: BinnedTable,
    targets: Targets,
    weights: Callable[[HostArray], Array],
    tree_keys: HostArray,
    limits: Limits,
    on_trees_done: Callable[[int], None],
) -> list[Forest]:
    n_rows = source.n_rows
    most_nodes = 2 * min(n_rows // limits.min_rows_leaf + 1, 2 ** min(limits.max_depth, 31))
    node_bytes = _BYTES_PER_NODE + _BYTES_PER_SUBSET * source.has_categories
    node_bytes += 16 * limits.n_surrogates * surrogate_words(source)
    row_bytes = _BYTES_PER_ROW + _BYTES_PER_HELD_ROW * (whole_size(source, targets, limits) > 0)
    fitting = source.backend.memory_budget() // (n_rows * row_bytes + most_nodes * node_bytes)
    batch_size = max(1, min(fitting, 2**30 // most_nodes))
    n_batches = blocks_for(len(tree_keys), batch_size)
    parts = []
    for keys in np.array_split(tree_keys, n_batches):
        parts.append(_Batch(source, targets, limits, len(keys)).grow(keys, weights(keys)))
        on_trees_done(len(keys))
    return parts


def _fetched(xp: Any, levels: list[Nodes]) -> Nodes:
    """The levels joined on the host, in one transfer."""
    fields = list(zip(*levels, strict=True))
    parts = [part.reshape(-1).view(np.uint8) for field in fields for part in field if part.size]
    ends = np.cumsum([sum(part.nbytes for part in field) for field in fields])
    pieces = np.split(to_host(xp.concatenate(parts)), ends[:-1])
    return Nodes(
        *(
            piece.copy().view(field[0].dtype).reshape(sum(map(len, field)), *field[0].shape[1:])
            for piece, field in zip(pieces, fields, strict=True)
        )
    )


class _Batch(Splitter):
    def grow(self, tree_keys: HostArray, weights: Array) -> Forest:
        xp, n_trees = self.backend.xp, len(tree_keys)
        nodes = Nodes.empty(self.source, self.targets, self.limits, n_trees)
        nodes = nodes._replace(n_rows=self.root_rows)
        Kernel(SOURCE, "plant_roots", **self.defines).launch(
            self.backend,
            (n_trees, self.wholes.shares_of_rows(n_trees)),
            self.defines["MAX_THREADS"],
            weights=weights,
            n_rows=self.n_rows,
            items=self.items[0],
            starts=nodes.start,
            root_rows=nodes.n_rows,
            tree_weights=self.tree_weights,
        )
        root_shape = next(shape for shape in BLOCK_SHAPES if self.n_rows <= shape.most_rows)
        lists = {root_shape: xp.arange(n_trees, dtype=np.int32)}
        keys, levels = self.backend.contiguous(tree_keys), []
        for depth in count():
            for shape, listed in lists.items():
                self.split_nodes(shape, listed, nodes, keys, depth)
            levels.append(nodes)
            if depth == self.limits.max_depth:
                break
            nodes, keys, lists = self._open_children(nodes, keys)
            if not lists:
                break
        if sum(column.nbytes for level in levels for column in level) <= _FEW_BYTES:
            xp, nodes = np, _fetched(xp, levels)
        else:
            nodes = Nodes(*(xp.concatenate(columns) for columns in zip(*levels, strict=True)))
        levels.clear()
        # Each level is already in order within each tree.
        tree_of_node = (nodes.start // self.n_rows).astype(np.int32)
        order = xp.argsort(tree_of_node, kind="stable")
        bounds = xp.searchsorted(tree_of_node[order], xp.arange(n_trees + 1, dtype=np.int32))
        sizes = np.diff(to_host(bounds))
        return assemble(self.source, self.targets, nodes, order, sizes, self.items[0])

    def _open_children(
        self, parents: Nodes, keys: Array
    ) -> tuple[Nodes, Array, dict[BlockShape, Array]]:
        xp, room = self.backend.xp, 2 * len(keys)
        starts, row_counts = xp.empty(room, np.int64), xp.empty(room, np.int32)
        child_keys, lists = xp.empty(room, np.uint64), xp.empty((3, room), np.int32)
        list_sizes = xp.zeros(3, np.uint32)
        Kernel(SOURCE, "open_children", **self.defines).launch(
            self.backend,
            blocks_for(len(keys), 256),
            256,
            n_parents=len(keys),
            left_counts=parents.left_child,
            splits_so_far=xp.cumsum(parents.left_child > 0, dtype=np.int32),
            starts=parents.start,
            row_counts=parents.n_rows,
            keys=keys,
            small_rows=BLOCK_SHAPES[0].most_rows,
            medium_rows=BLOCK_SHAPES[1].most_rows,
            child_starts=starts,
            child_row_counts=row_counts,
            child_keys=child_keys,
            lists=lists,
            list_sizes=list_sizes,
        )
        sizes = to_host(list_sizes).tolist()
        total = sum(sizes)
        children = Nodes.empty(self.source, self.targets, self.limits, total)
        children = children._replace(start=starts[:total], n_rows=row_counts[:total])
        by_shape = {BLOCK_SHAPES[i]: lists[i, :size] for i, size in enumerate(sizes) if size}
        return children, child_keys[:total], by_shape
