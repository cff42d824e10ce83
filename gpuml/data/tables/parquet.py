"""A Parquet file's rows as DataFrames."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import fs, parquet, types

_FEWEST_ROWS = 2048  # Each batch has a cost for each column.
_BUFFER_BYTES = 2**16
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_NULLABLE[pa.bool_()] = pd.BooleanDtype()


def parquet_frames(path: Path, batch_cells: int | None) -> Generator[Any, None, None]:
    """The rows of a file or a folder of parts, at once or about `batch_cells` at a time, after a
    frame of no rows."""
    paths = sorted(path.rglob("*.parquet")) if path.is_dir() else []
    paths = [part for part in paths if part.is_file()] or [path]
    try:
        with _opened(paths[0]) as file:
            empty = file.schema_arrow.empty_table()
        yield _frame(empty)
        n_rows = batch_cells and max(batch_cells // max(empty.num_columns, 1), _FEWEST_ROWS)
        tables = (table for part in paths for table in _tables(part, empty.column_names, n_rows))
        if n_rows:
            yield _frame(next(tables, empty))
            yield from map(_frame, tables)
        else:
            yield _frame(pa.concat_tables(tables, promote_options="permissive"))
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"it is not a Parquet file: {str(error).splitlines()[0]}") from None


def _opened(path: Path) -> Any:
    local = fs.LocalFileSystem()
    return parquet.ParquetFile(
        str(path.resolve()), filesystem=local, buffer_size=_BUFFER_BYTES, pre_buffer=False
    )


def _tables(path: Path, names: list[str], n_rows: int | None) -> Iterator[Any]:
    with _opened(path) as file:
        own = file.schema_arrow.names
        if sorted(own) != sorted(names):
            raise ValueError(f"its part {path.name} has other columns than the first.")
        for table in file.iter_batches(n_rows) if n_rows else [file.read()]:
            yield table if own == names else table.select(names)


def _frame(table: Any) -> Any:
    names = table.column_names
    kept = [at for at, name in enumerate(names) if name != "__index_level_0__"]
    columns = {str(at): _plain(table[at]) for at in kept}
    frame = pa.table(columns).to_pandas(date_as_object=False)
    for at, column in enumerate(columns.values()):
        if column.null_count and column.type in _NULLABLE:  # As floats, labels might be rounded.
            frame.isetitem(at, column.to_pandas(types_mapper=_NULLABLE.get))
    return frame.set_axis([names[at] for at in kept], axis=1)


def _plain(column: Any) -> Any:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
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
