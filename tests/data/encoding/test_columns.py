"""Whatever holds the numbers, a model sees the same matrix; bad cells are named."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuml import RandomForestClassifier, RandomForestRegressor, load, save
from gpuml.data.encoding.categories import CategoryIndex
from gpuml.data.encoding.columns import Columns
from gpuml.runtime import limits
from gpuml.runtime.backend import resolve, to_host

NAN = np.nan
VALUES = np.random.default_rng(0).integers(0, 100, (60, 3)).astype(np.float64)
TARGET = VALUES @ [1, 2, 3]


def memory_mapped(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    return np.load(tmp_path / "x.npy", mmap_mode="r")


def misaligned(_):
    return np.frombuffer(b"." + VALUES.tobytes(), offset=1).reshape(VALUES.shape)


@pytest.mark.parametrize(
    "hold",
    [
        lambda _: VALUES.tolist(),
        lambda _: np.asfortranarray(VALUES),
        lambda _: np.repeat(VALUES[::-1], 2, axis=1)[::-1, ::2],
        lambda _: VALUES.astype(">f8"),
        lambda _: VALUES.astype(np.float16),
        lambda _: VALUES.astype(np.uint8),
        lambda _: VALUES.astype(object),
        lambda _: VALUES.astype(str),
        lambda _: pd.DataFrame(VALUES),
        lambda _: pd.DataFrame(VALUES).astype({0: "Int64", 1: np.int8, 2: "Float32"}),
        memory_mapped,
        misaligned,
    ],
)
def test_any_container_gives_the_same_forest(device, hold, tmp_path):
    X = hold(tmp_path)
    fit = RandomForestRegressor(2, max_depth=4, random_state=0).fit
    assert np.array_equal(fit(X, pd.Series(TARGET)).predict(X), fit(VALUES, TARGET).predict(VALUES))


def test_a_mixed_frame_is_encoded_by_kind():
    frame = pd.DataFrame(
        {
            "text": ["b", None, "a"],
            "category": pd.Categorical([30, 10, None], [30, 20, 10]),
            "flag": pd.array([True, None, False]),
            "moment": pd.to_datetime(["1970-01-02 01:00+01:00", None, "1969-12-31 01:00+01:00"]),
            "day": [datetime.date(1970, 1, 3), None, datetime.date(1970, 1, 1)],
            "span": pd.to_timedelta([1.5, None, 60], unit="s"),
            "money": [Decimal("1.5"), None, Decimal(2)],
        }
    )
    columns = Columns.of(frame)
    expected = [
        [1, 1, 1, 86400, 172800, 1.5, 1.5],
        [NAN, 0, *[NAN] * 5],
        [0, NAN, 0, -86400, 0, 60, 2],
    ]
    np.testing.assert_array_equal(columns.encode(frame, allow_nan=True), expected)
    shuffled = frame.iloc[:, ::-1].assign(
        extra=1, text=["a", "new", "b"], category=["10", "x", "30"]
    )
    np.testing.assert_array_equal(
        columns.encode(shuffled, allow_nan=True)[:, :2], [[0, 0], [NAN, NAN], [1, 1]]
    )
    assert columns.unseen_categories(shuffled) == {0: ["new"], 1: ["x"]}


@pytest.mark.parametrize("labels", [[2019, 2020, 2021], [0, 1, 2], [0, "b", "c"]])
def test_labels_that_are_not_text_still_restore_the_order(labels):
    frame = pd.DataFrame(VALUES, columns=labels)
    assert np.array_equal(Columns.of(frame).encode(frame.iloc[:, ::-1], allow_nan=False), VALUES)


def test_categories_match_through_spaces_truth_values_and_intervals(tmp_path):
    frame = pd.DataFrame(
        {"a": [" x", " y"], "b": ["False", "True"], "c": pd.cut([1, 5], [0, 2, 9])}
    )
    later = frame.assign(a=["x", "y"], b=[False, True])
    save(RandomForestClassifier(1).fit(frame, [0, 1]), tmp_path / "model")
    assert load(tmp_path / "model").columns_.encode(later, allow_nan=False).tolist() == [
        [0] * 3,
        [1] * 3,
    ]


@pytest.mark.parametrize(
    "y", [np.array([1, 2], object), np.array([b"a", b"b"]), pd.cut([1, 5], [0, 2, 9])]
)
def test_score_takes_the_labels_that_fit_takes(y):
    assert RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], y).score([[0], [0]], y) == 0.5


def test_lists_keep_numbers_beside_text_and_masks_mean_missing():
    rows = [[1.5, "a"], [2, "b"]]
    assert Columns.of(rows).encode(rows, allow_nan=False).tolist() == [[1.5, 0], [2, 1]]
    masked = np.ma.masked_equal([[1, -9]], -9)
    np.testing.assert_array_equal(Columns.of(masked).encode(masked, allow_nan=True), [[1, NAN]])


def test_the_callers_arrays_are_never_changed(device):
    X = np.arange(900.0).reshape(300, 3)
    RandomForestRegressor(1, max_depth=2, categorical_features=[0]).fit(X, X[:, 1]).predict(X)
    assert np.array_equal(X.ravel(), np.arange(900))


def test_no_rows_to_predict_give_no_answers(device):
    model = RandomForestClassifier(2, max_depth=1).fit(VALUES, TARGET > 300)
    assert model.predict_proba(VALUES[:0]).shape == (0, 2)
    assert model.predict(VALUES[:0]).shape == (0,)


FRAME = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}, dtype=np.float32)


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([1, 2], [0, 1], None, "must be 2-D"),
        ([[1], [2, 3]], [0, 1], None, "differ in length"),
        (np.empty((0, 2)), [], None, "0 sample"),
        (np.eye(2), sparse.eye(2), None, r"y is sparse.*toarray"),
        (FRAME.assign(b=[0, -np.inf]), [0, 1], None, "column 'b' contains infinity.* row 1"),
        (FRAME.set_axis(["a", "a"], axis=1), [0, 1], None, "several columns named 'a'"),
        (FRAME.astype(complex), [0, 1], None, "Complex data"),
        (FRAME, [0], None, "X has 2 rows, but y has 1"),
        (FRAME, [[0, 1], [1, 0]], None, "one value per row"),
        (FRAME, [0, NAN], None, "y contains a missing value.* row 1"),
        (FRAME, ["a", None], None, "y contains a missing value in row 1"),
        (FRAME, ["a", 1], None, "cannot be sorted: int, str"),
        (FRAME, [0, 1], [1, -1], "sample_weight is negative in row 1"),
        (FRAME, [0, 1], [0, 0], "zero in every row"),
        (FRAME, [0, 1], [1, "heavy"], "row 1 holds 'heavy'"),
    ],
)
def test_bad_input_is_named_and_the_earlier_model_stays(X, y, weights, message):
    model = RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], ["no", "yes"])
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)
    assert model.predict([[1]]).tolist() == ["yes"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME[["a"]], "lacks columns.*'b'"),
        (FRAME.assign(a=["1", "many"]), "column 'a' must hold numbers, but row 1 holds 'many'"),
        (
            FRAME.assign(a=[1, 1e300]),
            r"column 'a' contains infinity \(or too much for float32\) in row 1",
        ),
        (FRAME.assign(a=pd.to_datetime(["2020", "2021"])), "column 'a' must hold numbers"),
    ],
)
def test_bad_input_to_predict_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(1).fit(FRAME, [0, 1]).predict(X)


def test_estimators_that_refuse_nan_name_the_column():
    with pytest.raises(ValueError, match=r"column 'b' contains a missing value \(NaN\) in row 0"):
        Columns.of(FRAME).encode(FRAME.assign(b=[NAN, 1]), allow_nan=False)


def test_input_past_a_limit_is_refused():
    count = limits.MAX_CLASSES + 1
    with pytest.raises(ValueError, match="classes in y: 65,536, and the limit is 65,535"):
        RandomForestClassifier().fit(np.zeros((count, 1)), np.arange(count))
    zeros = np.broadcast_to(0.0, (limits.MAX_ROWS + 1, 1))
    with pytest.raises(ValueError, match="Too many rows"):
        RandomForestClassifier().fit(zeros, zeros[:, 0])
    with pytest.raises(ValueError, match="Too many categories in X column 0"):
        Columns.of(np.arange(limits.MAX_CATEGORIES + 1)[:, None], [0])
    with pytest.raises(ValueError, match="y in row 1 is larger"):
        RandomForestRegressor().fit(FRAME, [0, -1e101])


def test_a_few_rows_of_numeric_categories_are_coded_as_many_are():
    columns = Columns.of(np.float32([[0.1, 5], [7, 6], [-2, 7]]), [0])
    rows = np.float32([[7, 1], [0.1, 2], [3, 3], [NAN, 4]])
    for copies in (1, 10):
        coded = columns.encode(np.tile(rows, (copies, 1)), allow_nan=True)
        np.testing.assert_array_equal(coded[:4], [[2, 1], [1, 2], [NAN, 3], [NAN, 4]])


def test_a_long_identifier_is_not_taken_for_its_neighbour():
    columns = Columns.of(pd.DataFrame({"id": [str(2**60), str(2**60 + 2)]}))
    codes = columns.encode(pd.DataFrame({"id": 2**60 + np.arange(3)}), allow_nan=True)
    np.testing.assert_array_equal(codes[:, 0], [0, np.nan, 1])


@pytest.mark.parametrize("known", [[0, 3, 7], [1.5, 3, 7], [-2, 3, 7], [3, 7, 1e12]])
def test_numeric_categories_are_found_by_exact_value(device, known):
    values = [*known, 0, 2.5, 3.25, 8, -1, -2, 1e30, -1e30, np.nan, np.inf] * 3
    expected = [known.index(value) if value in known else np.nan for value in values]
    column = resolve().asarray(np.array(values))
    np.testing.assert_array_equal(
        to_host(CategoryIndex(np.array(known), "").codes(column)), expected
    )
