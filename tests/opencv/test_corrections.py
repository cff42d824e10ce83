"""Where cv2 crashes or is wrong, the answer is the right one."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn import svm

import gpuml.opencv as ml
from tests.opencv.support import MISSING, assert_alike, blobs, created, trained

X, Y = blobs()
X_TEST, Y_TEST = blobs(3, 600, seed=1)


def accuracy(model, rows=X_TEST, labels=Y_TEST):
    return (model.predict(rows)[1].ravel() == labels).mean()


def test_a_default_tree_trains_and_is_pruned():
    rows, labels = blobs(3, 900)
    pruned, whole = ml.DTrees_create(), created(ml, "DTrees", MaxDepth=25)
    for model in (pruned, whole):
        model.train(rows, ml.ROW_SAMPLE, labels)
    assert pruned.estimator.get_n_leaves() < whole.estimator.get_n_leaves() / 2
    assert accuracy(pruned) >= accuracy(whole)


def test_a_depth_of_zero_gives_the_commonest_class():
    assert trained(ml, "DTrees", 2, 121, MaxDepth=0).predict(X)[1].tolist() == [[-4]] * len(X)


@pytest.mark.parametrize("kind", ["DTrees", "RTrees", "Boost"])
def test_surrogates_place_missing_values(kind):
    values = np.arange(1, 101, dtype=np.float32)
    model = created(ml, kind, UseSurrogates=True)
    model.train(np.stack([values, -values], 1), ml.ROW_SAMPLE, np.int32(values > 50))
    queries = np.float32([[MISSING, -90], [MISSING, -10], [90, np.nan]])
    assert model.predict(queries)[1].ravel().tolist() == [1, 0, 1]
    assert [model.predict(row)[0] for row in queries] == [1, 0, 1]


def test_categories_with_several_classes_and_unseen_values():
    cells = np.float32([[10], [20], [30], [40], [50], [20]] * 20)
    labels = np.int32([0, 1, 2, 0, 1, 1] * 20)
    model = created(ml, "DTrees")
    model.train(ml.TrainData_create(cells, ml.ROW_SAMPLE, labels, varType=np.uint8([1, 1])))
    assert accuracy(model, cells, labels) == 1
    assert accuracy(model, np.float32([[77], [MISSING]]), 1) == 1
    assert model.predict(np.float32([[77]]))[0] == 1
    places = np.float32([[2], [3], [9]])
    assert model.predict(places, None, ml.STAT_MODEL_PREPROCESSED_INPUT)[1].tolist() == [
        [2],
        [0],
        [1],
    ]


def test_boost_takes_three_classes():
    model = trained(ml, "Boost", 3)
    assert accuracy(model) > 0.7
    assert model.predict(X, flags=ml.DTREES_PREDICT_SUM)[1].shape == (len(X), 3)


def test_a_forests_votes_error_and_importances():
    model = trained(ml, "RTrees", 3, 600, CalculateVarImportance=True, TermCriteria=(1, 30, 0))
    votes = model.getVotes(X, ml.STAT_MODEL_RAW_OUTPUT)
    each_tree = model.getVotes(X, ml.DTREES_PREDICT_SUM)
    assert votes[0].tolist() == [-4, 3, 10]
    np.testing.assert_array_equal(votes[1:], (each_tree[:, :, None] == votes[0]).sum(axis=1))
    np.testing.assert_array_equal(model.predict(X, None, 256)[1][:, 0], each_tree.sum(axis=1))
    assert model.getOOBError() == pytest.approx(1 - accuracy(model), abs=0.05)
    assert model.getVarImportance()[3, 0] < 0.02 < 0.2 < model.getVarImportance()[:3].min()


def test_an_easy_forest_has_more_than_one_tree():
    model = ml.RTrees_create()
    model.train(X, ml.ROW_SAMPLE, np.zeros(len(X), np.float32))
    assert model.getVotes(X[:2], 0).tolist() == [[0] * 10] * 2


def test_calc_error_weighs_the_wrong_rows_and_scores_a_networks_outputs():
    weights = np.float32(Y + 5)
    model = trained(ml, "NormalBayesClassifier", 3)
    error, answers = model.calcError(ml.TrainData_create(X, 0, Y, sampleWeights=weights), False)
    assert error == pytest.approx(100 * weights[answers[:, 0] != Y].sum() / weights.sum())
    model = trained(ml, "ANN_MLP", 3)
    error, _ = model.calcError(ml.TrainData_create(X, 0, np.float32(Y)), False)
    assert error == pytest.approx(np.mean((model.predict(X)[1][:, 0] - Y) ** 2))


def test_the_kd_tree_answers_as_brute_force_does():
    tree = trained(ml, "KNearest", AlgorithmType=ml.KNEAREST_KDTREE)
    assert_alike(tree.findNearest(X_TEST, 4), trained(ml, "KNearest").findNearest(X_TEST, 4), 0)


def test_bayes_takes_float_labels_and_many_wide_columns():
    labels = np.arange(900) % 2
    rows = np.random.default_rng(0).normal(labels[:, None] * 100, 100, (900, 150))
    model = ml.NormalBayesClassifier_create()
    model.train(rows[:800], ml.ROW_SAMPLE, np.float32(labels[:800]))
    assert accuracy(model, rows[800:], labels[800:]) == 1


def test_svms_converge_and_nu_svr_honours_c():
    model = trained(ml, "SVM", Type=ml.SVM_NU_SVR, Nu=0.5, C=30, TermCriteria=(3, 120, 1e-4))
    expected = svm.NuSVR(C=30, gamma=1, tol=1e-5).fit(*blobs(2)).predict(X_TEST)
    np.testing.assert_allclose(model.predict(X_TEST)[1][:, 0], expected, atol=2e-3)
    with pytest.raises(ValueError, match="largest feasible nu"):
        created(ml, "SVM", Type=ml.SVM_NU_SVC, Nu=0.9).train(X, 0, np.int32(Y > 0))


def test_train_auto_tries_whole_degrees_and_skips_what_is_infeasible():
    model = created(ml, "SVM", Type=ml.SVM_NU_SVC, Kernel=ml.SVM_POLY, Coef0=1, Gamma=0.1)
    fixed, nus = ml.ParamGrid_create(), ml.ParamGrid_create(0.45, 1, 2)
    model.trainAuto(X, 0, np.float32(Y > 0), 3, gammaGrid=fixed, nuGrid=nus, coeffGrid=fixed)
    assert model.getDegree() in (1, 3)
    assert model.getNu() == 0.45
    assert accuracy(model, X_TEST, Y_TEST > 0) > 0.8


@pytest.mark.parametrize("covariance_type", range(3))
def test_em_keeps_to_its_start_and_gives_true_densities(covariance_type):
    means, covariances = np.eye(4)[:2], [np.eye(4) * 2, np.eye(4) * 3]
    model = created(ml, "EM", CovarianceMatrixType=covariance_type, TermCriteria=(1, 1, 0))
    logs = model.trainE(X, means, covariances, np.float32([1, 3]))[1]
    first, second = map(multivariate_normal, means, covariances)
    expected = np.log(first.pdf(X) / 4 + second.pdf(X) * 3 / 4)
    np.testing.assert_allclose(logs[:, 0], expected, 1e-5)
    assert model.predict2(X[0])[0][0] == pytest.approx(expected[0])
    assert_alike(model.getCovs(), tuple(covariances))
    model.trainE(X, means)
    assert_alike(model.getMeans(), means)


@pytest.mark.parametrize(("activation", "method"), [(0, 1), (3, 1), (4, 1), (1, 0), (1, 2)])
def test_every_network_learns(activation, method):
    model = ml.ANN_MLP_create()
    model.setActivationFunction(activation)
    model.setLayerSizes([4, 8, 3])
    model.setTrainMethod(method, 0.1, 0.1 * (method == ml.ANN_MLP_BACKPROP))
    model.setTermCriteria((ml.TERM_CRITERIA_COUNT, 100, 0))
    model.train(X, ml.ROW_SAMPLE, np.float32(Y[:, None] == [-4, 3, 10]))
    assert (model.predict(X_TEST)[1].argmax(axis=1) * 7 - 4 == Y_TEST).mean() > 0.7


def test_logistic_regression_takes_full_steps_and_has_an_l1_penalty():
    model = trained(ml, "LogisticRegression", Iterations=1, LearningRate=0.5)
    rows, labels = blobs(2)
    slope = np.insert(rows, 0, 1, axis=1).T @ (0.5 - (labels > 0)) / len(rows)
    np.testing.assert_allclose(model.get_learnt_thetas()[0], -0.5 * slope, atol=1e-6)
    assert accuracy(trained(ml, "LogisticRegression", 3, LearningRate=1000)) > 0.8
    model = created(ml, "LogisticRegression", LearningRate=1, Regularization=0)
    model.train(rows * np.float32([1, 1, 1, 0.01]), ml.ROW_SAMPLE, labels)
    assert model.get_learnt_thetas()[0, -1] == 0


@pytest.mark.parametrize("kind", [ml.SVMSGD_SGD, ml.SVMSGD_ASGD])
def test_svmsgd_learns_zero_and_one(kind):
    model, (rows, labels) = ml.SVMSGD_create(), blobs(2)
    model.setOptimalParameters(kind)
    data = ml.TrainData_create(rows, ml.ROW_SAMPLE, np.int32(labels > 0))
    model.train(data)
    assert model.calcError(data, False)[0] < 12
    scores = rows @ model.getWeights().T + model.getShift()
    np.testing.assert_array_equal(model.predict(rows)[1], np.sign(scores))
