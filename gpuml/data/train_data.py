"""Samples with their responses, weights and variable types."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml._warnings import warn
from gpuml.data.encoding import cells
from gpuml.data.encoding.columns import column_indices, column_names
from gpuml.data.sparse import canonical, densified, is_sparse
from gpuml.data.streaming.chunks import Batch
from gpuml.data.streaming.sources import BatchSource
from gpuml.data.tables.options import ReadOptions, TableLayout
from gpuml.data.tasks import TASKS, Task, likely_task
from gpuml.data.validation import (
    as_array,
    as_table,
    as_vector,
    dtype_with_nan,
    has_long_integers,
    is_frame,
    to_pandas,
)
from gpuml.runtime.backend import Array, HostArray, namespace_of, resolve, to_host, where_it_lies

if TYPE_CHECKING:
    from gpuml.data.tables.reading import Table

_NULLABLE = {"dtype_backend": "numpy_nullable"}
_GLOSSARY = {
    "categorical": """
        categorical : list of int, str or bool, default=None
            Variables to treat as categories, by index, by name or as a mask. Text and pandas
            categories are categorical anyway.""",
    "missing": """
        missing : scalar or array-like of bool, default=None
            A value that stands for a missing one, or a mask shaped like the samples.""",
    "task": """
        task : {"classification", "regression"} or None, default=None
            None takes text for classes and fractions for quantities. Whole numbers are classes
            if there are at most five different ones, or if they run like codes: filling half
            their range and, past a dozen, with none of them rare.""",
}


class NoTargets(ValueError):
    """Every response is missing."""


@documented(_GLOSSARY)
class TrainData(Persistent):
    """A training set: samples with their responses, weights and variable types.

    Any estimator takes it in place of `X`, as in ``model.fit(data)``. scikit-learn has no such
    class; this one follows OpenCV's ``TrainData``, and also reads files and streams batches.

    Parameters
    ----------
    samples : array-like, sparse matrix or DataFrame
        The table, on the host or on a GPU. `categorical` or `missing` makes a sparse one dense.
    responses : array-like of shape (n_samples,) or str, default=None
        The targets, or the name of the DataFrame's column that holds them. Samples whose response
        is missing are left out, and counted in `n_unlabelled`.
    layout : {"rows", "columns"}, default="rows"
        Whether each sample is a row or a column of `samples`.
    weights : array-like of shape (n_samples,), default=None
        A weight of zero or more for each sample.
    $categorical
    $missing
    $task

    Attributes
    ----------
    X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        The samples, one in each row.
    y : array of shape (n_samples,) or None
        Their responses.
    weights : array of shape (n_samples,) or None
        Their weights.
    task : {"classification", "regression"} or None
        What the responses call for. None without responses.
    n_unlabelled : int
        The number of samples that were left out for lack of a response.
    notes : list of str
        What was left out, or looks wrong.
    table_layout : TableLayout or None
        How the file was laid out, if the data was read from one.

    Examples
    --------
    >>> import gpuml
    >>> data = gpuml.TrainData([[1, 7], [2, -1], [8, 9]], ["a", "a", "b"], missing=-1)
    >>> data
    TrainData(3 samples, 2 variables, task='classification')
    >>> gpuml.DecisionTreeClassifier().fit(data).score(data)
    1.0
    """

    X: Any
    y: Array | None
    weights: Array | None
    task: Task | None
    n_unlabelled: int
    notes: list[str]
    table_layout: TableLayout | None

    def __init__(
        self,
        samples: Any,
        responses: Any = None,
        *,
        layout: Literal["rows", "columns"] = "rows",
        weights: Any = None,
        categorical: Any = None,
        missing: Any = None,
        task: Task | None = None,
    ) -> None:
        if layout not in ("rows", "columns"):
            raise ValueError(f"layout must be 'rows' or 'columns', not {layout!r}.")
        if task not in (None, *TASKS):
            raise ValueError(f"task must be 'classification', 'regression' or None, not {task!r}.")
        with where_it_lies(samples):
            X = as_table(samples)
        if is_sparse(X):
            X = X.to_library() if missing is None and categorical is None else densified(X)
        with where_it_lies(X):
            X = X if missing is None else _masked(X, missing)
        if layout == "columns":
            X = X.T.infer_objects() if is_frame(X) else X.T
        if missing is not None and (is_frame(X) or X.dtype == object):
            X = _with_numbers_parsed(X)
        if isinstance(responses, str):
            if not is_frame(X) or responses not in X.columns:
                raise ValueError(f"responses names {responses!r}, which is not a column.")
            X, responses = X.drop(columns=responses), X[responses]
        self.X = _with_categories(X, categorical)
        self.weights = None if weights is None else as_vector(weights, "weights", X.shape[0])
        self.y, self.task = None, None
        self.n_unlabelled, self.notes, self.table_layout = 0, [], None
        if responses is not None:
            self._keep_labelled(responses, task)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        target: str | int | None = -1,
        *,
        task: Task | None = None,
        **options: Any,
    ) -> Self:
        """Read a table from delimited text, Excel, Parquet, ARFF or LIBSVM.

        The file's form is worked out from its content. Where that is ambiguous, a ValueError
        names the option that settles it. Whatever is left out is reported in a warning.

        Parameters
        ----------
        path : str or path-like
            A file, perhaps ending in .gz, .bz2, .xz or .zip, or a folder of Parquet parts.
        target : str, int or None, default=-1
            The name or index of the responses' column. -1 is the last one, or the label in a
            LIBSVM file. None reads no responses.
        $task
        **options : dict
            Any of the following.

        Other Parameters
        ----------------
        separator : str
            One character. " " stands for any run of spaces and tabs.
        header : bool
            Whether the first row holds names.
        skip_rows : int
            The number of lines above the table.
        decimal : {".", ","}
            The decimal mark.
        date_format : str
            As for `datetime.strptime`.
        first_year : int
            Years of two digits fall in the hundred years from this one on.
        encoding : str
            The text's encoding, if it is not UTF-8.
        missing : str, number or list of such
            Further cells that mean a missing value.
        categorical : str, int or list of such
            Columns to read as categories, whatever they hold.
        drop : str, int or list of such
            Columns to leave out.
        columns : str, int or list of such
            The only columns to read beside the target. They stay in the file's order.
        sheet : str
            The sheet to read, if a workbook has several.

        Returns
        -------
        TrainData
            With a DataFrame as `X`.

        Examples
        --------
        >>> import gpuml, pathlib
        >>> _ = pathlib.Path("shop.csv").write_text("price;town;sold\\n1,5;Oslo;yes\\n2;Bern;no\\n")
        >>> gpuml.TrainData.from_file("shop.csv").X["price"].tolist()
        [1.5, 2.0]
        """
        from gpuml.data.tables.reading import read_training_table

        data = cls.from_table(read_training_table(path, target, task, ReadOptions(**options)), task)
        for note in data.notes:
            warn(f"{os.fspath(path)}: {note}")
        return data

    @staticmethod
    def from_batches(
        batches: Iterable[Any] | Callable[[], Iterable[Any]],
        responses: str | None = None,
        *,
        categorical: Any = None,
        missing: Any = None,
        task: Task | None = None,
    ) -> "TrainData":
        """Rows that need never be in memory all at once.

        Parameters
        ----------
        batches : iterable or callable
            An object that can be iterated again and again, or a function that starts a new
            iteration. Each time it gives the same rows in the same order, in batches of the form
            X, (X, y), (X, y, weights) or TrainData.
        responses : str, default=None
            The name of the column that holds y, if the batches are DataFrames.
        $categorical
        $missing
        $task

        Returns
        -------
        TrainData
            It reads the batches again for every pass of a fit. Asking for its `X` or `y` gathers
            them in memory.

        Examples
        --------
        >>> import gpuml
        >>> len(gpuml.TrainData.from_batches([([[1], [2]], [0, 1]), ([[3]], [1])]))
        3
        """

        options = {"categorical": categorical, "missing": missing}
        return BatchedData(batches, responses, task, options)

    @classmethod
    def from_table(cls, table: "Table", task: Task | None) -> Self:
        """Wrap a table that gpuml's file reader has returned. `from_file` does both.

        Parameters
        ----------
        table : Table
            The samples, target, layout and notes.
        task : {"classification", "regression"} or None
            As in `TrainData`.
        """
        data = cls(table.samples, table.target, task=task)
        data.notes, data.table_layout = table.notes + data.notes, table.layout
        return data

    def source(self) -> BatchSource | None:
        """The source of the batches, or None if the rows are in memory."""
        return None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __repr__(self) -> str:
        return f"TrainData({len(self)} samples, {self.X.shape[1]} variables, task={self.task!r})"

    @property
    def names(self) -> list[str] | None:
        """The variables' names, if they all have one."""
        return column_names(self.X)

    @property
    def variable_types(self) -> list[cells.Kind]:
        """For each variable: "number", "category" or "date"."""
        dtypes = self.X.dtypes if is_frame(self.X) else [self.X.dtype] * self.X.shape[1]
        return [
            "number" if cells.is_plain_number(dtype) else cells.kind_of(cells.column_of(self.X, at))
            for at, dtype in enumerate(dtypes)
        ]

    @property
    def missing_mask(self) -> HostArray:
        """True for each missing cell of `X`."""
        import pandas as pd

        X = densified(canonical(self.X)) if is_sparse(self.X) else self.X
        return np.asarray(pd.isna(X if is_frame(X) else to_host(X)))

    def subset(self, rows: Any = None, columns: Any = None) -> Self:
        """Select samples and variables.

        Parameters
        ----------
        rows : array-like or slice, default=None
            The samples' indices, or a mask. None keeps all.
        columns : list of int, str or bool, default=None
            The variables' indices or names, or a mask. None keeps all.

        Returns
        -------
        TrainData
            The selection, with its responses and weights.
        """
        part = copy.copy(self)
        if rows is not None:
            part._take_rows(_row_indices(rows, len(self)))
        if columns is not None:
            part.X = _take(
                part.X, column_indices(columns, self.X.shape[1], self.names, "columns"), 1
            )
            part.table_layout = None
        return part

    def split(
        self, test_fraction: float = 0.2, *, seed: int | None = 0, shuffle: bool = True
    ) -> tuple[Self, Self]:
        """Split the samples into a training set and a test set, without stratifying.

        Parameters
        ----------
        test_fraction : float, default=0.2
            The share of the samples that go to the test set.
        seed : int or None, default=0
            Seeds the choice. None draws a seed from NumPy's global generator.
        shuffle : bool, default=True
            If False, the test samples are the last ones.

        Returns
        -------
        train, test : TrainData
            Each keeps its samples in their original order.
        """
        n_test = round(test_fraction * len(self)) if 0 < test_fraction < 1 else 0
        if not 0 < n_test < len(self):
            raise ValueError(
                f"A test fraction of {test_fraction} of {len(self)} rows leaves one side empty. "
                "It must lie between 0 and 1."
            )
        seed = np.random.randint(2**31) if seed is None else seed  # noqa: NPY002
        order = np.random.default_rng(seed).permutation(len(self)) if shuffle else range(len(self))
        return self.subset(np.sort(order[:-n_test])), self.subset(np.sort(order[-n_test:]))

    def _keep_labelled(self, responses: Any, task: Task | None) -> None:
        import pandas as pd

        if hasattr(responses, "to_pandas"):
            responses = to_pandas(responses)
        if isinstance(responses, pd.Series):
            # Dropping first keeps nullable integers from turning into floats.
            labelled = as_vector(responses.notna(), "responses", len(self))
            y = responses.dropna()
        else:
            y = as_vector(responses, "responses", len(self))
            labelled = ~pd.isna(to_host(y))
            y = _take(y, np.flatnonzero(labelled), 0)
        self.n_unlabelled = int(np.count_nonzero(~labelled))
        if self.n_unlabelled == len(self):
            raise NoTargets("No row has a target value.")
        if self.n_unlabelled:
            self._take_rows(np.flatnonzero(labelled))
            self.notes.append(f"Left out {self.n_unlabelled} row(s) with no target.")
        self.y, self.task = as_array(y, "responses"), task or likely_task(y)

    def _take_rows(self, rows: HostArray) -> None:
        self.X = _take(self.X, rows, 0)
        self.y = None if self.y is None else _take(self.y, rows, 0)
        self.weights = None if self.weights is None else _take(self.weights, rows, 0)


def _take(table: Any, indices: Any, axis: int) -> Any:
    if is_frame(table):
        return table.take(indices, axis=axis)
    if is_sparse(table):
        rows = canonical(table)
        return (rows.T[indices].T if axis else rows[indices]).to_library()
    xp = namespace_of(table)
    with where_it_lies(table):
        return xp.take(table, xp.asarray(indices, dtype=np.int64), axis=axis)


def _row_indices(rows: Any, n_rows: int) -> HostArray:
    try:
        indices: HostArray = np.arange(n_rows)[rows if isinstance(rows, slice) else to_host(rows)]
    except IndexError as error:
        raise ValueError(f"rows does not fit {n_rows} samples: {error}.") from None
    return indices.reshape(-1)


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


def _masked(X: Any, missing: Any) -> Any:
    """The table with NaN in the cells that `missing` marks."""
    mask: Any = missing if hasattr(missing, "shape") and missing.shape else np.asarray(missing)
    if mask.ndim == 0:
        mask = missing == X
    if mask.shape != X.shape:
        raise ValueError(f"missing is a mask of shape {mask.shape}, but samples has {X.shape}.")
    if is_frame(X):
        X = X.astype({name: object for name, column in X.items() if has_long_integers(column)})
        return X.mask(mask.fillna(False).to_numpy(bool) if is_frame(mask) else mask)
    dtype = dtype_with_nan(X)
    X, mask = (to_host(X), to_host(mask)) if dtype.kind == "O" else (X, mask)
    xp = namespace_of(X)
    return xp.where(xp.asarray(mask, dtype=bool), np.nan, X.astype(dtype))


def _with_numbers_parsed(X: Any) -> Any:
    """Columns of numbers that were text or objects only for the sake of their missing values."""
    import pandas as pd

    frame = pd.DataFrame(X).copy()
    for at, (_, column) in enumerate(frame.items()):
        if pd.api.types.is_string_dtype(column.dtype):
            try:
                exact = pd.to_numeric(column.dropna().astype(object))
                is_long = has_long_integers(exact) or exact.dtype == object
                frame.isetitem(at, pd.to_numeric(column, **_NULLABLE if is_long else {}))
            except (TypeError, ValueError):
                frame.isetitem(at, column.infer_objects())
    return frame


def _with_categories(X: Any, categorical: Any) -> Any:
    indices = column_indices(categorical, X.shape[1], column_names(X), "categorical")
    if not indices:
        return X
    import pandas as pd

    frame = X if is_frame(X) else pd.DataFrame(to_host(X))
    return frame.astype({frame.columns[index]: "category" for index in indices})
