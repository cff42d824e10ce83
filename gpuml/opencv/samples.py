"""The checked arrays behind `TrainData`, and the parts of them that models train on."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuml._persistence import Persistent
from gpuml.opencv.arrays import (
    MISSING,
    as_indices,
    as_labels,
    as_mat,
    as_matrix,
    is_absent,
)
from gpuml.opencv.constants import COL_SAMPLE, ROW_SAMPLE, VAR_CATEGORICAL
from gpuml.runtime.backend import HostArray


class Samples(Persistent):
    """Its members are private only so that `TrainData` shows cv2's names alone."""

    def __init__(
        self,
        samples: Any,
        layout: int,
        responses: Any,
        varIdx: Any = None,
        sampleIdx: Any = None,
        sampleWeights: Any = None,
        varType: Any = None,
    ) -> None:
        if not isinstance(layout, int | np.integer) or layout not in (ROW_SAMPLE, COL_SAMPLE):
            raise ValueError(f"layout must be ROW_SAMPLE or COL_SAMPLE, not {layout!r:.40}.")
        self._layout = int(layout)
        matrix = as_matrix(samples, "samples")
        self._rows = matrix.T if layout == COL_SAMPLE else matrix
        n_rows, n_columns = self._rows.shape
        if matrix.size == 0:
            raise ValueError(f"samples is empty: its shape is {matrix.shape}.")
        self._given, self._responses = _responses(responses, n_rows, layout)
        self._active = None
        if not is_absent(varIdx):
            self._active = np.unique(as_indices(varIdx, "varIdx", n_columns))
        self._chosen = None if is_absent(sampleIdx) else as_indices(sampleIdx, "sampleIdx", n_rows)
        self._weights = None
        if not is_absent(sampleWeights):
            self._weights = as_mat(sampleWeights, "sampleWeights").astype(np.float32)
            if self._weights.size != n_rows:
                raise ValueError(f"sampleWeights has {self._weights.size} values, not {n_rows}.")
        self._types = np.zeros((1, n_columns + self._responses.shape[1]), np.uint8)
        if not is_absent(varType):
            given = as_mat(varType, "varType")
            if given.size != self._types.size or not np.isin(given, (0, 1)).all():
                raise ValueError(
                    f"varType needs a 0 or a 1 for each of {self._types.size} variables, with the "
                    "responses last."
                )
            self._types = given.astype(np.uint8)
        elif self._responses.shape[1] == 1 and self._responses.dtype.kind != "f":
            self._types[0, -1] = VAR_CATEGORICAL
        self._split: tuple[HostArray, HostArray] | None = None
        self._names: list[str] = []
        self._symbolic: HostArray | None = None

    def _part(self, values: HostArray, test: bool = False) -> HostArray:
        """The training or the test rows. Without a split, either is all the chosen ones."""
        rows = self._split[bool(test)] if self._split else self._chosen
        return values if rows is None else values[rows]

    def _test_part(self, values: HostArray) -> HostArray | None:
        return self._part(values, test=True) if self._split else None

    def _narrowed(self, rows: HostArray) -> HostArray:
        return rows if self._active is None else rows[:, self._active]

    def _train_rows(self) -> HostArray:
        return self._narrowed(self._part(self._rows))

    def _train_weights(self) -> HostArray | None:
        return None if self._weights is None else self._part(self._weights.ravel())

    def _train_targets(self) -> HostArray:
        if self._responses.shape[1] != 1:
            raise ValueError(
                f"This model needs one response for each sample, not {self._responses.shape[1]}."
            )
        return self._part(self._responses[:, 0])

    def _train_labels(self) -> HostArray:
        return as_labels(self._train_targets(), "A classifier's responses")

    def _has_classes(self) -> bool:
        return bool(self._responses.shape[1] == 1 and self._types.flat[-1] == VAR_CATEGORICAL)

    def _weight_column(self) -> HostArray:
        weights = np.ones(len(self._rows), np.float32) if self._weights is None else self._weights
        return weights.reshape(-1, 1)

    def _categorical(self) -> HostArray:
        return np.flatnonzero(self._types.ravel()[: self._rows.shape[1]])

    @cached_property
    def _classes(self) -> tuple[HostArray, HostArray]:
        """The sorted labels, and a column of each row's place among them."""
        if not self._has_classes():
            return np.empty(0, np.int32), np.empty((len(self._rows), 0), np.int32)
        labels = as_labels(self._responses[:, 0], "Categorical responses")
        classes, codes = np.unique(labels, return_inverse=True)
        return classes, codes.astype(np.int32)[:, None]

    @cached_property
    def _categories(self) -> tuple[HostArray, HostArray]:
        """Each variable's sorted values, and its range in them. Equal sets share a range."""
        joined: list[int] = []
        ranges, seen = np.zeros((self._rows.shape[1], 2), np.int32), {}
        for at in self._categorical():
            cells = np.where(self._rows[:, at] == MISSING, -1, self._rows[:, at])
            values = tuple(np.unique(as_labels(cells, f"The categories of variable {at}")).tolist())
            if values not in seen:
                seen[values] = len(joined), len(joined) + len(values)
                joined += values
            ranges[at] = seen[values]
        return np.array(joined, np.int32), ranges


def _responses(responses: Any, n_rows: int, layout: int) -> tuple[HostArray, HostArray]:
    """As int32 or float32: in the shape given, and with a row for each sample."""
    if is_absent(responses):
        return np.empty(0, np.float32), np.empty((n_rows, 0), np.float32)
    given = as_mat(responses, "responses")
    if given.dtype.kind == "f":
        given = given.astype(np.float32, copy=False)
    elif given.dtype != np.int32:
        given = as_labels(given.ravel(), "Integer responses").reshape(given.shape)
    if given.size == n_rows:
        return given, given.reshape(n_rows, 1)
    if given.ndim == 2 and given.shape[layout] == n_rows:
        return given, given.T if layout == COL_SAMPLE else given
    raise ValueError(f"There are {n_rows} samples, but responses has the shape {given.shape}.")
