"""What every estimator shares: device choice, its table's columns, and device caches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from inspect import isfunction, signature
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpuml._persistence import Persistent
from gpuml.data.arguments import in_memory_samples, source_of
from gpuml.data.encoding.columns import Columns
from gpuml.data.row_numbers import row_number
from gpuml.data.streaming.chunks import Batch, Encoding
from gpuml.data.streaming.inference import infer_in_chunks, needs_no_staging
from gpuml.data.streaming.schema import columns_of
from gpuml.data.streaming.sources import ArraySource, LocalSource, RowSource
from gpuml.data.tables.options import TableLayout
from gpuml.data.train_data import TrainData
from gpuml.data.validation import (
    as_table,
    passes_parallel_scan,
    refuse_non_finite,
)
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._base import fitted_state
from gpuml.models._base.fitted_state import CACHE, IS_DRAFT
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, HostArray, resolve, where_it_lies

Cached = TypeVar("Cached")
_SMALL_MODEL_CELLS = 2**20  # Up to here, one row is not worth the trip to a GPU.


class Estimator(Persistent, BaseEstimator):
    """Base of all estimators.

    Fitted attributes end in an underscore, are NumPy, and are declared as annotations on the
    class: a model file holds those and nothing else. Device copies go through `_cached`.
    Public methods are guarded as `fitted_state` describes.
    """

    _accepts_nan: ClassVar[bool] = False
    _edited_in_place: ClassVar[tuple[str, ...]] = ()
    """Small fitted arrays that, like `intercept_`, stay writable. Each call compares them."""
    _editable_until_used: ClassVar[tuple[str, ...]] = ()
    """Fitted arrays that become read-only at the first query, not at the end of the fit."""

    device: str | None
    columns_: Columns
    table_layout_: TableLayout
    """Present after a fit on a TrainData that was read from a file."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        members = vars(cls).items() if cls.__module__.startswith("gpuml.") else ()
        for name, member in list(members):
            if name.startswith("_") or name == "check_loaded":
                continue
            if isfunction(member):
                setattr(cls, name, fitted_state.guarded(member))
            elif isfunction(getattr(member, "fn", None)):  # scikit-learn's `available_if`
                member.fn = fitted_state.guarded(member.fn)
        super().__init_subclass__(**kwargs)

    @property
    def n_features_in_(self) -> int:
        return self.columns_.count

    @property
    def feature_names_in_(self) -> HostArray:
        if self.columns_.names is None:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.columns_.names, dtype=object)

    def check_loaded(self) -> None:
        """Raise unless the fitted attributes, loaded or edited, are safe to give to kernels."""
        if not isinstance(self.columns_, Columns):
            raise ValueError("it does not describe its columns")
        layout = self.__dict__.get("table_layout_")
        if layout is not None and len(layout.feature_positions) != self.columns_.count:
            raise ValueError("its training file does not fit its columns")

    def __sklearn_is_fitted__(self) -> bool:
        return "columns_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self._accepts_nan, True
        return tags

    def __setattr__(self, name: str, value: Any) -> None:
        state, is_fitted = self.__dict__, name in fitted_state.fitted_names(self.__class__)
        if is_fitted and IS_DRAFT not in state:
            value = fitted_state.assigned(name, value, state.get(name))
        super().__setattr__(name, value)
        if is_fitted:  # Whatever was checked or built with the old value is stale.
            state.pop(CACHE, None)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self.__dict__.pop(CACHE, None)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in (CACHE, IS_DRAFT)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A damaged file must not pass for one that has been checked.
        super().__setstate__({k: v for k, v in state.items() if k not in (CACHE, IS_DRAFT)})
        fitted_state.protect(self)

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> None:
        """A parameter that did not exist then takes its default, unless a subclass has set it."""
        for name, parameter in signature(cls).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the signature anew in each `get_params`, and twice in a `clone`."""
        return list(super()._get_param_names())

    def _keep_params(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @contextmanager
    def _fitting(self, X: Any) -> Iterator[Backend]:
        """The backend for a fit, which starts from a clean estimator unless it is a warm start."""
        backend, state = self._resolve(in_memory_samples(X), strict=True), self.__dict__
        if not getattr(self, "warm_start", False):
            self._forget(*(name for name in state if name.endswith("_") and name[0] != "_"))
        state[CACHE] = {}
        with backend.activate():
            yield backend
        state[CACHE] = {}

    def _resolve(self, data: Any, *, strict: bool, is_small: bool = False) -> Backend:
        n_jobs = self.__dict__.get("n_jobs")
        return resolve_for(self, self.device, n_jobs, data, strict=strict, is_small=is_small)

    def _forget(self, *attributes: str) -> None:
        for name in attributes:
            self.__dict__.pop(name, None)

    def _learn_columns(
        self, X: Any, categorical: Any = None, *, keeps_sparse: bool = False
    ) -> Array:
        """Remember the training table's columns, and return it encoded."""
        self._learn_layout(X)
        table = as_table(_samples(X))
        with where_it_lies(table):
            self.columns_ = Columns.of(table, categorical)
        if keeps_sparse:
            return self._encode_or_keep_sparse(table)
        if isinstance(table, SparseRows):
            what = f"sparse rows made dense, which {type(self).__name__} needs all at once"
            resolve("cpu").require_budget(len(table) * self._encoding().row_bytes, what)
        return self._encode(table)

    def _learn_source(
        self, backend: Backend, X: Any, y: Any, sample_weight: Any, categorical: Any = None
    ) -> RowSource:
        """As `_learn_columns`, for a fit by chunks: nothing is encoded or gathered. Go on with
        `ChunkedRows(backend, source, self._encoding(), work_bytes)`."""
        self._learn_layout(X)
        source = source_of(X, y, sample_weight)
        self.columns_ = columns_of(backend, source, categorical)
        return source

    def _learn_layout(self, X: Any) -> None:
        if isinstance(X, TrainData) and X.table_layout is not None:
            self.table_layout_ = X.table_layout

    def _encoding(self) -> Encoding:
        return Encoding(self.columns_, type(self).__name__, self._check_values)

    @classmethod
    def _check_values(cls, columns: Columns, matrix: Array) -> None:
        """Raise at encoded values that this kind of model does not take."""
        refuse_non_finite(matrix, columns.place, allow_nan=cls._accepts_nan)

    def _backend_for(self, X: Any) -> Backend:
        """The backend for a call on the fitted model; use it under `activate()`."""
        self._require_fitted()
        table = in_memory_samples(X)
        is_lone = type(table) is np.ndarray and table.shape[:1] == (1,)
        is_small = is_lone and self._cells_read_per_row() <= _SMALL_MODEL_CELLS
        return self._resolve(table, strict=False, is_small=is_small)

    def _cells_read_per_row(self) -> int:
        """Of the models that compare a row with many that they store."""
        return 0

    def _require_fitted(self) -> None:
        if fitted_state.is_marked(self):
            return
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        fitted_state.verify(self)

    def _encode(self, X: Any) -> Array:
        """A table as a float matrix, still on the host if it came from there."""
        encoding = self._encoding()
        if not self.columns_.is_encoded(X):
            return encoding.matrix_of(Batch(_samples(X), start=row_number(0)), checked=True)
        if encoding.check and not passes_parallel_scan(X, lambda: self._backend_for(X).n_threads):
            encoding.check(self.columns_, X)
        return X

    def _encode_or_keep_sparse(self, X: Any) -> Array:
        if not isinstance(X, SparseRows):
            return self._encode(X)
        encoding = self._encoding()._replace(
            check=self._check_values, cells_per_row=X.cells_per_row
        )
        return encoding.matrix_of(Batch(X, start=row_number(0)), checked=True)

    def _map_rows(
        self,
        X: Any,
        compute: Callable[[Backend, Array], Any],
        bytes_per_row: int,
        *,
        refuses_bad_cells: bool = False,
        sparse_bytes_per_row: int | None = None,
    ) -> Any:
        """`compute` over the rows, encoded chunk by chunk, with the result where X was. It gives
        an array or a tuple of arrays, and `bytes_per_row` is the room that it needs.

        If it raises a ValueError at any NaN or infinity, say that it `refuses_bad_cells`: the
        pass that looks for them is then made only to name the place.

        Sparse rows are made dense chunk by chunk. With `sparse_bytes_per_row`, the room that it
        needs for those, `compute` gets them as `SparseRows` instead, with their values checked.
        """
        backend, is_encoded = self._backend_for(X), self.columns_.is_encoded(X)
        if not is_encoded and isinstance(X, TrainData) and X.table_layout is not None:
            X.table_layout.require_conventions_of(self.__dict__.get("table_layout_"))
        if refuses_bad_cells and is_encoded:
            with suppress(ValueError):
                return self._answers(backend, X, lambda rows: rows, compute, bytes_per_row)
        encode = self._encode if sparse_bytes_per_row is None else self._encode_or_keep_sparse
        return self._answers(backend, X, encode, compute, bytes_per_row, sparse_bytes_per_row)

    def _answers(
        self,
        backend: Backend,
        X: Any,
        encode: Callable[[Any], Array],
        compute: Callable[[Backend, Array], Any],
        work_bytes: int,
        sparse_work_bytes: int | None = None,
    ) -> Any:
        if needs_no_staging(backend, X, work_bytes):
            return compute(backend, encode(X))
        like = in_memory_samples(X)
        source = _rows_to_answer(X, like)
        row_bytes = self.columns_.count * np.dtype(self.columns_.dtype).itemsize
        with backend.activate():
            return infer_in_chunks(
                backend, source, encode, compute, work_bytes, row_bytes, like, sparse_work_bytes
            )

    def _cached(self, backend: Backend | None, key: Any, build: Callable[[], Cached]) -> Cached:
        """A device copy, or with no backend a fact. It is built on first use, and dropped when a
        fitted attribute is set."""
        built: dict[Any, Cached] = self.__dict__.setdefault(CACHE, {})
        slot = backend and (backend.xp, backend.gpu_index, backend.n_threads), key
        if slot not in built:
            built[slot] = build()
        return built[slot]


def _rows_to_answer(X: Any, table: Any) -> LocalSource:
    source = source_of(X) if table is None and X is not None else ArraySource(table)
    if not isinstance(source, LocalSource):
        raise ValueError("The rows lie on other machines. Use gpuml.distributed.predict.")
    return source


def _samples(X: Any) -> Any:
    return X.X if isinstance(X, TrainData) else X
