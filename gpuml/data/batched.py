"""A TrainData whose rows are read in batches, again for every pass."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpuml.data.streaming.batch_source import BatchSource
from gpuml.data.streaming.chunks import Batch
from gpuml.data.tasks import Task
from gpuml.data.train_data import NoTargets, TrainData
from gpuml.data.validation import as_table, is_frame
from gpuml.runtime.backend import resolve


class BatchedData(TrainData):
    """Made by `TrainData.from_batches`. Asking for `X`, `y` or anything made of them gathers all
    the rows in memory, or raises if they would not fit."""

    def __init__(
        self,
        batches: Iterable[Any] | Callable[[], Iterable[Any]],
        responses: str | None,
        task: Task | None,
        options: dict[str, Any],
    ) -> None:
        is_table = is_frame(batches) or hasattr(batches, "ndim") or isinstance(batches, str)
        is_rereadable = callable(batches) or hasattr(batches, "__getitem__")
        if (
            is_table
            or isinstance(batches, Iterator)
            or not (is_rereadable or isinstance(batches, Iterable))
        ):
            raise ValueError(
                "batches must be a list of batches, another object that can be iterated again and "
                f"again, or a function that starts a new iteration; not {type(batches).__name__}."
            )
        self._batches, self._responses, self._task = batches, responses, task
        self._options, self.table_layout = options, None

    def source(self) -> BatchSource:
        return BatchSource(self._read)

    def __len__(self) -> int:
        return len(self.source())

    def __repr__(self) -> str:
        return f"TrainData(batches from a {type(self._batches).__name__})"

    def __getattr__(self, name: str) -> Any:
        if name not in ("X", "y", "weights", "task", "n_unlabelled", "notes"):
            raise AttributeError(f"'TrainData' object has no attribute {name!r}")
        return getattr(self._gathered, name)

    def subset(self, rows: Any = None, columns: Any = None) -> Any:
        return self._gathered.subset(rows, columns)

    @cached_property
    def _gathered(self) -> TrainData:
        source = self.source()
        needed = 2 * sum(map(_bytes_of, source.batches()))  # The batches, and their joined copy.
        resolve("cpu").require_host_memory(needed, "all the batches at once")
        table, y, weights, _ = source.gathered()
        data = TrainData(table, y, weights=weights, task=self._task)
        data.n_unlabelled = self._n_unlabelled
        if data.n_unlabelled:
            data.notes.append(f"Left out {data.n_unlabelled} row(s) with no target.")
        return data

    def _read(self) -> Iterator[tuple[Any, Any, Any]]:
        batches, n_unlabelled = self._batches, 0
        is_function = callable(batches) and not isinstance(batches, Iterable)
        for batch in batches() if is_function else batches:  # type: ignore[operator, union-attr]
            data = batch
            if not isinstance(batch, TrainData):
                table, y, weights = _parts_of(batch)
                if np.ndim(y) == 2 and np.shape(y)[1] > 1:  # Several outputs, as `fit` takes them.
                    yield TrainData(table, **self._options).X, y, weights
                    continue
                y = self._responses if y is None else y
                try:  # A task spares each batch the guess at one.
                    data = TrainData(table, y, weights=weights, task="regression", **self._options)
                except NoTargets:
                    n_unlabelled += len(as_table(table))
                    continue
            n_unlabelled += data.n_unlabelled
            yield data.X, data.y, data.weights
        self._n_unlabelled = n_unlabelled


def _parts_of(batch: Any) -> tuple[Any, Any, Any]:
    is_list_of_parts = isinstance(batch, list) and batch and getattr(batch[0], "ndim", 0) == 2
    if not (isinstance(batch, tuple) or is_list_of_parts):
        return batch, None, None
    if not 1 <= len(batch) <= 3:
        raise ValueError(
            f"A batch is X, (X, y) or (X, y, weights), but one has {len(batch)} parts."
        )
    table, y, weights = [*batch, None, None][:3]
    return table, y, weights


def _bytes_of(batch: Batch) -> int:
    parts = (part for part in batch[:3] if part is not None)
    return sum(int(part.memory_usage().sum() if is_frame(part) else part.nbytes) for part in parts)
