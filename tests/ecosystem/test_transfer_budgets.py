"""How many bytes may cross the bus. Lower a budget when its count falls."""

import numpy as np
import pytest

import gpuml
from gpuml.datasets import make_depth_figures
from tests.support.catalogue import answers, each_estimator, make, problem

# Kilobytes in both directions, for a fit and then a first prediction of one row, beyond one upload
# of any input that is on the host. Mostly they are the model, which comes down to be stored and
# goes up to predict. No budget has room for another copy of the table, which is 77 kB.
BUDGETS = {
    "BoostClassifier": 31,  # four fits, and the held-out scores of three
    "DecisionTreeClassifier": 11,
    "DecisionTreeRegressor": 14,
    "DepthForest": 100,
    "GaussianMixture": 100,
    "HistGradientBoostingClassifier": 165,  # 74 for the bins' edges, whatever the rows
    "HistGradientBoostingRegressor": 115,
    "KMeans": 17,
    "KNeighborsClassifier": 37,
    "KNeighborsRegressor": 39,
    "LinearRegression": 8,
    "LogisticRegression": 28,
    "MLPClassifier": 66,
    "MLPRegressor": 66,
    "NearestNeighbors": 34,
    "NormalBayesClassifier": 134,
    "NuSVC": 225,
    "NuSVR": 233,
    "OneClassSVM": 150,
    "PCA": 5,  # The kernel of `transform` takes its weights padded.
    "RandomForestClassifier": 18,
    "RandomForestRegressor": 21,
    "Ridge": 8,
    "SVC": 156,
    "SVMSGDClassifier": 420,
    "SVR": 266,
    "VariationalPCA": 2,
}
PER_PREDICTION = 256  # bytes beyond the rows and the result: flags and parameters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["host", "device"])
def put(request, rig):
    return np.asarray if request.param == "host" else rig.cupy.asarray


def excess(rig, *arrays):
    """The bytes moved since the last call, less one crossing for each of these that is NumPy's."""
    moved = rig.counters.bytes_to_device + rig.counters.bytes_to_host
    rig.counters.reset()
    return moved - sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def check_budgets(rig, model, X, y, predict):
    excess(rig)
    row = X[:1]
    predict(model.fit(X, y), row)
    assert excess(rig, X, row) <= 1000 * BUDGETS[type(model).__name__]
    result = predict(model, X)
    results = result if isinstance(result, tuple) else [result]
    assert all(type(part) is type(X) for part in results)
    assert 0 <= excess(rig, X, *results) <= PER_PREDICTION


def test_no_estimator_is_left_out():
    assert BUDGETS.keys() == gpuml.ESTIMATOR_MODULES.keys()


@each_estimator
def test_tables(rig, put, name):
    X, y = problem(name, n_rows=600, n_columns=32)
    model = make(name)
    if name.startswith(("DecisionTree", "RandomForest")):
        model.set_params(max_depth=4)
    predict = type(model).kneighbors if name == "NearestNeighbors" else answers
    check_budgets(rig, model, put(X, np.float32), put(y), predict)


def test_balanced_subsamples_cost_no_more_than_plain_ones(rig):
    X, y = map(rig.cupy.asarray, problem("RandomForestClassifier", n_rows=2000))
    moved = []
    for class_weight in ("balanced", "balanced_subsample"):
        excess(rig)
        make("RandomForestClassifier", max_depth=2, class_weight=class_weight).fit(X, y)
        moved.append(excess(rig))
    assert moved[1] <= moved[0] + 1000


def test_depth_images(rig, put):
    figures = make_depth_figures(12, height=50, width=64, random_state=0)
    model = gpuml.DepthForest(
        n_estimators=2, max_depth=4, n_offsets=20, pixels_per_image=50, random_state=0
    )
    check_budgets(rig, model, put(figures.depth), put(figures.labels), gpuml.DepthForest.predict)
