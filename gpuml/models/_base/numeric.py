"""What the estimators that measure distances between rows have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.row_numbers import row_number
from gpuml.data.streaming.chunks import Encoding
from gpuml.data.validation import is_surely_below
from gpuml.models._base.estimator import Estimator
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, namespace_of


class NumericEstimator(Estimator):
    """It takes numbers and dates that can be squared, and no categories."""

    def _encoding(self) -> Encoding:
        if self.columns_.categories:
            raise ValueError(
                f"{self.columns_.place(min(self.columns_.categories))} holds text or categories, "
                f"which {type(self).__name__} cannot measure. Give one-hot columns instead."
            )
        return super()._encoding()

    @classmethod
    def _check_values(cls, columns: Columns, matrix: Array) -> None:
        if not is_surely_below(limits.MAX_MEASURED_MAGNITUDE, matrix):
            super()._check_values(columns, matrix)
            refuse_huge(matrix, columns.place)

    @contextmanager
    def _fitting_batch(self, X: Any, *, append: bool) -> Iterator[Backend]:
        """As `_fitting`, but with `append` the fitted attributes stay."""
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        with self._fitting(X) as backend:
            self.__dict__.update(fitted if append else {})
            yield backend


def refuse_huge(matrix: Array, place: Callable[[int], str]) -> None:
    """Raise at a value whose square a long sum could not hold. `place` describes a column."""
    if matrix.dtype == np.float32 or matrix.size == 0:
        return
    xp = namespace_of(matrix)
    if float(xp.maximum(matrix.max(), -matrix.min())) > limits.MAX_MEASURED_MAGNITUDE:
        row, column = divmod(int(xp.abs(matrix).argmax()), matrix.shape[1])
        raise ValueError(
            f"{place(column)} is larger than {limits.MAX_MEASURED_MAGNITUDE:g} in magnitude in row "
            f"{row_number(row)}, which is the limit."
        )
