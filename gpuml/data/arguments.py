"""The X, y and sample_weight of an estimator's methods, where X may be a TrainData."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuml.data.sparse import canonical
from gpuml.data.streaming.chunks import joined
from gpuml.data.streaming.sources import ArraySource, RowSource
from gpuml.data.train_data import TrainData
from gpuml.runtime.backend import Array, HostArray, to_host


def unpack(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The arguments of `fit` or `score`, with a TrainData's own in place of those not given."""
    if not isinstance(X, TrainData):
        return X, y, sample_weight
    return X.X, X.y if y is None else y, X.weights if sample_weight is None else sample_weight


def source_of(X: Any, y: Any = None, sample_weight: Any = None) -> RowSource:
    """The arguments of `fit` as a source of chunks. Batches are not gathered."""
    source = X.source() if isinstance(X, TrainData) else X
    if not isinstance(source, RowSource):
        return ArraySource(*unpack(X, y, sample_weight))
    if y is not None or sample_weight is not None:
        raise ValueError("Rows that come in batches must bring their own y and sample_weight.")
    return source


def predictions_and_targets(
    predict: Callable[[Any], Array], X: Any, y: Any, sample_weight: Any
) -> tuple[HostArray, Any, Any]:
    """`predict(X)`, and the last two of `unpack`. Batches are not gathered. Both passes over them
    go through one source, which notices if they change."""
    source = X.source() if isinstance(X, TrainData) else None
    if source is None:
        return to_host(predict(X)), *unpack(X, y, sample_weight)[1:]
    predictions = to_host(predict(source))
    own_y, weights = map(joined, zip(*(batch[1:3] for batch in source.batches()), strict=True))
    return (
        predictions,
        own_y if y is None else y,
        weights if sample_weight is None else sample_weight,
    )


def in_memory_samples(X: Any) -> Any:
    """The table in X, which shows where results belong. None for rows that come in batches."""
    if isinstance(X, np.ndarray):  # The last test below is slow.
        return X
    if isinstance(X, TrainData):
        return canonical(X.X) if X.source() is None else None
    return None if isinstance(X, RowSource) else canonical(X)
