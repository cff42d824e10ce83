"""A delimited file as `TrainData.loadFromCSV` reads it: numbers, with a code for each word."""

import csv
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuml.models._base import params
from gpuml.opencv.arrays import MISSING
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_GROUP = re.compile(r"(ord|cat)\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\],?")
_NO_RESPONSES = -2


class Table(NamedTuple):
    samples: HostArray
    responses: HostArray
    types: HostArray
    """With the responses last, as is `symbolic`."""
    symbolic: HostArray
    names: list[str]


def read_csv(
    path: str | os.PathLike[str],
    n_header_lines: int,
    response_span: tuple[int, int],
    spec: str,
    delimiter: str,
    missing_mark: str,
) -> Table:
    if not all(isinstance(mark, str) and len(mark) == 1 for mark in (delimiter, missing_mark)):
        raise ValueError("delimiter and missch must each be one character.")
    params.whole_number("headerLineCount", n_header_lines, 0)
    try:
        cells = np.array(list(_records(Path(path), n_header_lines, delimiter)), object)
        if cells.size == 0:
            raise ValueError("it has no samples.")
        if (cells[:, -1] == "").all():  # Each line ends with a delimiter.
            cells = cells[:, :-1]
        return _table(cells, response_span, spec, missing_mark)
    except UnicodeError:
        raise ValueError(f"{os.fspath(path)}: it is not UTF-8 text.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _records(path: Path, n_header_lines: int, delimiter: str) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig") as stream:
        width = 0
        for number, line in islice(enumerate(stream, start=1), n_header_lines, None):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            if delimiter == " " or (delimiter not in line and '"' not in line):
                fields = line.split()  # OpenCV splits at spaces whatever the delimiter.
            else:
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            width = width or len(fields)
            limits.refuse_above(limits.MAX_FILE_COLUMNS, width, "columns")
            if len(fields) != width:
                raise ValueError(f"line {number} has {len(fields)} fields, but others {width}.")
            yield [field.strip() for field in fields]


def _table(cells: HostArray, response_span: tuple[int, int], spec: str, missing_mark: str) -> Table:
    codes, distinct = pd.factorize(cells.ravel())  # in order of first appearance
    numbers = np.array(pd.to_numeric(distinct, errors="coerce"), np.float64)
    is_missing = np.isin(distinct, ["", missing_mark, "nan", "NaN"])
    is_word = np.isnan(numbers) & ~is_missing
    numbers[is_word], numbers[is_missing] = np.arange(1, is_word.sum() + 1), MISSING
    if (np.abs(numbers) > MISSING).any():
        raise ValueError(f"{distinct[np.abs(numbers).argmax()]!r} is too large for float32.")
    codes = codes.reshape(cells.shape)
    values, has_words = numbers.astype(np.float32)[codes], is_word[codes].any(axis=0)
    outputs = _response_columns(response_span, cells.shape[1])
    if spec:
        types = _declared_types(spec, cells.shape[1])
        is_unclear = has_words & ~types
    else:
        types, is_unclear = has_words.copy(), has_words & ~(is_word | is_missing)[codes].all(axis=0)
        if len(outputs) == 1:
            types[outputs] |= (values[:, outputs] % 1 == 0).all()
    for at in np.flatnonzero(is_unclear):
        word = cells[is_word[codes[:, at]].argmax(), at]
        raise ValueError(
            f"column {at} should hold numbers, but holds {word!r}. Check headerLineCount and "
            "missch, or declare it 'cat' in varTypeSpec."
        )
    if len(outputs) > 1 and types[outputs].any():
        raise ValueError("several responses must all be ordered.")
    if (values[:, outputs] == MISSING).any():
        row = int((values[:, outputs] == MISSING).any(axis=1).argmax())
        raise ValueError(f"sample {row} has no response.")
    inputs = np.setdiff1d(np.arange(cells.shape[1]), outputs)
    responses = values[:, outputs] if outputs else np.zeros((len(values), 1), np.float32)
    flags = np.zeros((2, len(inputs) + responses.shape[1]), np.uint8)
    flags[:, : cells.shape[1]] = np.stack([types, has_words])[:, [*inputs, *outputs]]
    names = ["?", *distinct[is_word]]
    return Table(values[:, inputs], responses, flags[0], flags[1], names)


def _response_columns(span: tuple[int, int], width: int) -> list[int]:
    start = params.whole_number("responseStartIdx", span[0], _NO_RESPONSES, width - 1)
    if start == _NO_RESPONSES:
        return []
    start %= width
    stop = start + 1 if span[1] == -1 else span[1]
    return list(range(start, params.whole_number("responseEndIdx", stop, start + 1, width)))


def _declared_types(spec: str, width: int) -> HostArray:
    """True for each categorical column."""
    spec = "".join(spec.split())
    if spec in ("ord", "cat"):
        return np.full(width, spec == "cat")
    types = np.full(width, -1)
    for kind, ranges in _GROUP.findall(spec):
        for bounds in ranges.split(","):
            first, *_, last = map(int, bounds.split("-") * 2)
            if not first <= last < width:
                raise ValueError(f"varTypeSpec names {bounds}, but the columns end at {width - 1}.")
            types[first : last + 1] = kind == "cat"
    if _GROUP.sub("", spec) or (types < 0).any():
        raise ValueError(
            f"varTypeSpec must be 'ord', 'cat', or like 'ord[0-2,5]cat[3,4]' and cover all {width} "
            f"columns, unlike {spec!r}."
        )
    is_categorical: HostArray = types == 1
    return is_categorical
