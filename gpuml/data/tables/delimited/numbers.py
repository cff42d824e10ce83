"""Numbers written as text."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuml.data.tables.delimited.dates import looks_like_date
from gpuml.data.tables.options import CURRENCY, singular
from gpuml.runtime.backend import HostArray

MISSING_WORDS = ("na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
"""Missing among numbers and dates. Among other text they may be meant: NA is also Namibia."""
NULLS = ("NULL", "\\N")
"""As databases write them: missing among text too."""

BOOLEAN = "boolean"
_NUMBERLIKE = re.compile(
    rf"\W*(({CURRENCY.pattern})\W*)?\d[\d.,'\u2019 ]*([eE][-+]?\d+)?\W*({CURRENCY.pattern})?\W*"
)
_WITH_UNIT = re.compile(
    r"[-+\u2212]?[\d.,' ]*\d ?(?P<unit>(?:sq |fl )?(?:[^\W\d]|[°/]){1,12}(?:(?<=m)[23])?)\.?"
)
_AMOUNT = re.compile(  # such as $1.5M, RON 1.50, RM1.50, 1e-3 m/s2 and 1h 5m
    rf"[-+]?({CURRENCY.pattern}) ?[\d.,]*\d ?\w*|(\D{{1,4}} |[A-Z]{{2,3}})[-+]?[\d.,' ]*[.,]\d\d"
    r"|[-+]?[\d.,]*\d([eE][-+]?\d+)? \S{1,12}( \S{1,3})?"
    r"|([\d.,]*\d ?(?i:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?),? ?){2,4}"
)
_TYPOGRAPHY = {"\u2212": "-", "\u2009": " ", "\u2019": "'"}
_FIRST_FEW = 256
_EXPONENT = r"([eE][-+]?\d+)?"
_PLAIN = rf"(?i)\A[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|nan(\(\w*\))?)\z"  # what Arrow can cast


def is_missing(cell: str | None) -> bool:
    return cell is None or cell.lower() in MISSING_WORDS


def looks_like_number(text: str) -> bool:
    if text.replace(".", "", 1).removeprefix("-").isdecimal():  # Most are, and this is faster.
        return True
    is_numeral = _NUMBERLIKE.fullmatch(text) is not None and not looks_like_date(text)
    return is_numeral or text.lower() in ("true", "false", "inf", "-inf")


def unit_of(text: str) -> str | None:
    """The word after a number, as in "5 kg"."""
    match = _WITH_UNIT.fullmatch(text)
    return match["unit"] if match and match["unit"] not in ("st", "nd", "rd", "th") else None


def has_unit(text: str) -> bool:
    """Whether it is a number with any kind of unit, also one that cannot be read."""
    is_money = looks_like_number(text) and CURRENCY.search(text)
    return bool(is_money or unit_of(text) or _AMOUNT.fullmatch(text))


def affixes(cells: Any, marks: list[str]) -> list[str]:
    """The distinct texts that stand beside the numbers in Arrow text; "" for a bare number
    other than zero."""
    present = _without(cells, cells, [*marks, "0", "-"]).drop_null()
    found = pc.utf8_trim(present, f"0123456789.,' +-(){''.join(_TYPOGRAPHY)}").unique().to_pylist()
    return [singular(text) for text in found if not is_missing(text) and text != "?"]


def read_numbers(cells: Any, notation: str | None, marks: list[str], unit: str = "") -> HostArray:
    """Arrow text as float64, with NaN for a missing cell and infinity for one that is no number.

    `notation` is None for plain numerals, BOOLEAN for true and false, or a decimal mark. With that,
    digits may be grouped, (5) and 5- are negative, and the `unit` is dropped."""
    cells = _without(cells, cells, marks) if marks else cells
    if notation is None and (values := _cast(cells)) is not None:
        return values
    lower = pc.ascii_lower(cells)
    cells = _without(lower, lower, ["", "?", *MISSING_WORDS])
    if notation == BOOLEAN:
        truth = pc.index_in(cells, pa.array(["false", "true", None], pa.string())).fill_null(3)
        return np.asarray(np.take([0, 1, np.nan, np.inf], truth.to_numpy()))
    if notation:
        cells = _plain_numerals(cells, notation, unit)
    values = _cast(cells)
    return np.asarray(_if_like(cells, _PLAIN).cast(pa.float64())) if values is None else values


def _plain_numerals(cells: Any, decimal: str, unit: str) -> Any:
    grouping = ",' " if decimal == "." else ".' "
    for character, plain in _TYPOGRAPHY.items():
        cells = _replaced(cells, character, plain)
    if unit:
        pattern = rf" *(?i:\Q{singular(unit)}\E)" + r"s?\.?" * unit[-1].isalpha() + " *"
        cells = pc.replace_substring_regex(cells, rf"\A({pattern}-|-{pattern})\z", "0")  # $ -
        cells = pc.replace_substring_regex(cells, pattern, "")
    if _may_hold(cells, "(") or pc.any(pc.ends_with(cells, "-")).as_py():
        cells = pc.replace_substring_regex(cells, r"\A(?:\((.+)\)|(.+?) ?-)\z", r"-\1\2")
    # Groups of three digits, or India's lakhs and crores.
    whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    cells = _if_like(cells, rf"\A[-+]?{whole}([{decimal}]\d*)?{_EXPONENT}\z")
    for mark in grouping:
        cells = _replaced(cells, mark, "")
    return _replaced(cells, ",", ".")


def _replaced(cells: Any, character: str, new: str) -> Any:
    return pc.replace_substring(cells, character, new) if _may_hold(cells, character) else cells


def _may_hold(cells: Any, character: str) -> bool:
    """One search of all the bytes costs far less than one for each cell."""
    return character.encode() in bytes(cells.buffers()[2] or b"")


def _without(cells: Any, keys: Any, words: list[str]) -> Any:
    return pc.if_else(
        pc.is_in(keys, pa.array(words, pa.string())), pa.scalar(None, pa.string()), cells
    )


def _if_like(cells: Any, pattern: str) -> Any:
    return pc.if_else(pc.match_substring_regex(cells, pattern), cells, "inf")


def _cast(cells: Any) -> HostArray | None:
    """All or nothing. That is much faster than a search for cells that would fail, unless many
    do, which the first few show."""
    try:
        cells[:_FIRST_FEW].cast(pa.float64())
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
