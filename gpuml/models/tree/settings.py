"""From the split options that all tree estimators share to the grower's limits."""

import math
from typing import Any

from gpuml.kernels.trees.grow import MAX_GROUPS, Limits
from gpuml.models._base import params
from gpuml.runtime import limits

MAX_CATEGORY_PENALTY = 1000
_UNLIMITED = limits.MAX_ROWS


def growth_limits(estimator: Any, n_rows: int, n_columns: int, *, alone: bool) -> Limits:
    """Check an estimator's split options, and turn its fractions into counts.

    A tree that stands `alone` and tries every column gives ties to the first. In a forest that
    would make the trees alike.
    """
    if getattr(estimator, "monotonic_cst", None) is not None:
        raise ValueError("gpuml has no monotonic constraints, so monotonic_cst must be None.")
    params.real_number("ccp_alpha", getattr(estimator, "ccp_alpha", 0), 0)
    max_depth = _UNLIMITED
    if estimator.max_depth is not None:
        max_depth = min(max_depth, params.whole_number("max_depth", estimator.max_depth, 1))
    if getattr(estimator, "max_leaf_nodes", None) is not None:
        max_leaves = params.whole_number("max_leaf_nodes", estimator.max_leaf_nodes, 2)
        max_depth = min(max_depth, max_leaves - 1)

    def rows(name: str, least: int) -> int:
        count = params.count_or_share(name, getattr(estimator, name), least, n_rows)
        return min(max(math.ceil(count), least), _UNLIMITED + 1)

    def number(name: str, most: float = math.inf) -> float:
        return params.real_number(name, getattr(estimator, name, 0.0), 0, most)

    max_categories = getattr(estimator, "max_categories", 2)
    n_candidates = _candidate_count(estimator.max_features, n_columns)
    max_surrogates = params.whole_number(
        "max_surrogates", estimator.max_surrogates, 1, limits.MAX_SURROGATES
    )
    return Limits(
        n_candidates=n_candidates,
        max_depth=max_depth,
        min_samples_split=rows("min_samples_split", 2),
        min_samples_leaf=rows("min_samples_leaf", 1),
        min_weight_fraction_leaf=number("min_weight_fraction_leaf", 0.5),
        min_impurity_decrease=number("min_impurity_decrease"),
        regression_accuracy=number("regression_accuracy"),
        max_categories=params.whole_number("max_categories", max_categories, 2, MAX_GROUPS),
        n_surrogates=max_surrogates * params.flag("use_surrogates", estimator.use_surrogates),
        category_penalty=number("category_penalty", MAX_CATEGORY_PENALTY),
        in_column_order=alone and n_candidates == n_columns,
    )


def _candidate_count(max_features: Any, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        rule = params.choice("max_features", max_features, ("sqrt", "log2"))
        count = math.sqrt(n_columns) if rule == "sqrt" else math.log2(n_columns)
    else:
        count = params.count_or_share("max_features", max_features, 1, n_columns)
    return min(max(int(count), 1), n_columns)
