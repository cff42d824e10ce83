"""Errors name a row by its place in the whole table, also when a check sees only a chunk."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import SupportsInt

_first_row: ContextVar[int] = ContextVar("gpuml_first_row", default=0)


@contextmanager
def counting_rows_from(first: int) -> Iterator[None]:
    token = _first_row.set(first)
    try:
        yield
    finally:
        _first_row.reset(token)


def row_number(index: SupportsInt) -> int:
    """For a message about the row at `index` of the chunk in hand."""
    return _first_row.get() + int(index)
