"""Single values that JSON has no form for. They turn up as labels and categories."""

import datetime
import decimal
import sys
import uuid
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

SPELLED_TYPES: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


def parts_of(value: Any) -> tuple[str, list[Any]] | None:
    """The type's name and the arguments for `from_parts`, of a value that has several parts."""
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        if isinstance(value, pandas.Interval):
            return "interval", [value.left, value.right, value.closed]
        if isinstance(value, pandas.Period):
            return "period", [value.ordinal, value.freqstr]
        if isinstance(value, pandas.Timestamp):
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # pytz
            return "timestamp", [value.isoformat(), zone]
        if isinstance(value, pandas.Timedelta):
            return "duration", [int(value.to_timedelta64().view("i8")), value.unit]
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    return None


def from_parts(name: str, parts: list[Any]) -> Any:
    if name == "timedelta":
        return datetime.timedelta(*parts)
    import pandas as pd

    first, second, *others = parts
    match name:
        case "interval":
            return pd.Interval(first, second, *others)
        case "period":
            return pd.Period(ordinal=first, freq=second)
        case "timestamp":
            moment = pd.Timestamp(first)
            return moment if second is None else moment.tz_convert(ZoneInfo(second))
        case "duration":
            return pd.Timedelta(first, second)
    raise ValueError(f"it holds a value of the unknown type {name!r}")
