"""Models saved by either module and loaded by the other."""

import numpy as np
import pytest

import gpuml.opencv as ml
from tests.opencv.support import KINDS, MISSING, assert_alike, blobs, created, trained

QUERIES = np.abs(blobs(3, 40, seed=1)[0])
CASES = {kind: (kind, 2, {}) for kind in KINDS} | {
    "three-class SVM": ("SVM", 3, {}),
    "linear SVM": ("SVM", 2, {"Kernel": 0}),
    "three-class linear SVM": ("SVM", 3, {"Kernel": 0}),
    "one-class SVM": ("SVM", 2, {"Type": 102, "Nu": 0.3, "Gamma": 0.1}),
    "linear one-class SVM": ("SVM", 2, {"Type": 102, "Nu": 0.3, "Kernel": 0}),
    "SVR": ("SVM", 2, {"Type": 103, "P": 0.1}),
    "importances": ("RTrees", 3, {"CalculateVarImportance": True}),
    "discrete boost": ("Boost", 2, {"BoostType": 0, "MaxDepth": 2, "WeakCount": 7}),
    "full EM": ("EM", 2, {"CovarianceMatrixType": 2}),
    "kNN regression": ("KNearest", 3, {"IsClassifier": False, "DefaultK": 3}),
    "three-class logistic": ("LogisticRegression", 3, {"LearningRate": 0.5}),
}
_METHODS = {
    "predictProb": (QUERIES,),
    "findNearest": (QUERIES, 3),
    "getVotes": (QUERIES, 0),
    "predict2": (QUERIES[0],),
    **dict.fromkeys(("getSupportVectors", "getUncompressedSupportVectors", "getShift"), ()),
    **dict.fromkeys(("getVarImportance", "getOOBError", "getMeans", "getCovs"), ()),
    **dict.fromkeys(("get_learnt_thetas", "getVarCount", "isClassifier", "getLayerSizes"), ()),
    **dict.fromkeys(("getMaxDepth", "getDefaultK", "getType", "getKernelType"), ()),
}


def answers(model):
    found = {name: getattr(model, name)(*a) for name, a in _METHODS.items() if hasattr(model, name)}
    if hasattr(model, "getLayerSizes"):
        found["weights"] = [model.getWeights(layer) for layer in range(5)]
    if hasattr(model, "getDecisionFunction"):
        found["getSupportVectors"].sort(axis=0)  # A file has them class by class.
        rho, alpha, rows = model.getDecisionFunction(0)
        found["function"] = rho, alpha @ model.getSupportVectors()[rows[0]]
    return found, [model.predict(QUERIES[:n], None, flags) for n in (1, 40) for flags in (0, 1)]


def save(ml, case, path):
    kind, n_classes, settings = CASES[case]
    model = trained(ml, kind, n_classes, **settings)
    model.save(str(path))
    return answers(model)


def load(ml, case, path):
    return answers(getattr(ml, f"{CASES[case][0]}_load")(str(path)))


@pytest.mark.parametrize("case", CASES)
def test_both_load_what_gpuml_saves(both, case, tmp_path):
    expected = save(ml, case, tmp_path / "model.yml")
    for loaded in both(load, case, tmp_path / "model.yml"):
        assert_alike(loaded, expected, 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_a_model_from_cv2_has_every_method_and_saves_again(oracle, case, tmp_path):
    expected = oracle(save, case, tmp_path / "model.xml")
    model = getattr(ml, CASES[case][0]).load(tmp_path / "model.xml")
    assert_alike(answers(model), expected, 1e-4)
    model.save(tmp_path / "again.json")
    assert_alike(oracle(load, case, tmp_path / "again.json"), expected, 1e-4)


def mixed_table():
    X, y = blobs(2, 400)
    X[:, 0] = np.rint(X[:, 0]) * 3 + 20
    X[::5, 0] = X[::7, 1] = MISSING
    return X, y


def save_mixed(ml, kind, path):
    (X, y), model = mixed_table(), created(ml, kind, MaxDepth=4)
    model.train(ml.TrainData_create(X, ml.ROW_SAMPLE, y, varType=np.uint8([1, 0, 0, 0, 1])))
    model.save(str(path))
    return predict_saved(ml, kind, path, X, model)


def predict_saved(ml, kind, path, X, model=None):
    model = model or getattr(ml, kind).load(str(path))
    return model.predict(X), [model.predict(row[None]) for row in X[:30]]


@pytest.mark.parametrize("kind", ["DTrees", "RTrees", "Boost"])
def test_categories_and_missing_values_cross_both_ways(oracle, both, kind, tmp_path):
    path, X = tmp_path / "model.yml.gz", mixed_table()[0]
    for save_with in (lambda program, *arguments: program(ml, *arguments), oracle):
        expected = save_with(save_mixed, kind, path)
        for loaded in both(predict_saved, kind, path, X):
            assert_alike(loaded, expected)


@pytest.mark.parametrize(
    ("kind", "n_rows", "settings"),
    [
        ("DTrees", 300, {"CVFolds": 10, "MaxDepth": 25}),
        ("ANN_MLP", 120, {"ActivationFunction": 0}),
        ("ANN_MLP", 120, {"ActivationFunction": 3}),
        ("ANN_MLP", 120, {"ActivationFunction": 4, "TrainMethod": 2}),
        ("NormalBayesClassifier", 6, {}),
        ("KNearest", 6, {"AlgorithmType": 2}),
    ],
)
def test_cv2_predicts_with_models_that_it_could_not_train(both, kind, n_rows, settings, tmp_path):
    model, path = trained(ml, kind, 2, n_rows, **settings), tmp_path / "model.yml"
    model.save(path)
    for loaded in both(predict_saved, kind, path, QUERIES):
        assert_alike(loaded, predict_saved(ml, kind, path, QUERIES, model), 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_some_variables_comes_back(kind, tmp_path):
    (X, y), model = blobs(2), created(ml, kind)
    wide = np.insert(X, 1, y, axis=1)
    model.train(ml.TrainData_create(wide, ml.ROW_SAMPLE, y, np.int32([0, 2, 3, 4])))
    model.save(tmp_path / "model.yml")
    loaded = getattr(ml, kind).load(tmp_path / "model.yml")
    assert_alike(
        loaded.predict(wide if isinstance(model, ml.DTrees) else X), model.predict(wide), 1e-4
    )


def through_storage(cv2_ml, case, path):
    import cv2

    kind, n_classes, settings = CASES[case]
    model, results = trained(ml, kind, n_classes, **settings), []
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("version", 7)
    model.write(storage, "model")
    storage.release()
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    for module in (ml, cv2_ml):
        results.append(getattr(module, kind).create())
        results[-1].read(storage.getNode("model"))
    return list(map(answers, (model, *results, getattr(ml, kind).load(path, "model"))))


@pytest.mark.parametrize("case", [*KINDS, "three-class linear SVM"])
def test_a_programs_own_file_storage(oracle, case, tmp_path):
    expected, *others = oracle(through_storage, case, tmp_path / "several.xml")
    assert_alike(others, [expected] * 3, 1e-4)


@pytest.mark.parametrize("kind", ["KNearest", "NormalBayesClassifier", "ANN_MLP"])
def test_a_loaded_model_goes_on_training(kind, tmp_path):
    model, (X, y) = trained(ml, kind), blobs(2, seed=3)
    model.save(tmp_path / "model.yml")
    loaded = getattr(ml, kind).load(tmp_path / "model.yml")
    for each in (model, loaded):
        each.train(ml.TrainData_create(X, ml.ROW_SAMPLE, y), ml.STAT_MODEL_UPDATE_MODEL)
    assert_alike(answers(loaded), answers(model), 1e-4)


def test_what_cannot_be_saved_or_loaded_is_refused(tmp_path):
    path = tmp_path / "model.yml"
    trained(ml, "SVM").save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds a SVM model, not EM"):
        ml.EM_load(path)
    with pytest.raises(ValueError, match="not trained"):
        ml.DTrees_create().save(path)
    with pytest.raises(ValueError, match="surrogate"):
        trained(ml, "DTrees", UseSurrogates=True).save(path)
    with pytest.raises(ValueError, match="3 classes"):
        trained(ml, "Boost", 3).save(path)
    assert path.read_bytes() == before
