"""What a user can say about a file, and what a model remembers of the one it was trained on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuml._persistence import Persistent
from gpuml.data.encoding.cells import parse_scalar

CURRENCY = re.compile(  # and per cent: the units that may stand on either side, or on some cells
    r"[A-Z]{0,3}[$€£¥₹₩₽₺₪₫₴฿₱₦%]|EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF"
    r"|BRL|MXN|ZAR|SGD|HKD|kr|Fr|Rs|Rp|zł|Kč"
)
_FIRST_YEARS = (None, *range(1700, 2101))


def singular(unit: str) -> str:
    """Years and year are one unit, but ms and m are two."""
    return re.sub(r"(?<=[a-z]{2})s\Z", "", unit)


@dataclass(frozen=True)
class ReadOptions:
    """Each option settles something that is otherwise worked out from the file."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"
    missing: tuple[str, ...] = ()
    categorical: tuple[str | int, ...] = ()
    first_year: int | None = None
    sheet: str | None = None
    drop: tuple[str | int, ...] = ()
    columns: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one character, not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"--skip-rows must not be negative, but it is {self.skip_rows}.")
        if self.first_year not in _FIRST_YEARS:
            raise ValueError(f"--first-year must be from 1700 to 2100, not {self.first_year!r}.")
        for name in ("missing", "categorical", "drop", "columns"):
            given = getattr(self, name)
            listed = (given,) if isinstance(given, str | int | float) else tuple(given)
            object.__setattr__(self, name, listed)
        object.__setattr__(self, "missing", tuple(str(mark).strip() for mark in self.missing))

    @property
    def missing_marks(self) -> set[Any]:
        """What stands for a missing value, as text and, for -999 to match -999.0, as numbers."""
        marks = ("", "?", *self.missing)
        return {*marks, *(parse_scalar(mark) for mark in marks if not mark.isalpha())}


@dataclass(frozen=True)
class TableLayout(Persistent):
    """How the training file was laid out, so that later files are read the same way."""

    width: int
    feature_positions: list[int]
    target_position: int | None
    target_name: str | None
    decimal: str | None = None
    date_formats: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    first_year: int | None = None
    has_fractions: bool = True
    """Whether the file showed that a point in a plain number is a decimal mark."""
    units: Sequence[tuple[str | int, str]] | None = None
    """The label of each column whose numbers had a currency or unit, with that unit. None if
    they were not recorded."""
    dropped_positions: Sequence[int] = ()
    """The columns that the user left out."""

    def require_conventions_of(self, trained: "TableLayout | None") -> None:
        """Raise if this file may have been read otherwise than the training file was."""
        if trained is None:
            return
        for label, unit in self.units or ():
            trained.require_unit(label, unit)
        options = ["decimal=','"] * (trained.decimal == "," and self.decimal is None)
        options += [f"missing={trained.missing}"] * bool(set(trained.missing) - set(self.missing))
        is_other_century = trained.first_year not in (None, self.first_year)
        options += [f"first_year={trained.first_year}"] * is_other_century
        if options:
            raise ValueError(
                f"The training file was read with {' and '.join(options)}, and this one was not. "
                "Give the same to from_file, or pass the data's X if it is right as it is."
            )

    def require_unit(self, label: str | int, unit: str) -> None:
        """Raise if a later file's column has another unit than it had in this one. A currency on
        numbers that were bare is harmless, but 5k and 5% have a factor."""
        trained = dict(self.units or ()).get(label, "")
        has_factor = not CURRENCY.fullmatch(unit) or (unit == "%" and self.units is not None)
        if singular(unit) != singular(trained) and (trained or has_factor):
            raise ValueError(
                f"column {label!r} is in {unit!r}, but in training it was "
                f"{f'in {trained!r}' if trained else 'bare numbers'}. Convert it."
            )

    def check(self) -> None:
        """Raise if the fields, read from a file, contradict one another."""
        positions = [*self.feature_positions, *self.dropped_positions, self.target_position or 0]
        texts = [
            *self.date_formats,
            *self.missing,
            *dict(self.units or ()).values(),
            self.target_name or "",
        ]
        if not (
            all(type(position) is int and 0 <= position < self.width for position in positions)
            and all(isinstance(text, str) for text in texts)
            and self.decimal in (None, ".", ",")
            and self.first_year in _FIRST_YEARS
        ):
            raise ValueError("its description of the training file contradicts itself")
