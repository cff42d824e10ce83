"""Class labels of any sortable kind, to codes and back."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpuml.data.row_numbers import row_number
from gpuml.data.validation import as_vector, common_dtype, refuse_non_finite
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host, where_it_lies

_OVERFLOW = "sample_weight is too large or too uneven for class_weight: scale it down."


def encode_labels(backend: Backend, y: Any, n_rows: int) -> tuple[HostArray, Array]:
    """The sorted classes, and each row's index among them as int32 on the device."""
    labels = as_vector(y, "y", n_rows)
    if labels.dtype.kind in "biuf":
        classes, xp = classes_among_numbers(labels), namespace_of(labels)
        with where_it_lies(labels):
            if xp is np and _are_small(classes, len(labels)):
                table = np.searchsorted(classes, np.arange(int(classes[-1]) + 1))
                codes: Array = table.astype(np.int32).take(labels)
            else:
                codes = xp.searchsorted(xp.asarray(classes), labels)
    else:
        classes, codes = _encode_objects(labels)
        limits.refuse_above(limits.MAX_CLASSES, len(classes), "classes in y")
    return classes, backend.contiguous(codes, np.int32)


def classes_among_numbers(labels: Array) -> HostArray:
    """The sorted classes of a vector of numbers."""
    with where_it_lies(labels):
        _refuse_continuous(labels)
        classes = _distinct(labels)
    limits.refuse_above(limits.MAX_CLASSES, len(classes), "classes in y")
    return classes


def decode_labels(backend: Backend, classes: HostArray, codes: Array) -> Array:
    """The labels for class indices. Labels that are numbers stay on the device."""
    if classes.dtype.kind in "biuf":
        return backend.asarray(classes)[codes]
    return classes[to_host(codes)]


def weigh_classes(
    backend: Backend,
    class_weight: Any,
    classes: HostArray,
    codes: Array,
    sample_weight: Array | None,
) -> Array | None:
    """Row weights after `class_weight`: None, "balanced", or a mapping from label to weight."""
    if class_weight is None:
        return sample_weight
    totals = partial(class_totals, codes, sample_weight, len(classes))
    weights = backend.asarray(class_factors(class_weight, classes, totals))[codes]
    if sample_weight is not None:
        with np.errstate(over="ignore"):
            weights = weights * sample_weight
    check_largest_weight(float(weights.max()))
    return weights


def class_factors(
    class_weight: Any, classes: HostArray, totals: Callable[[], HostArray]
) -> HostArray:
    """Each class's factor. `totals` gives the classes' weights, should they have to be balanced."""
    if isinstance(class_weight, Mapping):
        return _factors_from_mapping(class_weight, classes)
    if isinstance(class_weight, str) and class_weight == "balanced":
        return balancing_factors(totals())
    raise ValueError(
        "class_weight must be None, 'balanced' or a dict from label to weight, "
        f"not {class_weight!r}."
    )


def class_totals(codes: Array, weights: Array | None, n_classes: int) -> HostArray:
    """On the host, because a weighted count on a GPU adds in no fixed order."""
    return np.bincount(to_host(codes), None if weights is None else to_host(weights), n_classes)


def check_largest_weight(weight: float) -> None:
    if weight == 0:
        raise ValueError("class_weight leaves every row with a weight of zero.")
    if weight == np.inf:
        raise ValueError(_OVERFLOW)


def balancing_factors(totals: HostArray) -> HostArray:
    """The factor for each class that gives all classes present the same total weight."""
    present = totals > 0
    factors = np.zeros(len(totals))
    with np.errstate(over="ignore", invalid="ignore"):
        factors[present] = totals.sum() / (present.sum() * totals[present])
    if not (np.isfinite(factors).all() and factors[present].all()):
        raise ValueError(_OVERFLOW)
    return factors


def _factors_from_mapping(class_weight: Mapping[Any, Any], classes: HostArray) -> HostArray:
    labels = classes.tolist()
    unknown = set(class_weight) - set(labels)
    # A fold may lack a class; an unknown key is a mistake only if some class has no weight.
    if unknown and set(labels) - set(class_weight):
        raise ValueError(
            f"class_weight names labels that are not in y: {sorted(unknown, key=str)}."
        )
    factors = [class_weight.get(label, 1.0) for label in labels]
    for label, factor in zip(labels, factors, strict=True):
        if not (isinstance(factor, int | float | np.number) and 0 <= factor < np.inf):
            raise ValueError(f"class_weight[{label!r}] must be a number >= 0, not {factor!r}.")
    return np.array(factors, np.float64)


def _distinct(labels: Array) -> HostArray:
    """Small whole numbers are counted, which is several times faster than hashing them."""
    if _are_small(labels, len(labels)):
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)
    return to_host(namespace_of(labels).unique(labels))


def _are_small(labels: Array, limit: int) -> bool:
    """Whether they are host integers that can index a table of this length."""
    is_integer = isinstance(labels, np.ndarray) and labels.dtype.kind == "i" and len(labels) > 0
    return bool(is_integer and labels.min() >= 0 and int(labels.max()) < limit)


def _refuse_continuous(labels: Array) -> None:
    if labels.dtype.kind != "f":
        return
    refuse_non_finite(labels.reshape(-1, 1), lambda _: "y", allow_nan=False)
    fractional = labels != namespace_of(labels).floor(labels)
    if fractional.any():
        row = int(fractional.argmax())
        raise ValueError(
            f"Unknown label type: continuous. y holds {float(labels[row])} in row "
            f"{row_number(row)}; use a regressor, or give the classes as whole numbers or text."
        )


def _encode_objects(labels: HostArray) -> tuple[HostArray, HostArray]:
    import pandas as pd

    codes, distinct = pd.factorize(labels.astype(object) if labels.dtype.kind in "US" else labels)
    if (codes < 0).any():
        raise ValueError(f"y contains a missing value in row {row_number(np.argmin(codes))}.")
    if pd.api.types.infer_dtype(distinct) in ("floating", "mixed-integer-float"):
        _refuse_continuous(labels.astype(np.float64))
    try:
        order = np.argsort(distinct)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in distinct})
        raise ValueError(f"y mixes labels that cannot be sorted: {', '.join(kinds)}.") from None
    return np.asarray(distinct[order], dtype=labels.dtype), np.argsort(order)[codes]


def encode_batch(
    backend: Backend, y: Any, n_rows: int, known: HostArray | None, declared: Any = None
) -> tuple[HostArray, Array]:
    """The `classes_with` this batch's labels, and the batch's codes."""
    seen, codes = encode_labels(backend, y, n_rows)
    classes = classes_with(backend, seen, known, declared)
    if classes is seen:
        return classes, codes
    return classes, backend.asarray(positions_in(classes, seen), np.int32)[codes]


def classes_with(
    backend: Backend, seen: HostArray, known: HostArray | None, declared: Any
) -> HostArray:
    """The classes `seen` together with those `known` and `declared`. If classes are declared, no
    others may be seen."""
    classes = seen if known is None else union_of_labels(known, seen)
    if declared is not None:
        declared, _ = encode_labels(backend, declared, len(declared))
        classes = union_of_labels(declared, classes)
        if unknown := sorted(set(seen.tolist()) - set(declared.tolist())):
            raise ValueError(f"y holds labels that are not in classes: {unknown[:10]}.")
    return classes


def positions_in(classes: HostArray, labels: HostArray) -> HostArray:
    dtype = common_dtype([classes, labels])
    return np.searchsorted(classes.astype(dtype), labels.astype(dtype))


def union_of_labels(earlier: HostArray, later: HostArray) -> HostArray:
    try:
        sorted([*earlier[:1].tolist(), *later[:1].tolist()])
    except TypeError:
        raise ValueError(
            f"y holds labels such as {later.tolist()[0]!r}, which cannot be sorted among earlier "
            f"ones such as {earlier.tolist()[0]!r}."
        ) from None
    dtype = common_dtype([earlier, later])
    classes = np.union1d(earlier.astype(dtype), later.astype(dtype))
    limits.refuse_above(limits.MAX_CLASSES, len(classes), "classes in y")
    return classes
