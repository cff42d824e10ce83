"""What programs written for cv2 count on beside the classes' own methods."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning

import gpuml.opencv as ml
from tests.opencv.support import assert_alike, blobs, created, trained

X, Y = blobs(2)


def caught_errors(_, path):
    import cv2

    caught = []
    for call in (
        lambda: ml.SVM_create().predict(X),
        lambda: ml.KNearest_create().train(X, ml.ROW_SAMPLE),
        lambda: ml.RTrees_create().setMaxDepth(-1),
        lambda: ml.TrainData_create(X, ml.ROW_SAMPLE, Y[:5]),
        lambda: ml.SVM_load(path),
    ):
        try:
            call()
        except cv2.error as error:
            caught.append((error.msg, pickle.loads(pickle.dumps(error))))
    return caught


def test_except_cv2_error_catches_the_errors(oracle, tmp_path):
    caught = oracle(caught_errors, str(tmp_path / "absent.xml"))
    kinds = ValueError, TypeError, ValueError, ValueError, FileNotFoundError
    words = "not trained", "responses", "MaxDepth", "120 samples", "absent.xml"
    for (message, error), kind, word in zip(caught, kinds, words, strict=True):
        assert isinstance(error, kind)
        assert word in message == str(error)


def seeded_by_cv2(_):
    import cv2

    def drawn(seed):
        cv2.setRNGSeed(seed)
        data = ml.TrainData_create(X, ml.ROW_SAMPLE, Y)
        data.setTrainTestSplit(60)
        return data.getTrainSampleIdx().tolist(), trained(ml, "RTrees").getVotes(X, 0).tolist()

    return drawn(1), drawn(2), drawn(1)


def test_cv2s_seed_is_followed(oracle):
    first, other, again = oracle(seeded_by_cv2)
    assert first == again
    assert first[0] != other[0]
    assert first[1] != other[1]


@pytest.mark.parametrize(("kind", "settings"), [("SVMSGD", {}), ("DTrees", {"CVFolds": 3})])
def test_training_twice_gives_one_model(kind, settings):
    queries = blobs(2, 2000, seed=1)[0]
    first, *others = (trained(ml, kind, **settings).predict(queries) for _ in range(5))
    assert_alike(others, [first] * 4, 0)


def test_training_in_threads_is_quiet_and_silences_none_of_a_programs_warnings():
    kinds = ["EM", "ANN_MLP", "LogisticRegression", "RTrees"] * 6
    with warnings.catch_warnings(action="always", record=True) as seen:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda kind: trained(ml, kind, TermCriteria=(3, 3, 1e-9)), kinds))
        warnings.warn("The program's own.", ConvergenceWarning, stacklevel=1)
    assert [str(warning.message) for warning in seen] == ["The program's own."]


def test_a_star_import_leaves_a_programs_variables_alone():
    names = {"svm": 1, "samples": 2}
    exec("from gpuml.opencv import *", names)
    assert (names["svm"], names["samples"]) == (1, 2)
    assert (names["SVM_create"], names["ROW_SAMPLE"]) == (ml.SVM_create, 0)


def test_every_sample_may_have_its_own_label():
    rows, model = np.random.default_rng(0).random((70_000, 2), np.float32), ml.KNearest_create()
    model.train(rows, ml.ROW_SAMPLE, np.arange(len(rows)))
    assert model.findNearest(rows[-2:], 1)[1].tolist() == [[69_998], [69_999]]


def unscaled(ml, load, kernel):
    """An SVM's loss on rows that it has not seen."""
    rows, y = load(return_X_y=True, **({"scaled": False} if load is load_diabetes else {}))
    rows, is_regression = np.float32(rows), load is load_diabetes
    model = created(ml, "SVM", Type=103 if is_regression else 100, P=1, Kernel=kernel, Degree=2)
    model.train(rows[::2].copy(), 0, y[::2].astype(np.float32 if is_regression else np.int32))
    errors = model.predict(rows[1::2].copy())[1][:, 0] - y[1::2]
    return np.mean(errors**2 if is_regression else errors != 0)


@pytest.mark.parametrize("kernel", [ml.SVM_LINEAR, ml.SVM_POLY])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_diabetes])
def test_an_svm_on_unscaled_samples_beats_cv2(both, load, kernel):
    if kernel == ml.SVM_POLY:  # With kernel values of 1e14, float64 cannot resolve the tolerance.
        warnings.simplefilter("ignore", ConvergenceWarning)
    loss, their_loss = both(unscaled, load, kernel)
    assert loss <= min(their_loss, 4000 if load is load_diabetes else 0.12)


def test_the_svm_is_the_one_that_was_asked_for():
    rows, labels = load_breast_cancer(return_X_y=True)
    model = created(ml, "SVM", Kernel=ml.SVM_LINEAR, C=100)
    model.train(np.float32(rows), ml.ROW_SAMPLE, labels)
    assert np.abs(model.estimator.dual_coef_).max() == model.getC() == 100
    assert (model.predict(rows)[1][:, 0] == labels).mean() > 0.98


def test_an_svm_that_cannot_converge_says_so():
    model = created(ml, "SVM", Kernel=ml.SVM_POLY, Degree=3)
    with pytest.warns(ConvergenceWarning, match="Scale the samples") as seen:
        model.train(np.arange(0, 9000, 300)[:, None], ml.ROW_SAMPLE, np.arange(30) % 2)
    assert [warning.filename for warning in seen] == [__file__]


def test_train_auto_takes_a_class_of_one_sample():
    rows, labels = X.copy(), np.int32(np.arange(len(X)) == 0)
    rows[0] += 9
    model = created(ml, "SVM", Kernel=ml.SVM_LINEAR)
    model.trainAuto(rows, ml.ROW_SAMPLE, labels)
    np.testing.assert_array_equal(model.predict(rows)[1][:, 0], labels)
