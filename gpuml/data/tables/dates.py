"""Dates written as text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

ISO = "ISO8601"
_DAYS = (
    *(f"%d{mark}%m{mark}%{year}" for mark in "/-." for year in "Yy"),
    *(f"%m{mark}%d{mark}%{year}" for mark in "/-" for year in "Yy"),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})([ T]\d\d?:\d\d.*)?"
)


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


class UnreadDate(Exception):
    """No one format reads every cell. The argument is a cell that is left over."""


def read_dates(texts: Sequence[str], date_format: str) -> Any:
    """The moments in UTC, with NaT where the format fails."""
    cells = pd.Series(texts, dtype=object)
    return pd.to_datetime(cells, format=date_format, utc=True, errors="coerce").dt.tz_localize(None)


def choose_format(
    batches: Iterable[Sequence[str]], preferred: Sequence[str], place: str
) -> tuple[str | None, Any]:
    """The format that reads a whole column, or None if it is empty; and the moments in its last
    batch. Where days and months could be swapped, only a `preferred` format settles it."""
    readings: dict[str, Any] = {}
    n_unread: Counter[str] = Counter()
    unread: dict[str, str] = {}
    disputed: dict[tuple[str, str], str] = {}
    for texts in filter(len, batches):
        formats = list(readings) or _possible_formats(texts, preferred)
        readings = {name: read_dates(texts, name) for name in formats}
        for name, moments in readings.items():
            if moments.hasnans:
                n_unread[name] += moments.isna().sum()
                unread.setdefault(name, texts[moments.isna().argmax()])
        for one, other in combinations([name for name in formats if name not in unread], 2):
            if (differs := readings[one] != readings[other]).any():
                disputed.setdefault((one, other), texts[differs.argmax()])
    if not readings:
        return None, None
    complete = [name for name in readings if name not in unread]
    if not complete:
        raise UnreadDate(unread[min(readings, key=n_unread.__getitem__)])
    chosen = complete[0]
    rivals = [name for name in complete if (chosen, name) in disputed]
    if rivals and chosen not in preferred:
        raise ValueError(
            f"in {place}, {disputed[chosen, rivals[0]]!r} could have the day or the month first. "
            f"Give --date-format {chosen!r} or --date-format {rivals[0]!r}."
        )
    return chosen, readings[chosen]


def _possible_formats(texts: Sequence[str], preferred: Sequence[str]) -> list[str]:
    sample = next(filter(looks_like_date, texts), texts[0])
    known = dict.fromkeys([*preferred, ISO, *(day + time for day in _DAYS for time in _TIMES)])
    formats = [name for name in known if not read_dates([sample], name).hasnans]
    if not formats:
        raise UnreadDate(sample)
    return formats
