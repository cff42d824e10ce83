"""A Parquet file's rows as DataFrames."""

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs, parquet, types

from gpuml.data.validation import to_pandas

SUFFIXES = (".parquet", ".pq")
_HIDDEN = re.compile(r"\..*|_[^=]*")  # such as Spark's unfinished parts in _temporary
_KEY, _MISSING_KEY = re.compile(r"([^/=]+)=([^/]*)/"), "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_FEWEST_ROWS = 2048  # Each batch has a cost for each column.
_BUFFER_BYTES = 2**16
_TEXT = pa.dictionary(pa.int32(), pa.large_string())  # Parts must agree on one type.


def parquet_frames(path: Path, batch_cells: int | None) -> Generator[Any, None, None]:
    """The rows of a file or a folder of parts, at once or about `batch_cells` at a time, after a
    frame of no rows."""
    try:
        parts = _parts(path) if path.is_dir() else {path: {}}
        first, keys = next(iter(parts.items()))
        with _opened(first) as file:
            empty = _with_keys(file.schema_arrow.empty_table(), keys)
        head = _frame(empty)
        head.attrs = {"has_index": True} if head.shape[1] < empty.num_columns else {}
        yield head
        n_rows = batch_cells and max(batch_cells // max(empty.num_columns, 1), _FEWEST_ROWS)
        tables = (
            table for part in parts for table in _tables(part, parts[part], empty.schema, n_rows)
        )
        if n_rows:
            yield _frame(next(tables, empty))
            yield from map(_frame, tables)
        else:
            yield _frame(pa.concat_tables(tables, promote_options="permissive"))
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _parts(folder: Path) -> dict[Path, dict[str, Any]]:
    """Each part, in order, with the cells that folders such as year=2024 hold for all its rows."""
    paths = [
        part
        for part in folder.rglob("*")
        if part.suffix.lower() in SUFFIXES
        and part.is_file()
        and not any(map(_HIDDEN.fullmatch, part.relative_to(folder).parts))
    ]
    if not paths:
        raise ValueError("it is a folder with no Parquet files.")
    paths.sort(key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), str(part)))
    keys = [dict(_KEY.findall(part.relative_to(folder).as_posix())) for part in paths]
    if any(own.keys() != keys[0].keys() for own in keys):
        raise ValueError("its parts are not all in folders named after the same columns.")
    columns = {name: _key_column([own[name] for own in keys]) for name in keys[0]}
    return {
        part: {unquote(name): column[at] for name, column in columns.items()}
        for at, part in enumerate(paths)
    }


def _key_column(names: list[str]) -> Any:
    """Numbers, unless reading them so would change them, as with 007."""
    texts = [None if name == _MISSING_KEY else unquote(name) for name in names]
    column = pa.array(texts, pa.string())
    if all(_NUMBER.fullmatch(text) for text in texts if text is not None):
        return column.cast(pa.float64() if any("." in name for name in names) else pa.int64())
    return column.dictionary_encode()


def _opened(path: Path) -> Any:
    """Text is read as dictionaries: expanded, long categories would take gigabytes."""
    open_file = partial(parquet.ParquetFile, str(path.resolve()), filesystem=fs.LocalFileSystem())
    with open_file() as file:
        metadata = file.metadata
        texts = [field.name for field in file.schema_arrow if _is_text(field.type)]
    return open_file(
        metadata=metadata,
        read_dictionary=texts,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would wrap around.
    )


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _tables(path: Path, keys: dict[str, Any], schema: Any, n_rows: int | None) -> Iterator[Any]:
    with _opened(path) as file:
        own = _with_keys(file.schema_arrow.empty_table(), keys).column_names
        if sorted(own) != sorted(schema.names):
            raise ValueError(f"its part {path.name} has other columns than the first.")
        for stored in file.iter_batches(n_rows) if n_rows else [file.read()]:
            table = _with_keys(stored, keys)
            fields = [f.with_type(_TEXT) if _is_text(f.type) else f for f in table.schema]
            table = table if fields == list(table.schema) else table.cast(pa.schema(fields))
            table = table if own == schema.names else table.select(schema.names)
            yield table.replace_schema_metadata(schema.metadata)


def _with_keys(table: Any, keys: dict[str, Any]) -> Any:
    for name, cell in keys.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table


def _as_pandas_showed_them(schema: Any) -> list[int]:
    """The columns' positions. pandas stores its index last, where it would pass for the target."""
    names, written = schema.names, schema.pandas_metadata or {}
    index = [name for name in written.get("index_columns", ()) if isinstance(name, str)]
    shown = dict.fromkeys([*index, *(one.get("field_name") for one in written.get("columns", ()))])
    rank = {name: at for at, name in enumerate(shown)}
    kept = [at for at, name in enumerate(names) if not _UNNAMED_INDEX.fullmatch(name)]
    is_current = all(name in rank for name in names)
    return sorted(kept, key=lambda at: rank[names[at]]) if is_current else kept


def _frame(table: Any) -> Any:
    names, kept = table.column_names, _as_pandas_showed_them(table.schema)
    columns = {str(at): _plain(table[at]) for at in kept}
    frame = to_pandas(pa.table(columns), date_as_object=False)
    return frame.set_axis([names[at] for at in kept], axis=1)


def _plain(column: Any) -> Any:
    if types.is_duration(column.type):
        return pa.array(column.to_pandas().dt.total_seconds())
    if types.is_decimal(column.type):
        if column.type.scale == 0:
            with suppress(pa.ArrowInvalid):
                return column.cast(pa.int64())
        return column.cast(pa.string()).cast(pa.float64())
    if column.null_count and types.is_integer(column.type) and column.type != pa.uint64():
        return column.cast(pa.int64())
    return column
