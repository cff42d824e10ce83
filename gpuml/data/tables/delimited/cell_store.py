"""A text file's cells, kept as Arrow text until they are typed."""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuml.data.encoding.cells import parse_scalar
from gpuml.data.tables.delimited.dialect import Dialect
from gpuml.data.tables.delimited.numbers import affixes, read_numbers
from gpuml.data.tables.delimited.tokenizer import split, whole_rows
from gpuml.data.tables.options import ReadOptions
from gpuml.runtime.backend import HostArray, resolve
from gpuml.runtime.threads import run_tasks

Result = TypeVar("Result")

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 100_000
_KEPT_BYTES_PER_CELL = 64  # of a batch; blocks beyond that much are spilled to disk
_MOST_BLOCKS_AT_ONCE = 16
_CELLS_FOR_THREADS = 50_000


class CellStore:
    """The cells of the rows from `start` to `stop`, trimmed, with None for a missing one."""

    def __init__(
        self,
        blocks: Iterator[Any],
        folder: Path,
        dialect: Dialect,
        options: ReadOptions,
        batch_cells: int | None,
    ) -> None:
        self._batch_cells, self.dialect, self.width = batch_cells, dialect, dialect.width
        self._missing, self._marks = options.missing_marks, list(options.missing)
        self._missing_numbers = [mark for mark in self._missing if not isinstance(mark, str)]
        self._blocks: list[Any] = []
        self._firsts, self._samples = [0], dict[tuple[int, int], list[list[str | None]]]()
        room = np.inf if batch_cells is None else batch_cells * _KEPT_BYTES_PER_CELL
        for block in filter(len, blocks):
            room -= block.nbytes
            self._blocks.append(block if room > 0 else _spilled(block, folder, len(self._blocks)))
            self._firsts.append(self._firsts[-1] + len(block))
        self.start, self.stop = 0, self._firsts[-1]
        if self.stop == 0:
            raise ValueError("it holds no rows.")
        self.first_row = [(cell or "").strip() for cell in self._rows(range(1))]
        self.n_empty_last_rows = self.stop - self._end_of_content()
        self.stop -= self.n_empty_last_rows

    def close(self) -> None:
        self._blocks.clear()

    def batches(self) -> list[range]:
        """The rows, cut into the ranges that are read at once."""
        step = self.stop if self._batch_cells is None else max(self._batch_cells // self.width, 1)
        return [range(at, min(at + step, self.stop)) for at in range(self.start, self.stop, step)]

    def row(self, index: int) -> list[str | None]:
        return self._cleaned(self._rows(range(index, index + 1)))

    def sample(self, start: int) -> list[list[str | None]]:
        """By column, evenly spaced rows from `start` on."""
        if (start, self.stop) not in self._samples:
            count = max(min(_SAMPLE_CELLS // self.width, _SAMPLE_ROWS), 20)
            step = (self.stop - start) // count + 1
            cells = self._cleaned(self._rows(range(start, self.stop, step)))
            self._samples[start, self.stop] = [cells[at :: self.width] for at in range(self.width)]
        return self._samples[start, self.stop]

    @cached_property
    def repeats_of_first_row(self) -> list[int]:
        """The later rows that begin and end as the first does."""

        def find(cells: Any, rows: range) -> HostArray:
            firsts, lasts = (pc.equal(cells, self.first_row[at]).fill_null(False) for at in (0, -1))
            return rows.start + np.flatnonzero(np.asarray(firsts)[::2] & np.asarray(lasts)[1::2])

        parts = self._each(find, [0, self.width - 1], range(1, self._firsts[-1]))
        return [row for part in parts for row in part.tolist()]

    def texts(self, position: int, rows: range | None = None) -> Any:
        """A column, or some rows of it, as a pandas Categorical."""
        rows = range(self.start, self.stop) if rows is None else rows
        parts = self._each(lambda cells, _: cells, [position], rows)
        coded = pc.dictionary_encode(pa.chunked_array(parts), "encode")
        cleaned = self._cleaned(coded.chunks[-1].dictionary.to_pylist())
        distinct = sorted({text for text in cleaned if text is not None})
        code_of: dict[str | None, int] = {text: code for code, text in enumerate(distinct)}
        own = np.array([code_of.get(text, -1) for text in cleaned], np.int32)
        codes = np.concatenate([own.take(part.indices.to_numpy()) for part in coded.chunks])
        return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=str), validate=False)

    def numbers(
        self, positions: list[int], notation: str | None, rows: range, unit: str = ""
    ) -> HostArray:
        """(rows, positions), as `read_numbers` gives them."""
        table = np.empty((len(rows), len(positions)))

        def read(cells: Any, own: range) -> None:
            values = read_numbers(cells, notation, self._marks, unit)
            if self._missing_numbers:
                values = np.where(
                    np.isin(values, np.array(self._missing_numbers, float)), np.nan, values
                )
            table[own.start - rows.start : own.stop - rows.start] = values.reshape(len(own), -1)

        self._each(read, positions, rows)
        return table

    def affixes(self, position: int) -> set[str]:
        """The distinct texts beside a column's numbers, with "" for a bare number."""
        rows = range(self.start, self.stop)
        return set().union(*self._each(lambda c, _: affixes(c, self._marks), [position], rows))

    def _each(
        self, work: Callable[[Any, range], Result], positions: Any, rows: range
    ) -> list[Result]:
        """For each block that has some of the rows: `work(their cells row by row, those rows)`."""
        places = np.asarray(positions, np.int32)

        def visit(task: tuple[int, range]) -> Result:
            index, own = task
            block, first = _opened(self._blocks[index]), self._firsts[index]
            starts = block.offsets.to_numpy()[own.start - first : own.stop - first : own.step]
            return work(block.values.take((starts[:, None] + places).ravel()), own)

        firsts = self._firsts
        indices = range(bisect_right(firsts, rows.start) - 1, bisect_left(firsts, rows.stop))
        owns = (
            rows[bisect_left(rows, firsts[i]) : bisect_left(rows, firsts[i + 1])] for i in indices
        )
        tasks = [(index, own) for index, own in zip(indices, owns, strict=True) if own]
        is_large = len(rows) * len(places) > _CELLS_FOR_THREADS
        return run_tasks(visit, tasks, resolve("cpu").n_threads if is_large else 1)

    def _rows(self, rows: range) -> list[str | None]:
        parts = self._each(lambda cells, _: cells, range(self.width), rows)
        return [cell for part in parts for cell in part.to_pylist()]

    def _cleaned(self, cells: list[str | None]) -> list[str | None]:
        texts, missing = [cell.strip() if cell else "" for cell in cells], self._missing
        if self._missing_numbers:
            texts = ["" if parse_scalar(text) in self._missing_numbers else text for text in texts]
        return [None if text in missing else text for text in texts]

    def _end_of_content(self) -> int:
        """Spreadsheets leave rows of bare separators below a table."""
        if any(self.row(self.stop - 1)):
            return self.stop

        def end(cells: Any, rows: range) -> int:
            filled = pc.indices_nonzero(pc.binary_length(cells))
            return rows[filled[-1].as_py() // self.width] + 1 if len(filled) else 1

        return max(self._each(end, range(self.width), range(self.stop)))


def _spilled(block: Any, folder: Path, index: int) -> Path:
    path, batch = folder / f"{index}.arrow", pa.record_batch([block], ["rows"])
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, batch.schema) as stream:
        stream.write(batch)
    return path


def _opened(block: Any) -> Any:
    """A spilled block is mapped only while it is in use, so that its pages do not gather."""
    if not isinstance(block, Path):
        return block
    return pa.ipc.open_stream(pa.memory_map(str(block))).read_next_batch()[0]


@contextmanager
def open_cells(
    text: Iterator[str], dialect: Dialect, options: ReadOptions, batch_cells: int | None
) -> Iterator[CellStore]:
    """With `batch_cells`, the cells of a large file are spilled to disk."""
    blocks = _split_blocks(text, dialect)
    with (
        tempfile.TemporaryDirectory(prefix="gpuml-") as folder,
        closing(CellStore(blocks, Path(folder), dialect, options, batch_cells)) as store,
    ):
        yield store


def _split_blocks(text: Iterator[str], dialect: Dialect) -> Iterator[Any]:
    rows, work = whole_rows(text, dialect), partial(split, dialect=dialect)
    n_threads = resolve("cpu").n_threads
    while group := list(islice(rows, min(2 * n_threads, _MOST_BLOCKS_AT_ONCE))):
        try:
            yield from run_tasks(work, group, n_threads)
        except ValueError:  # Name the first fault, not the one that a thread met first.
            yield from map(work, group)
