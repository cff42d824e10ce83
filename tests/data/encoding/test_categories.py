"""Identifiers, labels and categories keep their identity, whatever holds them."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuml import DecisionTreeClassifier, TrainData, load, save
from gpuml.data.encoding import categories
from gpuml.data.encoding.columns import Columns
from gpuml.data.encoding.labels import encode_batch, encode_labels
from gpuml.data.streaming.chunks import joined
from gpuml.runtime.backend import resolve

NAN = np.nan
IDS = [2**60 + step for step in range(3)]
MARKED = np.array([*IDS, -1])[:, None]
HOLDERS = {
    "pandas": lambda: pd.DataFrame({"id": pd.array([*IDS, None], "Int64")}),
    "Arrow": lambda: pa.table({"id": [*IDS, None]}),
    "Polars": lambda: pl.DataFrame({"id": pl.Series([*IDS, None], dtype=pl.UInt64)}),
    "lists": lambda: [[value] for value in [*IDS, NAN]],
    "masked": lambda: np.ma.masked_equal(MARKED, -1),
    "marked array": lambda: TrainData(MARKED, missing=-1).X,
    "marked frame": lambda: TrainData(pd.DataFrame(MARKED), missing=-1).X,
    "marked text": lambda: TrainData(MARKED.astype(str), missing="-1").X,
}


def codes(columns, table):
    return columns.encode(table, allow_nan=True)[:, 0]


@pytest.mark.parametrize("holder", HOLDERS)
def test_long_identifiers_beside_a_missing_one(holder):
    columns = Columns.of(HOLDERS[holder](), [0])
    assert columns.categories[0].tolist() == IDS
    for other in HOLDERS.values():
        assert_array_equal(codes(columns, other()), [0, 1, 2, NAN])
    for dtype in (np.int64, np.uint64):
        assert_array_equal(codes(columns, np.array(IDS, dtype)[:, None]), [0, 1, 2])


def test_a_cast_never_makes_one_identifier_of_two(device):
    on_device = resolve().asarray
    columns = Columns.of(np.array([[-1], [IDS[0]]]), [0])
    later = on_device(np.array([[2**64 - 1], [IDS[0]], [IDS[1]]], np.uint64))
    assert_array_equal(codes(columns, later).tolist(), [NAN, 1, NAN])
    with pytest.raises(ValueError, match="holds floats, which cannot tell"):
        codes(columns, on_device(np.array([[IDS[1]]], float)))


@pytest.mark.parametrize("labels", [[1, 2**63 + 1, 2**63 + 2], [-1, 2**63 + 1, 2**63 + 2]])
def test_long_labels_in_lists_and_in_batches(labels):
    backend = resolve("cpu")
    assert encode_labels(backend, labels, 3)[0].tolist() == labels
    signed, unsigned = np.array(labels[:1]), np.array(labels[1:], np.uint64)
    classes, found = encode_batch(backend, unsigned, 2, signed)
    assert (classes.tolist(), found.tolist()) == (labels, [1, 2])
    assert joined([signed, unsigned]).tolist() == labels
    assert joined([pd.DataFrame(signed), pd.DataFrame(unsigned)])[0].tolist() == labels


@pytest.mark.parametrize("hold", [pl.Series, pa.array, lambda y: pa.chunked_array([y]), list])
def test_long_labels_beside_a_missing_one(hold):
    assert TrainData(np.eye(4), hold([*IDS, None])).y.tolist() == IDS


DAYS = pd.to_datetime(["2024-01-01", "2024-01-02"])
EQUAL = {
    "units of dates": (DAYS.as_unit("ns"), DAYS.as_unit("s")),
    "units of durations": (pd.to_timedelta([1, 2], "D").as_unit(unit) for unit in ("ns", "us")),
    "time zones": (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "dates and times": (DAYS, [datetime.date(2024, 1, day) for day in (1, 2)]),
    "bins": (pd.cut([0.5, 1.5], [0, 1, 2]), pd.cut([0.5, 1.5], [0.0, 1, 2])),
    "floats": (np.float32([0.1, 0.2]), [0.1, 0.2]),
    "decimals": ([Decimal("1.5"), Decimal(2)], [Decimal("1.50"), Decimal("2.00")]),
}


@pytest.mark.parametrize("pair", EQUAL)
def test_equal_categories_in_another_dtype(pair):
    frames = [pd.DataFrame({"c": pd.Categorical(values)}) for values in EQUAL[pair]]
    for first, later in (frames, frames[::-1]):
        assert_array_equal(codes(Columns.of(first), later), [0, 1])


@pytest.mark.parametrize(
    ("first", "later"), [(["a", "b"], [0]), (["a", "b"], ["0", "1"]), ([0, 1], ["a", "b"])]
)
def test_codes_in_place_of_labels_are_refused(first, later):
    columns = Columns.of(pd.DataFrame({"c": first}), ["c"])
    with pytest.raises(ValueError, match=r"'c' holds values such as .* Code it as it was"):
        codes(columns, pd.DataFrame({"c": later}))
    for unknown in (["z"], [NAN]):
        assert_array_equal(codes(columns, pd.DataFrame({"c": unknown})), [NAN])


@pytest.mark.parametrize("nothing", [None, NAN, pd.NaT])
def test_text_in_a_column_that_was_empty_in_training(tmp_path, nothing):
    table = pd.DataFrame({"remark": nothing, "k": [0, 1]})
    save(DecisionTreeClassifier().fit(table, [0, 1]), tmp_path / "model")
    assert load(tmp_path / "model").predict(table.assign(remark="late")).tolist() == [0, 1]
    with pytest.raises(ValueError, match="'remark' must hold numbers"):
        codes(Columns.of(table.assign(remark=[NAN, 1])), table.assign(remark="late"))


def test_an_unseen_category_visits_the_known_ones_only_once(monkeypatch):
    columns = Columns.of(pd.DataFrame({"user": [f"u{i}" for i in range(500)]}))
    size, visited, normalized = len(pickle.dumps(columns)), [], categories._normalized
    codes(columns, pd.DataFrame({"user": ["new"]}))
    monkeypatch.setattr(categories, "_normalized", lambda v: visited.append(v) or normalized(v))
    codes(columns, pd.DataFrame({"user": ["newer"]}))
    assert (visited, len(pickle.dumps(columns))) == (["newer"], size)
