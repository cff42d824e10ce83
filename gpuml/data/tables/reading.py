"""Reading a table to train on, and reading a later one the way a model needs it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Generator
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from unicodedata import normalize

import pandas as pd

from gpuml.data.encoding.cells import Kind
from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.column_types import is_missing
from gpuml.data.tables.matching import confirm_target, find_name, label_of, listing, match_columns
from gpuml.data.tables.options import ReadOptions, TableLayout
from gpuml.data.tables.sheets import Sheet, open_sheet
from gpuml.data.tasks import Task, likely_task

_DIGITS = re.compile(r"-?[0-9]+")


class Table(NamedTuple):
    samples: Any
    """A DataFrame. Without a header, its columns are labelled by their place in the file."""
    target: Any
    """A Series with missing values where a row has no target, or None."""
    layout: TableLayout
    notes: list[str]


def read_training_table(
    path: str | os.PathLike[str], target: str | int | None, task: Task | None, options: ReadOptions
) -> Table:
    with open_sheet(path, options) as sheet:
        width = sheet.width
        while width > 1 and sheet.is_blank(width - 1):
            width -= 1
        target_at = None if target is None else _position(sheet, width, target, "--target")
        positions = [at for at in range(width) if at != target_at]
        if sheet.names and not sheet.names[0] and target_at != 0:
            positions.remove(0)
            sheet.notes.append("Left out the first column: with no name, it is taken for an index.")
        if not positions:
            raise ValueError("it has one column. If it has more, give --separator.")
        declared = {_position(sheet, width, name, "--categorical") for name in options.categorical}
        kinds: dict[int, Kind | None] = {
            at: "category" if at in declared else None for at in positions
        }
        samples = sheet.columns(kinds)
        samples.columns = [label_of(sheet, at) for at in positions]
        response = None
        if target_at is not None:
            task = "classification" if target_at in declared else task
            response = _read_target(sheet, target_at, task, options)
        name = sheet.names[target_at] if sheet.names and target_at is not None else None
        layout = TableLayout(width, positions, target_at, name, **sheet.conventions())
        return Table(samples, response, layout, sheet.notes + _near_duplicates(samples))


def read_table_for(
    path: str | os.PathLike[str],
    columns: Columns,
    layout: TableLayout | None,
    options: ReadOptions,
    target_task: Task | None,
) -> Table:
    """A file's columns in a model's order and kinds, and its target."""
    layout = layout or _plain_layout(columns)
    with open_sheet(path, options, columns, layout) as sheet:
        kinds, target_at = match_columns(sheet, columns, layout)
        samples = sheet.columns(kinds)
        samples.columns = columns.names or layout.feature_positions
        if target_at is None:
            raise ValueError(f"it lacks the target column {layout.target_name or ''}".strip() + ".")
        response = _read_target(sheet, target_at, target_task, options)
        notes = _unseen_notes(list(samples.columns), columns.unseen_categories(samples))
        return Table(samples, response, layout, sheet.notes + notes)


def read_batches_for(
    path: str | os.PathLike[str],
    columns: Columns,
    layout: TableLayout | None,
    options: ReadOptions,
    classes: Any,
    batch_cells: int,
    notes: list[str],
) -> Generator[Any, None, None]:
    """The samples of `read_table_for`, about `batch_cells` at a time. The model's `classes` help
    to tell a target from some other extra column. After the last batch, it adds to `notes`."""
    layout = layout or _plain_layout(columns)
    labels: list[Any] = columns.names or layout.feature_positions
    unseen: dict[int, set[Any]] = {index: set() for index in columns.categories}
    with open_sheet(
        path, options, columns, layout, with_target=False, batch_cells=batch_cells
    ) as sheet:
        kinds, target_at = match_columns(sheet, columns, layout)
        if target_at is not None and not (sheet.names and columns.names):
            confirm_target(sheet, target_at, classes)
        for samples in sheet.batches(kinds):
            samples.columns = labels
            for index, values in columns.unseen_categories(samples).items():
                unseen[index].update(values)
            yield samples
        in_order = {index: sorted(values) for index, values in unseen.items() if values}
        notes += sheet.notes + _unseen_notes(labels, in_order)


def _position(sheet: Sheet, width: int, column: str | int, option: str) -> int:
    if isinstance(column, str) and (at := find_name(sheet.names or [], column)) is not None:
        return at
    if str(column).removeprefix("-").isdecimal() and -width <= int(column) < width:
        return int(column) % width
    named = f", named {listing(sheet.names)}" if sheet.names else " and no header"
    raise ValueError(
        f"{option} {column!r} is not a column. The file has columns 0 to {width - 1}{named}."
    )


def _plain_layout(columns: Columns) -> TableLayout:
    return TableLayout(columns.count, list(range(columns.count)), None, None)


def _read_target(sheet: Sheet, at: int, task: Task | None, options: ReadOptions) -> Any:
    """Numbers for regression. Labels are integers if written as such, and otherwise text."""
    if not sheet.is_text:
        values = sheet.columns({at: "number" if task == "regression" else None})[at]
        is_whole = task is None and values.dtype.kind in "iu"
        if is_whole and _are_identifiers(values, lambda: values.dropna().unique().tolist()):
            return values.astype("category")
        return values
    spelled = cache(lambda: sheet.spelled(at))  # Slow for quantities, which seldom need it.
    if task is None and "?" in options.missing and any(map(is_missing, spelled().categories)):
        task = "classification"
    are_identifiers = False
    if task != "classification":
        values = sheet.columns({at: "number" if task else None})[at]
        if values.dtype.kind == "M":
            raise ValueError(
                f"the target, {sheet.place(at)}, holds dates. Give --target or --task."
            )
        if values.dtype.kind == "f":
            are_identifiers = task is None and _are_identifiers(
                values, lambda: spelled().categories
            )
            is_truth = values.dropna().isin([0, 1]).all() and all(
                text.lower() in ("true", "false") for text in spelled().categories
            )
            is_quantity = (task or likely_task(values.dropna())) == "regression"
            if is_quantity and not (is_truth or are_identifiers):
                return values
    distinct = spelled().categories.tolist()
    words = [text for text in distinct if is_missing(text) and "?" not in options.missing]
    whole = {text: _whole_number(text) for text in distinct if text not in words}
    if None not in whole.values():
        labels = pd.Series(pd.array([*map(whole.get, distinct), None], "Int64")[spelled().codes])
        return labels.astype("category") if are_identifiers else labels
    if unclear := [word for word in words if word.lower() != "none"]:
        raise ValueError(
            f"the target {unclear[0]!r} could be a class or a missing label. Give --missing "
            f"{unclear[0]!r} if it is missing, or --missing '?' if it is a class."
        )
    return pd.Series(spelled(), dtype=object)


def _are_identifiers(values: Any, distinct: Callable[[], Any]) -> bool:
    """Whole numbers that recur, and that a regression would round."""
    if not (values.abs() >= 2**53).any():
        return False
    texts = [text for text in map(str, distinct()) if not is_missing(text)]
    return len(texts) <= max(2, len(values) // 2) and all(map(_DIGITS.fullmatch, texts))


def _whole_number(text: str) -> int | None:
    """The integer that a label spells, unless reading it as one would change it, as with 007."""
    if not re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]*([eE][-+]?[0-9]{1,2})?)?", text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) and abs(number) < 2**63 else None


def _near_duplicates(samples: Any) -> list[str]:
    notes = []
    for label, dtype in samples.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            values = list(map(str, dtype.categories.tolist()))
            keys = [normalize("NFKC", value).casefold().rstrip(".") for value in values]
            counts = Counter(keys)
            if alike := [v for v, k in zip(values, keys, strict=True) if counts[k] > 1 < len(k)]:
                notes.append(f"Column {label!r} has categories that look alike: {listing(alike)}.")
    return notes


def _unseen_notes(labels: list[Any], unseen: dict[int, list[Any]]) -> list[str]:
    return [
        f"Column {labels[index]!r} has categories that training never saw, which count "
        f"as missing: {listing(values)}."
        for index, values in unseen.items()
    ]
