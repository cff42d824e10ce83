"""Whether a table's first row names its columns."""

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.cell_store import CellStore
from gpuml.data.tables.column_types import is_missing, looks_like_number, mostly
from gpuml.data.tables.dates import looks_like_date


def has_header(store: CellStore) -> bool:
    """It is a header if it has words above numbers. In a table of text alone, it is data if its
    values recur in their columns."""
    if _counts_columns(store):
        return True
    if "?" in store.first_row:
        return False
    if store.stop == 1:
        return not any(map(_is_quantity, store.first_row))
    # Files joined end to end repeat their header a few times.
    n_repeats = len(store.repeats_of_first_row)
    n_repeats *= 10 * n_repeats < store.stop
    above_numbers, recurs, stands_out = [], [], False
    for at, (cell, below) in enumerate(zip(store.row(0), store.sample(1), strict=True)):
        values = [text for text in below if not is_missing(text)]
        if is_missing(cell) or not values:
            continue
        if mostly(_is_quantity, values):
            above_numbers.append(_is_quantity(cell) or values.count(cell) > n_repeats)
            continue
        recurs.append(values.count(cell) > n_repeats)
        if 5 * len(set(values)) <= len(values) and not (stands_out or any(recurs)):
            stands_out = np.count_nonzero(store.texts(at) == cell) == 1
    signs_of_data = above_numbers or recurs
    if not any(signs_of_data) or (above_numbers and 2 * sum(above_numbers) <= len(above_numbers)):
        return bool(signs_of_data)
    # Years or wavelengths as names look like data, but for the name over a column of labels.
    may_be_names = stands_out and not any(recurs)
    if all(above_numbers) and 2 * sum(signs_of_data) >= len(signs_of_data) and not may_be_names:
        return False
    raise ValueError(
        "its first row could be names or data, as only some of its cells are like those below. "
        "Give --header or --no-header."
    )


def has_header_for(store: CellStore, columns: Columns) -> bool:
    """As `has_header`, with the help of what a model knows, so that even one row is enough."""
    first = {cell.casefold() for cell in store.first_row}
    names = {name.casefold() for name in columns.names or ()}
    known = {str(value).casefold() for values in columns.categories.values() for value in values}
    n_named = len(first & names - known)
    has_quantities = any(map(_is_quantity, store.first_row))
    if 2 * n_named > len(names) or (n_named and not has_quantities):
        return True
    if has_quantities:
        return _counts_columns(store)
    return not first & known and not all(map(is_missing, store.row(0)))


def _counts_columns(store: CellStore) -> bool:
    """pandas writes 0, 1, 2 and so on for columns without names, perhaps after an index."""
    has_index = store.first_row[0] == ""
    counted = [cell for cell in store.first_row[has_index:] if looks_like_number(cell)]
    if len(counted) < 2 or counted != [str(number) for number in range(len(counted))]:
        return False
    below = store.sample(1)[has_index : has_index + len(counted)]
    are_fractions = all(any("." in (cell or "") for cell in column) for column in below)
    return has_index or len(counted) > 3 or are_fractions


def _is_quantity(cell: str | None) -> bool:
    return looks_like_number(cell or "") or looks_like_date(cell or "")
