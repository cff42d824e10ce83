"""A text file's cells, split by DuckDB and kept there until they are typed."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from gpuml import limits
from gpuml.backend import HostArray
from gpuml.data.cells import meaning_of
from gpuml.data.columns import Columns
from gpuml.data.tables.dialect import Dialect, find_dialect
from gpuml.data.tables.options import ReadOptions
from gpuml.data.tables.text import copy_text, single_spaces, tidy
from gpuml.memory import free_host_bytes

MISSING_WORDS = ("na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
"""Missing among numbers and dates. Among other text they may be meant: NA is also Namibia."""

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 100_000
# What each of DuckDB's threads must be able to hold while it loads a table.
_THREAD_BYTES, _THREAD_BYTES_PER_COLUMN = 16 * limits.MAX_LINE_BYTES, 2**20
_STREAMING_THREADS = 4
_UNIT_SIGN = "[$€£¥%]"
_COLUMNS_IN_A_QUERY = 64  # The time for a list grows as the square of its length.


class CellStore:
    """The cells of the rows from `start` to `stop`, trimmed, with None for a missing one.

    Users' text reaches a query only as a parameter. A query has no expression per column, since
    planning those takes minutes for thousands of columns.
    """

    def __init__(
        self, connection: Any, dialect: Dialect, options: ReadOptions, batch_cells: int | None
    ) -> None:
        self._batch_cells = batch_cells
        self._connection, self.dialect, self.width = connection, dialect, dialect.width
        self._missing = options.missing_marks
        self._missing_numbers = [mark for mark in self._missing if isinstance(mark, float)]
        self.start = 0
        (self.stop,) = connection.execute("SELECT count(*) FROM cells").fetchone()
        if self.stop == 0:
            raise ValueError("it holds no rows.")
        self.first_row = [(cell or "").strip() for cell in self._rows("rowid = 0")[0]]
        self.n_empty_last_rows = self.stop - self._end_of_content()
        self.stop -= self.n_empty_last_rows

    def batches(self) -> list[range]:
        """The rows, cut into the stretches that are read at once."""
        step = self.stop if self._batch_cells is None else max(self._batch_cells // self.width, 1)
        return [range(at, min(at + step, self.stop)) for at in range(self.start, self.stop, step)]

    def row(self, index: int) -> list[str | None]:
        return [self._clean(cell) for cell in self._rows(f"rowid = {index}")[0]]

    def sample(self, start: int) -> list[list[str | None]]:
        """By column, evenly spaced rows from `start` on."""
        count = max(min(_SAMPLE_CELLS // self.width, _SAMPLE_ROWS), 20)
        step = (self.stop - start) // count + 1
        rows = self._rows(f"{_among(range(start, self.stop))} AND (rowid - {start}) % {step} = 0")
        return [[self._clean(row[at]) for row in rows] for at in range(self.width)]

    def repeats_of_first_row(self) -> list[int]:
        """The later rows that begin and end as the first does."""
        query = (
            f"SELECT rowid FROM cells WHERE trim(c0) = $first AND trim(c{self.width - 1}) = $last"
        )
        ends = {"first": self.first_row[0], "last": self.first_row[-1]}
        return [row for (row,) in self._connection.execute(query, ends).fetchall() if row]

    def texts(self, position: int, rows: range | None = None) -> Any:
        """A column, or some rows of it, as a pandas Categorical."""
        rows = range(self.start, self.stop) if rows is None else rows
        query = f"SELECT coalesce(c{position}, '') FROM cells WHERE {_among(rows)}"
        codes, distinct = pd.factorize(*self._connection.execute(query).fetchnumpy().values())
        cleaned = pd.Categorical(np.array([self._clean(cell) for cell in distinct], dtype=object))
        return cleaned.take(codes)

    def texts_in_batches(self, position: int) -> Iterator[Any]:
        return (self.texts(position, rows) for rows in self.batches())

    def numbers(self, positions: list[int], decimal: str | None, rows: range) -> HostArray:
        """(rows, positions) float64, with NaN for a missing cell and infinity for one that is no
        number. With a `decimal` mark, digits may be grouped, and signs of currency and per cent
        are dropped."""
        value = "CASE WHEN NOT contains(cell, '_') THEN try_cast(cell AS DOUBLE) END"  # not 1_2
        if decimal:
            grouping = "[,'' ]" if decimal == "." else "[.'' ]"
            bare = (
                f"regexp_replace(replace(trim(cell), '\u2212', '-'), ' ?{_UNIT_SIGN} ?', '', 'g')"
            )
            whole = rf"(\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
            pattern = rf"[-+]?{whole}([{decimal}]\d*)?([eE][-+]?\d+)?"
            digits = f"replace(regexp_replace({bare}, '{grouping}', '', 'g'), ',', '.')"
            value = (
                f"CASE WHEN regexp_full_match({bare}, '{pattern}') "
                f"THEN try_cast({digits} AS DOUBLE) END"
            )
        is_word = "cell IS NULL OR list_contains($words, lower(trim(cell)))"
        number = f"coalesce({value}, CASE WHEN {is_word} THEN 'nan' ELSE 'inf' END::DOUBLE)"
        parameters = {"words": ["", "?", *MISSING_WORDS]}
        if len(self._missing) > 2:
            number = f"CASE WHEN list_contains($marks, trim(cell)) THEN 'nan' ELSE {number} END"
            parameters["marks"] = [mark for mark in self._missing if isinstance(mark, str)]
        table = np.empty((len(rows), len(positions)))
        for first in range(0, len(positions), _COLUMNS_IN_A_QUERY):
            own = slice(first, first + _COLUMNS_IN_A_QUERY)
            listed = ", ".join(f"c{position}" for position in positions[own])
            cells = f"SELECT unnest([{listed}]) AS cell FROM cells WHERE {_among(rows)}"
            result = self._connection.execute(f"SELECT {number} FROM ({cells})", parameters)
            (values,) = result.fetchnumpy().values()
            table[:, own] = values.reshape(len(rows), len(positions[own]))
        if self._missing_numbers:
            table[np.isin(table, self._missing_numbers)] = np.nan
        return table

    def unit_signs(self, position: int) -> list[str]:
        """The signs of currency and per cent that a column has."""
        rows = _among(range(self.start, self.stop))
        query = (
            f"SELECT DISTINCT regexp_extract(c{position}, '{_UNIT_SIGN}') FROM cells WHERE {rows}"
        )
        return sorted(sign for (sign,) in self._connection.execute(query).fetchall() if sign)

    def _clean(self, cell: str | None) -> str | None:
        text = (cell or "").strip()
        is_marked = self._missing_numbers and meaning_of(text) in self._missing_numbers
        return None if is_marked or text in self._missing else text

    def _rows(self, condition: str) -> list[tuple[str | None, ...]]:
        return list(self._connection.execute(f"FROM cells WHERE {condition}").fetchall())

    def _end_of_content(self) -> int:
        """Spreadsheets leave rows of bare separators below a table."""
        if any(self.row(self.stop - 1)):
            return int(self.stop)
        query = "SELECT max(rowid) FROM cells WHERE trim(concat(*COLUMNS(*))) != ''"
        return int(self._connection.execute(query).fetchone()[0] or 0) + 1


def _among(rows: range) -> str:
    return f"rowid >= {rows.start} AND rowid < {rows.stop}"


@contextmanager
def database() -> Iterator[tuple[Any, Path]]:
    """A connection that fetches nothing by itself, and a private folder for its files."""
    with tempfile.TemporaryDirectory(prefix="gpuml-") as folder:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": folder}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield connection, Path(folder)
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # as DuckDB reports Ctrl-C
                    connection.interrupt()
                    raise KeyboardInterrupt from None
                raise


@contextmanager
def open_cells(
    path: Path, options: ReadOptions, columns: Columns | None, batch_cells: int | None
) -> Iterator[CellStore]:
    """With `batch_cells`, the cells of a large file wait on disk."""
    with database() as (connection, folder):
        copy = folder / "table.csv"
        copy_text(path, options.encoding, copy, tidy)
        dialect = find_dialect(copy, options, columns)
        if dialect.separator == " ":
            copy = copy_text(copy, "utf-8", folder / "aligned.csv", single_spaces)
        if batch_cells is not None:
            _keep_little(connection, dialect.width)
        _load(connection, copy, dialect)
        copy.unlink()
        yield CellStore(connection, dialect, options, batch_cells)


def _keep_little(connection: Any, width: int) -> None:
    (n_threads,) = connection.execute("SELECT current_setting('threads')").fetchone()
    n_threads = min(n_threads, _STREAMING_THREADS)
    n_bytes = (n_threads + 2) * (_THREAD_BYTES + width * _THREAD_BYTES_PER_COLUMN)
    connection.execute(f"SET threads = {n_threads}")
    if n_bytes < free_host_bytes():  # Otherwise DuckDB's own limit serves better.
        connection.execute(f"SET memory_limit = '{n_bytes}B'")


def _load(connection: Any, path: Path, dialect: Dialect) -> None:
    columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(dialect.width))
    try:
        connection.execute(
            f"CREATE TABLE cells AS FROM read_csv($path, columns = {{{columns}}}, header = false,"
            " delim = $separator, skip = $skip, max_line_size = $longest, auto_detect = false,"
            """ quote = '"', escape = '"', new_line = '\\n', hive_partitioning = false)""",
            {
                "path": str(path),
                "separator": dialect.separator,
                "skip": len(dialect.skipped),
                "longest": limits.MAX_LINE_BYTES,
            },
        )
    except duckdb.Error as error:
        raise ValueError(_explain(str(error), dialect)) from None


def _explain(message: str, dialect: Dialect) -> str:
    line = re.search(r"Line: (\d+)", message)
    place = f"line {line[1]}" if line else "a line"
    if "Expected Number of Columns" in message:
        return (
            f"{place} does not have the {dialect.width} cells of the other lines, split at "
            f"{dialect.separator!r}. Mend that line, or give --separator or --skip-rows."
        )
    if "quote" in message:
        return f"{place} has a quotation mark that is not closed or not doubled."
    return f"{place} cannot be read: {message.splitlines()[0]}"
