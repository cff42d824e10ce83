"""From a Forest to the nodes of OpenCV's trees.

Those keep no direction for missing values. OpenCV puts one substitute for each column in place of
FLT_MAX, so the work here is to find substitutes that go where the model sends NaN. The directions
themselves go under a key that only gpuml reads.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuml.files.opencv.fitting import FLT_MAX, as_integers, refuse
from gpuml.files.opencv.storage.items import ranges
from gpuml.files.opencv.storage.writing import OneLine, Records, Slots
from gpuml.kernels.trees.forest import IS_SUBSET, LEAF, MISSING_LEFT, Forest
from gpuml.models.tree.node_sums import levels
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_USUAL_SUBSTITUTE = -1  # for a category
_FILL_IN = "Fill in missing values before training"
# A node's layout. Otherwise 2 n lists n categories that go left, and 2 n + 1 that go right.
_LEAF, _ORDERED = 0, 1
_INTEGER, _SINGLE, _DOUBLE = (Slots(np.dtype(name)) for name in ("int32", "float32", "float64"))


class Splits(NamedTuple):
    thresholds: HostArray
    """By node, float32."""
    categories: dict[int, HostArray]
    """By column, sorted, with any that stands for a missing value."""
    sides: list[tuple[HostArray, HostArray]]
    """For each such column, its nodes, and by node and category whether it goes left."""
    substitutes: HostArray
    places: HostArray
    """For each of `categories` in turn, its entry in `category_places_`, or -1."""


def splits_of(model: Any, given_substitutes: Any) -> Splits:
    forest: Forest = model.forest_
    if forest.surrogates and forest.surrogates.counts.any():
        refuse(
            "surrogate splits that OpenCV would follow",
            f"{_FILL_IN}, with use_surrogates=False",
        )
    thresholds = _rounded_down(forest.threshold)
    if given_substitutes is None:
        substitutes = _ordered_substitutes(model, thresholds)
    else:
        substitutes = np.array(given_substitutes, np.float32).ravel()[: forest.n_features]
    categories, sides, places = {}, [], [np.empty(0)]
    for column, values in model.columns_.categories.items():
        nodes = np.flatnonzero(forest.feature == column)
        what = f"{model.columns_.place(column)} with its category"
        values = as_integers(values, what, "Number the categories, and name categorical_features")
        goes_left = _category_sides(model, column, nodes)
        missing_left = forest.flags[nodes] & MISSING_LEFT != 0
        if given_substitutes is None:
            substitutes[column] = _category_substitute(values, goes_left, missing_left)
        place = model.category_places_.get(column, np.full(len(values), -1))
        if substitutes[column] not in values:
            place = np.append(place, -1)
            values = np.append(values, np.int32(substitutes[column]))
            goes_left = np.column_stack([goes_left, missing_left])
        order = np.argsort(values)
        categories[column] = values[order]
        if (values.astype(np.float32) != values).any():
            refuse(f"{what} numbers, which float32 rounds", "Number the categories from 0")
        sides.append((nodes, goes_left[:, order]))
        places.append(place[order])
    return Splits(thresholds, categories, sides, substitutes, np.concatenate(places))


def with_missing_as_category(model: Any) -> Forest:
    """Its forest, in which NaN and unseen categories go with the category -1 where there is one."""
    forest: Forest = model.forest_
    flags = forest.flags.copy()
    for column, values in model.columns_.categories.items():
        for at in np.flatnonzero(values == _USUAL_SUBSTITUTE):
            nodes = np.flatnonzero(forest.feature == column)
            goes_left = _category_sides(model, column, nodes, slice(at, at + 1))[:, 0]
            flags[nodes] = flags[nodes] & IS_SUBSET | goes_left * MISSING_LEFT
    return replace(forest, flags=flags)


def _rounded_down(thresholds: HostArray) -> HostArray:
    """To float32, such that every float32 value stays on its side."""
    if thresholds.min() < -FLT_MAX:
        refuse("thresholds beyond the range of float32", "Train on smaller numbers")
    wide = np.minimum(thresholds, FLT_MAX)
    narrow = wide.astype(np.float32)
    is_above = narrow > wide
    narrow[is_above] = np.nextafter(narrow[is_above], np.float32(-np.inf))
    return narrow


def _ordered_substitutes(model: Any, thresholds: HostArray) -> HostArray:
    """0 where it serves, as in OpenCV's own files. Where no number follows all directions, and
    those are only the heavier children, the number that follows them for most training rows."""
    forest: Forest = model.forest_
    nodes = np.flatnonzero(~np.isin(forest.feature, [LEAF, *model.columns_.categories]))
    columns, goes_left = forest.feature[nodes], forest.flags[nodes] & MISSING_LEFT != 0
    above, at_most = np.full((2, forest.n_features), [[-np.inf], [FLT_MAX]], np.float32)
    np.maximum.at(above, columns[~goes_left], thresholds[nodes[~goes_left]])
    np.minimum.at(at_most, columns[goes_left], thresholds[nodes[goes_left]])
    substitutes = np.where((above < 0) & (at_most >= 0), 0, at_most)
    learned = getattr(model, "columns_with_nan_", [])  # A model that was read has none.
    for column in np.flatnonzero(above >= at_most).tolist():
        if column in learned:
            place = model.columns_.place(column)
            refuse(f"the directions learned for missing values in {place}", _FILL_IN)
        own = columns == column
        candidates, ranks = np.unique(thresholds[nodes[own]], return_inverse=True)
        gains = np.bincount(ranks, forest.weight[nodes[own]] * np.where(goes_left[own], -1.0, 1.0))
        substitutes[column] = np.append(candidates, FLT_MAX)[np.append(0, gains.cumsum()).argmax()]
    return substitutes


def _category_sides(
    model: Any, column: int, nodes: HostArray, chosen: slice = slice(None)
) -> HostArray:
    """By node and category, whether it goes left."""
    forest: Forest = model.forest_
    count = len(model.columns_.categories[column])
    places = model.category_places_.get(column, np.arange(count))[chosen]
    cells = len(nodes) * len(places)
    limits.refuse_above(limits.MAX_OPENCV_SPLIT_CELLS, cells, "splits times categories")
    is_subset = forest.flags & IS_SUBSET != 0
    sides: HostArray = places <= forest.threshold[nodes, None]
    words = forest.subsets[np.cumsum(is_subset)[nodes[is_subset[nodes]]] - 1]
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    sides[is_subset[nodes]] = bits[:, np.ceil(places).astype(np.int64)]
    return sides


def _category_substitute(values: HostArray, goes_left: HostArray, missing_left: HostArray) -> int:
    """A new category, unless the usual one is there and goes with the missing values."""
    usual = goes_left[:, values == _USUAL_SUBSTITUTE]
    if (usual == missing_left[:, None]).all():
        return _USUAL_SUBSTITUTE
    return int(np.setdiff1d(-np.arange(1, len(values) + 2), values).max())


def tree_nodes(
    forest: Forest, splits: Splits, var_of: HostArray, values: HostArray, codes: HostArray
) -> list[Records]:
    """Each tree's nodes, with their `values` and class `codes`."""
    depths, order = _depth_first(forest)
    is_split = forest.feature != LEAF
    keys, sizes, listings = np.where(is_split, _ORDERED, _LEAF), np.where(is_split, 6, 3), []
    for nodes, goes_left in splits.sides:
        # OpenCV cannot read an empty list, so then all are listed as going right.
        is_negated = np.asarray(~goes_left.any(axis=1))
        listed = goes_left | is_negated[:, None]
        counts = listed.sum(axis=1)
        keys[nodes], sizes[nodes] = 2 * counts + is_negated, 5 + counts
        listings.append((nodes, counts, listed.nonzero()[1]))
    keys, sizes = keys[order], sizes[order]
    bounds, starts = np.append(0, np.cumsum(sizes)), np.empty_like(order)
    numbers, starts[order] = np.empty(bounds[-1]), bounds[:-1]
    numbers[starts], numbers[starts + 1], numbers[starts + 2] = depths, values, codes
    at = np.flatnonzero(is_split)
    gains = forest.gain[at].clip(0, FLT_MAX).astype(np.float32)
    tests = var_of[forest.feature[at]], gains, splits.thresholds[at]
    for place, part in enumerate(tests, 3):
        numbers[starts[at] + place] = part
    for nodes, counts, categories in listings:
        numbers[ranges(starts[nodes] + 5, counts)] = categories
    templates: dict[int, str] = {}
    return [
        Records(_layout, keys[a:b], sizes[a:b], numbers[bounds[a] : bounds[b]], templates)
        for a, b in pairwise([0, *np.cumsum(forest.tree_sizes).tolist()])
    ]


def _layout(key: int) -> dict[str, Any]:
    node = {"depth": _INTEGER, "value": _DOUBLE, "norm_class_idx": _INTEGER}
    if key == _LEAF:
        return node
    listing = {"not_in" if key % 2 else "in": Slots(_INTEGER.dtype, (key // 2,))}
    test = {"le": _SINGLE} if key == _ORDERED else listing
    return node | {"splits": [OneLine(var=_INTEGER, quality=_SINGLE, **test)]}


def _depth_first(forest: Forest) -> tuple[HostArray, HostArray]:
    """The nodes' depths, and the nodes in OpenCV's order."""
    left, n = forest.left_children(), len(forest.feature)
    by_depth, sizes = levels(forest, left), np.ones(n, np.int64)
    for nodes in reversed(by_depth):
        sizes[nodes] += sizes[left[nodes]] + sizes[left[nodes] + 1]
    depths, places = np.zeros(n, np.int64), np.arange(n)
    for depth, nodes in enumerate(by_depth, 1):
        depths[left[nodes]] = depths[left[nodes] + 1] = depth
        places[left[nodes]] = places[nodes] + 1
        places[left[nodes] + 1] = places[nodes] + 1 + sizes[left[nodes]]
    return depths, np.argsort(places)
