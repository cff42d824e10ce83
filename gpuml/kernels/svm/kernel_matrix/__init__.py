"""Values of an SVM's kernel function between rows.

Rows are finite, C-ordered, and all float32 or all float64. An offset costs no accuracy: a
distance is summed from differences wherever a product would cancel. The bodies agree to rounding.
"""

from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray

KINDS = ("linear", "poly", "sigmoid", "rbf", "chi2", "intersection")
LINEAR, POLY, SIGMOID, RBF, CHI2, INTERSECTION = range(len(KINDS))


class KernelFunction(NamedTuple):
    """CHI2 needs rows that are not negative."""

    kind: int
    gamma: float
    coef0: float
    degree: int


class Gram(Protocol):
    """The kernel matrix of training rows that stand in consecutive groups."""

    def blocks(self, members: Array, sizes: Array) -> Array:
        """A (sets, q, q) array with the matrix among the first `sizes[s]` rows of `members[s]`.
        Both are int32, q is a multiple of 32, and the other cells are undefined."""

    def fill(self, pool: Array, rows: Array, slots: Array, bounds: HostArray) -> None:
        """For each group g and each i from `bounds[g]` to `bounds[g + 1]`, write the values of
        `rows[i]` against the group into its columns of `pool[slots[i]]`. Indices are int64."""


def gram_of(backend: Backend, function: KernelFunction, rows: Array, groups: HostArray) -> Gram:
    """Group g is the rows from `groups[g]` to `groups[g + 1]`."""
    gram: Gram = backend.body(__name__).Gram(backend, function, rows, groups)
    return gram


def default_cache_bytes(backend: Backend) -> int:
    """The room for kernel values that suits this device."""
    n_bytes: int = backend.body(__name__).default_cache_bytes(backend)
    return n_bytes


@lru_cache(8)
def pair_places(n_groups: int) -> HostArray:
    """For each group, the places of its pairs among (0, 1), (0, 2) ... (1, 2) ... A lone group is
    paired with itself."""
    places = np.zeros((n_groups, max(n_groups - 1, 1)), np.int64)
    first, second = np.triu_indices(n_groups, 1)
    places[first, second - 1] = places[second, first] = np.arange(len(first))
    places.flags.writeable = False
    return places


class Expansion(Protocol):
    def add_to(self, out: Array, queries: Array) -> None:
        """`out` is float64 (pairs, queries). For each vector and each row of coefficients, add
        the coefficient times the kernel of vector and query, at the `pair_places` of its group.
        Any thread may call it."""


def expansion_of(
    backend: Backend, function: KernelFunction, vectors: Array, groups: HostArray, weights: Array
) -> Expansion:
    """Vectors, their coefficients (`weights`) and queries have one dtype."""
    body = backend.body(__name__)
    expansion: Expansion = body.Expansion(backend, function, vectors, groups, weights)
    return expansion
