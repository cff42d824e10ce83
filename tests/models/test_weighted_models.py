"""What the SVMs, logistic regression and the perceptrons must all get right."""

import _thread
import signal
import threading

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, r2_score

import gpuml
from gpuml.runtime.backend import gpu_holding, to_host

CLASSIFIERS = {
    "svm": lambda: gpuml.SVC(C=100),
    "logistic": lambda: gpuml.LogisticRegression(C=100),
    "mlp": lambda: gpuml.MLPClassifier(6, "tanh", solver="rprop", tol=0.01, random_state=0),
}
each_classifier = pytest.mark.parametrize("make", CLASSIFIERS.values(), ids=CLASSIFIERS)
X = np.arange(1, 7, dtype=np.float32)[:, None]
Y = np.array([-7, -7, 0, 0, 16_777_217, 16_777_217], np.int32)


@each_classifier
def test_labels_come_back_as_given(make):
    for labels in (Y, Y.astype(str)):
        assert make().fit(X, labels).predict(X).tolist() == labels.tolist()


@each_classifier
def test_device_arrays_give_device_arrays_and_the_model_moves_to_the_cpu(gpu, make):
    import cupy

    model = make().fit(cupy.asarray(X), cupy.asarray(Y), cupy.ones(6))
    predicted = model.predict(cupy.asarray(X))
    assert gpu_holding(predicted) == 0
    assert to_host(predicted).tolist() == Y.tolist()
    assert model.predict(X[:0]).shape == (0,)
    assert model.set_params(device="cpu").predict(X).tolist() == Y.tolist()


@each_classifier
def test_bad_tables_are_named(make):
    with pytest.raises(ValueError, match="continuous"):
        make().fit(X, X[:, 0] + 0.5)
    model = make().fit(X, Y)
    with pytest.raises(ValueError, match="column 0 contains a missing value"):
        model.predict([[np.nan]])
    with pytest.raises(ValueError, match=r"has 2 features, but .* expecting 1"):
        model.predict([[1, 2]])


def test_thousands_of_classes_train_or_are_refused_at_once():
    y = np.arange(1100).repeat(2)
    rows = np.random.default_rng(0).normal(size=(1100, 12)).repeat(2, axis=0)
    assert gpuml.LogisticRegression().fit(rows, y).score(rows, y) > 0.99
    with pytest.raises(ValueError, match="Too many classes for an SVM: 1,100"):
        gpuml.SVC().fit(rows, y)


@pytest.mark.parametrize(
    "model",
    [
        gpuml.SVC(kernel="poly", gamma=1, coef0=-1, max_iter=10**15),  # SMO alone takes it
        gpuml.LogisticRegression(solver="batch", max_iter=10**9, tol=0),
        gpuml.MLPClassifier(batch_size=1, max_iter=10**9, n_iter_no_change=np.inf),
    ],
    ids=CLASSIFIERS,
)
def test_an_endless_fit_can_be_interrupted(model):
    rows, y = np.arange(0, 9000, 300, dtype=np.float32)[:, None], np.arange(30) % 2
    endless = model.max_iter
    with pytest.warns(UserWarning, match="max_iter"):  # This also compiles the kernels.
        before = model.set_params(max_iter=1).fit(rows, y).predict(rows)
    # A shell's background job starts with Ctrl-C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_iter=endless).fit(rows, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_array_equal(model.predict(rows), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_several_outputs_are_scored_as_scikit_learn_scores_them():
    X = np.random.default_rng(0).normal(size=(200, 3))
    for model, y, metric in (
        (gpuml.MLPRegressor(max_iter=30, random_state=0), X[:, :2], r2_score),
        (gpuml.MLPClassifier(max_iter=30, random_state=0), (X > 0).astype(int), accuracy_score),
    ):
        assert model.fit(X, y).score(X, y) == pytest.approx(metric(y, model.predict(X)))
        with pytest.raises(ValueError, match="shape"):
            model.score(X, y[:, 0])


def test_weights_that_a_program_changes_are_used():
    X, y = np.arange(8.0)[:, None], np.arange(8) > 3
    linear, network = gpuml.LogisticRegression().fit(X, y), gpuml.MLPRegressor((), tol=1).fit(X, y)
    linear.predict(X), network.predict(X)
    linear.coef_[...], linear.intercept_[...] = 2, 1
    np.testing.assert_allclose(linear.decision_function(X), 2 * X[:, 0] + 1)
    with pytest.raises(ValueError, match="read-only"):
        network.coefs_[0][...] = 0
    for model, centres in (
        (gpuml.KMeans(2), "cluster_centers_"),
        (gpuml.GaussianMixture(2), "means_"),
    ):
        before, array = model.fit(X**3).predict([[0.0]]), getattr(model, centres)
        array[before] += 1e4
        assert model.predict([[0.0]]) == 1 - before
    network.coefs_ = [np.zeros((1, 1))]
    assert np.ptp(network.predict(X)) == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("activation", [None, "relu", "tanh", "gaussian"])
def test_a_bad_cell_is_named_even_where_its_weight_is_zero(device, activation, value):
    X, y = np.arange(8.0)[:, None] * [1, 0], np.arange(8) > 3
    model = (
        gpuml.MLPClassifier(2, activation, max_iter=1) if activation else gpuml.LogisticRegression()
    )
    model.fit(X, y)
    X[5, 1] = value
    with pytest.raises(ValueError, match=r"column 1 contains .* in row 5"):
        model.predict(X)
