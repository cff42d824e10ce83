"""scikit-learn's pipelines with gpuml's estimators, through skl2onnx."""

import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gpuml
from gpuml.files.onnx.converters import REFUSALS
from tests.files.onnx.runtime import assert_same, run
from tests.support.catalogue import CLASSIFIERS, NAMES, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PLAIN = {"zipmap": False}
X, Y = problem("SVC")
FRAME = pd.DataFrame(
    {"a": X[:, 0], "kind": pd.Series(np.where(X[:, 1] > 1, "x", "y"), dtype=object), "n": Y * 2}
)


def exported(model, X, **arguments):
    proto = to_onnx(model, X, **arguments)
    onnx.checker.check_model(proto, full_check=True)
    return proto.SerializeToString()


@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, None), (np.float64, 15)])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in REFUSALS])
def test_each_estimator_ends_a_pipeline(name, dtype, opset):
    X, y = problem(name)
    X, rows = X.astype(dtype), problem(name, seed=1)[0].astype(dtype)
    pipeline = make_pipeline(StandardScaler(), make(name)).fit(X, y)
    options = PLAIN if name in CLASSIFIERS else None
    assert_same(pipeline, rows, 1e-4, exported(pipeline, X, options=options, target_opset=opset))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_are_dictionaries_by_default(dtype):
    rows, y = X.astype(dtype), np.array(["x", "y", "z"])[Y]
    model = make_pipeline(make("VariationalPCA"), make("RandomForestClassifier")).fit(rows, y)
    found = run(exported(model, rows), rows)
    assert found["output_label"].tolist() == model.predict(rows).tolist()
    shares = pd.DataFrame(found["output_probability"])[list("xyz")]
    np.testing.assert_allclose(shares, model.predict_proba(rows), atol=1e-6)


def test_a_table_goes_through_a_column_transformer():
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["a", "n"]))
    table = FRAME.astype({"a": np.float32, "n": np.float32})
    model = make_pipeline(columns, gpuml.LogisticRegression()).fit(table, Y)
    assert_same(model, table, 1e-5, exported(model, table, options=PLAIN))


def test_a_tree_takes_the_tables_own_columns_by_name():
    model = make_pipeline(gpuml.DecisionTreeRegressor(categorical_features=["n"]))
    model.fit(FRAME, X[:, 1])
    shuffled = FRAME[["n", "a", "kind"]]
    assert_same(model, shuffled, content=exported(model, shuffled))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make("VariationalPCA"), LogisticRegression()),
        make_pipeline(make("KMeans"), LogisticRegression()),
        make_pipeline(make("KMeans"), gpuml.LogisticRegression()),
        make_pipeline(make_union(make("KMeans"), StandardScaler()), gpuml.SVC()),
        CalibratedClassifierCV(make("MLPClassifier"), cv=2),
        CalibratedClassifierCV(make("SVC"), cv=2),
        GridSearchCV(gpuml.SVC(), {"C": [1]}, cv=2),
        GridSearchCV(gpuml.LogisticRegression(), {"C": [1, 2]}, cv=2),
        VotingClassifier(
            [("a", make("BoostClassifier")), ("b", LogisticRegression())],
            voting="soft",
            flatten_transform=False,
        ),
    ],
)
def test_inside_other_estimators(model):
    rows = X.astype(np.float32)
    assert_same(model.fit(rows, Y), rows, 1e-4, exported(model, rows, options=PLAIN))


@pytest.mark.parametrize("name", ["GaussianMixture", "OneClassSVM"])
def test_the_option_for_score_samples(name):
    rows = np.c_[X, np.ones(len(X))]
    model = make(name).fit(rows)
    content = exported(model, rows, options={"score_samples": True})
    assert "score_samples" in assert_same(model, rows + 1e-3, content=content)


def test_the_option_for_raw_scores():
    model = make("BoostClassifier").fit(X, Y)
    _, scores = run(exported(model, X, options=PLAIN | {"raw_scores": True}), X).values()
    np.testing.assert_allclose(scores, model.decision_function(X), 1e-6)


def test_refusals_give_their_reasons():
    with pytest.raises(ValueError, match="search index"):
        to_onnx(gpuml.NearestNeighbors().fit(X), X)
    with pytest.raises(ValueError, match="take its scores for probabilities"):
        to_onnx(OneVsRestClassifier(gpuml.SVC()).fit(X, Y), X)
    model = gpuml.DecisionTreeRegressor().fit(FRAME, Y)
    with pytest.raises(ValueError, match="takes 3 columns, but the inputs have 4"):
        to_onnx(model, X)
    with pytest.raises(ValueError, match="'kind' holds text, but its input is float64"):
        to_onnx(model, X[:, :3])
    with pytest.raises(ValueError, match="input 'n' would be read as the column 'a'"):
        to_onnx(model, FRAME[["n", "kind", "a"]].rename(columns={"a": "b"}))
    with pytest.raises(ValueError, match="target_opset of 13 or more"):
        to_onnx(model, FRAME, target_opset=12)


@pytest.mark.parametrize("imports", ["gpuml, skl2onnx", "skl2onnx, gpuml"])
def test_either_order_of_imports_registers_the_converters(imports):
    program = f"import {imports}; print(skl2onnx.get_model_alias(gpuml.SVC))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "GpumlSVC\n"
