"""Blocks of text split into cells by Arrow's CSV parser.

The parser has a cost for each column of each block, and allows no ragged row. So it is given one
cell to a line, with a line of NUL after each row, and its time does not depend on a table's width.
Normalized text has neither carriage returns nor NUL, so quoted cells can be put back as they were.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpuml.data.tables.delimited.dialect import Dialect
from gpuml.runtime import limits

_ROW_END = b"\r\0\r"
_OPENED = r'"[^"]*(?:""[^"]*)*'
_CELL = rf' *(?:{_OPENED}" *|[^" \r\n][^\r\n]*)?'
_ROWS = rf"(?:(?:{_CELL}\r)*{_CELL}\n)*"
_UNFINISHED_ROW = rf"(?:{_CELL}\r)* *{_OPENED}"
_PADDED_QUOTE = rf'(?<![^\r\n]) *({_OPENED}")'


class Lines(NamedTuple):
    """Whole rows, with a carriage return for each separator."""

    text: bytes
    first: int
    """The first line's number in the file."""


def whole_rows(blocks: Iterable[str], dialect: Dialect) -> Iterator[Lines]:
    """Blocks of lines, cut again so that none ends inside quotation marks. The parser itself would
    let a stray mark swallow the rows after it."""
    line, rest = len(dialect.skipped) + 1, b""
    for block in filter(None, blocks):
        text = rest + block.replace(dialect.separator, "\r").encode()
        text, rest = text if text.endswith(b"\n") else text + b"\n", b""
        if b'"' in text:
            rest = pc.replace_substring_regex(pa.scalar(text), rf"\A{_ROWS}", "").as_py()
            text = text[: len(text) - len(rest)]
        if text:
            yield Lines(text, line)
        line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
        if rest and (
            len(rest) > limits.MAX_LINE_BYTES or not _has(rest, rf"\A{_UNFINISHED_ROW}\z")
        ):
            break
    if rest:
        raise ValueError(f"line {line} has a quotation mark that is not closed or not doubled.")


def split(lines: Lines, dialect: Dialect) -> Any:
    """An Arrow list for each row, which starts with the row's cells, trimmed."""
    cells = _cells(lines.text, dialect.separator)
    ends = pc.indices_nonzero(pc.equal(cells, "\0")).to_numpy().astype(np.int32)
    starts = np.append(np.int32(0), ends + 1)
    odd = np.flatnonzero(ends - starts[:-1] != dialect.width)
    if len(odd):
        # Blank lines are passed over, as are empty cells beyond the last column.
        n_filled = np.append(0, np.cumsum(pc.binary_length(cells).fill_null(0).to_numpy() > 0))
        first, end = starts[odd], ends[odd]
        is_blank = (end - first == 1) & (n_filled[end] == n_filled[first])
        beyond = np.minimum(first + dialect.width, end)
        is_ragged = ~is_blank & ((end - first < dialect.width) | (n_filled[end] > n_filled[beyond]))
        if is_ragged.any():
            row = odd[is_ragged.argmax()]
            n_breaks = pc.sum(pc.count_substring(cells[: starts[row]], "\n")).as_py() or 0
            raise _ragged(lines.first + row + n_breaks, dialect)
        starts = np.delete(starts, odd[is_blank])
    return pa.ListArray.from_arrays(starts, cells)


def _ragged(line: int, dialect: Dialect) -> ValueError:
    return ValueError(
        f"line {line} does not have the {dialect.width} cells of the other lines, split at "
        f"{dialect.separator!r}. Mend that line, or give --separator or --skip-rows."
    )


def _cells(text: bytes, separator: str) -> Any:
    is_quoted = b'"' in text
    if is_quoted and _has(text, r'(?:\A|[\r\n]) +"'):
        text = re.sub(_PADDED_QUOTE.encode(), rb"\1", text)
    source = pa.BufferOutputStream()  # Arrow's threads must not be left to free a Python object.
    source.write(text.replace(b"\n", _ROW_END))
    unused = separator if separator.isascii() else "\x1f"
    size = source.tell() + 1
    table = csv.read_csv(
        pa.BufferReader(source.getvalue()),
        csv.ReadOptions(column_names=["cell"], use_threads=False, block_size=size),
        csv.ParseOptions(delimiter=unused, newlines_in_values=is_quoted, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types={"cell": pa.string()},
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    cells = table.combine_chunks()["cell"].chunk(0)
    if is_quoted and b"\r" in cells.buffers()[2].to_pybytes():
        cells = pc.replace_substring(pc.replace_substring(cells, _ROW_END, "\n"), "\r", separator)
    if not text.isascii():
        return pc.utf8_trim_whitespace(cells)
    may_be_padded = is_quoted or any(space in text for space in b" \t\v\f")
    return pc.ascii_trim_whitespace(cells) if may_be_padded else cells


def _has(text: bytes, pattern: str) -> bool:
    """Arrow searches many times faster than `re`, and needs no memory for backtracking."""
    return bool(pc.match_substring_regex(pa.scalar(text), pattern).as_py())
