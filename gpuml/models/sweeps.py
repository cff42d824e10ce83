"""Answers for float32 host rows from the models whose work is less than a pass to check them."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.sweeps import row_signs
from gpuml.kernels.trees.predict.cpu_lone import lone_leaves
from gpuml.models.tree.leaves import largest_classes
from gpuml.runtime.backend import Backend, HostArray

_CPU = Backend(np, None, 1)


def is_lone_plain_tree(model: Any) -> bool:
    forest, columns = model.forest_, model.columns_
    is_plain = forest.surrogates is None and not columns.categories and columns.dtype == "float32"
    return bool(is_plain and forest.n_trees == 1)


def tree_answers(model: Any, rows: HostArray, fill: HostArray) -> HostArray:
    """Each row's label or mean. `fill` replaces what `lone_leaves` takes for missing."""

    def ready() -> tuple[Any, HostArray]:
        forest = model.forest_
        by_node = model.classes_[largest_classes(forest)] if forest.n_classes else forest.mean
        return model._node_table(_CPU), by_node

    table, by_node = model._cached(None, "sweep", ready)
    answers: HostArray = by_node.take(lone_leaves(table, rows, fill))
    return answers


def linear_signs(model: Any, rows: HostArray) -> HostArray | None:
    """As `row_signs`, for a model with one decision function."""
    weights, shift = model._cached(
        None, "sweep", lambda: (model.coef_[0].astype(np.float32), float(model.intercept_[0]))
    )
    return row_signs(rows, weights, shift)
