"""Numbers written as text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuml.runtime.backend import HostArray

MISSING_WORDS = ("na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
"""Missing among numbers and dates. Among other text they may be meant: NA is also Namibia."""

TRUTH = "truth"
UNIT_SIGNS = "$€£¥%"
_FIRST_FEW = 256
_EXPONENT = r"([eE][-+]?\d+)?"
_PLAIN = rf"(?i)\A[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|nan(\(\w*\))?)\z"  # what Arrow can cast


def read_numbers(cells: Any, spelling: str | None, marks: list[str]) -> HostArray:
    """Arrow text as float64, with NaN for a missing cell and infinity for one that is no number.

    `spelling` is None for plain numerals, TRUTH for true and false, or a decimal mark. With that,
    digits may be grouped, and signs of currency and per cent are dropped."""
    cells = _without(cells, cells, marks) if marks else cells
    if spelling is None and (values := _cast(cells)) is not None:
        return values
    lower = pc.ascii_lower(cells)
    cells = _without(lower, lower, ["", "?", *MISSING_WORDS])
    if spelling == TRUTH:
        truth = pc.index_in(cells, pa.array(["false", "true", None], pa.string())).fill_null(3)
        return np.asarray(np.take([0, 1, np.nan, np.inf], truth.to_numpy()))
    if spelling:
        cells = _plainly_written(cells, spelling)
    values = _cast(cells)
    return np.asarray(_if_like(cells, _PLAIN).cast(pa.float64())) if values is None else values


def _plainly_written(cells: Any, decimal: str) -> Any:
    grouping = ",' " if decimal == "." else ".' "
    cells = _replaced(_replaced(cells, "\u2212", "-"), "\u2009", " ")
    if _may_hold(cells, UNIT_SIGNS):
        cells = pc.replace_substring_regex(cells, f" ?[{UNIT_SIGNS}] ?", "")
    whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    cells = _if_like(cells, rf"\A[-+]?{whole}([{decimal}]\d*)?{_EXPONENT}\z")
    for mark in grouping:
        cells = _replaced(cells, mark, "")
    return _replaced(cells, ",", ".")


def _replaced(cells: Any, character: str, new: str) -> Any:
    return pc.replace_substring(cells, character, new) if _may_hold(cells, character) else cells


def _may_hold(cells: Any, characters: str) -> bool:
    """One search of all the bytes costs far less than one for each cell."""
    text = bytes(cells.buffers()[2] or b"")
    return any(character.encode() in text for character in characters)


def _without(cells: Any, keys: Any, words: list[str]) -> Any:
    return pc.if_else(pc.is_in(keys, pa.array(words)), pa.scalar(None, pa.string()), cells)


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
