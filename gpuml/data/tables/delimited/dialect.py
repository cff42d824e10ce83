"""A text table's separator, and the lines around it that are no rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.options import ReadOptions
from gpuml.runtime import limits

_NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;|,"  # Of equally regular ones the comma loses, since it is also a decimal mark.
_ALIGNED = re.compile(r"[-+.\deE\s]*?\d {2,}[-+.]*\d")  # numbers with no tab between them
_NOT_DECIMAL_COMMA = re.compile(r"\D,|,\D")
_SPACES_BESIDE_QUOTES = re.compile(r'("[^"]*")|^ +| +$|( ) +', re.MULTILINE)
_NUMBER = re.compile(r"[-+\d.,eE?]+")
# Database clients and Markdown draw lines around the table, and count the rows below it.
_RULE = re.compile(r"(?=.*---)[-+=:|,;\s]*|```\w*\s*")
_ROW_COUNT = re.compile(r"\(?\d+ rows?\b[^,;|\t]*")
_LINES_WITH_RULES, _MOST_FOOTER_LINES = 5, 12
_MORE_THAN_A_FOOTER = re.compile(rf"(?:.*\n){{{_MOST_FOOTER_LINES + 1}}}")


class Dialect(NamedTuple):
    separator: str
    width: int
    skipped: list[str]
    """The lines above the table."""
    has_row_names: bool = False
    """Whether the header lacks a cell above the first column, as R's write.table leaves it."""


def find_dialect(opening: list[str], options: ReadOptions, columns: Columns | None) -> Dialect:
    """`columns` are those of the model that the file is for, if there is one yet."""
    skipped = opening[: options.skip_rows or 0]
    lines = _without_rules(opening[len(skipped) :])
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
        skipped, records = lines[:first], [record for record in records if record[0] >= first]
    header, *rows = [cells for _, cells in records] or [[]]
    rows = [cells for cells in rows if len(cells) == width]
    if len(header) != width - 1 or not rows or any(map(_NUMBER.fullmatch, header)):
        return Dialect(separator, width, skipped)
    if not any(cells[-1].strip() for cells in rows):  # Only the rows end in a separator.
        return Dialect(separator, width - 1, skipped)
    is_quoted = lines[len(skipped) * (options.skip_rows is None)].startswith('"')
    is_above_data = is_quoted or any(map(_NUMBER.fullmatch, rows[0]))
    names = {cells[0] for cells in rows if not re.fullmatch(r"-?\d*[.,]\d+", cells[0])}
    return Dialect(separator, width, skipped, is_above_data and len(names) == len(rows))


def table_text(
    opening: list[str], rest: Iterator[str], dialect: Dialect, footer: list[str]
) -> Iterator[str]:
    """The header and the rows, in blocks of whole lines. Remarks below them go to `footer`."""
    first = f'""{dialect.separator}' * dialect.has_row_names
    first += "".join(_without_rules(opening[len(dialect.skipped) :]))
    held: list[str] = []  # Blocks are held back until it is sure that they are above any footer.
    for block in chain([first], rest):
        if dialect.separator == " ":
            block = _SPACES_BESIDE_QUOTES.sub(r"\1\2", block.replace("\t", " "))
        held.append(block)
        while len(held) > 1 and _MORE_THAN_A_FOOTER.match("".join(held[1:])):
            yield held.pop(0)
    tail = "".join(held).rsplit("\n", _MOST_FOOTER_LINES + 1)
    if len(tail) > _MOST_FOOTER_LINES + 1:
        yield tail.pop(0) + "\n"
    end = _footer_start(tail, dialect)
    footer += [line for line in tail[end:] if any(map(str.isalnum, line))]
    yield "\n".join(tail[:end])


def _without_rules(lines: list[str]) -> list[str]:
    """A blank line keeps the numbers of the later ones."""
    top = ["\n" if _RULE.fullmatch(line) else line for line in lines[:_LINES_WITH_RULES]]
    return top + lines[_LINES_WITH_RULES:]


def _footer_start(lines: list[str], dialect: Dialect) -> int:
    """Remarks must be set off from the table, since a short last line may be a truncated row."""
    start, has_remarks = len(lines), False
    for at in reversed(range(len(lines)) if dialect.width > 1 else ()):
        line = lines[at]
        cells = next(iter(_records([line], dialect.separator)), (0, []))[1]
        is_closing = bool(_RULE.fullmatch(line) or _ROW_COUNT.fullmatch(line))
        if line.count('"') % 2 or not (is_closing or _is_caption(cells, dialect.width)):
            break
        has_remarks |= is_closing or any(cells)
        if has_remarks and (is_closing or not any(cells) or line.startswith("#")):
            start = at
    return start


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
    if best == "," and 2 * sum(map(bool, map(_NOT_DECIMAL_COMMA.search, lines))) < len(lines):
        # Titles and footers can make the true separator less regular than the decimal commas.
        best = next((mark for mark in "\t;" if regularity(mark) > 0.5), best)
    is_aligned = best == "\t" and 2 * sum(map(bool, map(_ALIGNED.match, lines))) > len(lines)
    if is_aligned and regularity(" ") >= regularity(best):
        return " "
    return best if regularity(best) * 4 > regularity(" ") or not regularity(" ") else " "


def _is_caption(cells: list[str], width: int) -> bool:
    """Whether a record is a title or a remark, perhaps padded with separators by a spreadsheet."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not filled or (filled[0].startswith("#") and len(cells) != width):
        return True
    if _NUMBER.fullmatch(filled[0]):
        return False
    if len(cells) != width:
        # One name short is how R writes a header over row names.
        return len(filled) <= max(2, width // 2) and not 1 < len(filled) == width - 1
    return width > 2 and len(filled) == 1 and bool(re.search(r"\s", filled[0]))
