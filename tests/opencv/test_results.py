"""Where cv2 is deterministic and right, the numbers are its numbers."""

import pickle

import numpy as np
import pytest

import gpuml
import gpuml.opencv as ours
from gpuml.opencv.seeds import fixed_draws
from tests.opencv.support import MISSING, assert_alike, blobs, created, trained

QUERIES = blobs(3, 40, seed=1)[0]
CONVERGED = (3, 10**6, 1e-7)


def in_one_and_by_row(method, queries=QUERIES):
    return method(queries), [method(row[None]) for row in queries[:8]]


def bayes(ml):
    model, (X, y) = trained(ml, "NormalBayesClassifier", 3), blobs(seed=2)
    first = in_one_and_by_row(model.predictProb), model.predict(QUERIES, None, 1)
    model.train(ml.TrainData_create(X, ml.ROW_SAMPLE, y), ml.STAT_MODEL_UPDATE_MODEL)
    return first, in_one_and_by_row(model.predict), model.predictProb(QUERIES, flags=1)


def test_normal_bayes(both):
    assert_alike(*both(bayes))


def nearest(ml, is_classifier, divisor):
    (X, y), queries = blobs(4), np.rint(QUERIES)
    X, y = np.rint(X), np.float32(y / divisor)  # Whole coordinates make many ties.
    model = created(ml, "KNearest", IsClassifier=is_classifier)
    model.train(X[:5], ml.ROW_SAMPLE, y[:5])
    capped = model.findNearest(queries, 9)
    model.train(ml.TrainData_create(X[5:], ml.ROW_SAMPLE, y[5:]), ml.STAT_MODEL_UPDATE_MODEL)
    found = in_one_and_by_row(lambda rows: model.findNearest(rows, k=6), queries)
    model.setIsClassifier(not is_classifier)
    return capped, found, in_one_and_by_row(model.predict, queries)


@pytest.mark.parametrize(("is_classifier", "divisor"), [(True, 1), (True, 4), (False, 1)])
def test_k_nearest(both, is_classifier, divisor):
    assert_alike(*both(nearest, is_classifier, divisor))


def in_row_order(rho, alpha, rows):
    order = np.argsort(rows[0])
    return rho, alpha[:, order], rows[:, order]


def machine(ml, svm_type, kernel, n_classes):
    (X, y), queries = blobs(n_classes, 60), np.abs(QUERIES)
    options = {"Gamma": 0.2 if kernel != 3 else 0.02, "Coef0": 0.1, "Degree": 2, "Nu": 0.6, "P": 1}
    model = created(ml, "SVM", Type=svm_type, Kernel=kernel, TermCriteria=CONVERGED, **options)
    if svm_type == ml.SVM_C_SVC:
        model.setClassWeights(np.float32([1, 2, 0.5][:n_classes]))
    model.train(np.abs(X), ml.ROW_SAMPLE, y if svm_type < ml.SVM_EPS_SVR else np.float32(y))
    return (
        [model.getGamma(), model.getCoef0(), model.getDegree(), model.getNu(), model.getP()],
        [in_one_and_by_row(lambda x, f=f: model.predict(x, None, f), queries) for f in (0, 1)],
        (model.getSupportVectors(), model.getUncompressedSupportVectors()),
        [
            in_row_order(*model.getDecisionFunction(i))
            for i in range(n_classes * (n_classes - 1) // 2)
        ],
    )


@pytest.mark.parametrize(
    ("svm_type", "kernel", "n_classes"),
    [(100, kernel, 2) for kernel in range(6)]
    + [(svm_type, kernel, 3) for svm_type in (100, 101) for kernel in (0, 2)]
    + [(svm_type, kernel, 2) for svm_type in (101, 102, 103, 104) for kernel in (0, 2)],
)
def test_svm(both, svm_type, kernel, n_classes):
    assert_alike(*both(machine, svm_type, kernel, n_classes), 3e-3)


def tree(ml, n_classes, is_regression):
    X, y = blobs(n_classes, 200)
    X[::9, 1], queries = MISSING, QUERIES.copy()
    queries[::3, 1] = MISSING
    weights = np.random.default_rng(0).uniform(1, 2, 200).astype(np.float32)
    model = created(ml, "DTrees", MaxDepth=3, MinSampleCount=30)
    if not is_regression:
        model.setPriors(np.float32([1, 3, 2][:n_classes]))
    model.train(
        ml.TrainData_create(
            X, 0, X[:, 0] + y.astype("f") if is_regression else y, sampleWeights=weights
        )
    )
    flags = (0, 1, 256) if is_regression else (0, 1, 256, 512, 513)
    return [in_one_and_by_row(lambda x, f=f: model.predict(x, None, f), queries) for f in flags]


@pytest.mark.parametrize(("n_classes", "is_regression"), [(2, False), (3, False), (3, True)])
def test_tree(both, n_classes, is_regression):
    assert_alike(*both(tree, n_classes, is_regression))


def boost(ml, variant):
    model = trained(ml, "Boost", 2, 250, BoostType=variant, WeakCount=4, WeightTrimRate=0)
    flags = (0, 1, 256, 512, 513)
    return [in_one_and_by_row(lambda rows, f=f: model.predict(rows, None, f)) for f in flags]


@pytest.mark.parametrize("variant", range(4))
def test_boost(both, variant):
    assert_alike(*both(boost, variant), 1e-4)


def mixture(ml, covariance_type):
    X, y = blobs()
    model = created(ml, "EM", ClustersNumber=3, CovarianceMatrixType=covariance_type)
    model.setTermCriteria((1, 6, 0))
    outputs = model.trainM(X.astype(np.float64), (y[:, None] == np.unique(y)) + 0.1)
    parameters = model.getWeights(), model.getMeans(), model.getCovs()
    return outputs, parameters, in_one_and_by_row(model.predict), model.predict2(QUERIES[0])


@pytest.mark.parametrize("covariance_type", [1, 2])
def test_em(both, covariance_type):
    assert_alike(*both(mixture, covariance_type), 1e-8)


def network(ml, activation, flags, term):
    X, y = blobs()
    targets = np.float32(y[:, None] == np.unique(y)) * 0.9
    model = ml.ANN_MLP_create()
    model.setLayerSizes(np.array([4, 6, 2, 3]))
    model.setActivationFunction(*activation)
    model.setTermCriteria(term)
    data = ml.TrainData_create(X, ml.ROW_SAMPLE, targets)
    model.train(data, flags)
    weights = [model.getWeights(layer) for layer in range(6)]
    model.setTermCriteria((1, 3, 0))
    model.train(data, flags | ml.ANN_MLP_UPDATE_WEIGHTS)
    return weights, in_one_and_by_row(model.predict), model.predict(QUERIES.astype(np.float64))


@pytest.mark.parametrize(
    ("activation", "flags", "term"),
    [
        ((1,), 0, (3, 1000, 0.01)),
        ((1, 2, 1), 2, (3, 1000, 0.002)),
        ((2,), 0, (1, 20, 0)),
        ((4, 0.1), 4, (1, 20, 0)),
    ],
)
def test_rprop_takes_cv2s_path(both, activation, flags, term):
    assert_alike(*both(network, activation, flags, term))


def logistic(ml, n_classes, regularization):
    """With one row to a batch, cv2's second division by the batch's size does no harm."""
    options = {"TrainMethod": 1, "LearningRate": 0.05, "TermCriteria": (3, 300, 0.001)}
    model = trained(ml, "LogisticRegression", n_classes, Regularization=regularization, **options)
    answers = [in_one_and_by_row(lambda rows, f=f: model.predict(rows, None, f)) for f in (0, 1)]
    return model.get_learnt_thetas(), answers


@pytest.mark.parametrize(("n_classes", "regularization"), [(2, 1), (3, -1)])
def test_logistic_regression(both, n_classes, regularization):
    assert_alike(*both(logistic, n_classes, regularization), 1e-4)


def errors(ml, is_classifier):
    X, y = blobs()
    data = ml.TrainData_create(X, ml.ROW_SAMPLE, y if is_classifier else np.float32(y))
    model = created(ml, "KNearest", IsClassifier=is_classifier)
    model.train(data)
    whole = model.calcError(data, True)
    data.setTrainTestSplitRatio(0.7, False)
    model.train(data)
    return whole, model.calcError(data, False), model.calcError(data, True)


@pytest.mark.parametrize("is_classifier", [True, False])
def test_calc_error(both, is_classifier):
    assert_alike(*both(errors, is_classifier))


def tuned(ml, svm_type):
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (150, 2)).astype(np.float32)
    wave = np.sin(2 * X[:, 0]) - X[:, 1] / 3
    model, fixed = created(ml, "SVM", Type=svm_type, P=0.05, C=10), ml.ParamGrid_create()
    y = np.int32(wave > 0) if svm_type == ml.SVM_C_SVC else wave
    model.trainAuto(X, 0, y, 4, fixed, ml.ParamGrid_create(1e-4, 200, 100), pGrid=fixed)
    return model.getC(), model.getGamma(), model.isTrained()


@pytest.mark.parametrize("svm_type", [100, 103])
def test_train_auto_finds_the_one_good_width(both, svm_type):
    ours, theirs = both(tuned, svm_type)
    assert ours == theirs == (10, pytest.approx(1), True)


def tuned_on_default_grids(ml, n_classes, n_folds, balanced):
    model, (X, y) = ml.SVM_create(), blobs(n_classes, 103, seed=n_folds - 5)
    model.trainAuto(X, ml.ROW_SAMPLE, y, kFold=n_folds, balanced=balanced)
    return model.getC(), model.getGamma()


@pytest.mark.parametrize("case", [(3, 6, False), (2, 6, False), (2, 7, False), (2, 7, True)])
def test_train_auto_has_cv2s_folds(both, case):
    assert_alike(*both(tuned_on_default_grids, *case), 1e-9)


def test_bayes_updated_by_single_rows_is_one_fit():
    (X, y), model, whole = blobs(3, 300), *(ours.NormalBayesClassifier_create() for _ in range(2))
    model.train(X[:20], ours.ROW_SAMPLE, y[:20])
    row, label = X[:1].copy(), y[:1].copy()
    for row[0], label[0] in zip(X[20:], y[20:], strict=True):  # Programs reuse their buffers.
        model.train(ours.TrainData_create(row, 0, label), ours.STAT_MODEL_UPDATE_MODEL)
    for bad in (row * np.nan, row[:, :2]):
        with pytest.raises(ValueError, match=r"NaN|features"):
            model.train(ours.TrainData_create(bad, 0, label), ours.STAT_MODEL_UPDATE_MODEL)
    whole.train(X, ours.ROW_SAMPLE, y)
    assert_alike(model.predictProb(QUERIES), whole.predictProb(QUERIES))


@pytest.mark.parametrize("kind", ["KNearest", "NormalBayesClassifier"])
def test_updates_reach_copies_once_and_leave_an_earlier_estimator_alone(kind):
    (X, y), model = blobs(3, 60), getattr(ours, kind).create()
    model.train(X[:50], ours.ROW_SAMPLE, y[:50])
    earlier = model.estimator
    model.train(ours.TrainData_create(X[50:], 0, y[50:]), ours.STAT_MODEL_UPDATE_MODEL)
    later = pickle.loads(pickle.dumps(model)).estimator, model.estimator, model.estimator
    counts = [
        len(e.rows_) if kind == "KNearest" else e.class_count_.sum() for e in (earlier, *later)
    ]
    assert counts == [50, 60, 60, 60]


def test_neighbours_added_by_single_rows_keep_their_order():
    (X, y), model = blobs(3, 300), ours.KNearest_create()
    for row, label in zip(X[:, None], y[:, None], strict=True):
        model.train(ours.TrainData_create(row, 0, label), ours.STAT_MODEL_UPDATE_MODEL)
    assert np.array_equal(model.estimator.rows_, X)
    assert np.array_equal(model.findNearest(X, 1)[1].ravel(), y)


def test_a_bad_sample_leaves_a_network_as_it_was(device):
    (X, y), model = blobs(3, 20), ours.ANN_MLP_create()
    model.setLayerSizes(np.array([4, 6, 1]))
    model.setTrainMethod(ours.ANN_MLP_BACKPROP)
    model.setTermCriteria((1, 2, 0))
    model.train(X, ours.ROW_SAMPLE, np.float32(y))
    assert type(model.estimator) is gpuml.MLPRegressor

    def answers_after(row, target):
        data = ours.TrainData_create(row, ours.ROW_SAMPLE, np.float32([target]))
        model.train(data, ours.ANN_MLP_UPDATE_WEIGHTS)
        return model.predict(X)[1]

    before, after = model.predict(X)[1], answers_after(X[:1], y.mean())
    assert abs(after[0] - y.mean()) < abs(before[0] - y.mean())
    for row, target in ((X[:1] * np.nan, 0), (X[:1] * np.inf, 0), (X[:1], np.nan)):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            answers_after(row, target)
    assert np.array_equal(model.predict(X)[1], after)


def scalings_under_sample_weights(ml):
    (X, y), model = blobs(3, 40), created(ml, "ANN_MLP")
    weights = np.float32(y != y.max()) * np.arange(40, dtype=np.float32)
    model.train(ml.TrainData_create(X, ml.ROW_SAMPLE, np.float32(y), sampleWeights=weights))
    return [model.getWeights(index) for index in (0, 3)]


def test_a_networks_scaling_ignores_sample_weights(both):
    assert_alike(*both(scalings_under_sample_weights))


@pytest.mark.parametrize("n_rows", [1, 2])
@pytest.mark.parametrize("setting", [{"BackpropWeightScale": -1}, {"BackpropMomentumScale": 2}])
def test_bad_settings_are_refused_for_any_number_of_samples(n_rows, setting):
    X, y = blobs(3, n_rows)
    model = created(ours, "ANN_MLP", TrainMethod=ours.ANN_MLP_BACKPROP, **setting)
    with pytest.raises(ValueError, match=r"(learning_rate_init|momentum) must be"):
        model.train(X, ours.ROW_SAMPLE, np.float32(y))


def test_a_network_begun_on_one_sample_can_be_saved_in_either_format(tmp_path):
    (X, y), model = blobs(3, 1), created(ours, "ANN_MLP", TrainMethod=ours.ANN_MLP_BACKPROP)
    model.train(X, ours.ROW_SAMPLE, np.float32(y))
    model.save(tmp_path / "model.yml")
    gpuml.save(model.estimator, tmp_path / "model.gpuml")
    for path in tmp_path.iterdir():
        assert_alike(np.float32(gpuml.load(path).predict(X)), model.predict(X)[1].ravel())


def test_neighbours_take_updates_with_new_and_fractional_labels():
    model, row = created(ours, "KNearest", DefaultK=1), np.zeros((1, 1), np.float32)
    labels = [np.int32(3), np.float32(-2), np.float32(0.5), np.int32(3)]
    for row[0], label in enumerate(labels):  # Programs reuse their buffers.
        model.train(ours.TrainData_create(row, 0, label), ours.STAT_MODEL_UPDATE_MODEL)
    assert model.predict(np.arange(4.0))[1].ravel().tolist() == labels


@pytest.mark.parametrize("kind", ["DTrees", "SVMSGD"])
def test_cheap_predictions_run_on_the_chosen_gpu_too(kind, emulated):
    with gpuml.use_device("cpu"):
        expected = (model := trained(ours, kind)).predict(QUERIES)
    before = emulated.counters.bytes_to_device
    with gpuml.use_device("cuda"):
        assert_alike(model.predict(QUERIES), expected, 0)
    assert emulated.counters.bytes_to_device - before >= QUERIES.nbytes


def test_fixed_draws_are_those_of_one_generator():
    state, expected = 2**64 - 1, []
    for _ in range(1000):
        state = (state % 2**32) * 4164903690 + (state >> 32)
        expected.append(state % 2**32)
    for count in (1, 2, 5, 17, 1000):
        assert fixed_draws(count).tolist() == expected[:count]


def sample_by_sample(ml, term):
    (X, y), model = blobs(3, 20), ml.ANN_MLP_create()
    model.setLayerSizes(np.array([4, 6, 3]))
    model.setActivationFunction(ml.ANN_MLP_SIGMOID_SYM, 0.6, 1)
    model.setTrainMethod(ml.ANN_MLP_BACKPROP, 0.1, 0.1)
    model.setTermCriteria(term)
    flags = ml.ANN_MLP_NO_INPUT_SCALE | ml.ANN_MLP_NO_OUTPUT_SCALE
    for row, target in zip(X, np.float32(y[:, None] == np.unique(y)), strict=True):
        data = ml.TrainData_create(row[None], ml.ROW_SAMPLE, target[None])
        model.train(data, flags | ml.ANN_MLP_UPDATE_WEIGHTS * model.isTrained())
    return model.predict(QUERIES)


@pytest.mark.parametrize("term", [(3, 100, 1.0), (3, 100, 0.01)])
def test_backpropagation_sample_by_sample(both, term):
    assert_alike(*both(sample_by_sample, term), 1e-6)


def repeated_sample(ml, n_hidden):
    """Equal rows make the order of the shuffles immaterial."""
    model = created(ml, "ANN_MLP", LayerSizes=np.int32([4, 5, n_hidden, 2]), TermCriteria=(1, 2, 0))
    model.setTrainMethod(ml.ANN_MLP_BACKPROP, 0.01, 0.5)
    data = ml.TrainData_create(QUERIES[[0, 0]], ml.ROW_SAMPLE, np.float32([[0.5, -0.5]] * 2))
    model.train(data, ml.ANN_MLP_NO_INPUT_SCALE | ml.ANN_MLP_NO_OUTPUT_SCALE)
    return [model.getWeights(layer) for layer in (1, 2, 3)]


@pytest.mark.parametrize("n_hidden", [6, 2100], ids=["in-one-block", "by-matrix-products"])
def test_backpropagation_takes_cv2s_steps(both, device, n_hidden):
    assert_alike(*both(repeated_sample, n_hidden), 1e-9)
