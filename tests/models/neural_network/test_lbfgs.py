import numpy as np
import pytest
from sklearn import linear_model, neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import gpuml


def test_without_hidden_layers_it_finds_the_ridge_solution(device):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 4))
    y = X @ [1, 2, 0, -1] + random.normal(size=60)
    settings = {"scale_inputs": False, "scale_targets": False, "tol": 1e-7, "random_state": 0}
    model = gpuml.MLPRegressor((), solver="lbfgs", alpha=5, **settings).fit(X, y)
    expected = linear_model.Ridge(5).fit(X, y)
    np.testing.assert_allclose(model.coefs_[0][:, 0], expected.coef_, atol=1e-5)
    assert model.n_iter_ == len(model.loss_curve_) < 30


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_it_reaches_scikit_learns_loss(activation):
    X, y = load_digits(return_X_y=True)
    X, y = X[:400] / 16, y[:400]
    settings = {"solver": "lbfgs", "alpha": 0.5, "max_iter": 100, "random_state": 0}
    ours = gpuml.MLPClassifier(20, activation, scale_inputs=False, **settings).fit(X, y)
    theirs = neural_network.MLPClassifier(20, activation, **settings).fit(X, y)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.05)


def test_limits_are_kept():
    X, y = load_digits(return_X_y=True)
    with pytest.warns(ConvergenceWarning):
        assert gpuml.MLPClassifier(solver="lbfgs", max_fun=5).fit(X, y).n_iter_ < 5
    with pytest.raises(ValueError, match="partial_fit does not support solver='lbfgs'"):
        gpuml.MLPClassifier(solver="lbfgs").partial_fit(X, y, classes=range(10))
