"""What a small fit and a prediction may ask of a GPU. Lower a budget when its count falls."""

import numpy as np
import pytest

from gpuml.backend import resolve
from tests.support.catalogue import answers, each_estimator, make, problem

# Launches and synchronisations of a fit, and then of a prediction.
BUDGETS = {
    "BoostClassifier": (490, 73, 3, 1),
    "DecisionTreeClassifier": (120, 16, 4, 1),
    "DecisionTreeRegressor": (162, 25, 4, 1),
    "GaussianMixture": (195, 24, 16, 3),
    "KMeans": (73, 13, 14, 3),
    "KNeighborsClassifier": (1, 1, 21, 1),
    "KNeighborsRegressor": (6, 3, 19, 1),
    "LogisticRegression": (475, 53, 6, 2),
    "MLPClassifier": (83, 13, 16, 2),
    "MLPRegressor": (87, 16, 10, 2),
    "NearestNeighbors": (1, 0, 14, 2),
    "NormalBayesClassifier": (51, 14, 16, 3),
    "NuSVC": (86, 15, 29, 2),
    "NuSVR": (92, 17, 9, 2),
    "OneClassSVM": (86, 14, 9, 2),
    "RandomForestClassifier": (130, 17, 4, 1),
    "RandomForestRegressor": (177, 27, 4, 1),
    "SVC": (59, 13, 29, 2),
    "SVMSGDClassifier": (18, 14, 6, 2),
    "SVR": (64, 15, 9, 2),
    "VariationalPCA": (171, 12, 6, 2),
}


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_launches_and_synchronisations(emulated, name):
    (X, y), counters = problem(name), emulated.counters
    resolve("cuda")  # The probe of the card is made once for a process.
    counters.reset()
    model = make(name).fit(X, y)
    counts = [counters.launches, counters.synchronisations]
    answers(model, X)  # The first call copies the model to the card.
    counters.reset()
    answers(model, X)
    counts += [counters.launches, counters.synchronisations]
    assert counts[2] > 0
    assert np.less_equal(counts, BUDGETS[name]).all(), counts
