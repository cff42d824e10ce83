"""Trees in scikit-learn's own form, for the tools that read that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gpuml._warnings import warn
from gpuml.kernels.trees.forest import LEAF, MISSING_LEFT, Forest
from gpuml.models.tree.node_sums import class_totals, leaf_costs, levels, parents
from gpuml.models.tree.settings import growth_limits
from gpuml.models.tree.tree_model import CRITERIA, UnsupportedTreeError, VotingTrees
from gpuml.runtime.backend import HostArray, to_host
from gpuml.runtime.memory import require_host_memory

_QUANTISED = 2**27  # Weights that are not whole numbers are scaled to a total above this.


def decision_paths(forest: Forest, leaves: Any) -> Any:
    """A CSR matrix of rows by nodes, with ones from each root down to the row's leaf."""
    parent, depth = parents(forest), np.zeros(len(forest.feature), np.int32)
    children = forest.left_children()
    for level, splits in enumerate(levels(forest, children), 1):
        depth[children[splits]] = depth[children[splits] + 1] = level
    leaves = to_host(leaves).reshape(-1, forest.n_trees)
    nodes = (leaves + forest.roots).ravel()
    ends = np.append(0, np.cumsum(depth[nodes] + 1))
    require_host_memory(16 * int(ends[-1]), "the decision paths")
    indices, places = np.empty(ends[-1], np.int32), ends[1:] - 1
    while len(nodes):
        indices[places] = nodes
        goes_on = depth[nodes] > 0
        nodes, places = parent[nodes[goes_on]], places[goes_on] - 1
    parts = np.ones(len(indices), np.intp), indices, ends[:: forest.n_trees]
    return sparse.csr_matrix(parts, shape=(len(leaves), len(parent)))


def tree_structure(model: VotingTrees) -> Any:
    """A single tree's `tree_`, with its exact thresholds."""
    _require_numeric_splits(model, "tree_")
    return _structures(model, model.forest_.threshold)[0]


def converted(model: VotingTrees, kind: type, tree_kind: type | None = None) -> Any:
    """The model as scikit-learn's class `kind`. A forest's trees are of `tree_kind`."""
    _require_numeric_splits(model, "to_sklearn")
    if model.forest_.surrogates is not None:
        raise UnsupportedTreeError(
            "to_sklearn cannot keep surrogate splits, so missing values would go elsewhere. Fit "
            "the model with use_surrogates=False."
        )
    structures = _structures(model, _thresholds_for_float32(model))
    result = _fitted_like(model, kind)
    if model.columns_.names is not None:
        result.feature_names_in_ = model.feature_names_in_
    n_candidates = growth_limits(model, 1, model.n_features_in_, alone=True).n_candidates
    trees = [result] if tree_kind is None else [_fitted_like(model, tree_kind) for _ in structures]
    for tree, structure in zip(trees, structures, strict=True):
        tree.tree_, tree.max_features_ = structure, n_candidates
    if tree_kind is not None:
        result.set_params(n_estimators=len(trees))
        result.estimators_, result.estimator_ = trees, tree_kind()
        for tree in trees if model.forest_.n_classes else ():  # Its forests' trees learn indices.
            tree.classes_, tree.class_weight = np.arange(float(tree.n_classes_)), None
    return result


def _fitted_like(model: VotingTrees, kind: type) -> Any:
    result, own = kind(), model.get_params()
    result.set_params(**{name: own[name] for name in result.get_params().keys() & own.keys()})
    if result.criterion == "friedman_mse":
        result.criterion = "squared_error"
    result.n_features_in_, result.n_outputs_ = model.n_features_in_, model.n_outputs_
    if model.forest_.n_classes:
        result.classes_, result.n_classes_ = (
            np.array(vars(model)["classes_"]),
            model.forest_.n_classes,
        )
    return result


def _require_numeric_splits(model: VotingTrees, purpose: str) -> None:
    model._require_fitted()
    model._require_node_weights(purpose)
    if used := np.intersect1d(list(model.columns_.categories), model.forest_.feature).tolist():
        raise UnsupportedTreeError(
            f"{purpose} takes only splits on numbers, as scikit-learn's trees have, but this model "
            f"splits on the categories of {_named(model, used)}. Give one-hot columns instead, or "
            "use gpuml.explain and the trees' own plot and export_text."
        )


def _named(model: VotingTrees, columns: Sequence[int]) -> str:
    names = ", ".join(model.columns_.place(int(column)) for column in columns[:5])
    return names + f" and {len(columns) - 5} more" * (len(columns) > 5)


def _structures(model: VotingTrees, thresholds: HostArray) -> list[Any]:
    from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

    forest = model.forest_
    is_leaf, roots, tree_of = forest.feature == LEAF, forest.roots, forest.tree_of_nodes()
    require_host_memory(len(is_leaf) * (128 + 16 * forest.n_classes), "scikit-learn's trees")
    children = forest.left_children()
    nodes = np.zeros(len(is_leaf), NODE_DTYPE)
    nodes["left_child"] = np.where(is_leaf, TREE_LEAF, children - roots[tree_of])
    nodes["right_child"] = nodes["left_child"] + ~is_leaf
    nodes["feature"] = np.where(is_leaf, TREE_UNDEFINED, forest.feature)
    nodes["threshold"] = np.where(is_leaf, TREE_UNDEFINED, thresholds)
    nodes["missing_go_to_left"] = forest.flags & MISSING_LEFT
    nodes["n_node_samples"] = forest.n_rows
    totals = forest.weight[roots]
    units = np.where(totals > _QUANTISED, forest.n_rows[roots] / totals, 1)
    nodes["weighted_n_node_samples"] = forest.weight * units[tree_of]
    nodes["impurity"] = leaf_costs(forest, CRITERIA[model.criterion]) / forest.weight
    if forest.n_classes:
        values = _class_shares(forest, hard=model._votes_are_hard())[:, None, :]
    else:
        values = forest.mean.reshape(len(nodes), -1, 1)
    depths = np.zeros(forest.n_trees, int)
    for level, splits in enumerate(levels(forest, children), 1):
        depths[tree_of[splits]] = level

    structures = []
    for root, size, depth in zip(roots, forest.tree_sizes, depths, strict=True):
        n_outputs, n_classes = values.shape[1:]
        structures.append(Tree(forest.n_features, np.full(n_outputs, n_classes), n_outputs))
        own = {"nodes": nodes[root : root + size], "values": values[root : root + size]}
        structures[-1].__setstate__({"max_depth": depth, "node_count": size, **own})
    return structures


def _class_shares(forest: Forest, *, hard: bool) -> HostArray:
    """With `hard`, a leaf gives all to its largest class, and a split has its leaves' mean."""
    shares = np.zeros((len(forest.feature), forest.n_classes))
    totals = class_totals(forest)
    if not hard:
        shares[totals.node, totals.label] = totals.weight / forest.weight[totals.node]
        return shares
    shares[np.arange(len(shares)), totals.largest()[0]] = forest.weight
    children = forest.left_children()
    for splits in reversed(levels(forest, children)):
        shares[splits] = shares[children[splits]] + shares[children[splits] + 1]
    shares /= forest.weight[:, None]
    return shares


def _thresholds_for_float32(model: VotingTrees) -> HostArray:
    """scikit-learn rounds its input to float32, so all values that round as a threshold does go one
    way. That should be the way of the shortest decimal among them, the likeliest in a table."""
    forest = model.forest_
    if forest.threshold.dtype == np.float32:
        return forest.threshold
    distinct, which = np.unique(forest.threshold, return_inverse=True)
    with np.errstate(over="ignore"):
        rounded = distinct.astype(np.float32)
    goes_left = rounded.astype(str).astype(np.float64) <= distinct
    last_left = np.where(goes_left, rounded, np.nextafter(rounded, np.float32(-np.inf)))
    _warn_of_merged_cuts(model, last_left[which])
    return np.where(goes_left == (rounded <= distinct), distinct, last_left)[which]


def _warn_of_merged_cuts(model: VotingTrees, cuts: HostArray) -> None:
    """Two cuts on one path that float32 cannot tell apart leave a node that no row reaches."""
    feature, parent = model.forest_.feature, parents(model.forest_)
    nodes = above = np.flatnonzero((feature != LEAF) & np.isfinite(cuts))
    columns: set[int] = set()
    while len(nodes):
        goes_on = parent[above] >= 0
        nodes, above = nodes[goes_on], parent[above[goes_on]]
        is_merged = (feature[nodes] == feature[above]) & (cuts[nodes] == cuts[above])
        columns.update(feature[nodes[is_merged]].tolist())
    if columns:
        warn(
            "scikit-learn's trees read their input as float32, which cannot tell apart some values "
            f"of {_named(model, sorted(columns))} that this model does. Some predictions will "
            "differ. Subtract the column's offset before the fit."
        )
