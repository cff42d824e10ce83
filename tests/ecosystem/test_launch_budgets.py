"""What a small fit and a prediction may ask of a GPU. Lower a budget when its count falls."""

import numpy as np
import pytest

from tests.support.catalogue import answers, each_estimator, make, problem

# Launches and synchronisations of a fit, and then of a prediction.
BUDGETS = {
    "BoostClassifier": (355, 27, 2, 1),  # two fits, for calibration
    "DecisionTreeClassifier": (102, 15, 3, 1),
    "DecisionTreeRegressor": (98, 14, 3, 1),
    "GaussianMixture": (145, 19, 13, 3),
    "HistGradientBoostingClassifier": (164, 17, 3, 1),
    "HistGradientBoostingRegressor": (166, 18, 3, 1),
    "KMeans": (64, 12, 12, 3),
    "KNeighborsClassifier": (0, 0, 21, 1),
    "KNeighborsRegressor": (0, 0, 17, 1),
    "LinearRegression": (71, 7, 5, 2),
    "LogisticRegression": (210, 31, 6, 2),
    "MLPClassifier": (73, 12, 14, 2),
    "MLPRegressor": (81, 15, 9, 2),
    "NearestNeighbors": (0, 0, 12, 2),
    "NormalBayesClassifier": (47, 12, 13, 3),
    "NuSVC": (39, 12, 30, 2),
    "NuSVR": (41, 13, 8, 2),
    "OneClassSVM": (39, 11, 8, 2),
    "PCA": (25, 5, 6, 2),
    "RandomForestClassifier": (106, 15, 3, 1),
    "RandomForestRegressor": (98, 13, 3, 1),
    "Ridge": (69, 6, 5, 2),
    "SVC": (34, 12, 30, 2),
    "SVMSGDClassifier": (68, 16, 5, 2),
    "SVR": (36, 13, 8, 2),
    "VariationalPCA": (27, 5, 5, 2),
}


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_launches_and_synchronisations(emulated, name):
    (X, y), counters = problem(name), emulated.counters
    counters.reset()
    model = make(name).fit(X, y)
    counts = [counters.launches, counters.synchronisations]
    answers(model, X)  # The first call copies the model to the card.
    counters.reset()
    answers(model, X)
    counts += [counters.launches, counters.synchronisations]
    assert counts[2] > 0
    assert np.less_equal(counts, BUDGETS[name]).all(), counts


@pytest.mark.parametrize(
    ("name", "settings", "budget"),
    [
        ("GaussianMixture", {}, (19, 2)),
        ("GaussianMixture", {"covariance_type": "diag"}, (12, 1)),
        ("KMeans", {"n_clusters": 12, "init": "random", "n_init": 1}, (8, 1)),
        ("LogisticRegression", {}, (16, 3)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_more_step(emulated, name, settings, budget):
    (X, y), counters, counts = problem(name, n_rows=400), emulated.counters, []
    for n_steps in (2, 3):
        counters.reset()
        assert make(name, **settings, max_iter=n_steps, tol=0).fit(X, y).n_iter_ == n_steps
        counts.append([counters.launches, counters.synchronisations])
    assert np.less_equal(np.subtract(*counts[::-1]), budget).all(), counts
