import numpy as np
import pytest

import gpuml.opencv as ml
from tests.opencv.support import MISSING, assert_alike

X = np.float32([[1, 5, 7], [2, 5, 9], [3, 6, 7], [4, 6, 9], [5, MISSING, 9], [6, 8, 7]])
Y = np.int32([3, 3, 4, 4, 9, 9])
_NEED_ARGUMENTS = ("CatCount", "Names", "Sample", "SubMatrix", "SubVector", "Values")
CASES = {
    "plain": (X, 0, Y),
    "columns": (X.T.copy(), 1, Y[:, None]),
    "outputs": (X, 0, X[:, ::2].copy()),
    "shared categories": (
        X[:, [2, 0, 2]],
        0,
        np.float32(Y),
        None,
        None,
        None,
        np.uint8([1, 0, 1, 1]),
    ),
    "subsets": (X, 0, Y, np.int32([2, 1]), np.int32([5, 0, 2, 4]), X[:, 0], np.uint8([0, 1, 1, 1])),
}


def everything(ml, case):
    data = ml.TrainData_create(*CASES[case])
    names = [name for name in dir(data) if name[:3] == "get" and name[3:] not in _NEED_ARGUMENTS]
    before = {name: getattr(data, name)() for name in names}
    data.setTrainTestSplitRatio(0.7, shuffle=False)
    if case == "outputs":  # With no classes, cv2 throws for these after a split.
        names = [name for name in names if "NormCat" not in name]
    return (
        [before, {name: getattr(data, name)() for name in names}],
        [data.getCatCount(2), data.getTrainSamples(ml.COL_SAMPLE)],
        [data.getSubVector(v, np.int32([4, 1])) for v in (Y, Y[None])],
        [ml.TrainData_getSubMatrix(X, np.int32([2, 1]), layout) for layout in (0, 1)],
    )


@pytest.mark.parametrize("case", CASES)
def test_getters_answer_as_cv2s_do(both, case):
    assert_alike(*both(everything, case), 0)


def test_a_shuffle_follows_the_seed_and_keeps_rows_with_their_responses():
    def split():
        ml.setRNGSeed(5)
        data = ml.TrainData_create(np.arange(50), ml.ROW_SAMPLE, np.arange(50))
        data.setTrainTestSplit(30)
        assert (data.getTestSamples() == data.getTestResponses()).all()
        return np.hstack([data.getTrainSampleIdx(), data.getTestSampleIdx()])[0].tolist()

    assert split() == split() != sorted(split()) == list(range(50))


def test_buffers_are_filled():
    data, row, values = ml.TrainData_create(*CASES["subsets"]), np.zeros(2), np.zeros(2)
    data.getSample(np.int32([0, 2]), 1, row)
    data.getValues(1, np.int32([4, 5]), values)
    assert (row.tolist(), values.tolist()) == ([2, 9], [-1, 8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"varIdx": [3]}, "varIdx must choose .* from 0 to 2"),
        ({"sampleIdx": np.uint8([1, 0])}, "mask of 2 values, but needs 6"),
        ({"sampleWeights": [1, 2]}, "2 values, not 6"),
        ({"varType": [0, 0, 0]}, "each of 4 variables"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ml.TrainData_create(X, ml.ROW_SAMPLE, Y, **options)


def loaded(folder, text, *arguments, **named):
    (folder / "table.csv").write_bytes(text.encode())
    return ml.TrainData.loadFromCSV(folder / "table.csv", *arguments, **named)


@pytest.mark.parametrize(
    "text",
    [
        "size,colour,kind\n1.5,red,a\n?,blue,b\n# note\n3,?,a\n",
        '\ufeffsize,colour,kind\r\n1.5, "red",a\r\n\r\n,blue ,b\r\n3,"",a',
        "size,colour,kind,\n1.5,red,a,\n?,blue,b,\n3,,a,\n",
        "size colour kind\n1.5  red a\n? blue\tb\n3 ? a\n",
    ],
)
def test_words_share_one_counter_and_gaps_are_missing(tmp_path, text):
    data, names = loaded(tmp_path, text, 1), []
    data.getNames(names)
    assert names == ["?", "red", "a", "blue", "b"]
    assert data.getSamples().tolist() == [[1.5, 1], [MISSING, 3], [3, MISSING]]
    assert data.getResponses().tolist() == [[2], [4], [2]]
    assert data.getVarType().tolist() == data.getVarSymbolFlags().tolist() == [[0, 1, 1]]
    assert data.getMissing().tolist() == [[0, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("arguments", "responses", "types"),
    [
        ((), [4], [0, 0, 0, 1]),
        ((1,), [2.5], [0, 0, 0, 0]),
        ((0, 2), [1, 2.5], [0, 0, 0, 0]),
        ((-2, 0), [0], [0, 0, 0, 0, 0]),
        ((0, -1, "ord[0-1,3]cat[2]"), [1], [0, 1, 0, 0]),
    ],
)
def test_responses_and_types(tmp_path, arguments, responses, types):
    data = loaded(tmp_path, "1;2.5;3;4\n5;6;7;8\n", 0, *arguments, delimiter=";")
    assert data.getResponses()[0].tolist() == responses
    assert data.getVarType().tolist() == [types]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", (), "no samples"),
        ("1,2\n3\n", (), "line 2 has 1 fields"),
        ("x,y\n1,2\n", (), "holds 'x'. Check headerLineCount"),
        ("1,2\n3,?\n", (), "sample 1 has no response"),
        ("1,2\n", (0, 1, "ord[0]"), "cover all 2 columns"),
        ("1,2\n", (5,), "responseStartIdx"),
        ("1e39,2\n", (), "too large"),
    ],
)
def test_bad_files_are_named(tmp_path, text, arguments, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        loaded(tmp_path, text, 0, *arguments)
