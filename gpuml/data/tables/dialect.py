"""A text table's separator and first line, from its opening lines."""

import csv
import re
from collections import Counter
from functools import cache
from typing import NamedTuple

from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.options import ReadOptions
from gpuml.runtime import limits

_NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;|,"  # Of equally regular ones the comma loses, since it is also a decimal mark.
_ALIGNED = re.compile(r"[-+.\deE\s]*?\d {2,}[-+.]*\d")  # numbers with no tab between them


class Dialect(NamedTuple):
    separator: str
    width: int
    skipped: list[str]
    """The lines above the table."""


def find_dialect(opening: list[str], options: ReadOptions, columns: Columns | None) -> Dialect:
    """`columns` are those of the model that the file is for, if there is one yet."""
    skipped, lines = opening[: options.skip_rows or 0], opening[options.skip_rows or 0 :]
    if not any(line.strip() for line in lines):
        raise ValueError("it holds no rows.")
    separator = options.separator or _most_regular_separator(lines)
    if columns is not None and columns.count == 1 and not options.separator:
        is_named_alone = [lines[0].strip()] == columns.names
        if is_named_alone or separator in (" ", options.decimal):
            separator = _NO_SEPARATOR
    records = _records(lines, separator)
    width, _ = _usual_width(records)
    limits.refuse_above(limits.MAX_FILE_COLUMNS, width, "columns")
    if options.skip_rows is None:
        first = next((line for line, cells in records if not _is_caption(cells, width)), 0)
        skipped = lines[:first]
    return Dialect(separator, width, skipped)


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record that is not blank, after the number of its first line."""
    if separator == " ":
        lines = [line.replace("\t", " ") for line in lines]
    trimmed = (line.strip(" \n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    records, line = [], 0
    try:
        for cells in reader:
            if cells:
                records.append((line, cells))
            line = reader.line_num
    except csv.Error:  # An unclosed quote, which the real parser will report with its line.
        pass
    return records


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, float]:
    """The width that holds the most cells, and the share of records that have it."""
    counts = Counter(len(cells) for _, cells in records) or Counter([1])
    width = max(counts, key=lambda width: (width * counts[width], width))
    return width, counts[width] / counts.total()


def _most_regular_separator(lines: list[str]) -> str:
    @cache
    def regularity(separator: str) -> float:
        if not any(separator in line for line in lines):
            return 0
        width, share = _usual_width(_records(lines, separator))
        return share if width > 1 else 0

    best = max(_SEPARATORS, key=regularity)
    is_aligned = best == "\t" and 2 * sum(map(bool, map(_ALIGNED.match, lines))) > len(lines)
    if is_aligned and regularity(" ") >= regularity(best):
        return " "
    return best if regularity(best) * 4 > regularity(" ") or not regularity(" ") else " "


def _is_caption(cells: list[str], width: int) -> bool:
    """Whether a record is a title or a remark, perhaps padded with separators by a spreadsheet."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not filled or (filled[0].startswith("#") and len(cells) != width):
        return True
    if re.fullmatch(r"[-+\d.,eE?]+", filled[0]):
        return False
    if len(cells) != width:
        # One name short is how R writes a header over row names.
        return len(filled) <= max(2, width // 2) and not 1 < len(filled) == width - 1
    return width > 2 and len(filled) == 1 and bool(re.search(r"\s", filled[0]))
