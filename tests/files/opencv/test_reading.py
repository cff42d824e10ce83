"""Files that cv2 wrote give the answers that cv2 gives."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

import gpuml
from gpuml.files import opencv
from tests.files.opencv import oracle
from tests.support.requirements import data_file

RAW, SUM = 1, 256
TREE = {"MaxDepth": 6, "CVFolds": 0}
FOREST = {"MaxDepth": 6, "TermCriteria": (1, 10, 0), "CalculateVarImportance": True}
MIXED = {"categorical": True, "missing": True}
NAMES = ("m.xml", "m.yml", "m.json", "z.xml.gz", "b.yml?base64", "b.xml?base64", "b.json?base64")


def network(activation, method=1):
    return {
        "LayerSizes": np.array([5, 6, 4, 2], np.int32),
        "ActivationFunction": activation,
        "TrainMethod": method,
        "TermCriteria": (1, 10, 0),
    }


CASES = {
    "bayes": ("NormalBayesClassifier", "many", {}, {}),
    "knn": ("KNearest", "many", {"DefaultK": 4}, {}),
    "knn of fractions": ("KNearest", "halves", {"DefaultK": 2}, {}),
    "knn past its rows": ("KNearest", "number", {"IsClassifier": False, "DefaultK": 999}, {}),
    "svc": ("SVM", "many", {"ClassWeights": np.array([[1.0, 2, 3, 4]]), "C": 3}, {}),
    "svc, two classes": ("SVM", "two", {"Kernel": 1, "Degree": 3, "Coef0": 1}, {}),
    "fractional degree": ("SVM", "two", {"Kernel": 1, "Degree": 0.49, "Coef0": 0.1}, {}),
    "fractional degree, many classes": ("SVM", "many", {"Kernel": 1, "Degree": 1.3}, {}),
    "linear svc": ("SVM", "many", {"Kernel": 0}, {}),
    "linear svc, two classes": ("SVM", "two", {"Kernel": 0}, {}),
    "nu svc": ("SVM", "many", {"Type": 101, "Nu": 0.3, "Kernel": 4}, {}),
    "one class": ("SVM", "number", {"Type": 102, "Nu": 0.3, "Kernel": 5}, {}),
    "linear one class": ("SVM", "number", {"Type": 102, "Nu": 0.3, "Kernel": 0}, {}),
    "svr": ("SVM", "number", {"Type": 103, "P": 0.2, "Kernel": 3, "Gamma": 0.02}, {}),
    "linear nu svr": ("SVM", "number", {"Type": 104, "Nu": 0.5, "Kernel": 0}, {}),
    "tree": ("DTrees", "many", TREE | {"Priors": np.array([[1.0, 2, 1, 1]])}, {}),
    "mixed tree": ("DTrees", "two", TREE, MIXED),
    "regression tree": ("DTrees", "number", TREE, MIXED),
    "forest": ("RTrees", "many", FOREST | {"ActiveVarCount": 3}, {}),
    "mixed forest": ("RTrees", "two", FOREST, MIXED),
    "regression forest": ("RTrees", "number", FOREST, MIXED),
    **{
        f"boost {n}": ("Boost", "two", {"BoostType": n, "WeakCount": 12, "MaxDepth": 2}, MIXED)
        for n in range(4)
    },
    "diagonal em": ("EM", "number", {"ClustersNumber": 3}, {}),
    "generic em": ("EM", "number", {"ClustersNumber": 3, "CovarianceMatrixType": 2}, {}),
    "sigmoid mlp": ("ANN_MLP", "columns", network((1, 0, 0)), {}),
    "gaussian mlp": ("ANN_MLP", "columns", network((2, 0.7, 1.2), 0), {}),
    "identity mlp": ("ANN_MLP", "columns", network((0, 0, 0)), {"flags": 4}),
    "relu mlp": ("ANN_MLP", "columns", network((3, 0, 0), 2), {"flags": 4}),
    "leaky mlp": ("ANN_MLP", "columns", network((4, 0.2, 0)), {"flags": 6}),
    "logistic": ("LogisticRegression", "real many", {"LearningRate": 300}, {}),
    "binary logistic": ("LogisticRegression", "real two", {"LearningRate": 300}, {}),
    "sgd": ("SVMSGD", "signs", {"MarginType": 1}, {}),
}


def with_nan(X):
    return np.where(X == oracle.MISSING, np.nan, X)


def as_cv2_answers(kind, model, X):
    if kind == "EM":
        return model.predict_proba(X)
    answers = model.predict(with_nan(X))
    return answers.clip(0) if isinstance(model, gpuml.OneClassSVM) else answers


@pytest.mark.parametrize("case", CASES)
def test_every_class_in_every_syntax_and_back(in_cv2, case, tmp_path):
    kind, task, settings, options = CASES[case]
    in_cv2(oracle.train, kind, task, settings, [tmp_path / name for name in NAMES], **options)
    X, _ = oracle.table(seed=1, **(MIXED if options is MIXED else {}))
    expected = in_cv2(oracle.predict, kind, tmp_path / "m.xml", X)
    assert len(np.unique(expected)) > 1 or case == "knn past its rows"
    for name in NAMES:
        path = tmp_path / name.partition("?")[0]
        model = gpuml.load(path)
        np.testing.assert_allclose(as_cv2_answers(kind, model, X), expected, 1e-5, 1e-5)
        stored = opencv.read(path)
        assert stored.kind == kind
        opencv.write(again := tmp_path / f"again-{path.name}", stored)
        np.testing.assert_allclose(in_cv2(oracle.predict, kind, again, X), expected, 1e-5, 1e-5)

    gpuml.save(model, tmp_path / "native")
    gpuml.save(gpuml.load(tmp_path / "native"), tmp_path / "from-native.yml")
    found = in_cv2(oracle.predict, kind, tmp_path / "from-native.yml", X)
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    twin = opencv.from_node(opencv.to_node(stored))
    np.testing.assert_allclose(as_cv2_answers(kind, twin.estimator, X), expected, 1e-5, 1e-5)

    # cv2 forgets these in loading.
    names = stored.settings.keys() - {"WeakCount", "CalculateVarImportance"}
    for file in (path, again):
        for name, value in in_cv2(oracle.settings, kind, file, names).items():
            np.testing.assert_allclose(
                np.ravel(stored.settings[name]), np.ravel(value), 1e-6, 0, True, name
            )


@pytest.mark.parametrize(
    ("case", "flags", "scores"),
    [
        ("svc, two classes", RAW, lambda model, X: -model.decision_function(X)),
        ("fractional degree", RAW, lambda model, X: -model.decision_function(X)),
        ("linear svc, two classes", RAW, lambda model, X: -model.decision_function(X)),
        ("linear one class", RAW, lambda model, X: model.decision_function(X)),
        ("boost 2", SUM, lambda model, X: model.decision_function(with_nan(X))),
        ("logistic", RAW, lambda model, X: expit(model.decision_function(X))),
    ],
)
def test_raw_outputs_on_every_device(device, in_cv2, case, flags, scores, tmp_path):
    kind, task, settings, options = CASES[case]
    in_cv2(oracle.train, kind, task, settings, [path := tmp_path / "m.yml"], **options)
    X, _ = oracle.table(40, seed=1, **options)
    expected = in_cv2(oracle.predict, kind, path, X, flags)
    np.testing.assert_allclose(scores(gpuml.load(path), X), expected, 1e-4, 5e-4)


def test_a_fractional_power_of_a_negative_base_is_refused(device, in_cv2, tmp_path):
    in_cv2(oracle.train, *CASES["fractional degree"][:3], [path := tmp_path / "m.yml"])
    with pytest.raises(ValueError, match=r"degree 0\.49 has no value for these rows"):
        gpuml.load(path).predict(-oracle.table(3)[0])


@pytest.mark.parametrize("kind", ["DTrees", "NormalBayesClassifier"])
def test_a_model_of_chosen_columns(in_cv2, kind, tmp_path):
    path, columns = tmp_path / "m.yml", [0, 2, 4]
    in_cv2(oracle.train, kind, "many", TREE if kind == "DTrees" else {}, [path], columns=columns)
    X, _ = oracle.table(seed=1)
    expected = in_cv2(oracle.predict, kind, path, X, 2 * (kind == "DTrees"))
    stored = opencv.read(path)
    assert (stored.settings["VarIdx"].tolist(), stored.settings["NAllVars"]) == (columns, 5)
    assert np.array_equal(stored.estimator.predict(X[:, columns]), expected)
    opencv.write(path, stored)
    assert np.array_equal(in_cv2(oracle.predict, kind, path, X), expected)


def test_a_forest_keeps_its_importances(in_cv2, tmp_path):
    in_cv2(oracle.train, "RTrees", "many", FOREST, [path := tmp_path / "m.xml"])
    expected = in_cv2(oracle.ask, "RTrees", path, "getVarImportance").ravel()
    np.testing.assert_allclose(gpuml.load(path).oob_importances_, expected, 1e-6)


def test_spherical_densities_are_right_although_cv2s_are_not(in_cv2, tmp_path):
    path, settings = tmp_path / "m.yml", {"ClustersNumber": 3, "CovarianceMatrixType": 0}
    in_cv2(oracle.train, "EM", "number", settings, [path])
    weights, means, covariances = (
        in_cv2(oracle.ask, "EM", path, f"get{name}") for name in ("Weights", "Means", "Covs")
    )
    X, _ = oracle.table(seed=1)
    logs = [multivariate_normal(*own).logpdf(X) for own in zip(means, covariances, strict=True)]
    expected = softmax(np.transpose(logs) + np.log(weights), axis=1)
    np.testing.assert_allclose(gpuml.load(path).predict_proba(X), expected, atol=1e-9)
    opencv.write(path, opencv.read(path))
    np.testing.assert_allclose(in_cv2(oracle.predict, "EM", path, X), expected, atol=1e-9)
    assert opencv.read(path).settings["CovarianceMatrixType"] == 0


@pytest.mark.parametrize(
    ("name", "kind", "node_name", "spread"),
    [
        ("ann_mlp_cv2_easypr.xml", "ANN_MLP", None, 1),
        ("ann_mlp_cv3_easypr.xml", "ANN_MLP", None, 1),
        ("boost_cv2_surrogates_spencer.yml", "Boost", "classifier", 3),
        ("dtree_cv3_skin.yaml", "DTrees", None, 255),
        ("rtrees_cv2_spencer.yml", "RTrees", "classifier", 3),
        ("rtrees_cv4_spencer.yml.gz", "RTrees", None, 3),
        ("svm_cv2_easypr.xml", "SVM", None, 255),
        ("svm_cv2_rbf_easypr.xml", "SVM", None, 1),
    ],
)
def test_files_of_real_programs(in_cv2, name, kind, node_name, spread, tmp_path):
    path = data_file("opencv-models") / name
    model, random = gpuml.load(path), np.random.default_rng(0)
    X = (spread * random.random((500, model.n_features_in_)) ** 3).astype(np.float32)
    if kind == "SVM":
        X *= random.uniform(-1, 2, (len(X), 1)).astype(np.float32)
    if hasattr(model, "forest_"):
        X[random.random(X.shape) < 0.02] = oracle.MISSING
    expected = in_cv2(oracle.predict, kind, path, X, 0, node_name)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(model.predict(with_nan(X)), expected, 1e-5, 1e-6)
    gpuml.save(model, again := tmp_path / "again.json")
    np.testing.assert_allclose(in_cv2(oracle.predict, kind, again, X), expected, 1e-5, 1e-6)


OLD_TREE = """%YAML:1.0
my_tree: !!opencv-ml-tree
   is_classifier: 1
   var_all: 4
   var_count: 2
   training_params: { max_depth:5, min_sample_count:1, cross_validation_folds:10 }
   var_idx: !!opencv-matrix { rows:1, cols:2, dt:i, data:[ 1, 3 ] }
   var_type: [ 1, 0 ]
   cat_count: !!opencv-matrix { rows:1, cols:2, dt:i, data:[ 3, 2 ] }
   cat_map: !!opencv-matrix { rows:1, cols:5, dt:i, data:[ 10, 20, 30, 4, 9 ] }
   best_tree_idx: BEST
   nodes:
      - { value:4., norm_class_idx:0, Tn:5, splits:[ { var:0, not_in:1 } ] }
      - { value:4., norm_class_idx:0, Tn:2, splits:[ { var:1, le:0.5 }, { var:0, in:[ 0 ] } ] }
      - { value:4., norm_class_idx:0, Tn:9 }
      - { value:9., norm_class_idx:1, Tn:9 }
      - { value:9., norm_class_idx:1, Tn:9 }
"""


@pytest.mark.parametrize(("best", "expected"), [("1", [4, 9, 9, 9]), ("2", [4, 4, 4, 9])])
def test_an_opencv_2_tree_with_categories_and_pruned_nodes(best, expected, tmp_path):
    (path := tmp_path / "m.yml").write_text(OLD_TREE.replace("BEST", best))
    assert gpuml.load(path).predict([[10, 0], [10, 1], [30, 1], [20, 0]]).tolist() == expected


def test_an_opencv_2_sigmoid_kernel_keeps_its_sign(tmp_path):
    (path := tmp_path / "m.yml").write_text(
        "svm: { svm_type:EPS_SVR, kernel:{ type:SIGMOID, gamma:1., coef0:0. }, C:1., p:0.1,\n"
        "  var_count:1, sv_total:1, support_vectors:[ [ 2. ] ],\n"
        "  decision_functions:[ { sv_count:1, rho:1., alpha:[ 3. ] } ] }\n"
    )
    assert gpuml.load(path).predict([[0.25]]) == pytest.approx(-3 * np.tanh(0.5) - 1)


def test_an_opencv_2_mixture(tmp_path):
    (path := tmp_path / "m.yml").write_text(
        '%YAML:1.0\nname: "StatModel.EM"\ncovMatType: 1\nnclusters: 1\nmaxIters: 100\n'
        "covs:\n   - !!opencv-matrix { rows:1, cols:1, dt:d, data:[ 4. ] }\n"
        "means: !!opencv-matrix { rows:1, cols:1, dt:d, data:[ 3. ] }\n"
        "weights: !!opencv-matrix { rows:1, cols:1, dt:d, data:[ 1. ] }\n"
    )
    assert gpuml.load(path).score([[1]]) == pytest.approx(multivariate_normal(3, 4).logpdf(1))


def test_determinants_that_overflowed_in_cv2(in_cv2, tmp_path):
    in_cv2(oracle.train, "NormalBayesClassifier", "two", {}, [path := tmp_path / "m.yml"])
    X, _ = oracle.table(seed=1)
    expected, text = in_cv2(oracle.predict, "NormalBayesClassifier", path, X), path.read_text()
    path.write_text(text[: text.rindex("[")] + "[ .Inf, -.Inf ]\n")
    assert np.array_equal(gpuml.load(path).predict(X), expected)


def test_a_matrix_as_opencv_5_writes_it(tmp_path):
    (path := tmp_path / "m.yml").write_text(
        "%YAML 1.2\n---\nopencv_ml_knn_kd:\n   is_classifier: true\n   default_k: 1\n"
        "   samples: !!opencv-matrix { rows: 2, cols: 1, dt: f, data: [ 0., 1. ] }\n"
        "   responses: !!opencv-nd-matrix { sizes: [ 2 ], dt: f, data: [ 7., 5. ] }\n"
    )
    assert gpuml.load(path).predict([[0.1], [0.9]]).tolist() == [7, 5]
    assert opencv.read(path).settings["AlgorithmType"] == 2
