from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuml import DecisionTreeClassifier, load, save
from gpuml.cli import report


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


@pytest.fixture
def numbers(gpuml):
    """numbers.csv; rare.csv has a third class in one row, and gaps.csv has missing values."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(900, 2)), columns=["a", "b"])
    table["label"] = (table["a"] + random.normal(size=900) > 0).astype(int)
    table.to_csv("numbers.csv", index=False)
    table[["a", "b"]].to_csv("rows.csv", index=False)
    table.assign(label=table["label"].mask(table.index == 7, 2)).to_csv("rare.csv", index=False)
    table.assign(a=table["a"].mask(random.random(900) < 0.2)).to_csv("gaps.csv", index=False)
    return table


@pytest.mark.parametrize(
    "model", ["forest --set max_depth=2", "tree", "boost", "bayes", "logistic", "mlp"]
)
def test_train_writes_and_replaces_an_opencv_file(gpuml, numbers, model):
    assert gpuml("train numbers.csv --model tree --task regression -o m.yml.gz").code == 0
    assert gpuml(f"train numbers.csv --model {model} -o m.yml.gz").code == 0
    predicted = gpuml("predict m.yml.gz rows.csv").out.split()[1:]
    assert np.mean(np.array(predicted, int) == numbers["label"]) > 0.7


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("shop.csv --target bought", "the class 'no'"),
        ("shop.csv --target noise", "category 'Bern'"),
        ("numbers.csv --model svm", "scaling in front"),
        ("numbers.csv --model mlp --label-map 1=5", "classes 0, 1, 2"),
        ("rare.csv --model boost --task classification", "3 classes"),
    ],
)
def test_train_refuses_before_it_trains(gpuml, numbers, arguments, reason, monkeypatch):
    monkeypatch.setattr(report, "fit_and_measure", lambda *_: pytest.fail("It trained."))
    result = gpuml(f"train {arguments} -o m.xml")
    assert (result.code, reason in result.err, list(Path().glob("m.*"))) == (1, True, [])


@pytest.mark.parametrize("arguments", ["gaps.csv", "numbers.csv --set voting=soft"])
def test_a_model_that_is_refused_only_once_trained_is_kept(gpuml, numbers, arguments):
    Path("m.yml.gpuml").write_text("earlier")
    result = gpuml(f"train {arguments} --set max_depth=4 -o m.yml")
    assert (result.code, "is kept in m.yml.2.gpuml" in result.err) == (1, True)
    assert load("m.yml.2.gpuml").forest_.n_trees == 100
    assert Path("m.yml.gpuml").read_text() == "earlier"


def test_only_a_lone_model_is_replaced_and_only_by_a_model(gpuml, numbers):
    gpuml("train numbers.csv --model tree -o m.yml")
    gpuml("train numbers.csv --model tree -o m.gpuml")
    model = Path("m.yml").read_text()
    for command, text in [
        ("predict m.gpuml numbers.csv", model),
        ("train numbers.csv", model + "camera: 3\n"),
        ("train numbers.csv", "%YAML:1.0\n---\ncamera: 3\n"),
        ("train numbers.csv", "camera: 3\n"),
    ]:
        Path("m.yml").write_text(text)
        assert "--force" in gpuml(f"{command} -o m.yml").err
        assert Path("m.yml").read_text() == text
