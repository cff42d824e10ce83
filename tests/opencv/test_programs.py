"""Programs as OpenCV's users write them, run unchanged on both modules."""

import numpy as np
import pytest
from PIL import Image

import gpuml.opencv
from tests.opencv.support import KINDS, MISSING, assert_alike
from tests.support.requirements import data_file


def letters(ml, path, kind):
    table = np.loadtxt(path, np.float32, delimiter=",", converters={0: ord}, max_rows=5000)
    samples, letters = table[:, 1:], np.int32(table[:, 0]) - ord("A")
    model, responses = getattr(ml, kind).create(), letters
    if kind in ("DTrees", "RTrees"):
        model.setCVFolds(0)
        model.setMaxDepth(20)
    elif kind == "SVM":
        model.setC(10)
        model.setGamma(0.05)
    elif kind == "Boost":
        responses = letters = np.int32(letters < 13)
        model.setWeakCount(30)
        model.setMaxDepth(5)
    elif kind == "SVMSGD":
        responses = letters = np.where(letters < 13, 1, -1).astype(np.float32)
    elif kind == "LogisticRegression":
        responses = np.float32(letters)
        model.setIterations(100)
    elif kind == "ANN_MLP":
        responses = np.eye(26, dtype=np.float32)[letters]
        model.setLayerSizes(np.int32([16, 50, 26]))
        model.setTrainMethod(ml.ANN_MLP_BACKPROP, 0.01)
        model.setTermCriteria((1, 20, 0.01))
        model.setActivationFunction(ml.ANN_MLP_SIGMOID_SYM, 2, 1)
    model.train(samples[:3000], ml.ROW_SAMPLE, responses[:3000])
    _, results = model.predict(samples[3000:])
    return np.mean((results.argmax(1) if kind == "ANN_MLP" else results.ravel()) == letters[3000:])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "EM"])
def test_letter_recognition(both, kind):
    ours, theirs = both(letters, data_file("letter-recognition.data"), kind)
    assert ours >= theirs - (0 if kind in ("KNearest", "NormalBayesClassifier") else 0.02)


def digits(ml, path):
    sheet = np.asarray(Image.open(path).convert("L"))
    cells = np.array([np.hsplit(row, 100) for row in np.vsplit(sheet, 50)])
    train, test = (cells[:, half::2].reshape(-1, 400).astype(np.float32) for half in (0, 1))
    labels = np.repeat(np.arange(10), 250)[:, np.newaxis]
    knn, svm = ml.KNearest_create(), ml.SVM_create()
    knn.train(train, ml.ROW_SAMPLE, labels)
    svm.setKernel(ml.SVM_RBF)
    svm.setType(ml.SVM_C_SVC)
    svm.setC(2.67)
    svm.setGamma(0.02)
    svm.train(train / 255, ml.ROW_SAMPLE, labels)
    return knn.findNearest(test, k=5), svm.predict(test / 255)[1] == labels


def test_digits(both):
    (our_neighbors, ours), (neighbors, theirs) = both(digits, data_file("digits.png"))
    assert_alike(our_neighbors, neighbors, 1e-6)
    assert ours.mean() > 0.94
    assert (ours != theirs).sum() <= 2


def mushrooms(ml, path, kind):
    cells = np.vectorize(ord)(np.loadtxt(path, str, delimiter=","))
    cells = np.random.default_rng(0).permutation(cells)
    samples = np.where(cells[:, 1:] == ord("?"), MISSING, cells[:, 1:]).astype(np.float32)
    types = np.full(23, ml.VAR_CATEGORICAL, np.uint8)
    data = ml.TrainData_create(samples, ml.ROW_SAMPLE, np.int32(cells[:, 0]), varType=types)
    data.setTrainTestSplitRatio(0.5, False)
    model = getattr(ml, kind).create()
    model.setMaxDepth(2 if kind == "Boost" else 8)
    model.setCVFolds(0)
    model.setPriors(np.float32([1, 10]))
    model.train(data)
    error, answers = model.calcError(data, True)
    one_by_one = [model.predict(row[None])[0] for row in data.getTestSamples()[:200]]
    assert one_by_one == answers[:200, 0].tolist()
    return error


@pytest.mark.parametrize("kind", ["DTrees", "RTrees", "Boost"])
def test_mushrooms(both, kind):
    ours, theirs = both(mushrooms, data_file("agaricus-lepiota.data"), kind)
    assert ours <= min(theirs + 0.2, 1)


def test_mushrooms_from_their_file():
    data = gpuml.opencv.TrainData.loadFromCSV(data_file("agaricus-lepiota.data"), 0, 0, 1, "cat")
    data.setTrainTestSplitRatio(0.5)
    model = gpuml.opencv.DTrees_create()
    model.setUseSurrogates(True)
    model.train(data)
    assert (data.getNSamples(), data.getMissing().sum()) == (8124, 2480)
    assert model.calcError(data, True)[0] < 0.5


def segments(ml, covariance_type):
    from skimage.data import chelsea

    pixels = chelsea()[::4, ::4].reshape(-1, 3)
    em = ml.EM_create()
    em.setClustersNumber(4)
    em.setCovarianceMatrixType(covariance_type)
    _, logs, labels, _ = em.trainEM(np.float32(pixels))
    for pixel, log, label in zip(pixels[:20], logs[:, 0], labels[:, 0], strict=False):
        assert em.predict2(np.float32(pixel))[0] == pytest.approx((log, label), abs=1e-3)
    return logs.mean()


@pytest.mark.parametrize("covariance_type", [1, 2])
def test_em_on_pixels(both, covariance_type):
    ours, theirs = both(segments, covariance_type)
    assert ours == pytest.approx(theirs, abs=0.02)
