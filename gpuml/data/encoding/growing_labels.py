"""Class labels that arrive in batches."""

from typing import Any

import numpy as np

from gpuml.data.encoding.labels import encode_labels
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


def encode_batch(
    backend: Backend, y: Any, n_rows: int, known: HostArray | None, declared: Any = None
) -> tuple[HostArray, Array]:
    """The `classes_with` this batch's labels, and the batch's codes."""
    seen, codes = encode_labels(backend, y, n_rows)
    classes = classes_with(backend, seen, known, declared)
    if classes is seen:
        return classes, codes
    return classes, backend.asarray(np.searchsorted(classes, seen), np.int32)[codes]


def classes_with(
    backend: Backend, seen: HostArray, known: HostArray | None, declared: Any
) -> HostArray:
    """The classes `seen` together with those `known` and `declared`. If classes are declared, no
    others may be seen."""
    classes = seen if known is None else union_of_labels(known, seen)
    if declared is not None:
        declared, _ = encode_labels(backend, declared, len(declared))
        classes = union_of_labels(declared, classes)
        if strangers := seen[~np.isin(seen, declared)].tolist():
            raise ValueError(f"y holds labels that are not in classes: {strangers[:10]}.")
    return classes


def union_of_labels(earlier: HostArray, later: HostArray) -> HostArray:
    try:
        # NumPy would join numbers and text by spelling the numbers out.
        sorted([*earlier[:1].tolist(), *later[:1].tolist()])
    except TypeError:
        raise ValueError(
            f"y holds labels such as {later.tolist()[0]!r}, which cannot be sorted among earlier "
            f"ones such as {earlier.tolist()[0]!r}."
        ) from None
    classes = to_host(np.union1d(earlier, later))
    limits.refuse_above(limits.MAX_CLASSES, len(classes), "classes in y")
    return classes
