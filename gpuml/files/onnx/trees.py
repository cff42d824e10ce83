"""Trees, forests and boosting."""

from typing import Any

import numpy as np

from gpuml.files.onnx.answers import Answers, classified, log_sigmoid
from gpuml.files.onnx.ensemble import summed_trees
from gpuml.files.onnx.graph import Value, concatenate, looked_up
from gpuml.kernels.trees.forest import LEAF
from gpuml.models.ensemble import calibration
from gpuml.models.tree.leaves import largest_classes
from gpuml.models.tree.tree_sum import TreeSum
from gpuml.runtime.backend import HostArray

_FLOAT32_BITS = 24


def voting_classifier(model: Any, rows: Value) -> Answers:
    trees, width = model._tree_sum(), len(model.classes_)
    if trees.forest.n_trees == 1:  # float32 could tie a leaf's shares, so it names its class too.
        leaves = np.flatnonzero(trees.forest.feature == LEAF)
        codes = largest_classes(trees.forest)[leaves]
        sums = _sums(model, rows, _with_output(trees, leaves, codes))
        return Answers(width, sums.take(width, 1).astype(np.int64), sums.columns(0, width))
    if width != 2:
        shares = _sums(model, rows, trees)
        return Answers(width, shares.argmax(), shares)
    is_second = trees.outputs == 1  # Runtimes are faster with one target.
    nodes, values = trees.nodes[is_second], trees.values[is_second]
    if not len(nodes):
        nodes, values = trees.nodes[:1], np.zeros(1)
    trees = trees._replace(base=np.zeros(1), nodes=nodes, outputs=0 * nodes, values=values)
    second = _sums(model, rows, trees)
    shares = concatenate([-second + 1, second])
    return Answers(2, shares.argmax(), shares)


def regressor(model: Any, rows: Value) -> Answers:
    return Answers(model.n_outputs_, variable=_precise_sums(model, rows))


def gradient_boosting_regressor(model: Any, rows: Value) -> Answers:
    raw = _precise_sums(model, rows)
    return Answers(1, variable=raw.apply("Exp") if model.link_ == "log" else raw)


def gradient_boosting_classifier(model: Any, rows: Value) -> Answers:
    trees = model._tree_sum()
    return classified(_sums(model, rows, trees).astype(rows.graph.output_type), len(trees.base))


def boost_classifier(model: Any, rows: Value) -> Answers:
    trees = model._tree_sum()
    scores, width = _sums(model, rows, trees).astype(np.float64), len(trees.base)
    coefficients = calibration.uncalibrated(model.log_odds_per_score_)
    if hasattr(model, "calibration_"):
        coefficients = model.calibration_[-1]
    unit, low_a, low_b, high_a, high_b, inverse_temperature = coefficients
    scaled, signs = scores / unit, (scores > 0).astype(np.int64)
    log_odds = scaled * looked_up(np.array([low_b, high_b]), signs)
    log_odds += scaled.apply("Tanh") * looked_up(np.array([low_a, high_a]), signs)
    logs = log_odds if width == 1 else log_sigmoid(log_odds)
    probabilities = classified(logs * inverse_temperature, width).probabilities
    return classified(scores, width)._replace(probabilities=probabilities)


def _precise_sums(model: Any, rows: Value) -> Value:
    """The operator's outputs are float32. For float64, each value is split into a whole number of
    units, whose sums float32 holds exactly, and a remainder."""
    trees = model._tree_sum()
    width, tree_of = len(trees.base), trees.forest.tree_of_nodes()[trees.nodes]
    largest = np.zeros((trees.forest.n_trees, width))
    np.maximum.at(largest, (tree_of, trees.outputs), np.abs(trees.values))
    if rows.graph.output_type == np.float32:
        if (largest.sum(axis=0) + np.abs(trees.base)).max() > float(np.finfo(np.float32).max):
            raise ValueError("its answers are too large for float32. Export it in float64")
        return _sums(model, rows, trees)
    unit = np.ldexp(1.0, np.maximum(np.frexp(largest.sum(axis=0))[1] - _FLOAT32_BITS + 1, -1000))
    units = trees.values / unit[trees.outputs]
    whole = trees._replace(base=np.zeros(width), values=np.trunc(units))
    both = _with_output(whole, trees.nodes, units - whole.values, trees.outputs)
    sums = _sums(model, rows, both).astype(np.float64)
    return sums.apply("Gemm", np.tile(np.diag(unit), (2, 1)), trees.base)


def _with_output(trees: TreeSum, nodes: HostArray, values: HostArray, further: Any = 0) -> TreeSum:
    """With more entries, in outputs that are counted from the end of the present ones."""
    outputs = np.full(len(nodes), len(trees.base)) + further
    order = np.argsort(np.append(trees.nodes, nodes), kind="stable")
    return trees._replace(
        base=np.append(trees.base, np.zeros(1 + int(np.max(further)))),
        nodes=np.append(trees.nodes, nodes)[order],
        outputs=np.append(trees.outputs, outputs)[order],
        values=np.append(trees.values, values)[order],
    )


def _sums(model: Any, rows: Value, trees: TreeSum) -> Value:
    """Columns with more categories than bins are first given their places, as `apply_places`."""
    parts, start, columns = [], 0, model.columns_
    for index, places in sorted(model.category_places_.items()):
        codes = rows.columns(index, index + 1)
        codes = codes.apply("IsNaN").where(len(places), codes).astype(np.int64)
        placed = looked_up(np.append(places, np.nan).astype(rows.dtype), codes)
        parts += [rows.columns(start, index), placed] if start < index else [placed]
        start = index + 1
    if start < columns.count:
        parts.append(rows.columns(start, columns.count) if start else rows)
    n_categories = {index: len(known) for index, known in columns.categories.items()}
    return summed_trees(concatenate(parts), trees, n_categories)
