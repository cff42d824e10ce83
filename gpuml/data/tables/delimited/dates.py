"""Dates written as text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

ISO = "ISO8601"
_DAYS = (
    *(f"%d{mark}%m{mark}%{year}" for mark in "/-." for year in "Yy"),
    *(f"%m{mark}%d{mark}%{year}" for mark in "/-" for year in "Yy"),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d%b%Y"),
)
_LAST_SURE_YEAR = 2039  # strptime takes 40 to 68 for the future, but they are often years of birth.
_TIMES: tuple[str, ...] = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_TIMES += (" %I.%M.%S.%f %p", ":%H:%M:%S")  # Oracle's and SAS's
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"
    r"|\d\d(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\d{4})([ T:]\d\d?(:|\.\d\d\.)\d\d.*)?"
)


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


class UnreadDate(Exception):
    """No one format reads every cell. The argument is a cell that is left over."""


def read_dates(texts: Sequence[str], date_format: str, first_year: int | None = None) -> Any:
    """The times in UTC, with NaT where the format fails. Years of two digits fall in the hundred
    from `first_year` on."""
    cells = pd.Series(texts, dtype=object)
    if date_format == ISO:
        cells = cells.str.removesuffix(" UTC")  # as BigQuery writes them
    times = pd.to_datetime(cells, format=date_format, utc=True, errors="coerce")
    times = times.dt.tz_localize(None)
    if first_year is not None and "%y" in date_format:
        centuries = (times.dt.year - first_year) // 100
        for count in np.unique(centuries.dropna()):
            times = times.mask(centuries == count, times - pd.DateOffset(years=100 * int(count)))
    return times


def choose_format(
    batches: Iterable[Sequence[str]], preferred: Sequence[str], first_year: int | None, place: str
) -> tuple[str | None, Any]:
    """The format that reads a whole column, or None if it is empty; and the times in its last
    batch. Where days and months could be swapped, only a `preferred` format settles it."""
    parsed: dict[str, Any] = {}
    n_unread: Counter[str] = Counter()
    unread: dict[str, str] = {}
    future: dict[str, str] = {}
    disputed: dict[tuple[str, str], str] = {}
    for texts in filter(len, batches):
        formats = list(parsed) or _possible_formats(texts, preferred)
        parsed = {name: read_dates(texts, name, first_year) for name in formats}
        for name, times in parsed.items():
            if times.hasnans:
                n_unread[name] += times.isna().sum()
                unread.setdefault(name, texts[times.isna().argmax()])
            if "%y" in name and (is_late := times.dt.year > _LAST_SURE_YEAR).any():
                future.setdefault(name, texts[is_late.argmax()])
        for one, other in combinations([name for name in formats if name not in unread], 2):
            if (differs := parsed[one] != parsed[other]).any():
                disputed.setdefault((one, other), texts[differs.argmax()])
    if not parsed:
        return None, None
    complete = [name for name in parsed if name not in unread]
    if not complete:
        raise UnreadDate(unread[min(parsed, key=n_unread.__getitem__)])
    chosen = complete[0]
    others = [name for name in complete if (chosen, name) in disputed]
    if others and chosen not in preferred:
        raise ValueError(
            f"in {place}, {disputed[chosen, others[0]]!r} could have the day or the month first. "
            f"Give --date-format {chosen!r} or --date-format {others[0]!r}."
        )
    if chosen in future and first_year is None:
        raise ValueError(
            f"in {place}, the year of {future[chosen]!r} could be in either century. Give the "
            "earliest year that two digits may stand for, such as --first-year 1930."
        )
    return chosen, parsed[chosen]


def _possible_formats(texts: Sequence[str], preferred: Sequence[str]) -> list[str]:
    sample = next(filter(looks_like_date, texts), texts[0])
    known = dict.fromkeys([*preferred, ISO, *(day + time for day in _DAYS for time in _TIMES)])
    formats = [name for name in known if not read_dates([sample], name).hasnans]
    if not formats:
        raise UnreadDate(sample)
    return formats
