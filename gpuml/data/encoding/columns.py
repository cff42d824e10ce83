"""A table's column names, kinds and category maps, and its encoding as one float matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuml._persistence import Persistent
from gpuml.data.encoding import cells
from gpuml.data.encoding.categories import CategoryIndex, distinct_values
from gpuml.data.sparse import densified
from gpuml.data.validation import (
    as_table,
    dtypes_of,
    has_long_integers,
    is_frame,
    refuse_non_finite,
)
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime import limits
from gpuml.runtime.backend import (
    Array,
    HostArray,
    gpu_holding,
    namespace_of,
    to_host,
    where_it_lies,
)
from gpuml.runtime.memory import require_host_memory

_FEW_ROWS = 16  # Array calls for each column would cost more than a loop over the cells.


@dataclass(frozen=True)
class Columns(Persistent):
    """What a model remembers of its training table.

    Encoded, a category is its index among the column's sorted `categories`, a date is seconds
    since 1970 in UTC, and a missing value or an unseen category is NaN.
    """

    count: int
    names: list[str] | None
    categories: dict[int, HostArray]
    dates: list[int]
    dtype: str
    labels: list[str] | None = None
    """A DataFrame's column labels, as text, if some are not text. They restore the order."""
    empty: Sequence[int] = ()
    """Columns that had no value, and so no type. Later text in them counts as missing."""

    @classmethod
    def of(cls, X: Any, categorical: Any = None) -> "Columns":
        """Describe a table. Text and pandas categories are categorical by themselves, and
        `categorical` adds columns by index, by name or as a mask."""
        table = as_table(X)
        if len(table) == 0:
            raise ValueError(f"X has 0 sample(s) (shape={table.shape}); at least 1 is required.")
        limits.refuse_above(limits.MAX_ROWS, len(table), "rows")
        count, names = table.shape[1], column_names(table)
        declared = column_indices(categorical, count, names, "categorical_features")
        dtypes = dtypes_of(table)
        categories, dates, number_dtypes = {}, [], []
        if not declared and all(map(cells.is_plain_number, dtypes)):
            number_dtypes = list(dtypes)
        elif isinstance(table, SparseRows):
            for index in sorted(set(declared)):
                with where_it_lies(table):
                    column = table.only_columns([index]).dense()[:, 0]
                categories[index] = distinct_values(column, _place(names, index))
            number_dtypes = list(dtypes) * (len(categories) < count)
        else:
            for index, column in enumerate(cells.each_column(table)):
                kind = "category" if index in declared else cells.kind_of(column)
                if kind == "category":
                    categories[index] = distinct_values(column, _place(names, index))
                    continue
                if kind == "date":
                    dates.append(index)
                number_dtypes.append(column.dtype)
        labels = _labels_as_text(table) if names is None else None
        dtype = "float32" if all(map(cells.fits_float32, number_dtypes)) else "float64"
        return cls(count, names, categories, dates, dtype, labels, _empty_columns(table))

    def encode(
        self, X: Any, *, allow_nan: bool, reader: str = "the model", scan: bool = True
    ) -> Array:
        """The table as a matrix of `dtype`, on the host or the GPU as `X` was.

        Named columns are matched by name, in any order and among any others. A float array
        that needs no change is returned as it is. Without `scan`, the caller must look for NaN
        and infinity itself.
        """
        table = self._matched(as_table(X), reader)
        if isinstance(table, SparseRows):
            table = densified(table if self.categories else table.astype(self.dtype))
        dtypes = dtypes_of(table)
        is_few = type(table) is np.ndarray and len(table) <= _FEW_ROWS and table.dtype == self.dtype
        if is_few and self._has_only_numeric_categories:
            matrix = self._encode_by_row(table)
        elif self.categories or self.dates or not all(map(cells.is_plain_number, dtypes)):
            self._require_room_for(table)
            matrix = self._encode_by_column(table)
        else:
            matrix = table.to_numpy() if is_frame(table) and len(dtypes) == 1 else table
            if is_frame(matrix) or matrix.dtype != self.dtype:
                self._require_room_for(table)
                with np.errstate(over="ignore"):
                    matrix = namespace_of(matrix).asarray(matrix, dtype=self.dtype)
        if scan:
            refuse_non_finite(matrix, self.place, allow_nan=allow_nan)
        return matrix

    def encode_sparse(self, X: Any, reader: str) -> SparseRows:
        """As `encode` without `scan`, as sparse rows."""
        table = as_table(X)
        if isinstance(table, SparseRows) and not self.categories:
            matched: SparseRows = self._matched(table, reader)
            return matched.astype(self.dtype)
        return SparseRows.of(self.encode(table, allow_nan=True, reader=reader, scan=False))

    def is_encoded(self, X: Any) -> bool:
        """Whether X is a host array that `encode` would leave as it is."""
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == self.count
        return is_matrix and X.dtype == self.dtype and not (self.categories or self.dates)

    def kind(self, index: int) -> cells.Kind:
        return (
            "category" if index in self.categories else "date" if index in self.dates else "number"
        )

    def unseen_categories(self, X: Any) -> dict[int, list[Any]]:
        """By column, the values in X that are not among the categories."""
        table, unseen = self._matched(as_table(X), "the model"), {}
        if isinstance(table, SparseRows) and self.categories:
            table = densified(table)
        for index, known in self._indexes.items():
            values = distinct_values(cells.column_of(table, index), self.place(index))
            is_new = np.isnan(known.codes(values))
            if is_new.any() and index not in self.empty:
                unseen[index] = values[is_new].tolist()
        return unseen

    def place(self, index: int) -> str:
        """A column as an error message names it."""
        return _place(self.names, index)

    def check(self) -> None:
        """Raise if the fields, read from a file, contradict one another."""
        special = [*self.categories, *self.dates, *self.empty]
        if not (
            type(self.count) is int
            and 0 < self.count <= limits.MAX_COLUMNS
            and self.dtype in ("float32", "float64")
            and all(
                len(known) == self.count for known in (self.names, self.labels) if known is not None
            )
            and all(type(index) is int and 0 <= index < self.count for index in special)
            and all(values.ndim == 1 for values in self.categories.values())
        ):
            raise ValueError("its column descriptions contradict one another")

    def _matched(self, table: Any, reader: str) -> Any:
        given, known = _labels_as_text(table), self.names or self.labels
        if given and known and given != known:
            place_of = {label: place for place, label in enumerate(given)}
            absent = [name for name in known if name not in place_of]
            if not absent and (column_names(table) or len(place_of) == len(given)):
                return table.iloc[:, [place_of[name] for name in known]]
            if self.names and (len(absent) < len(known) or column_names(table)):
                shown = ", ".join(map(repr, absent[:10])) + ", ..." * (len(absent) > 10)
                raise ValueError(f"X lacks columns that the model was trained on: {shown}.")
        if table.shape[1] != self.count:
            raise ValueError(
                f"X has {table.shape[1]} features, but {reader} is expecting {self.count} "
                "features as input."
            )
        return table

    def _require_room_for(self, table: Any) -> None:
        if gpu_holding(table) is None:
            n_bytes = len(table) * self.count * np.dtype(self.dtype).itemsize
            require_host_memory(n_bytes, f"X as {self.dtype}")

    @cached_property
    def _indexes(self) -> dict[int, CategoryIndex]:
        return {at: CategoryIndex(values, self.place(at)) for at, values in self.categories.items()}

    @cached_property
    def _has_only_numeric_categories(self) -> bool:
        """Whether looking its categories up by value is all that a row of `dtype` needs."""
        return bool(self.categories and not self.dates) and all(
            (values.dtype == self.dtype or values.dtype.kind in "iu")
            and not has_long_integers(values)
            for values in self.categories.values()
        )

    def _encode_by_row(self, table: HostArray) -> HostArray:
        rows = table.tolist()
        for index, known in self._indexes.items():
            for row in rows:
                row[index] = known.code_of.get(row[index], np.nan)
        return np.array(rows, self.dtype).reshape(table.shape)

    def _encode_by_column(self, table: Any) -> Array:
        xp = np if is_frame(table) else namespace_of(table)
        matrix = xp.empty(table.shape[::-1], self.dtype).T  # Each column is written in one run.
        with np.errstate(over="ignore"):
            for index, column in enumerate(cells.each_column(table)):
                if index in self.categories:
                    matrix[:, index] = self._indexes[index].codes(column)
                elif index in self.empty and cells.kind_of(column) != self.kind(index):
                    matrix[:, index] = np.nan
                elif index in self.dates:
                    matrix[:, index] = cells.seconds(column, self.place(index))
                else:
                    matrix[:, index] = cells.numbers(column, self.place(index))
        return matrix


def column_indices(chosen: Any, count: int, names: list[str] | None, option: str) -> list[int]:
    """Positions for a choice of columns given as indices, as names or as a mask."""
    if chosen is None or (isinstance(chosen, str) and chosen == "from_dtype"):
        return []
    items = to_host(chosen).tolist() if hasattr(chosen, "dtype") else chosen
    items = list(items) if isinstance(items, list | tuple | set | range) else [items]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != count:
            raise ValueError(f"{option} is a mask of {len(items)} values for {count} columns.")
        return [index for index, item in enumerate(items) if item]
    indices = []
    for item in items:
        if isinstance(item, str) and names is not None and item in names:
            indices.append(names.index(item))
        elif isinstance(item, int | np.integer) and -count <= item < count:
            indices.append(int(item) % count)
        else:
            raise ValueError(f"{option} names {item!r}, which is not one of the {count} columns.")
    return indices


def _empty_columns(table: Any) -> list[int]:
    if not is_frame(table) and table.dtype != object:
        return []
    import pandas as pd

    first = table.iloc[:1].to_numpy()[0] if is_frame(table) else table[0]
    candidates = np.flatnonzero(pd.isna(first)).tolist()
    return [index for index in candidates if pd.isna(cells.column_of(table, index)).all()]


def _labels_as_text(table: Any) -> list[str] | None:
    return [str(label) for label in table.columns.tolist()] if is_frame(table) else None


def column_names(table: Any) -> list[str] | None:
    if not is_frame(table):
        return None
    names: list[str] = table.columns.tolist()
    if not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"X has several columns named {Counter(names).most_common(1)[0][0]!r}.")
    return names


def _place(names: list[str] | None, index: int) -> str:
    return f"X column {index if names is None else repr(names[index])}"
