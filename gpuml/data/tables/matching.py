"""Finding a model's columns in a file, by name or by position."""

from collections import Counter
from typing import Any
from unicodedata import normalize

from gpuml.data.encoding.cells import Kind, parse_scalar
from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.delimited.numbers import is_missing
from gpuml.data.tables.options import TableLayout
from gpuml.data.tables.table_file import TableFile

_MOST_SHOWN = 8


def match_columns(
    file: TableFile, columns: Columns, layout: TableLayout
) -> tuple[dict[int, Kind], int | None]:
    """The kind wanted at each of the file's positions, and the target's position. Columns are
    matched by name, or by position if either side has no names."""
    if file.names and columns.names:
        positions, target_at = _match_names(file, columns.names, layout)
    else:
        positions, target_at = _match_positions(file, layout)
    return {at: columns.kind(index) for index, at in enumerate(positions)}, target_at


def confirm_target(file: TableFile, at: int, classes: Any) -> None:
    """If the extra column were an identifier, every other would be read one place off."""
    if classes is not None:
        known, has_others = set(map(loose_value, classes)), False
        for batch in file.batches({at: "category"}):
            values = batch[at].dropna().unique()
            found = {loose_value(value) for value in values if not is_missing(str(value))}
            has_others = bool(found or has_others) and not found & known
            if found & known:
                break
        if has_others:
            raise ValueError(
                f"it has one column more than the model takes, and {file.place(at)}, where the "
                "target would be, holds none of the classes. Remove the extra column."
            )
    file.notes.append(f"Matched by position, with {file.place(at)} taken for the target.")


def listing(values: Any) -> str:
    """Some of the values, for a message."""
    values = list(values)
    more = f" and {len(values) - _MOST_SHOWN} more" * (len(values) > _MOST_SHOWN)
    return ", ".join(map(repr, values[:_MOST_SHOWN])) + more


def label_of(file: TableFile, position: int) -> str | int:
    return (file.names[position] or f"column {position}") if file.names else position


def find_name(names: list[str], name: str) -> int | None:
    if name in names:
        return names.index(name)
    alike = [at for at, other in enumerate(names) if other.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _match_names(
    file: TableFile, names: list[str], layout: TableLayout
) -> tuple[list[int], int | None]:
    labels = [str(label_of(file, at)) for at in range(file.width)]
    exact = {label: at for at, label in enumerate(labels)}
    found = {name: exact[name] if name in exact else find_name(labels, name) for name in names}
    claims = Counter(found.values())
    absent = [
        name for name, at in found.items() if at is None or (claims[at] > 1 and name not in exact)
    ]
    if absent:
        raise ValueError(f"it lacks columns that the model needs: {listing(absent)}.")
    positions = [at for at in found.values() if at is not None]
    target_at = None if layout.target_name is None else find_name(labels, layout.target_name)
    return positions, target_at


def _match_positions(file: TableFile, layout: TableLayout) -> tuple[list[int], int | None]:
    start = int(bool(file.names and not file.names[0]))  # an index, as in training
    places, features = range(start, file.width), layout.feature_positions
    target = [] if layout.target_position is None else [layout.target_position]
    whole = sorted([*features, *target, *layout.dropped_positions])
    while len(places) > len(whole) and file.is_blank(places[-1]):
        places = places[:-1]
    # The target, and the columns that training left out, may each be there or not.
    forms = features, [*features, *target], [*features, *layout.dropped_positions], whole
    readings = [dict(zip(sorted(f), places, strict=True)) for f in forms if len(f) == len(places)]
    if not readings:
        with_target = f", or {len(features) + 1} with the target" * len(target)
        with_all = f", or all {len(whole)} of its training file" * bool(layout.dropped_positions)
        raise ValueError(
            f"it has {len(places)} columns, but the model takes {len(features)}{with_target}"
            f"{with_all}."
        )
    if len({tuple(map(reading.get, features)) for reading in readings}) > 1:
        raise ValueError(
            f"it has {len(places)} columns, so it lacks either the target or the column that "
            "training left out. Give both or neither; the target's cells may be ?."
        )
    place_of = readings[-1]
    target_at = place_of.get(target[0]) if target else None
    if target_at not in (None, places[-1]) and file.is_blank(places[-1]):
        raise ValueError(
            "each line ends in a separator, so it is unclear whether the target is there. "
            "Remove those separators, or write ? for a missing last value."
        )
    return [place_of[at] for at in features], target_at


def loose_value(label: Any) -> Any:
    """What is equal for labels that differ only in spelling, as Yes and yes. do."""
    return parse_scalar(normalize("NFKC", str(label)).casefold().strip(" .'\""))
