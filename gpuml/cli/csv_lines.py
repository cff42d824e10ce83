"""A table of results as CSV. Each distinct value is spelled once, which pandas would not do."""

import csv
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd


def csv_lines(table: Any, *, with_header: bool) -> str:
    header = [",".join(_quoted(table.columns))] * with_header
    first, *others = (_spelled(column) for _, column in table.items())
    rows = map(",".join, zip(first, *others, strict=True)) if others else first
    return "\n".join([*header, *rows, ""])


def _spelled(column: Any) -> Any:
    codes, distinct = column.array.factorize()
    is_numbers = column.dtype.kind in "iuf"
    texts = (
        np.asarray(distinct).astype(str) if is_numbers else _quoted(pd.Index(distinct).astype(str))
    )
    return np.append(np.array(texts, object), "")[codes].tolist()


def _quoted(texts: Any) -> list[str]:
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows([text] for text in texts)
    return [line.removesuffix("\r\n") for line in lines]
