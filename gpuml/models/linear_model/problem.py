"""What the solvers of least squares are given, and what they give."""

from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, HostArray, to_host


class Problem(NamedTuple):
    alphas: HostArray
    """The penalty for each target."""
    fit_intercept: bool
    positive: bool
    tol: float
    max_iter: int = 10_000
    with_spectrum: bool = False


class Solution(NamedTuple):
    weights: HostArray
    """(targets, columns)"""
    intercepts: HostArray
    column_means: HostArray
    singular_values: HostArray | None = None
    """Of the centred and weighted rows, if the problem asks for them."""
    rank: int = 0
    n_iter: HostArray | None = None


def solution_of(
    weights: Array, mean: Array, problem: Problem, values: HostArray | None = None, rank: int = 0
) -> Solution:
    """`mean` is that of the columns and then of the targets."""
    found, mean = np.ascontiguousarray(to_host(weights).T), to_host(mean)
    columns, targets = mean[: found.shape[1]], mean[found.shape[1] :]
    intercepts = targets - found @ columns if problem.fit_intercept else np.zeros(len(found))
    return Solution(found, intercepts, columns, values, rank)
