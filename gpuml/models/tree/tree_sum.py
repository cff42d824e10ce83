"""A tree model as plain numbers: what explanations and exports read."""

from typing import NamedTuple

from gpuml.kernels.trees.forest import Forest
from gpuml.runtime.backend import HostArray


class TreeSum(NamedTuple):
    """A model's raw output: `base`, plus the values of the leaf that a row reaches in each tree.

    That is `predict_proba` or `predict` for trees and forests, and the score before the link
    function for boosting. The values are a sparse matrix of nodes by outputs, in coordinate form,
    sorted by node and then by output. Only leaves have entries.
    """

    forest: Forest
    base: HostArray
    """float64 (outputs,)"""
    nodes: HostArray
    """Indices into the whole forest."""
    outputs: HostArray
    values: HostArray
    """float64, with any learning rate or division by the number of trees applied."""
    cover: HostArray
    """By node, the weight of the training rows that reached it, in any unit for each tree."""
