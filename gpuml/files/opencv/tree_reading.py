"""From the nodes of OpenCV's trees, which lie depth first, to a Forest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml.files.opencv.fields import Fields
from gpuml.files.opencv.storage.items import Items, ranges
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, MISSING_LEFT, SUBSET_WORDS, Forest
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_SPLIT_KEYS = {"var", "quality", "le", "gt", "in", "not_in"}


class Header(NamedTuple):
    """What the nodes refer to."""

    column_of: HostArray
    """By a split's `var`: the estimator's column, or -1."""
    n_columns: int
    categories: dict[int, HostArray]
    substitutes: HostArray | None
    """Without them, a missing value goes left."""
    classes: HostArray
    """Empty if the leaves hold numbers."""
    places: dict[int, HostArray]
    """The `category_places_` that gpuml wrote, with -1 for a category that only OpenCV needs."""


class _Nodes(NamedTuple):
    """In the file's order, with NaN where a key is absent. Only a node's first split is kept,
    since OpenCV follows no other."""

    value: HostArray
    norm_class_idx: HostArray
    Tn: HostArray
    var: HostArray
    le: HostArray


class _Listings(NamedTuple):
    """The categories that the nodes name."""

    goes_left: HostArray
    """By node: 1 for "in", 0 for "not_in", or -1 if it has neither."""
    counts: HostArray
    indices: HostArray
    starts: HostArray
    """By node, where its own begin among the indices."""


def read_trees(
    trees: list[Fields], header: Header, *, is_pruned: bool
) -> tuple[Forest, dict[int, HostArray]]:
    """The forest and its `category_places_`. OpenCV 2 could keep the nodes that it had pruned;
    `is_pruned` drops them."""
    parts = [tree.items("nodes") for tree in trees]
    sizes = np.array([*map(len, parts)])
    limits.refuse_above(limits.MAX_NODES, sizes.sum(), "tree nodes")
    cells = _Nodes(*_gathered(_columns, parts))
    if np.isnan(cells.norm_class_idx[[0, -1]]).tolist() == [False, True]:
        raise ValueError("its last node lacks norm_class_idx, so it is cut short")
    var, tree_of = cells.var, np.repeat(np.arange(len(sizes)), sizes)
    is_split = ~np.isnan(var)
    ends = _subtree_ends(is_split, sizes)
    order = np.lexsort((_covering(is_split, ends), tree_of))
    if is_pruned:
        last_steps = np.array([tree.real("best_tree_idx", -1) for tree in trees])
        is_cut = is_split & (cells.Tn <= last_steps[tree_of])
        order, is_split = order[_covering(is_cut, ends)[order] == 0], is_split & ~is_cut
    leaves_before = np.zeros(len(var) + 1, np.int64)
    leaves_before[order[~is_split[order]] + 1] = 1
    leaves_before = leaves_before.cumsum()
    n_leaves, is_split = (leaves_before[ends] - leaves_before[:-1])[order], is_split[order]

    feature = np.full(len(order), LEAF, np.int32)
    feature[is_split] = _looked_up(header.column_of, var[order][is_split], "splits on a column")
    is_subset = np.isin(feature, list(header.categories))
    is_ordered = is_split & ~is_subset
    threshold = np.where(is_ordered, cells.le[order], 0).astype(np.float32)
    if np.isnan(threshold).any():
        raise ValueError("a split on an ordered column lacks its `le`")
    missing_left = is_split.copy()
    if header.substitutes is not None:
        missing_left &= header.substitutes[feature] <= threshold
    subsets, missing_left[is_subset], threshold[is_subset], places = _subsets(
        feature[is_subset], order[is_subset], parts, header
    )
    is_subset &= np.isnan(threshold)
    threshold[is_subset] = 0
    forest = Forest(
        header.n_columns,
        len(header.classes),
        np.bincount(tree_of[order]).astype(np.int64),
        feature=feature,
        threshold=threshold,
        flags=(missing_left * MISSING_LEFT | is_subset * IS_SUBSET).astype(np.uint8),
        gain=np.zeros(len(order)),
        weight=n_leaves.astype(np.uint32),
        n_rows=np.zeros(len(order), np.int32),
        subsets=subsets,
        surrogates=None,
        **_answers(cells, order, is_split, header.classes),
    )
    forest.check()
    return forest, places


def _gathered(read: Callable[[Items], list[HostArray]], trees: list[Items]) -> list[HostArray]:
    try:
        return [np.concatenate(parts) for parts in zip(*map(read, trees), strict=True)]
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise ValueError("its nodes are not a list of tree nodes") from None


def _split(node: Any) -> Any:
    return node["splits"][0] if node.get("splits") else {}


def _columns(nodes: Items) -> list[HostArray]:
    splits = [*map(_split, nodes.layouts)]
    for key in sorted(set().union(*splits) - _SPLIT_KEYS)[:1]:  # as from a decimal comma
        raise ValueError(f"its nodes have a split with the unknown key {key[:40]!r}")
    if any("var" not in split for split in splits if split):
        raise ValueError("a tree splits on a column that does not exist")
    heads = [[node.get(key) for node in nodes.layouts] for key in _Nodes._fields[:3]]
    tests = [[split.get(key) for split in splits] for key in _Nodes._fields[3:]]
    try:
        return [*nodes.columns([*heads, *tests])]
    except ValueError:
        raise ValueError("a tree node holds something else where a number belongs") from None


def _listings(nodes: Items) -> list[HostArray]:
    sides = [1 if "in" in own else ("not_in" in own) - 1 for own in map(_split, nodes.layouts)]
    found = nodes.lists(lambda node: (own := _split(node)).get("in", own.get("not_in", ())))
    return [np.take(sides, nodes.which), *found]


def _looked_up(table: HostArray, indices: HostArray, what: str) -> HostArray:
    if ((indices >= 0) & (indices < len(table)) & (indices == np.rint(indices))).all():
        found: HostArray = table[indices.astype(np.int64)]
        if (found >= 0).all():
            return found
    raise ValueError(f"a tree {what} that does not exist")


def _subtree_ends(is_split: HostArray, sizes: HostArray) -> HostArray:
    """By node, the first node past those below it. The count of splits less that of leaves then is
    one below what it was before the node, for the first time."""
    n = len(is_split)
    heights = np.append(0, np.cumsum(np.where(is_split, 1, -1)))
    keys = heights * (n + 1) + np.arange(n + 1)
    order = np.argsort(keys)
    wanted = np.empty(n + 1, np.int64)
    wanted[order] = order[np.searchsorted(keys[order], keys[order] - (n + 1))]
    ends, stops = wanted[:-1], np.cumsum(sizes)
    starts = stops - sizes
    if not sizes.all() or ((ends[starts] != stops) | (heights[stops] != heights[starts] - 1)).any():
        raise ValueError("a tree's nodes do not match its splits, so it is damaged or cut short")
    return ends


def _covering(is_chosen: HostArray, ends: HostArray) -> HostArray:
    """By node, how many chosen nodes lie above it."""
    n = len(ends)
    steps = np.append(False, is_chosen) - np.bincount(ends[is_chosen], minlength=n + 1)
    counts: HostArray = np.cumsum(steps)[:n]
    return counts


def _answers(
    cells: _Nodes, order: HostArray, is_split: HostArray, classes: HostArray
) -> dict[str, HostArray]:
    """A leaf counts as one row of its class, since the file keeps no more."""
    values, codes = cells.value[order], np.empty(0, np.int64)
    if len(classes):
        indices = cells.norm_class_idx[order][~is_split]
        codes = _looked_up(np.arange(len(classes)), indices, "answers with a class")
        if (classes[codes] != values[~is_split]).any():
            raise ValueError("a leaf's value is not the label of its class")
    return {
        "mean": values[:0] if len(classes) else values,
        "n_entries": (~is_split if len(classes) else is_split[:0]).astype(np.uint16),
        "entry_class": codes.astype(np.uint16),
        "entry_weight": np.ones(len(codes), np.uint32),
    }


def _subsets(
    columns: HostArray, nodes: HostArray, trees: list[Items], header: Header
) -> tuple[HostArray, HostArray, HostArray, dict[int, HostArray]]:
    """For the splits on categories: the bits of those that need them, whether a missing value goes
    left, and NaN or a threshold on the places. Where a column has more categories than there are
    bits, those that no split tells apart share a place."""
    bits, places = np.zeros((len(columns), 32 * SUBSET_WORDS), bool), {}
    missing_left, thresholds = np.ones(len(columns), bool), np.full(len(columns), np.nan)
    if header.categories:
        directions, counts, indices = _gathered(_listings, trees)
        listings = _Listings(directions, counts, indices, np.cumsum(counts) - counts)
    for column, categories in header.categories.items():
        own = np.flatnonzero(columns == column)
        limits.refuse_above(
            limits.MAX_OPENCV_SPLIT_CELLS, len(own) * len(categories), "splits times categories"
        )
        goes_left = _sides(listings, nodes[own], len(categories))
        if header.substitutes is not None:
            stand_in = np.flatnonzero(categories == header.substitutes[column])[:1]
            # Without a category for it, the side with more of them is the best guess.
            sides = goes_left[:, stand_in] if len(stand_in) else goes_left
            missing_left[own] = 2 * sides.sum(axis=1) > sides.shape[1]
        if column in header.places:
            is_real = header.places[column] >= 0
            header.categories[column], places[column] = (
                part[is_real] for part in (categories, header.places[column])
            )
            goes_left, thresholds[own] = _by_places(goes_left[:, is_real], places[column])
        elif len(categories) > MISSING_BIN:
            goes_left, groups = np.unique(goes_left, axis=1, return_inverse=True)
            what = f"groups of categories that its trees tell apart in column {column}"
            limits.refuse_above(limits.MAX_OPENCV_CATEGORY_GROUPS, goes_left.shape[1], what)
            places[column] = groups.ravel().astype(np.float32)
        bits[own, : goes_left.shape[1]] = goes_left
    words = np.packbits(bits[np.isnan(thresholds)], axis=1, bitorder="little").view("<u4")
    return words.astype(np.uint32), missing_left, thresholds, places


def _by_places(goes_left: HostArray, places: HostArray) -> tuple[HostArray, HostArray]:
    """Each split as bits for the places rounded up, with NaN; or else as a threshold on them."""
    bins = np.ceil(places).astype(np.int64)
    bits = np.zeros((len(goes_left), 32 * SUBSET_WORDS), bool)
    bits[:, _looked_up(np.arange(bits.shape[1]), bins, "has a place for a category")] = goes_left
    is_subset = (bits[:, bins] == goes_left).all(axis=1)
    thresholds = np.where(goes_left, places, -1).max(axis=1)
    if not (is_subset | ((places <= thresholds[:, None]) == goes_left).all(axis=1)).all():
        raise ValueError("its splits do not fit gpuml_category_places")
    return bits, np.where(is_subset, np.nan, thresholds)


def _sides(listings: _Listings, nodes: HostArray, n_categories: int) -> HostArray:
    """By split and category, whether it goes left."""
    goes_left, counts = listings.goes_left[nodes], listings.counts[nodes]
    if (goes_left < 0).any():
        raise ValueError("a split on a categorical column lacks its `in`")
    indices = listings.indices[ranges(listings.starts[nodes], counts)]
    codes = _looked_up(np.arange(n_categories), indices, "splits on a category")
    sides = np.zeros((len(nodes), n_categories), bool)
    sides[np.repeat(np.arange(len(nodes)), counts), codes] = True
    sides ^= goes_left[:, None] == 0
    return sides
