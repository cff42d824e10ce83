"""An Excel sheet as comma-separated text, so that titles, headers and types are found as in CSV."""

import warnings
import zipfile
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuml.data.tables.matching import find_name, listing
from gpuml.runtime.memory import require_host_memory

SUFFIXES = (".xlsx", ".xlsm")
_MEMORY_PER_XML_BYTE = 4


def sheet_text(path: Path, sheet: str | None) -> str:
    """Without a name, it takes the only visible sheet that has cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            n_bytes = sum(member.file_size for member in archive.infolist())
        require_host_memory(_MEMORY_PER_XML_BYTE * n_bytes, "the workbook")
        # openpyxl warns of styles and extensions that it does not keep.
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, "openpyxl") as book:
            tables = {name: _cells(book, name) for name in _candidates(book, sheet)}
    except (ValueError, MemoryError, ImportError):
        raise
    except Exception as error:  # A damaged part can surface as any error of the XML readers.
        if getattr(error, "errno", None):
            raise
        raise ValueError(
            f"it cannot be read as an Excel workbook ({error}). If it has a password, remove that."
        ) from None
    filled = [name for name, cells in tables.items() if cells.size]
    if len(filled) != 1:
        several = f"it has several sheets: {listing(filled)}. Give --sheet."
        raise ValueError(several if filled else "it has no cells.")
    return str(tables[filled[0]].to_csv(header=False, index=False, lineterminator="\n"))


def _candidates(book: Any, sheet: str | None) -> list[str]:
    if sheet is None:
        return [own.title for own in book.book.worksheets if own.sheet_state == "visible"]
    if (at := find_name(book.sheet_names, sheet)) is None:
        raise ValueError(f"--sheet {sheet!r} is not among {listing(book.sheet_names)}.")
    return [book.sheet_names[at]]


def _cells(book: Any, name: str) -> Any:
    """Without the empty columns that often stand to the left of a table."""
    cells = book.parse(name, header=None, dtype=object, na_filter=False).apply(_texts)
    return cells.loc[:, (cells != "").any().cummax()] if cells.size else cells


def _texts(column: Any) -> Any:
    """Excel stores a date as its midnight."""
    has_times = any(cell.time() != time() for cell in column if isinstance(cell, datetime))
    return column.map(partial(_text, has_times=has_times))


def _text(cell: Any, has_times: bool) -> str:
    if isinstance(cell, datetime) and not has_times:
        return cell.date().isoformat()
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    return "" if cell != cell else str(cell)  # An error such as #DIV/0! comes as NaN.
