"""Unscaled columns, on which SMO alone would need hundreds of millions of steps."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import gpuml
from gpuml.models.svm import interior_point

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def duality_gap(model, X, y):
    """As a share of the primal objective. Zero proves the optimum."""
    duals, vectors = model.dual_coef_[0], model.support_vectors_.astype(float)
    degree = model.degree if model.kernel == "poly" else 1
    square = duals @ (vectors @ vectors.T) ** degree @ duals
    scores = (X.astype(float) @ vectors.T) ** degree @ duals + model.intercept_
    if isinstance(model, gpuml.SVC):
        losses, linear = np.maximum(1 - (2 * y - 1) * scores, 0), np.abs(duals).sum()
    else:
        losses = np.maximum(np.abs(y - scores) - model.epsilon, 0)
        linear = duals @ y[model.support_] - model.epsilon * np.abs(duals).sum()
    assert np.abs(duals).max() <= model.C
    assert abs(duals.sum()) < 1e-6 * model.C
    primal = square / 2 + model.C * losses.sum()
    return abs(primal - (linear - square / 2)) / primal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_linear_classifier_reaches_the_optimum(dtype):
    X, y = load_breast_cancer(return_X_y=True)
    model = gpuml.SVC(kernel="linear", C=100, device="cpu").fit(X := X.astype(dtype), y)
    assert duality_gap(model, X, y) < 1e-3
    assert model.n_iter_ < 10**6


def test_a_polynomial_regressor_reaches_the_optimum():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = gpuml.SVR(kernel="poly", degree=2, gamma=1, epsilon=1, device="cpu")
    assert duality_gap(model.fit(X := np.float32(X), y), X, y) < 1e-3


@pytest.mark.parametrize("kind", [gpuml.SVC, gpuml.NuSVC, gpuml.NuSVR, gpuml.OneClassSVM])
def test_it_finds_what_smo_finds(device, kind, monkeypatch):
    X, y = (part[::4] for part in load_wine(return_X_y=True))
    X, weights = (X[:, :4] - X[:, :4].mean(0)) / X[:, :4].std(0) + 1, 1 + np.arange(len(y)) % 3
    options = {"kernel": "poly", "degree": 2, "coef0": 1, "tol": 1e-7}
    expected = kind(**options, device="cpu").fit(X, y, weights)
    monkeypatch.setattr(interior_point, "_MIN_SMO_STEPS", 0)
    monkeypatch.setattr(interior_point, "_WORK_PER_SMO_STEP", np.inf)
    monkeypatch.setattr("gpuml.kernels.svm.smo.solve_sets", lambda *_: None)
    model = kind(**options).fit(X, y, weights)
    method = "predict" if kind is gpuml.NuSVR else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(expected, method)(X), atol=1e-4)
