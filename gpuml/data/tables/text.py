"""A file's text in blocks of whole lines, with one kind of line end."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from gpuml.runtime import limits

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_CHARACTERS = 2**21
_OPENING_LINES, _FEWEST_OPENING_LINES, _OPENING_CHARACTERS = 200, 20, 2**20
_LINE = re.compile(r".*\n|.+")
_NOT_A_TABLE = re.compile(r"/\Z|(\A|/)\.")  # folders, and hidden files such as macOS adds
_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def text_blocks(source: Path, encoding: str) -> Generator[str, None, None]:
    if source.suffix.lower() in _WORKBOOKS:
        raise ValueError("this kind of workbook cannot be read. Save it as .xlsx or CSV.")
    try:
        with _open(source) as binary, io.TextIOWrapper(binary, encoding) as stream:
            while block := stream.read(_BLOCK_CHARACTERS):
                rest = stream.readline(limits.MAX_LINE_BYTES + 1)
                length = len(block) - 1 - block.rfind("\n") + len(rest)
                limits.refuse_above(limits.MAX_LINE_BYTES, length, "characters in a line")
                yield normalized(block + rest)
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding.removesuffix('-sig')} text. Give its encoding with --encoding "
            "(cp1252 or utf-16, for example). Of binary formats, only .parquet and .xlsx are read."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except (
        EOFError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
        RuntimeError,
        OSError,
    ) as error:
        if getattr(error, "errno", None):  # The disk's fault. gzip and bz2 give no number.
            raise
        raise ValueError(f"it cannot be decompressed: {error}.") from None


def _open(source: Path) -> Any:
    if source.suffix.lower() != ".zip":
        return _OPENERS.get(source.suffix.lower(), open)(source, "rb")
    with zipfile.ZipFile(source) as archive:
        names = [name for name in archive.namelist() if not _NOT_A_TABLE.search(name)]
        if len(names) != 1:
            raise ValueError(f"it is an archive of {len(names)} files. Extract the table first.")
        return archive.open(names[0])


def opening_lines(blocks: Iterator[str], n_skipped: int) -> tuple[list[str], Iterator[str]]:
    """The skipped lines and enough more to show a table's form; and the rest of the text."""
    lines: list[str] = []
    size = 0
    for block in blocks:
        for line in _LINE.finditer(block):
            lines.append(line[0])
            count = len(lines) - n_skipped
            size += len(line[0]) * (count > 0)
            if count >= (_OPENING_LINES if size < _OPENING_CHARACTERS else _FEWEST_OPENING_LINES):
                return lines, chain([block[line.end() :]], blocks)
    return lines, blocks


def normalized(text: str) -> str:
    """One spelling for accents and spaces, and no spaces at the ends of lines."""
    if "\0" in text:
        raise ValueError(
            "it holds NUL characters. If it is UTF-16, give --encoding utf-16-le; if they pad its "
            "cells, remove them."
        )
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")
    text = text.replace("\ufeff", "")  # Files joined end to end keep their byte-order marks.
    if " " in text and (" \n" in text or text.endswith(" ")):
        return "\n".join(line.rstrip(" ") for line in text.split("\n"))
    return text
