"""From an estimator's parameters to the grower's limits and constraints."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from gpuml.data.encoding.columns import Columns, column_indices
from gpuml.kernels.trees.grow.best_first import NewtonLimits
from gpuml.models._base import params
from gpuml.models.tree.settings import MAX_CATEGORY_PENALTY
from gpuml.runtime.backend import HostArray
from gpuml.runtime.memory import require_host_memory

_MIN_HESSIAN = 1e-3
_CATEGORY_SMOOTHING = 10.0  # rows, which keep a rare category from the ends of the order
_LARGEST_L2 = 1e100
_GROUP_SIZES = {"pairwise": 2, "no_interactions": 1}


def positive(name: str, value: Any, most: float = np.inf) -> float:
    if params.real_number(name, value, 0, most) == 0:
        raise ValueError(f"{name} must be above 0.")
    return float(value)


def newton_limits(estimator: Any, n_rows: int, weight_unit: float) -> NewtonLimits:
    def count(name: str, least: int) -> int:
        value = getattr(estimator, name)
        return min(n_rows if value is None else params.whole_number(name, value, least), n_rows)

    min_rows = min(params.whole_number("min_samples_leaf", estimator.min_samples_leaf, 1), n_rows)
    max_depth = count("max_depth", 1)
    l2 = params.real_number("l2_regularization", estimator.l2_regularization, 0)
    # These two suit weights of 1. Where all are smaller, they would forbid every split.
    hessian_of_one = 1 / max(weight_unit, 1.0)
    return NewtonLimits(
        max_leaves=min(count("max_leaf_nodes", 2), n_rows // min_rows, 2 ** min(max_depth, 32)),
        max_depth=max_depth,
        min_samples_leaf=min_rows,
        min_hessian=_MIN_HESSIAN * hessian_of_one,
        l2=min(l2 / max(weight_unit, 1 / _LARGEST_L2), _LARGEST_L2),
        max_features=positive("max_features", estimator.max_features, 1),
        category_smoothing=_CATEGORY_SMOOTHING * hessian_of_one,
        category_penalty=params.real_number(
            "category_penalty", estimator.category_penalty, 0, MAX_CATEGORY_PENALTY
        ),
    )


def monotonic_directions(given: Any, columns: Columns, n_outputs: int) -> HostArray:
    values = [0] * columns.count
    if isinstance(given, Mapping):
        indices = column_indices([*given], columns.count, columns.names, "monotonic_cst")
        for index, value in zip(indices, given.values(), strict=True):
            values[index] = value
    elif given is not None:
        if np.shape(given) != (columns.count,):
            raise ValueError(
                f"monotonic_cst has shape {np.shape(given)}, but X has {columns.count} features."
            )
        values = list(given)
    for index, value in enumerate(values):
        if value not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must hold only -1, 0 and 1, not {value!r}.")
        if value and index in columns.categories:
            raise ValueError(f"{columns.place(index)} is categorical, so it cannot be monotonic.")
    if any(values) and n_outputs > 1:
        raise ValueError("monotonic_cst is not supported with more than two classes.")
    return np.array(values, np.int8)


def interaction_groups(given: Any, columns: Columns) -> HostArray:
    """As `Features.groups`. The columns that no group lists make one more."""
    if given is None:
        return np.empty((columns.count, 0), np.uint64)
    if isinstance(given, str):
        size = _GROUP_SIZES[params.choice("interaction_cst", given, _GROUP_SIZES)]
        require_host_memory(columns.count ** (size + 1) // 8, f"interaction_cst={given!r}")
        groups: list[Any] = [*combinations(range(columns.count), size)]
    elif isinstance(given, Iterable) and all(map(_is_group, given := [*given])):
        option = columns.count, columns.names, "interaction_cst"
        groups = [column_indices([*group], *option) for group in given]
    else:
        raise ValueError(
            "interaction_cst must be 'pairwise', 'no_interactions' or a sequence of groups of "
            f"columns, not {given!r}."
        )
    groups.append(set(range(columns.count)).difference(*groups))
    members = np.array([column for group in groups for column in group], np.intp)
    numbers = np.repeat(np.arange(len(groups), dtype=np.uint64), [*map(len, groups)])
    words = np.zeros((columns.count, -(-len(groups) // 64)), np.uint64)
    np.bitwise_or.at(words, (members, numbers // 64), np.uint64(1) << numbers % 64)
    return words


def _is_group(group: Any) -> bool:
    return isinstance(group, Iterable) and not isinstance(group, str)
