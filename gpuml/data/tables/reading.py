"""Reading a table to train on, and reading a later one the way a model needs it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import pandas as pd
import pyarrow as pa

from gpuml.data.encoding.cells import Kind
from gpuml.data.encoding.columns import Columns
from gpuml.data.tables import arff_libsvm, parquet, workbook
from gpuml.data.tables.delimited.column_types import mostly
from gpuml.data.tables.delimited.file import DelimitedFile, open_delimited
from gpuml.data.tables.delimited.numbers import NULLS, has_unit, is_missing
from gpuml.data.tables.matching import confirm_target, find_name, label_of, listing, match_columns
from gpuml.data.tables.options import CURRENCY, ReadOptions, TableLayout
from gpuml.data.tables.table_file import FrameFile, TableFile
from gpuml.data.tables.text import normalized, opening_lines, text_blocks
from gpuml.data.tasks import Task, likely_task

_FEW_LABELS, _FEW_UNITS, _FIRST_ROWS = 16, 8, 20
_INDEX_NOTE = "Left out the first column: with no name, it is taken for an index. Name it if not."
_DIGITS = re.compile(r"-?[0-9]+")


class Table(NamedTuple):
    samples: Any
    """A DataFrame. Without a header, its columns are labelled by their place in the file."""
    target: Any
    """A Series with missing values where a row has no target, or None."""
    layout: TableLayout
    notes: list[str]
    inferred: Sequence[Any] = ()
    """The labels of the columns whose kind the user did not declare."""


def read_training_table(
    path: str | os.PathLike[str], target: str | int | None, task: Task | None, options: ReadOptions
) -> Table:
    with _open_table(path, options) as file:
        width = file.width
        while width > 1 and file.is_blank(width - 1):
            width -= 1
        target = file.default_target if target == -1 else target
        target_at = None if target is None else _position(file, width, target, "--target")
        positions = [at for at in range(width) if at != target_at]
        declared, dropped, chosen = (
            set(_positions(file, width, getattr(options, option), f"--{option}"))
            for option in ("categorical", "drop", "columns")
        )
        if target_at in dropped:
            raise ValueError(f"--drop names the target, {file.place(target_at)}. Give --target.")
        if 0 not in (target_at, *declared, *chosen) and _starts_with_index(file):
            positions.remove(0)
            file.notes += [_INDEX_NOTE] * (not file.is_blank(0))
        file.notes += ["Left out pandas' index, which has no name."] * file.has_hidden_index
        if not positions:
            raise ValueError("it has one column. If it has more, give --separator.")
        left_out = [at for at in positions if at in dropped or (chosen and at not in chosen)]
        positions = sorted(set(positions) - set(left_out))
        if not positions:
            raise ValueError("--drop or --columns leaves no column to learn from.")
        kinds: dict[int, Kind | None] = {
            at: "category" if at in declared else None for at in positions
        }
        samples = _with_identifiers(file, file.columns(kinds))
        samples.columns = [label_of(file, at) for at in positions]
        response = None
        if target_at is not None:
            task = "classification" if target_at in declared else task
            response = _read_target(file, target_at, task, options)
        name = file.names[target_at] if file.names and target_at is not None else None
        units = _units(file, positions, samples.columns.tolist())
        facts: dict[str, Any] = file.conventions() | {"units": units, "dropped_positions": left_out}
        layout = TableLayout(width, positions, target_at, name, **facts)
        undeclared = [label_of(file, at) for at in positions if at not in declared]
        return Table(
            samples, response, layout, file.notes + _doubts(samples, undeclared), undeclared
        )


def read_table_for(
    path: str | os.PathLike[str],
    columns: Columns,
    layout: TableLayout | None,
    options: ReadOptions,
    target_task: Task | None,
) -> Table:
    """A file's columns in a model's order and kinds, and its target."""
    layout = layout or _plain_layout(columns.count)
    with _open_table(path, options, columns, layout) as file:
        kinds, target_at = match_columns(file, columns, layout)
        samples = file.columns(kinds)
        samples.columns = columns.names or layout.feature_positions
        for label, unit in _units(file, kinds, samples.columns):
            layout.require_unit(label, unit)
        if target_at is None:
            raise ValueError(f"it lacks the target column {layout.target_name or ''}".strip() + ".")
        response = _read_target(file, target_at, target_task, options)
        notes = _unseen_notes(list(samples.columns), columns.unseen_categories(samples))
        return Table(samples, response, layout, file.notes + notes)


def read_batches_for(
    path: str | os.PathLike[str],
    columns: Columns,
    layout: TableLayout | None,
    options: ReadOptions,
    classes: Any,
    batch_cells: int,
    notes: list[str],
    keep: Sequence[str | int] = (),
) -> Generator[tuple[Any, Any], None, None]:
    """The samples of `read_table_for`, about `batch_cells` at a time, each with the columns that
    `keep` names as they were written, or with None. The model's `classes` help to tell a target
    from some other extra column. After the last batch, it adds to `notes`."""
    layout = layout or _plain_layout(columns.count)
    labels: list[Any] = columns.names or layout.feature_positions
    unseen: dict[int, set[Any]] = {index: set() for index in columns.categories}
    with _open_table(path, options, columns, layout, batch_cells) as file:
        kinds, target_at = match_columns(file, columns, layout)
        if target_at is not None and not (file.names and columns.names):
            confirm_target(file, target_at, classes)
        kept: dict[int, Kind] = dict.fromkeys(
            _positions(file, file.width, keep, "--keep"), "category"
        )
        names = [str(label_of(file, at)) if file.names else f"column {at}" for at in kept]
        carried = (
            (own.set_axis(names, axis=1) for own in file.batches(kept)) if kept else repeat(None)
        )
        for samples, beside in zip(file.batches(kinds), carried, strict=False):
            for label, unit in _units(file, kinds, labels):
                layout.require_unit(label, unit)
            samples.columns = labels
            for index, values in columns.unseen_categories(samples).items():
                unseen[index].update(values)
            yield samples, beside
        in_order = {index: sorted(values) for index, values in unseen.items() if values}
        notes += file.notes + _unseen_notes(labels, in_order)


@contextmanager
def _open_table(
    path: str | os.PathLike[str],
    options: ReadOptions,
    columns: Columns | None = None,
    layout: TableLayout | None = None,
    batch_cells: int | None = None,
) -> Iterator[TableFile]:
    """Open a table, for training or for a model with `columns`, to be read whole or about
    `batch_cells` at a time. Errors in the block name it."""
    source, layout = Path(path), layout or _plain_layout(1)
    options = replace(options, missing=(*options.missing, *layout.missing))
    source.stat()
    try:
        with ExitStack() as stack:
            file: TableFile
            is_workbook = source.suffix.lower() in workbook.SUFFIXES
            if options.sheet is not None and not is_workbook:
                raise ValueError("it is not an .xlsx workbook, so --sheet does not apply.")
            if source.suffix.lower() in parquet.SUFFIXES or source.is_dir():
                frames = partial(parquet.parquet_frames, source, batch_cells)
                file = FrameFile(frames, options, is_whole=not batch_cells)
            else:
                blocks: Iterator[str]
                if is_workbook:
                    blocks = iter([normalized(workbook.sheet_text(source, options.sheet))])
                    options = replace(options, separator=",", decimal=options.decimal or ".")
                else:
                    blocks = stack.enter_context(closing(text_blocks(source, options.encoding)))
                opening, rest = opening_lines(blocks, options.skip_rows or 0)
                is_unstated = options.separator is None and options.skip_rows is None
                if is_unstated and arff_libsvm.is_arff(opening, source.suffixes):
                    file = arff_libsvm.read_arff("".join([*opening, *rest]), options)
                elif is_unstated and arff_libsvm.is_libsvm(opening, source.suffixes):
                    file = arff_libsvm.read_libsvm("".join([*opening, *rest]), options, columns)
                else:
                    file = stack.enter_context(
                        open_delimited(opening, rest, options, columns, layout, batch_cells)
                    )
            if repeated := [
                name for name, n in Counter(file.names or ()).items() if name and n > 1
            ]:
                raise ValueError(
                    f"several columns are named {repeated[0]!r}. Rename one or, if the first "
                    "row is not the header, give --skip-rows or --no-header."
                )
            yield file
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    finally:  # Arrow would keep the file's memory for itself, where training cannot use it.
        pa.default_memory_pool().release_unused()


def _starts_with_index(file: TableFile) -> bool:
    """Whether the first column has no name and holds row labels, as pandas and R write them: no
    fractions, and values that are all different or that count up, perhaps starting again."""
    if not (isinstance(file, DelimitedFile) and file.names and not file.names[0]):
        return False
    texts = file.texts(0)
    labels = pd.Series(texts.categories, dtype=str)
    if labels.str.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*([eE].*)?").any():
        return False
    if len(labels) in (0, len(texts)):
        return True
    steps = pd.to_numeric(labels, errors="coerce").take(texts.codes).diff()
    return bool((steps == 1).mean() > 0.5)


def _units(file: TableFile, positions: Any, labels: Any) -> list[tuple[str | int, str]]:
    pairs = zip(positions, labels, strict=True)
    return [(label, file.units[at]) for at, label in pairs if file.units.get(at)]


def _positions(file: TableFile, width: int, given: Sequence[str | int], option: str) -> list[int]:
    """Text that is no column's name may list several, with commas."""

    def parts(text: str | int) -> Sequence[str | int]:
        is_list = isinstance(text, str) and find_name(file.names or [], text) is None
        return [part.strip() for part in str(text).split(",")] if is_list else [text]

    return [_position(file, width, part, option) for text in given for part in parts(text)]


def _position(file: TableFile, width: int, column: str | int, option: str) -> int:
    if isinstance(column, str) and (at := find_name(file.names or [], column)) is not None:
        return at
    if str(column).removeprefix("-").isdecimal() and -width <= int(column) < width:
        return int(column) % width
    named = f", named {listing(file.names)}" if file.names else " and no header"
    hint = f"The file has columns 0 to {width - 1}{named}."
    if close := get_close_matches(str(column), file.names or [], n=1, cutoff=0.75):
        hint = f"Did you mean {close[0]!r}?"
    raise ValueError(f"{option} {column!r} is not a column. {hint}")


def _plain_layout(count: int) -> TableLayout:
    return TableLayout(count, list(range(count)), None, None, has_fractions=False)


def _read_target(file: TableFile, at: int, task: Task | None, options: ReadOptions) -> Any:
    """Numbers for regression. Labels are integers if written as such, and otherwise text."""
    if not isinstance(file, DelimitedFile):
        values = file.columns({at: "number" if task == "regression" else None})[at]
        is_whole = task is None and values.dtype.kind in "iu"
        if is_whole and _are_identifiers(values, lambda: values.dropna().unique().tolist()):
            return values.astype("category")
        return values
    written = cache(lambda: file.texts(at))  # Slow for quantities, which seldom need it.
    if task is None and "?" in options.missing and any(map(is_missing, written().categories)):
        task = "classification"
    are_identifiers = False
    if task != "classification":
        values = file.columns({at: "number" if task else None})[at]
        if values.dtype.kind == "M":
            raise ValueError(f"the target, {file.place(at)}, holds dates. Give --target or --task.")
        if values.dtype.kind == "f":
            are_identifiers = task is None and _are_identifiers(
                values, lambda: written().categories
            )
            is_truth = values.dropna().isin([0, 1]).all() and all(
                text.lower() in ("true", "false") for text in written().categories
            )
            is_quantity = (task or likely_task(values.dropna())) == "regression"
            unit = file.units.get(at)  # A few values such as 720p and 1080p are labels.
            has_word = task is None and unit and not CURRENCY.fullmatch(unit)
            are_labels = has_word and values.nunique() <= min(_FEW_LABELS, len(values) // 2)
            if is_quantity and not (is_truth or are_identifiers or are_labels):
                return values
    distinct = written().categories.tolist()
    words = [text for text in distinct if is_missing(text) and "?" not in options.missing]
    whole = {text: _whole_number(text) for text in distinct if text not in words}
    if None not in whole.values():
        labels = pd.Series(pd.array([*map(whole.get, distinct), None], "Int64")[written().codes])
        return labels.astype("category") if are_identifiers else labels
    if task is None:
        _check_units(distinct, f"the target, {file.place(at)},", "--task classification")
    if unclear := [word for word in words if word.lower() != "none"]:
        raise ValueError(
            f"the target {unclear[0]!r} could be a class or a missing label. Give --missing "
            f"{unclear[0]!r} if it is missing, or --missing '?' if it is a class."
        )
    return pd.Series(written(), dtype=object)


def _with_identifiers(file: TableFile, samples: Any) -> Any:
    """Identifiers that float64 cannot tell apart become categories."""
    is_long = (samples[:_FIRST_ROWS].select_dtypes("number").abs() >= 2**53).any()
    for at in is_long.index[is_long]:
        exact = file.columns({at: "category"})[at].where(samples[at].notna())
        are_merged = samples[at].astype(float).nunique() < exact.nunique()
        if are_merged and _are_identifiers(samples[at], exact.cat.categories.tolist):
            samples[at] = exact.cat.remove_unused_categories()
    return samples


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


def _doubts(samples: Any, labels: list[Any]) -> list[str]:
    """Notes on the columns among `labels` whose categories may not be meant as such."""
    notes, dtypes = [], samples.dtypes.to_dict()
    for label in labels:
        if isinstance(dtypes[label], pd.CategoricalDtype):
            values = [
                value for value in dtypes[label].categories.tolist() if isinstance(value, str)
            ]
            keys = [normalize("NFKC", value).casefold().rstrip(".") for value in values]
            counts = Counter(keys)
            if alike := [v for v, k in zip(values, keys, strict=True) if counts[k] > 1 < len(k)]:
                notes.append(f"Column {label!r} has categories that look alike: {listing(alike)}.")
            if _check_units(values, f"column {label!r}", "--categorical"):
                notes.append(
                    f"Column {label!r} is read as categories, but looks like numbers with units: "
                    f"{listing(values)}. Make them plain numbers, or give --categorical."
                )
    return notes


def _check_units(categories: list[str], place: str, option: str) -> bool:
    """Whether they look like numbers with units. A few serve as well as categories, but many would
    lose their order and never recur, and are refused."""
    if not mostly(has_unit, categories):
        return False
    units = sorted({re.sub(r"[-+\d.,']", "", text).strip() for text in categories})
    if len(units) > _FEW_UNITS or {"A", "B"} <= set(units):  # addresses, or seats such as 12A
        return False
    if len(categories) > _FEW_LABELS:
        raise ValueError(
            f"{place} holds numbers with units that cannot be read ({listing(units)}). Make them "
            f"plain numbers in one unit, or give {option}."
        )
    return True


def _unseen_notes(labels: list[Any], unseen: dict[int, list[Any]]) -> list[str]:
    return [
        f"Column {labels[index]!r} has categories that training never saw, which count "
        f"as missing: {listing(values)}."
        for index, found in unseen.items()
        if (values := [value for value in found if value not in NULLS])
    ]
