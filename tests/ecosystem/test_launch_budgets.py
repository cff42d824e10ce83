"""What a small fit and a prediction may ask of a GPU. Lower a budget when its count falls."""

import numpy as np
import pytest

from tests.support.catalogue import answers, each_estimator, make, problem

# Launches and synchronisations of a fit, and then of a prediction.
BUDGETS = {
    "BoostClassifier": (950, 146, 3, 1),  # two fits, for calibration
    "DecisionTreeClassifier": (120, 16, 4, 1),
    "DecisionTreeRegressor": (162, 25, 4, 1),
    "GaussianMixture": (155, 21, 16, 3),
    "KMeans": (73, 13, 14, 3),
    "KNeighborsClassifier": (1, 1, 21, 1),
    "KNeighborsRegressor": (6, 3, 19, 1),
    "LinearRegression": (71, 7, 5, 2),
    "LogisticRegression": (420, 52, 6, 2),
    "MLPClassifier": (83, 13, 16, 2),
    "MLPRegressor": (87, 16, 10, 2),
    "NearestNeighbors": (1, 0, 14, 2),
    "NormalBayesClassifier": (47, 14, 16, 3),
    "NuSVC": (42, 12, 32, 2),
    "NuSVR": (44, 13, 9, 2),
    "OneClassSVM": (42, 11, 9, 2),
    "PCA": (25, 5, 6, 2),
    "RandomForestClassifier": (130, 17, 4, 1),
    "RandomForestRegressor": (177, 27, 4, 1),
    "Ridge": (69, 6, 5, 2),
    "SVC": (36, 12, 32, 2),
    "SVMSGDClassifier": (82, 17, 6, 2),
    "SVR": (38, 13, 9, 2),
    "VariationalPCA": (171, 12, 6, 2),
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
