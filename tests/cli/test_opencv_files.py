import numpy as np

from gpuml import DecisionTreeClassifier, save


def test_predict_and_info_take_an_opencv_file(gpuml):
    X = np.array([[1, 10], [2, 20], [3, 10], [4, 30]])
    save(DecisionTreeClassifier(categorical_features=[1]).fit(X, [5, 7, 5, 7]), "tree.xml.gz")
    np.savetxt("rows.csv", X, "%d", ",")
    assert gpuml("predict tree.xml.gz rows.csv").out.split() == ["prediction", "5", "7", "5", "7"]
    lines = [" ".join(line.split()) for line in gpuml("info tree.xml.gz").out.splitlines()]
    assert lines[0] == "format: OpenCV"
    assert lines[1].startswith("model: DecisionTreeClassifier(")
    assert lines[2:] == [
        "columns: 2",
        "categories: in 1 (1)",
        "classes: 2 (5, 7)",
        "trees: 1, with 3 nodes",
    ]


def test_info_describes_a_native_file_and_refuses_a_table(gpuml):
    gpuml("train shop.csv --target bought --model logistic -o shop.gpuml")
    out = gpuml("info shop.gpuml").out
    for fact in ("gpuml", "LogisticRegression(", "3 (noise, town, size)", "2 (no, yes)"):
        assert fact in out
    result = gpuml("info shop.csv")
    assert (result.code, "not a gpuml" in result.err) == (1, True)
