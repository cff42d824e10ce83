"""From a Forest to the nodes of OpenCV's trees.

Those keep no direction for missing values. OpenCV puts one substitute for each column in place of
FLT_MAX, so the work here is to find substitutes that go where the model sends NaN.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuml.backend import HostArray
from gpuml.files.opencv.fitting import FLT_MAX, as_whole, refuse
from gpuml.files.opencv.storage.writing import OneLine, Records
from gpuml.kernels.forest import IS_SUBSET, LEAF, MISSING_LEFT, Forest
from gpuml.models.trees.node_sums import levels

_USUAL_SUBSTITUTE = -1  # for a category
_FILL_IN = "Fill in missing values before training"
_LEAF, _ORDERED = ("", 0), ("le", 1)  # A node's layout: its test, and how many numbers that has.


class Splits(NamedTuple):
    thresholds: HostArray
    """By node, float32."""
    categories: dict[int, HostArray]
    """By column, sorted, with any that stands for a missing value."""
    sides: dict[int, list[int]]
    """By node that splits on categories: the indices of those that go left."""
    substitutes: HostArray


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
    categories, sides = {}, {}
    for column, values in model.columns_.categories.items():
        nodes = np.flatnonzero(forest.feature == column)
        what = f"{model.columns_.place(column)} with its category"
        values = as_whole(values, what, "Number the categories, and name categorical_features")
        goes_left = _category_sides(model, column, nodes)
        missing_left = forest.flags[nodes] & MISSING_LEFT != 0
        if given_substitutes is None:
            substitutes[column] = _category_substitute(values, goes_left, missing_left)
        if substitutes[column] not in values:
            values = np.append(values, np.int32(substitutes[column]))
            goes_left = np.column_stack([goes_left, missing_left])
        order = np.argsort(values)
        categories[column] = values[order]
        if (values.astype(np.float32) != values).any():
            refuse(f"{what} numbers, which float32 rounds", "Number the categories from 0")
        for node, row in zip(nodes.tolist(), goes_left[:, order], strict=True):
            sides[node] = np.flatnonzero(row).tolist()
    return Splits(thresholds, categories, sides, substitutes)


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
    """0 where it serves, as in OpenCV's own files. Where no number does and the directions are only
    the heavier children, FLT_MAX stays what it is to the estimator: a large number."""
    forest: Forest = model.forest_
    nodes = np.flatnonzero(~np.isin(forest.feature, [LEAF, *model.columns_.categories]))
    columns, goes_left = forest.feature[nodes], forest.flags[nodes] & MISSING_LEFT != 0
    above, at_most = np.full((2, forest.n_features), [[-np.inf], [FLT_MAX]], np.float32)
    np.maximum.at(above, columns[~goes_left], thresholds[nodes[~goes_left]])
    np.minimum.at(at_most, columns[goes_left], thresholds[nodes[goes_left]])
    left_weights = forest.weight[forest.left_children()[nodes]].astype(np.int64)
    is_learned = np.zeros(forest.n_features, bool)
    is_learned[columns[goes_left != (2 * left_weights > forest.weight[nodes])]] = True
    is_learned[getattr(model, "columns_with_nan_", [])] = True  # A model that was read has none.
    for column in np.flatnonzero(is_learned & (above >= at_most))[:1].tolist():
        refuse(
            f"the directions learned for missing values in {model.columns_.place(column)}", _FILL_IN
        )
    substitutes = np.where((above < 0) & (at_most >= 0), 0, at_most)
    return np.where(above < at_most, substitutes, np.float32(FLT_MAX))


def _category_sides(model: Any, column: int, nodes: HostArray) -> HostArray:
    """By node and category, whether it goes left."""
    forest: Forest = model.forest_
    count = len(model.columns_.categories[column])
    places = model.category_places_.get(column, np.arange(count))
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
    head = zip(*(part[order].tolist() for part in (depths, values, codes)), strict=True)
    feature = forest.feature[order]
    at = order[feature != LEAF]
    parts = var_of[forest.feature[at]], forest.gain[at].clip(0, FLT_MAX), splits.thresholds[at]
    tests = zip(at.tolist(), *(part.tolist() for part in parts), strict=True)
    keys, rows = [_LEAF] * len(order), list(head)
    for place, (node, var, quality, threshold) in zip(
        np.flatnonzero(feature != LEAF).tolist(), tests, strict=True
    ):
        if node in splits.sides:
            # OpenCV cannot read an empty list, so then all are listed as going right.
            listed = splits.sides[node] or range(len(splits.categories[forest.feature[node]]))
            keys[place] = "in" if splits.sides[node] else "not_in", len(listed)
            rows[place] += (var, quality, *listed)
        else:
            keys[place] = _ORDERED
            rows[place] += (var, quality, threshold)
    stops = np.cumsum(forest.tree_sizes).tolist()
    return [
        Records(_layout, keys[a:b], rows[a:b]) for a, b in zip([0, *stops], stops, strict=False)
    ]


def _layout(key: Any, row: Sequence[Any]) -> dict[str, Any]:
    node = {"depth": row[0], "value": row[1], "norm_class_idx": row[2]}
    if key == _LEAF:
        return node
    test = {key[0]: row[5] if key == _ORDERED else list(row[5:])}
    return node | {"splits": [OneLine(var=row[3], quality=row[4], **test)]}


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
