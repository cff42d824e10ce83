"""Networks and logistic regression fit alike however their rows are cut up."""

import numpy as np
import pytest
from sklearn.base import clone

from gpuml import LogisticRegression, MLPClassifier, MLPRegressor
from tests.support.clusters import clusters
from tests.support.sources import WAYS, fit_in_pieces

X, Y = clusters(300, gap=1.0)
X, Y = X[np.argsort(Y)], np.sort(Y)  # So chunks lack classes,
WEIGHTS = np.arange(300) % 4 * (np.arange(300) > 70)  # and some have no weight at all.
NAMES = np.array(["ant", "bee", "wasp"])[Y]
SMALL = {"hidden_layer_sizes": 5, "max_iter": 3, "batch_size": 16, "random_state": 0}
CASES = {
    "L-BFGS": (LogisticRegression(class_weight="balanced"), NAMES),
    "two classes, L1": (LogisticRegression("l1", C=0.1), np.where(Y == 2, 1, -1)),
    "minibatches": (LogisticRegression(solver="minibatch", max_iter=25, random_state=0), Y),
    "RPROP": (MLPClassifier(solver="rprop", early_stopping=True, **SMALL), NAMES),
    "Adam": (MLPClassifier(early_stopping=True, **SMALL), Y),
    "label sets": (MLPClassifier(solver="sgd", **SMALL), np.c_[Y > 0, Y < 2]),
    "two targets": (MLPRegressor(**SMALL), X[:, :2] ** 2),
    "bounded": (MLPRegressor(activation="tanh", activate_output=True, **SMALL), X[:, 0]),
}


def learnt(model):
    if isinstance(model, LogisticRegression):
        return [model.coef_, model.intercept_, model.n_iter_]
    return [*model.coefs_, model.loss_curve_, model.validation_scores_ or []]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_equal_to_the_fit_in_one_piece(device, case, weights, way):
    model, y = CASES[case]
    whole = clone(model).set_params(device="cpu").fit(X, y, weights)
    pieces = fit_in_pieces(way, clone(model), X, y, weights, budget=10_000)
    for ours, expected in zip(learnt(pieces), learnt(whole), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-7, 1e-9)
