"""ONNX Runtime answers as the estimator does."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from scipy.sparse import csr_array
from sklearn.utils import get_tags

import gpuml
from gpuml._persistence import IN_MODEL_FILES
from gpuml.files.onnx.converters import CONVERTERS, REFUSALS
from gpuml.files.onnx.writing import serialized
from gpuml.models.preprocessing.prepared import PreparedModel
from tests.files.onnx.runtime import assert_same, run
from tests.support.catalogue import NAMES, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
EXPORTED = [name for name in NAMES if name not in REFUSALS]


def fitted(name, dtype=np.float64, **settings):
    X, y = problem(name)
    return make(name, **settings).fit(X.astype(dtype), y), problem(name, seed=1)[0].astype(dtype)


def test_each_estimator_has_a_converter_or_a_reason():
    assert (
        set(gpuml.ESTIMATOR_MODULES) <= CONVERTERS.keys() ^ REFUSALS.keys() <= set(IN_MODEL_FILES)
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-6)])
@pytest.mark.parametrize("name", EXPORTED)
def test_defaults(name, dtype, tolerance):
    model, X = fitted(name, dtype)
    content = serialized(model)
    assert list(assert_same(model, X, tolerance, content).values())[-1].dtype == dtype
    run(content, X[:0])
    assert_same(model, X[:1], 10 * tolerance, content)
    assert {item.domain for item in onnx.load_from_string(content).opset_import} <= {
        "",
        "ai.onnx.ml",
    }


@pytest.mark.parametrize("name", EXPORTED)
def test_gaps_are_answered_or_refused_as_the_estimator_does(name):
    model, X = fitted(name)
    X[::3, 0] = X[::4, 2] = X[5] = np.nan
    if get_tags(model).input_tags.allow_nan:
        assert_same(model, X)
        return
    for bad in (X, np.nan_to_num(X, nan=np.inf)):
        with pytest.raises((Fail, InvalidArgument), match=f"{name} takes no NaN or infinity"):
            run(serialized(model), bad)


@pytest.mark.parametrize("name", EXPORTED)
def test_an_offset_and_a_constant_column_cost_no_accuracy(name):
    X, y = problem(name)
    shift = np.array([1.7e9, 0, -1e6, 0, 5])
    model = make(name).fit(np.c_[X, 0 * y] + shift, y)
    assert_same(model, np.c_[problem(name, seed=1)[0], 0 * y] + shift, 1e-5)


@pytest.mark.parametrize("name", ["LogisticRegression", "MLPRegressor", "NormalBayesClassifier"])
def test_fill_values_are_treated_alike(name):
    X, y = problem(name, n_rows=300)
    X[::50, 1] = 99999999
    model = make(name).fit(X, y)
    assert model.input_bounds_ is not None
    assert_same(model, X)


SETTINGS = [
    *[("BoostClassifier", {"variant": kind}) for kind in ("discrete", "logit", "gentle")],
    ("BoostClassifier", {"calibrate": False}),
    *[("GaussianMixture", {"covariance_type": kind}) for kind in ("tied", "diag", "spherical")],
    ("KNeighborsClassifier", {"weights": "distance", "metric": "manhattan"}),
    ("KNeighborsRegressor", {"weights": "distance", "metric": "cosine"}),
    ("KNeighborsClassifier", {"metric": "inner_product"}),
    ("LogisticRegression", {"multi_class": "ovr"}),
    *[
        ("MLPClassifier", {"activation": kind, "loss": "squared_error"})
        for kind in ("identity", "leaky_relu", "tanh", "logistic", "symmetric_sigmoid", "gaussian")
    ],
    ("MLPRegressor", {"activation": "tanh", "activate_output": True, "hidden_layer_sizes": (5, 4)}),
    ("NormalBayesClassifier", {"priors": [0.5, 0, 0.5]}),
    ("RandomForestClassifier", {"voting": "hard", "n_estimators": 6, "max_depth": 2}),
    *[("SVC", {"kernel": kind}) for kind in ("linear", "poly", "sigmoid", "chi2", "intersection")],
    ("SVC", {"gamma": 1e5}),
    ("SVC", {"break_ties": True}),
    ("SVC", {"decision_function_shape": "ovo"}),
    ("SVC", {"probability": True}),
    ("OneClassSVM", {"kernel": "linear"}),
    ("PCA", {"whiten": True}),
    ("SVR", {"epsilon": 100.0}),
]


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_settings(name, settings):
    X, y = problem(name)
    rows = np.abs(np.r_[problem(name, seed=1)[0], X, np.zeros((1, 4))])
    model = make(name, **settings).fit(np.abs(X), y)
    assert_same(model, rows)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    "name", [name for name in EXPORTED if "Classifier" in name or "SVC" in name]
)
def test_numbers_of_classes(name, n_classes):
    X, _ = problem(name)
    y = (X[:, 0] + X[:, 3]).argsort().argsort() * (2 if "SGD" in name else n_classes) // len(X)
    settings = {"SVC": {"probability": True}, "NuSVC": {"nu": 0.2}}.get(name, {})
    assert_same(make(name, **settings).fit(X, y), problem(name, seed=1)[0])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("KNeighborsRegressor", {}),
        ("MLPRegressor", {}),
        ("Ridge", {}),
        ("MLPClassifier", {}),
        ("MLPClassifier", {"loss": "squared_error", "activation": "tanh"}),
    ],
)
def test_several_targets(name, settings):
    X, _ = problem(name)
    assert_same(make(name, **settings).fit(X, (X[:, :3] > 1).astype(int)), X + 0.1)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_tied_neighbours_go_to_the_lower_index(weights):
    random = np.random.default_rng(0)
    X = random.integers(3, size=(200, 3)) + 1e9
    model = gpuml.KNeighborsRegressor(weights=weights).fit(X, random.normal(size=200))
    assert_same(model, X + random.integers(2, size=X.shape), 1e-12)


def test_narrow_gaussians_far_apart():
    X, y = problem("SVC")
    X[y == 2] += 1e9
    assert_same(gpuml.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X), X + 0.1)


def test_a_logarithmic_link():
    X, y = problem("SVR")
    assert_same(make("HistGradientBoostingRegressor", loss="poisson").fit(X, np.exp(y)), X, 1e-12)


@pytest.mark.parametrize("name", ["KNeighborsRegressor", "LogisticRegression", "PCA"])
def test_a_model_from_sparse_rows_takes_dense_ones(name):
    X, y = problem(name)
    assert_same(make(name).fit(csr_array(X * (X > 0)), y), X)


def test_a_precomputed_kernel():
    X, y = problem("SVC")
    assert_same(gpuml.SVC(kernel="precomputed").fit(X @ X.T, y), (X + 0.5) @ X.T)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["né", "b", "c"], ["né", "b", "c"]),
        ([-5, 2**60, 7], [-5, 2**60, 7]),
        ([3.0, 1.0, 2.0], [3, 1, 2]),
        ([True, False, True], [1, 0, 1]),
        (np.array([2**63 + 1, 0, 1], np.uint64), [2**63 + 1, 0, 1]),
        (np.array(["2024-01-02", "2020-01-01", "2021-01-01"], "M8[D]"), None),
    ],
)
def test_labels(classes, expected):
    X = np.arange(3.0)[:, None]
    found = run(serialized(gpuml.DecisionTreeClassifier().fit(X, classes)), X)["label"].tolist()
    assert list(map(repr, found)) == list(map(repr, expected or classes.astype(str).tolist()))


@pytest.mark.parametrize(
    "name", ["LogisticRegression", "MLPRegressor", "KNeighborsClassifier", "SVR"]
)
def test_prepared_models(name):
    def table(seed):
        X, y = problem(name, seed, n_rows=400)
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"a": X[:, 0], "label": np.where(X[:, 1] > 1, "high", "low")})
        frame["many"] = [f"c{code}" for code in random.integers(150 + 20 * seed, size=len(X))]
        frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 2].round(3), "D")
        frame["filled"] = np.where(np.arange(len(X)) % 80, X[:, 3], 99999999)
        return frame.mask(random.random(frame.shape) < 0.1), y

    model = PreparedModel(make(name)).fit(*table(0))
    assert model.bounds_ is not None
    assert_same(model, table(1)[0], 1e-4)


@pytest.mark.parametrize("name", ["MLPClassifier", "SVC", "KNeighborsRegressor", "KMeans"])
def test_onnxs_own_evaluator_agrees(name):
    model, X = fitted(name)
    content = serialized(model)
    found = ReferenceEvaluator(content).run(None, {"X": X[:10]})
    for own, expected in zip(found, run(content, X[:10]).values(), strict=True):
        np.testing.assert_allclose(own, expected, 1e-6, 1e-6)
