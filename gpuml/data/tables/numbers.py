"""Numbers written as text."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuml.backend import HostArray

MISSING_WORDS = ("na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n")
"""Missing among numbers and dates. Among other text they may be meant: NA is also Namibia."""

UNIT_SIGN = "[$€£¥%]"
_EXPONENT = r"([eE][-+]?\d+)?"
_PLAIN = rf"(?i)\A[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|nan(\(\w*\))?)\z"  # what Arrow can cast


def read_numbers(cells: Any, decimal: str | None, marks: list[str]) -> HostArray:
    """Arrow text as float64, with NaN for a missing cell and infinity for one that is no number.
    With a `decimal` mark, digits may be grouped, and signs of currency and per cent are dropped.

    A cast is all or nothing, and much faster than a search for the cells that would fail it."""
    cells = _without(cells, cells, marks) if marks else cells
    if not decimal:
        with suppress(pa.ArrowInvalid):
            return _cast(cells)
    cells = _without(cells, pc.ascii_lower(cells), ["", "?", *MISSING_WORDS])
    if decimal:
        cells = _plainly_written(cells, decimal)
    with suppress(pa.ArrowInvalid):
        return _cast(cells)
    return _cast(_if_like(cells, _PLAIN))


def _plainly_written(cells: Any, decimal: str) -> Any:
    grouping = "[,' ]" if decimal == "." else "[.' ]"
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.replace_substring_regex(cells, f" ?{UNIT_SIGN} ?", "")
    whole = rf"(\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    cells = _if_like(cells, rf"\A[-+]?{whole}([{decimal}]\d*)?{_EXPONENT}\z")
    return pc.replace_substring(pc.replace_substring_regex(cells, grouping, ""), ",", ".")


def _without(cells: Any, keys: Any, words: list[str]) -> Any:
    return pc.if_else(pc.is_in(keys, pa.array(words)), pa.scalar(None, pa.string()), cells)


def _if_like(cells: Any, pattern: str) -> Any:
    return pc.if_else(pc.match_substring_regex(cells, pattern), cells, "inf")


def _cast(cells: Any) -> HostArray:
    return np.asarray(cells.cast(pa.float64()))
