"""Parquet files and folders as pandas, Dask and Spark write them."""

from contextlib import nullcontext
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpuml import DecisionTreeRegressor, TrainData
from gpuml.data.tables.options import ReadOptions
from gpuml.data.tables.reading import read_batches_for

FRAME = pd.DataFrame(
    {
        "town": ["a/b", "a/b", "c d", "c d"],
        "code": ["007", "007", "08", "08"],
        "year": [9, 10, 9, 10],
        "x": [0.5, 1.5, 2.5, 3.5],
        "y": [0.25, 0.75, 1.25, 1.75],
    }
)


def cells(data):
    return data.X.to_dict("list")


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    (folder := tmp_path / "t.parquet").mkdir()
    pd.DataFrame({"x": [1], "y": ["a"]}).to_parquet(folder / "0.parquet")
    pd.DataFrame({"y": ["b"], "x": [2.5]}).to_parquet(folder / "1.parquet")
    data = TrainData.from_file(folder)
    assert (cells(data), data.y.tolist()) == ({"x": [1, 2.5]}, ["a", "b"])
    pd.DataFrame({"y": ["b"]}).to_parquet(folder / "2.parquet")
    with pytest.raises(ValueError, match=r"part 2\.parquet has other columns"):
        TrainData.from_file(folder)


@pytest.mark.parametrize("keys", [["town"], ["code", "year"], ["y"], ["town", "x"]])
def test_columns_kept_as_folder_names_come_back(tmp_path, keys):
    FRAME.to_parquet(folder := tmp_path / "a=b.parquet", partition_cols=keys)
    data = TrainData.from_file(folder)
    assert list(cells(data).items()) == list(FRAME.drop(columns="y").to_dict("list").items())
    assert data.y.tolist() == FRAME["y"].tolist()
    model = DecisionTreeRegressor().fit(data)
    batches = read_batches_for(folder, model.columns_, None, ReadOptions(), None, 1, [])
    assert pd.concat(samples for samples, _ in batches).to_dict("list") == cells(data)


def test_text_stays_a_dictionary_however_each_part_holds_it(tmp_path):
    (folder := tmp_path / "t.parquet").mkdir()
    long = "x" * 10_000
    parts = [
        pa.array(["a", None]),
        pa.DictionaryArray.from_arrays(pa.array([0] * 3000, pa.int8()), [long], ordered=True),
        pa.array(["b"], pa.large_string()),
        pa.nulls(1),
    ]
    for at, part in enumerate(parts):
        parquet.write_table(pa.table({"text": part}), folder / f"{at}.parquet")
    column = TrainData.from_file(folder, None).X["text"]
    assert column.value_counts().to_dict() == {long: 3000, "a": 1, "b": 1}
    assert column.memory_usage(deep=True) < 3 * len(long)


def test_a_missing_key_and_a_key_that_the_parts_also_hold(tmp_path):
    for year, town in [("1", "u"), ("__HIVE_DEFAULT_PARTITION__", "v")]:
        (part := tmp_path / f"t.pq/year={year}/town={town}").mkdir(parents=True)
        parquet.write_table(pa.table({"town": [town], "y": [0.5]}), part / "0.pq")
    data = TrainData.from_file(tmp_path / "t.pq", "y")
    assert data.X.fillna(-1).to_dict("list") == {"town": ["u", "v"], "year": [1, -1]}
    FRAME.to_parquet(tmp_path / "t.pq/stray.pq")
    with pytest.raises(ValueError, match="not all in folders named after the same columns"):
        TrainData.from_file(tmp_path / "t.pq")


def test_parts_keep_their_order_and_hidden_ones_are_left_out(tmp_path):
    (folder := tmp_path / "t.parquet" / "_temporary").mkdir(parents=True)
    FRAME.to_parquet(folder / "0.parquet")
    (folder.parent / "._part.0.parquet").write_text("Mac OS X")
    with pytest.raises(ValueError, match="no Parquet files"):
        TrainData.from_file(folder.parent)
    for at in range(12):
        pd.DataFrame({"x": [at], "y": ["a"]}).to_parquet(folder.parent / f"part.{at}.parquet")
    assert cells(TrainData.from_file(folder.parent)) == {"x": list(range(12))}


def test_an_index_is_not_taken_for_the_target(tmp_path):
    unnamed = FRAME.set_axis(pd.MultiIndex.from_arrays([[1, 1, 2, 2], [7, 3, 5, 1]]))
    for frame in (unnamed, FRAME.set_index("town"), FRAME.set_index(["town", "code"])):
        frame.to_parquet(tmp_path / "t.parquet")
        with pytest.warns(UserWarning, match="index") if frame is unnamed else nullcontext():
            data = TrainData.from_file(tmp_path / "t.parquet")
        assert (data.names, data.y.tolist()) == (list(FRAME)[:-1], FRAME["y"].tolist())


def test_far_dates_as_spark_writes_them(tmp_path):
    days = [datetime(9999, 12, 31), datetime(1600, 1, 1)]
    table, path = pa.table({"day": days, "y": [0, 1]}), tmp_path / "t.parquet"
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert cells(TrainData.from_file(path)) == {"day": days}
