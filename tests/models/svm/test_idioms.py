import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn import svm
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

import gpuml
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.probabilities import coupled, fit_sigmoids

pytestmark = pytest.mark.filterwarnings("ignore:.*prob.* deprecated:FutureWarning")


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_as_good_as_libsvms(name, n_classes):
    X, y = make_classification(1600, n_informative=6, n_classes=n_classes, random_state=0)
    ours, theirs = (
        getattr(module, name)(probability=True, random_state=0).fit(X[:800], y[:800])
        for module in (gpuml, svm)
    )
    found, expected = ours.predict_proba(X[800:]), theirs.predict_proba(X[800:])
    assert np.abs(found - expected).mean() < 0.02
    assert log_loss(y[800:], found) < 1.03 * log_loss(y[800:], expected)
    np.testing.assert_allclose(np.exp(ours.predict_log_proba(X[800:])), found)


def test_sigmoids_minimise_platts_loss():
    random, groups = np.random.default_rng(0), np.array([0, 30, 50, 120])
    layout = ClassBlocks(groups, class_pairs(3))
    decisions = 1e3 * (layout.signs + random.normal(size=len(layout.rows)))
    weights = random.uniform(0.5, 2, len(decisions))
    for pair, found in enumerate(zip(*fit_sigmoids(layout, decisions, weights), strict=True)):
        own = slice(*layout.offsets[[2 * pair, 2 * pair + 2]])
        n_first, n_second = layout.lengths[2 * pair : 2 * pair + 2]
        t = np.where(layout.signs[own] > 0, (n_first + 1) / (n_first + 2), 1 / (n_second + 2))

        def loss(point, own=own, t=t):
            p = 1 / (1 + np.exp(point[0] * decisions[own] / 1e3 + point[1]))
            return -weights[own] @ (t * np.log(p) + (1 - t) * np.log(1 - p))

        np.testing.assert_allclose(np.multiply(found, [1e3, 1]), minimize(loss, [0, 0]).x, 1e-3)


def test_coupling_recovers_probabilities_from_their_own_odds(backend):
    expected = np.random.default_rng(0).dirichlet(np.ones(5), 33)
    first, second = class_pairs(5).T
    log_odds = np.log(expected[:, first] / expected[:, second]).T
    found = coupled(backend, backend.asarray(log_odds), 5)
    np.testing.assert_allclose(found.tolist(), expected, atol=1e-9)


def test_probabilities_on_a_few_rows_never_contradict_the_decisions(device):
    X, y = np.array([[0.0], [1], [2], [3], [9]]), [0, 0, 1, 1, 2]
    model = gpuml.SVC(probability=True, random_state=0).fit(X, y)
    assert (model.probA_ <= 0).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_probabilities_survive_a_file_and_a_precomputed_kernel(tmp_path):
    X, y = load_iris(return_X_y=True)
    model = gpuml.SVC(gamma=0.5, probability=True, random_state=0).fit(X, y)
    gpuml.save(model, tmp_path / "model")
    K = rbf_kernel(X, gamma=0.5)
    given = gpuml.SVC(kernel="precomputed", probability=True, random_state=0).fit(K, y)
    found = gpuml.load(tmp_path / "model").predict_proba(X)
    np.testing.assert_allclose(found, given.predict_proba(K), atol=5e-3)


def test_probabilities_exist_only_when_asked_for():
    model = gpuml.SVC().fit(*load_iris(return_X_y=True))
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="without probability=True"):
        model.set_params(probability=True).predict_proba([[1, 2, 3, 4]])


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
def test_a_callable_kernel_gives_scikit_learns_model(device, name):
    X, y = load_iris(return_X_y=True)
    X, y, weights = X[::3], y[::3], np.arange(50) % 3.0
    ours = getattr(gpuml, name)(kernel=rbf_kernel, tol=1e-6).fit(X, y, weights)
    theirs = getattr(svm, name)(gamma=0.25, tol=1e-6).fit(X, y, weights)
    method = "predict" if name == "SVR" else "decision_function"
    found = getattr(pickle.loads(pickle.dumps(ours)), method)(X + 0.1)
    np.testing.assert_allclose(found, getattr(theirs, method)(X + 0.1), atol=1e-3)


def test_a_callable_kernels_faults_are_named(tmp_path):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="a number for each pair of rows"):
        gpuml.SVC(kernel=lambda a, b: a).fit(X, y)
    with pytest.raises(ValueError, match="NaN or infinity"):
        gpuml.SVC(kernel=lambda a, b: a @ b.T * np.nan).fit(X, y)
    for name in ("model.gpuml", "model.xml"):
        with pytest.raises(ValueError, match="kernel"):
            gpuml.save(gpuml.SVC(kernel=rbf_kernel).fit(X, y), tmp_path / name)
