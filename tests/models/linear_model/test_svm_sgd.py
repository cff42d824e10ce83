from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import SVMSGDClassifier

X, Y = make_classification(300, 6, n_redundant=0, flip_y=0.05, random_state=0)


@pytest.mark.parametrize("average", [True, False])
def test_it_nears_the_exact_minimum(average):
    rows = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).mean())
    exact = LinearSVC(loss="hinge", C=1 / (0.1 * len(X)), tol=1e-8, max_iter=10**6).fit(rows, Y)
    model = SVMSGDClassifier(alpha=0.1, power_t=1, average=average, tol=0, random_state=0)
    moved = X * 1000 + 1e6
    scores = model.fit(moved, Y).decision_function(moved)
    np.testing.assert_allclose(scores, exact.decision_function(rows), atol=0.08)


def test_devices_agree(gpu):
    model = SVMSGDClassifier(max_iter=200, margin="hard", random_state=0)
    scores = model.fit(X, Y, Y + 1).decision_function(X)
    expected = model.set_params(device="cpu").fit(X, Y, Y + 1).decision_function(X)
    np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_a_hard_margin_lies_halfway_between_the_classes():
    model = SVMSGDClassifier(margin="hard", random_state=0).fit([[0], [1], [2], [10]], list("aaab"))
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(6)


def test_heavier_rows_win():
    rows, y = [[0], [0], [1], [1]], [0, 1, 0, 1]
    model = SVMSGDClassifier(random_state=0)
    assert model.fit(rows, y, [9, 1, 1, 9]).predict([[0], [1]]).tolist() == [0, 1]
    assert model.fit(rows, y, [1, 9, 9, 1]).predict([[0], [1]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="only one class"):
        model.fit(rows, y, [0, 1, 0, 1])


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match="diverged"):
        SVMSGDClassifier(alpha=10, eta0=10, power_t=0).fit(X, Y)


def test_the_version_1_file_loads(device):
    model = gpuml.load(Path(__file__).parents[2] / "files" / "versions" / "1-svm-sgd.gpuml")
    assert model.predict([[0, 1], [6, 6]]).tolist() == ["a", "b"]


@parametrize_with_checks(
    [SVMSGDClassifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "the rows are drawn at random"
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_scores_of_many_rows_with_a_late_bad_cell():
    rows = np.random.default_rng(0).normal(size=(200_000, 3)).astype(np.float32)
    model = gpuml.SVMSGDClassifier(max_iter=100, device="cpu").fit(rows, rows[:, 0] > 0)
    expected = rows @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-12)
    rows[-1, 2] = np.nan
    with pytest.raises(ValueError, match=r"column 2.*NaN|NaN.*column 2"):
        model.predict(rows)
