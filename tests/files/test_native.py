import contextlib
import datetime
import io
import json
import os
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuml
from gpuml import RandomForestClassifier, RandomForestRegressor
from tests.support.trees import assert_same_forest

FIXTURES = Path(__file__).parent / "versions"
FRAME = pd.DataFrame(
    {
        "size": [1.0, 2, np.nan, 4, 5, 6] * 5,
        "colour": ["red", "blue", "red", None, "green", "blue"] * 5,
        "day": pd.date_range("2020-01-01", periods=30),
    }
)
LABELS = ["a", "b", "a", "c", "c", "b"] * 5


def small_model():
    return RandomForestClassifier(3, max_depth=2, use_surrogates=True, random_state=0).fit(
        FRAME, LABELS
    )


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def as_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.gpuml"
    gpuml.save(small_model().set_params(device="cpu"), path)
    return path


@pytest.mark.parametrize(
    "labels",
    [
        np.array(LABELS),
        np.array(LABELS, dtype=object),
        np.array(LABELS, dtype=bytes),
        np.arange(30) % 3 - 2**62,
        np.arange(30) % 2 == 0,
        np.array([datetime.date(2020, 1, 1 + i % 3) for i in range(30)]),
        np.datetime64("2020-01-01") + np.arange(30) % 3,
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_a_classifier_comes_back_whole(device, labels, tmp_path):
    model = RandomForestClassifier(
        25, oob_importance=True, categorical_features=("size",), class_weight={}, random_state=0
    ).fit(FRAME, labels)
    gpuml.save(model, tmp_path / "model.gpuml")
    loaded = gpuml.load(tmp_path / "model.gpuml")
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert_same_forest(loaded.forest_, model.forest_)
    assert np.array_equal(loaded.oob_importances_, model.oob_importances_)
    np.testing.assert_array_equal(loaded.predict(FRAME.iloc[:, ::-1]), labels, strict=True)


def test_equal_models_give_equal_files(tmp_path):
    for name in "ab":
        model = RandomForestRegressor(2, random_state=0).fit(FRAME, np.arange(30) / 7)
        gpuml.save(model, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert np.array_equal(gpuml.load(tmp_path / "a").predict(FRAME), model.predict(FRAME))


@pytest.mark.parametrize("name", ["forest-classifier", "tree-classifier", "boost"])
def test_version_1_classifiers_still_load(device, name):
    classifier = gpuml.load(FIXTURES / f"1-{name}.gpuml")
    assert classifier.predict(FRAME).tolist() == LABELS
    assert classifier.table_layout_.target_name == "label"


def test_version_1_regressors_still_load(device):
    forest, tree = (
        gpuml.load(FIXTURES / f"1-{name}-regressor.gpuml") for name in ("forest", "tree")
    )
    assert forest.predict([[0], [1], [np.nan]]).tolist() == [0.5, 1.5, -4]
    assert tree.predict([[0, 0], [np.nan, 9], [np.nan, 6]]).tolist() == [0.5, 0.5, -4]


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "model.gpuml"
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match="not fitted"):
        gpuml.save(RandomForestClassifier(), path)
    with pytest.raises(ValueError, match="oob_score holds a builtin_function"):
        gpuml.save(small_model().set_params(oob_score=max), path)
    with pytest.raises(ValueError, match="a model and then a path"):
        gpuml.save(str(path), small_model())

    def disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        gpuml.save(small_model(), path)
    assert [(item.name, item.read_bytes()) for item in tmp_path.iterdir()] == [
        (path.name, b"earlier")
    ]


def test_a_long_array_is_a_plain_npy_member_with_a_checksum(tmp_path):
    rows = np.random.default_rng(0).random((20_001, 7))
    gpuml.save(gpuml.NearestNeighbors().fit(rows), path := tmp_path / "model")
    content = members(path)
    assert content["0.npy"] == as_npy(rows)
    assert np.array_equal(gpuml.load(path).rows_, rows)
    path.write_bytes(path.read_bytes().replace(rows[9000].tobytes(), rows[0].tobytes()))
    with pytest.raises(ValueError, match="CRC"):
        gpuml.load(path)
    write(path, content | {"0.npy": as_npy(np.asfortranarray(rows, ">f8"))})
    assert np.array_equal(gpuml.load(path).rows_, rows)


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (tmp_path / "model").touch(0o600)
    gpuml.save(small_model(), tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("feature", lambda a: np.where(a >= 0, 3, a), "column that does not exist"),
        ("feature", lambda a: a[::-1], "size does not match|children come before"),
        ("feature", lambda a: a.astype(np.int64), "do not fit together"),
        ("tree_sizes", lambda a: a + 2, "do not fit together"),
        ("subsets", lambda a: a[1:], "do not fit together"),
        ("entry_class", lambda a: a + 3, "classes are out of range"),
        ("threshold", lambda a: a.astype(np.float32), "do not fit its"),
        ("weight", lambda a: a * 0, "impossible number"),
        ("gain", lambda a: a.astype(object), "size of"),
    ],
)
def test_trees_that_would_misguide_a_kernel_are_refused(saved, tmp_path, field, change, message):
    content = members(saved)
    forest = json.loads(content["model.json"])["model"]["fitted"]["forest_"]["fields"]
    name = f"{forest[field]['index']}.npy"
    write(tmp_path / "bad", content | {name: as_npy(change(np.load(io.BytesIO(content[name]))))})
    with pytest.raises(ValueError, match=message):
        gpuml.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": ', '"version": 9', "format version 9.*upgrade"),
        ('"RandomForestClassifier"', '"os.system"', "does not know"),
        ('"tree_keys_"', '"predict"', "no attribute 'predict'"),
        ('"index": 1}', '"index": 0}', "damaged"),
        ('"gini"', "[" * 40 + "]" * 40, "levels of nesting"),
        ('"gini"', "[" * 100_000 + "]" * 100_000, "damaged"),
    ],
    ids=range(6),
)
def test_a_strange_header_is_refused(saved, tmp_path, old, new, message):
    content = members(saved)
    write(
        tmp_path / "bad", content | {"model.json": content["model.json"].decode().replace(old, new)}
    )
    with pytest.raises(ValueError, match=message):
        gpuml.load(tmp_path / "bad")


def test_other_files_and_inflating_ones_are_refused(saved, tmp_path):
    write(tmp_path / "inflating", members(saved) | {"0.npy": bytes(10**7)}, zipfile.ZIP_DEFLATED)
    write(tmp_path / "other", {"notes.txt": "hello"})
    (tmp_path / "short").write_bytes(saved.read_bytes()[:-30])
    for name, message in {
        "inflating": "more bytes",
        "other": "not a gpuml",
        "short": "cut",
    }.items():
        with pytest.raises(ValueError, match=message):
            gpuml.load(tmp_path / name)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_changed_byte_is_refused_or_safe_to_predict_with(saved, data):
    """The checksums are made anew, so the model may well be another."""
    content, path = members(saved), saved.with_name("changed")
    name = data.draw(st.sampled_from([name for name in sorted(content) if name.endswith("npy")]))
    changed = bytearray(content[name])
    changed[-data.draw(st.integers(1, len(changed)))] = data.draw(st.integers(0, 255))
    write(path, content | {name: bytes(changed)})
    model = None
    with contextlib.suppress(ValueError):
        model = gpuml.load(path)
    if model is not None:
        probabilities = model.predict_proba(FRAME)
        assert probabilities.shape == (len(FRAME), 3)
        assert ((probabilities >= 0) & np.isfinite(probabilities)).all()


DAYS = pd.Series(pd.to_datetime(["2024-03-30", "2024-04-02", "2024-04-05"]))
ZONED_DAYS = DAYS.dt.tz_localize("Europe/Paris")  # The clocks change after the first.


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([0.1, 0.5, 0.9], 3),
        pd.cut([1, 5, 9], [0, 3, 6, 10], right=False),
        pd.cut(ZONED_DAYS, 3),
        pd.cut(DAYS - DAYS[0], 3),
        DAYS.dt.to_period("D"),
        ZONED_DAYS + pd.Timedelta(1, "ns"),
        [datetime.timedelta(days, 3, 7) for days in (-1, 0, 2)],
        [uuid.UUID(int=number) for number in range(3)],
    ],
    ids=lambda labels: type(next(iter(labels))).__name__,
)
def test_labels_of_rarer_kinds_come_back_as_given(labels, tmp_path):
    X = [[0], [1], [2]]
    gpuml.save(gpuml.DecisionTreeClassifier().fit(X, labels), tmp_path / "model.gpuml")
    answers = gpuml.load(tmp_path / "model.gpuml").predict(X).tolist()
    assert answers == list(labels)
    assert list(map(repr, answers)) == list(map(repr, labels))
