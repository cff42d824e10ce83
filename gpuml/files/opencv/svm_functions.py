"""An SVM's decision functions, one for each pair of classes, beside scikit-learn's layout."""

from typing import Any, NamedTuple

import numpy as np

from gpuml.files.opencv.fields import INT_MAX, Fields
from gpuml.files.opencv.storage.items import ranges
from gpuml.files.opencv.storage.writing import Records, Slots
from gpuml.models.svm.base import class_pairs
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_KEY, _WHOLE, _REAL = "decision_functions", np.dtype(np.int32), np.dtype(np.float64)


class Functions(NamedTuple):
    counts: HostArray
    """By function, how many of the following it takes."""
    rows: HostArray
    """Of the support vectors."""
    alphas: HostArray


def read(fields: Fields, n_groups: int, n_vectors: int) -> tuple[Functions, HostArray]:
    """The functions and their rhos."""
    ones = np.ones(len(class_pairs(n_groups)), np.int64)
    counts = fields.joined(_KEY, ones, "sv_count").wholes("sv_count", None, 1, n_vectors)
    alphas = fields.joined(_KEY, counts, "alpha").reals("alpha")
    rows = np.arange(counts[0])
    if n_groups > 1:
        rows = fields.joined(_KEY, counts, "index").wholes("index", None, 0, n_vectors - 1)
    return Functions(counts, rows, alphas), fields.joined(_KEY, ones, "rho").reals("rho")


def as_weights(vectors: HostArray, functions: Functions) -> tuple[HostArray, Functions]:
    """Each function's weights w as w/2 less -w/2, since the coefficients must sum to zero."""
    from scipy.sparse import csr_array

    counts, rows, alphas = functions
    _refuse_many_cells(n := len(counts), vectors.shape[1])
    terms = csr_array((alphas / 2, rows, np.append(0, np.cumsum(counts))), (n, len(vectors)))
    halves, pairs = (terms @ vectors).astype(np.float32), np.arange(2 * n).reshape(2, n).T
    doubled = Functions(np.full(n, 2), pairs.ravel(), np.tile([1.0, -1.0], n))
    return np.concatenate([halves, -halves]), doubled


def by_class(functions: Functions, n_groups: int) -> tuple[HostArray, HostArray, HostArray]:
    """scikit-learn's layout. A coefficient's sign tells the class of its vector."""
    counts, rows, alphas = functions
    first, second = np.repeat(class_pairs(n_groups), counts, axis=0).T
    groups = np.asarray(np.where(alphas > 0, first, second))
    lines = np.where(alphas > 0, np.maximum(second - 1, 0), first)
    used = alphas != 0
    wanted = (groups << 32 | rows)[used]
    ordered = np.sort(wanted)
    keys = ordered[np.diff(ordered, prepend=-1) > 0]
    _refuse_many_cells(height := max(n_groups - 1, 1), len(keys))
    cells = lines[used] * len(keys) + keys.searchsorted(wanted)
    duals = np.bincount(cells, alphas[used], height * len(keys)).astype(float, copy=False)
    counts = np.bincount(keys >> 32, minlength=n_groups)
    return (keys & INT_MAX).astype(np.int32), counts.astype(np.int32), duals.reshape(height, -1)


def _refuse_many_cells(height: int, width: int) -> None:
    limits.refuse_above(limits.MAX_DUAL_VARIABLES, height * width, "coefficients")


def one_for_each(n_vectors: int) -> Functions:
    return Functions(np.ones(n_vectors, np.int64), np.arange(n_vectors), np.ones(n_vectors))


def by_pair(sizes: HostArray, duals: HostArray, places: HostArray) -> Functions:
    """From scikit-learn's layout. `places` has each support vector's row in the file."""
    if len(sizes) == 1:  # It takes every vector, in order.
        alphas = np.bincount(places, duals[0], 1).astype(float)
        return Functions(np.array([len(alphas)]), np.arange(len(alphas)), alphas)
    pairs = class_pairs(len(sizes))
    counts = sizes[pairs].ravel()
    members = ranges((np.cumsum(sizes) - sizes)[pairs].ravel(), counts)
    alphas = duals[np.repeat((pairs[:, ::-1] - [1, 0]).ravel(), counts), members].astype(float)
    used = np.flatnonzero(alphas)
    ends = used.searchsorted(np.cumsum(counts)[1::2])
    counts = np.diff(ends, prepend=0)
    empty = ends[counts == 0]  # OpenCV needs a term, also for a constant.
    terms = (np.insert(part, empty, 0) for part in (places[members[used]], alphas[used]))
    return Functions(np.maximum(counts, 1), *terms)


def records(functions: Functions, rhos: HostArray, n_groups: int) -> Records:
    def layout(count: int) -> dict[str, Any]:
        node = {"sv_count": Slots(_WHOLE), "rho": Slots(_REAL), "alpha": Slots(_REAL, (count,))}
        return node | ({"index": Slots(_WHOLE, (count,))} if n_groups > 1 else {})

    counts, rows, alphas = functions
    sizes = 2 + counts * min(n_groups, 2)
    starts, values = np.cumsum(sizes) - sizes, np.empty(sizes.sum())
    values[starts], values[starts + 1], values[ranges(starts + 2, counts)] = counts, rhos, alphas
    if n_groups > 1:
        values[ranges(starts + 2 + counts, counts)] = rows
    return Records(layout, counts, sizes, values, {})
