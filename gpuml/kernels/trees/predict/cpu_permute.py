"""The CPU's inner loop for permutation importances. Twin: predict.cu."""

from typing import Any

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers, scale_down
from gpuml.kernels._cpu.jit import inlined, kernel
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draw
from gpuml.kernels.trees.predict import LOSS_UNIT, NodeTable
from gpuml.kernels.trees.predict.cpu_step import child_of, feature_of, is_leaf
from gpuml.runtime.backend import HostArray


@inlined
def _loss(answer: float, truth: float) -> int:
    return int(min((answer - truth) * (answer - truth), 1.0) * LOSS_UNIT)


@inlined
def _leaf_from(
    table: Any, node: int, own: Pointer, swapped: int, donor: Pointer, has_surrogates: bool
) -> int:
    while not is_leaf(table, node):
        feature = feature_of(table, node)
        node = child_of(
            table, node, (donor if feature == swapped else own)[feature], own, has_surrogates
        )
    return node


@kernel
def add_permutation_losses(
    table_arrays: NodeTable,
    answers: HostArray,
    X: HostArray,
    truth: HostArray,
    rows: HostArray,
    span: tuple[int, int],
    root: int,
    key: int,
    last_visitor: HostArray,
    losses: HostArray,
) -> None:
    """Only a column that a row's path tests can change its leaf, from the first test on."""
    table, n_listed, n_columns = pointers(table_arrays), len(rows), X.shape[1]
    has_surrogates = table_arrays.surrogate_starts.size > 0
    for place in range(*span):
        own, own_truth = advance(pointer(X), rows[place] * n_columns), truth[rows[place]]
        own_loss, node = (
            _loss(answers[_leaf_from(table, root, own, -1, own, has_surrogates)], own_truth),
            root,
        )
        while not is_leaf(table, node):
            feature = feature_of(table, node)
            if last_visitor[feature] != place:
                last_visitor[feature] = place
                shift = 1 + scale_down(draw(key, FOR_SHUFFLE, feature), n_listed - 1)
                donor = advance(pointer(X), rows[(place + shift) % n_listed] * n_columns)
                leaf = _leaf_from(table, node, own, feature, donor, has_surrogates)
                losses[feature] += _loss(answers[leaf], own_truth) - own_loss
            node = child_of(table, node, own[feature], own, has_surrogates)
