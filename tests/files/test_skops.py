"""Pipelines are stored without pickle by skops."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuml
from gpuml import _persistence
from gpuml.files import trusted_types
from gpuml.models.preprocessing.prepared import PreparedModel
from tests.support.catalogue import answers, each_estimator, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def stored(model):
    return skops.io.loads(skops.io.dumps(model), trusted=trusted_types())


@each_estimator
def test_each_estimator_in_a_pipeline(name):
    X, y = problem(name)
    pipeline = make_pipeline(StandardScaler(), make(name)).fit(X, y)
    expected = answers(pipeline[-1], pipeline[0].transform(X))
    loaded = stored(pipeline)
    np.testing.assert_array_equal(answers(loaded[-1], loaded[0].transform(X)), expected)
    assert loaded[-1].get_params() == pipeline[-1].get_params()


@pytest.mark.parametrize(
    "model", [make("RandomForestClassifier", use_surrogates=True), PreparedModel(gpuml.SVC())]
)
def test_a_table_from_a_file(model, tmp_path):
    X, y = problem("SVC")
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 1, "x", "y")})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 2].round(), "D")
    frame.assign(y=np.array(list("pqr"))[y]).to_csv(tmp_path / "table.csv", index=False)
    expected = model.fit(gpuml.TrainData.from_file(tmp_path / "table.csv")).predict(frame)
    assert (stored(model).predict(frame) == expected).all()


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_persistence, "FORMAT_VERSION", _persistence.FORMAT_VERSION + 1)
        content = skops.io.dumps(gpuml.SVC())
    with pytest.raises(ValueError, match="upgrade gpuml"):
        skops.io.loads(content, trusted=trusted_types())


def test_damaged_trees_never_reach_a_kernel():
    X, y = problem("DecisionTreeClassifier")
    model = gpuml.DecisionTreeClassifier().fit(X, y)
    vars(model.forest_)["feature"] = model.forest_.feature + 100
    with pytest.raises(ValueError, match="column that does not exist"):
        stored(model).predict(X)
