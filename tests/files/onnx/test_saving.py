"""The file, from Python and from the command, and what is refused."""

import json
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import gpuml
from gpuml.cli import main
from gpuml.files import native
from gpuml.files.onnx import graph
from tests.files.onnx.runtime import assert_same, run
from tests.support.catalogue import problem

X, Y = problem("SVC")


class Subclass(gpuml.DecisionTreeClassifier):
    """It may predict in its own way."""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_the_file_names_its_columns_and_classes(path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = gpuml.DecisionTreeClassifier().fit(frame, np.array(["x", "y", "z"])[Y])
    gpuml.save(model, path)
    assert list(assert_same(model, frame, content=path)) == ["label", "probabilities"]
    metadata = {item.key: json.loads(item.value) for item in onnx.load(path).metadata_props}
    assert metadata == {"feature_names": list("abcd"), "classes": list("xyz")}
    gpuml.save(model, again := path.with_name("AGAIN.ONNX"))
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("names", [["label", "gpuml_0", "output_label"], ["", "a", "b"], [0, 1, 2]])
def test_awkward_column_names(names, path):
    frame = pd.DataFrame(dict(zip(names, [X[:, 0], X[:, 1], Y.astype(str)], strict=True)))
    gpuml.save(model := gpuml.DecisionTreeClassifier().fit(frame, Y), path)
    assert_same(model, frame, content=path)


def test_a_zip_with_that_name_loads_and_a_graph_does_not(path):
    native.save(model := gpuml.DecisionTreeClassifier().fit(X, Y), path)
    assert (gpuml.load(path).predict(X) == model.predict(X)).all()
    gpuml.save(model, path)
    with pytest.raises(ValueError, match="is an ONNX graph"):
        gpuml.load(path)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (gpuml.KNeighborsClassifier(weights=np.exp), "weights are a Python function"),
        (gpuml.SVC(kernel=np.inner), "kernel is a Python function"),
        (gpuml.NearestNeighbors(), "NearestNeighbors cannot be exported to ONNX: it is a search"),
        (Subclass(), "only gpuml's own estimators"),
        (Ridge(), "only gpuml's own estimators"),
        (make_pipeline(gpuml.SVC()), "skl2onnx.to_onnx"),
    ],
)
def test_a_refusal_gives_its_reason_and_keeps_the_file(model, reason, path):
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=reason):
        gpuml.save(model.fit(X, Y), path)
    assert [own.read_bytes() for own in path.parent.iterdir()] == [b"earlier"]


def test_bad_arguments(path):
    with pytest.raises(ValueError, match="not fitted"):
        gpuml.save(gpuml.SVC(), path)
    model = gpuml.DecisionTreeClassifier().fit(X, Y)
    with pytest.raises(ValueError, match="float32 or float64"):
        gpuml.save(model, path, dtype=int)
    with pytest.raises(ValueError, match="only for a file whose name"):
        gpuml.save(model, path.with_suffix(".gpuml"), dtype="float32")


@pytest.fixture
def train(tmp_path, path):
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 1, "a", "b"), "y": Y})
    frame.to_csv(tmp_path / "table.csv", index=False)
    command = ["train", str(tmp_path / "table.csv"), "--task", "classification"]
    return frame, lambda model, to=path: main([*command, "--model", model, "-o", str(to)])


@pytest.mark.parametrize("name", ["tree", "logistic"])
def test_the_command_exports(name, train, path):
    frame, command = train
    native_path = path.with_suffix(".gpuml")
    assert command(name) == command(name, native_path) == 0
    rows = frame[["size", "kind"]]
    expected = gpuml.load(native_path).predict_proba(rows)
    np.testing.assert_allclose(run(path, rows)["probabilities"], expected, atol=1e-5)


def test_the_command_keeps_a_model_that_is_too_large(train, path, monkeypatch, capsys):
    monkeypatch.setattr(graph, "_MAX_BYTES", 100)
    assert train[1]("tree") == 1
    assert "more than the 2 GiB" in capsys.readouterr().err
    assert not path.exists()
    assert gpuml.load(f"{path}.gpuml").n_features_in_ == 2


def test_the_command_asks_for_onnx_before_it_trains(train, path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert train[1]("tree") == 1
    assert "pip install onnx" in capsys.readouterr().err
    assert [own.name for own in path.parent.iterdir()] == ["table.csv"]
