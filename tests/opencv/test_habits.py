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


def unscaled(ml, load, kernel, count):
    """The model, and its loss on rows that it has not seen."""
    rows, y = load(return_X_y=True, **({"scaled": False} if load is load_diabetes else {}))
    rows, is_regression = np.float32(rows), load is load_diabetes
    settings = {"Kernel": kernel, "C": 100, "Degree": 2, "TermCriteria": (1, count, 0)}
    model = created(ml, "SVM", Type=103 if is_regression else 100, P=1, **settings)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.train(rows[::2].copy(), 0, y[::2].astype(np.float32 if is_regression else np.int32))
    gaps = model.predict(rows[1::2].copy())[1][:, 0] - y[1::2]
    steps = np.max(model.estimator.n_iter_) if hasattr(model, "estimator") else count
    return np.mean(gaps**2 if is_regression else gaps != 0), steps, model.getC()


@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize("kernel", [ml.SVM_LINEAR, ml.SVM_POLY])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_diabetes])
def test_an_svms_count_bounds_its_steps_and_it_still_beats_cv2(both, load, kernel, count):
    (loss, steps, C), (their_loss, *_) = both(unscaled, load, kernel, count)
    assert loss <= min(their_loss, 3600 if load is load_diabetes else 0.12)
    assert steps <= max(20 * count, 4000)
    assert C == 100


def test_a_nu_svc_that_runs_out_of_steps_gets_a_softer_margin():
    rows, labels = load_breast_cancer(return_X_y=True)
    settings = {"Kernel": ml.SVM_LINEAR, "Nu": 0.02, "TermCriteria": (1, 100, 0)}
    model = created(ml, "SVM", Type=ml.SVM_NU_SVC, **settings)
    with pytest.warns(ConvergenceWarning):
        model.train(rows, ml.ROW_SAMPLE, labels)
    assert (model.predict(rows)[1][:, 0] == labels).mean() > 0.9
    assert model.getNu() == model.estimator.nu == 0.02


def test_an_svm_that_runs_out_of_steps_says_so(device):
    model = created(ml, "SVM", Kernel=ml.SVM_LINEAR, TermCriteria=(1, 10, 0))
    rows = X[:32, :1] * 1000
    with pytest.warns(ConvergenceWarning, match="TermCriteria") as seen:
        model.train(rows, ml.ROW_SAMPLE, Y[:32])
    assert seen[0].filename == __file__
    assert (model.predict(rows)[1][:, 0] == Y[:32]).mean() > 0.75


def test_train_auto_takes_a_class_of_one_sample():
    rows, labels = X.copy(), np.int32(np.arange(len(X)) == 0)
    rows[0] += 9
    model = created(ml, "SVM", Kernel=ml.SVM_LINEAR)
    model.trainAuto(rows, ml.ROW_SAMPLE, labels)
    np.testing.assert_array_equal(model.predict(rows)[1][:, 0], labels)
