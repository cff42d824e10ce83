"""cv2 predicts what the estimator does, or no file is written."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_digits

import gpuml
import gpuml.opencv as ml
from gpuml.files import opencv
from gpuml.files.opencv.estimators import stored_of
from gpuml.models.preprocessing.prepared import PreparedModel
from tests.files.opencv import oracle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SUFFIXES = ("xml", "yml", "json")
ACTIVATIONS = (
    "identity",
    "relu",
    "leaky_relu",
    "tanh",
    "logistic",
    "symmetric_sigmoid",
    "gaussian",
)
SEEDED = {"random_state": 0}
NET = {"max_iter": 30, "learning_rate_init": 0.02, **SEEDED}
MODELS = [
    ("many", gpuml.NormalBayesClassifier()),
    ("many", gpuml.NormalBayesClassifier(priors=[0.7, 0.2, 0, 0.1], shrinkage=0.3)),
    ("many", gpuml.KNeighborsClassifier(4)),
    ("number", gpuml.KNeighborsRegressor(1, weights="distance")),
    *(("many", gpuml.SVC(kernel=kernel)) for kernel in ("linear", "rbf", "chi2", "intersection")),
    ("two", gpuml.SVC(kernel="sigmoid", gamma=0.05, coef0=-1, class_weight="balanced")),
    ("two", gpuml.SVC(kernel="linear")),
    ("many", gpuml.NuSVC(kernel="poly", nu=0.4, coef0=1)),
    ("number", gpuml.OneClassSVM()),
    ("number", gpuml.OneClassSVM(kernel="linear")),
    ("number", gpuml.SVR(epsilon=0)),
    ("number", gpuml.SVR(epsilon=100)),
    ("number", gpuml.NuSVR(kernel="linear", nu=1)),
    ("many", gpuml.DecisionTreeClassifier(max_depth=4)),
    ("many", gpuml.DecisionTreeClassifier(min_samples_split=1000)),
    ("number", gpuml.DecisionTreeRegressor(cv_folds=3, **SEEDED)),
    ("many", gpuml.RandomForestClassifier(6, oob_importance=True, **SEEDED)),
    ("two", gpuml.RandomForestClassifier(4, max_depth=3, voting="hard", **SEEDED)),
    ("number", gpuml.RandomForestRegressor(5, max_leaf_nodes=20, **SEEDED)),
    *(("two", gpuml.BoostClassifier(v, 15, 2)) for v in ("discrete", "real", "logit", "gentle")),
    *(
        ("number", gpuml.GaussianMixture(3, covariance_type=kind, **SEEDED))
        for kind in ("spherical", "diag", "tied", "full")
    ),
    ("many", gpuml.LogisticRegression()),
    ("many", gpuml.LogisticRegression(multi_class="ovr")),
    ("two", gpuml.LogisticRegression()),
    ("signs", gpuml.SVMSGDClassifier(**SEEDED)),
    *(("columns", gpuml.MLPRegressor((7, 1), name, **NET)) for name in ACTIVATIONS),
    *(("number", gpuml.MLPRegressor(6, name, activate_output=True, **NET)) for name in ACTIVATIONS),
    *(("codes", gpuml.MLPClassifier(6, name, **NET)) for name in ACTIVATIONS),
    ("codes", gpuml.MLPClassifier(6, "logistic", loss="squared_error", **NET)),
    ("codes", gpuml.MLPClassifier(6, "relu", loss="squared_error", **NET)),
    ("bits", gpuml.MLPClassifier((), **NET)),
    ("bits", gpuml.MLPClassifier(5, **NET)),
    ("codes", PreparedModel(gpuml.MLPClassifier(5, **NET))),
    ("number", PreparedModel(gpuml.MLPRegressor(5, **NET))),
    ("many", PreparedModel(gpuml.LogisticRegression())),
    ("many", PreparedModel(gpuml.NormalBayesClassifier())),
]


def targets(task, score):
    if task in ("codes", "bits"):
        return np.digitize(score, [0] if task == "bits" else [-0.5, 0.5])
    return oracle.targets(task, score)


def assert_cv2_agrees(in_cv2, model, X, folder, suffixes=SUFFIXES):
    """X may hold NaN, which is FLT_MAX to cv2."""
    kind, expected = stored_of(model).kind, model.predict(X)
    for suffix in suffixes:
        gpuml.save(model, path := folder / f"model.{suffix}")
        found = in_cv2(oracle.predict, kind, path, np.nan_to_num(X, nan=oracle.MISSING))
        if kind == "EM":
            np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-4)
        if found.ndim > expected.ndim:
            found = found.argmax(axis=1)
        if isinstance(model, gpuml.OneClassSVM):
            found = 2 * found - 1
        np.testing.assert_allclose(found, expected, 1e-5, 2e-5)
        loaded = gpuml.load(path)
        assert isinstance(model, type(loaded))
        np.testing.assert_allclose(loaded.predict(X), expected, 1e-5, 2e-5)
    return loaded


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("task", "model"), MODELS, ids=lambda item: str(item)[:60])
def test_cv2_predicts_the_same(in_cv2, task, model, dtype, tmp_path):
    X, score = oracle.table()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Every tree drew")
        model.fit(X.astype(dtype) * 1.1, targets(task, score))
    rows = oracle.table(seed=1)[0]
    loaded = assert_cv2_agrees(in_cv2, model, rows, tmp_path)
    if hasattr(model, "predict_proba") and "Tree" not in str(model) and "Bayes" not in str(model):
        np.testing.assert_allclose(loaded.predict_proba(rows), model.predict_proba(rows), atol=1e-4)


@pytest.mark.parametrize(("task", "model"), MODELS[::3], ids=lambda item: str(item)[:60])
def test_one_column(in_cv2, task, model, tmp_path):
    """In XML a list of one number looks like a number."""
    X, score = oracle.table()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Every tree drew")
        model.fit(X[:, 2:3], targets(task, score))
    assert_cv2_agrees(in_cv2, model, oracle.table(60, seed=1)[0][:, 2:3], tmp_path, ["xml"])


def test_a_model_trained_on_any_device(device, in_cv2, tmp_path):
    X, score = oracle.table(80)
    model = gpuml.RandomForestClassifier(3, max_depth=3, voting="hard", **SEEDED).fit(X, score > 0)
    assert_cv2_agrees(in_cv2, model, X, tmp_path, ["yml.gz"])


def test_float64_thresholds_keep_every_float32_on_its_side(in_cv2, tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 1))
    model = gpuml.DecisionTreeRegressor().fit(values, np.arange(200))
    near = model.forest_.threshold.astype(np.float32)
    X = np.concatenate([near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf)])[:, None]
    assert_cv2_agrees(in_cv2, model, X[np.abs(X[:, 0]) > 1e-30], tmp_path)


@pytest.mark.parametrize("categories", [oracle.CATEGORIES, np.arange(-3, 60), np.arange(300)])
def test_categories_with_their_directions_for_missing_values(in_cv2, categories, tmp_path):
    random = np.random.default_rng(0)
    X = random.choice(np.append(categories, [np.nan] * 4), (3000, 2))
    y = np.nan_to_num(X, nan=1).sum(axis=1) % 3
    model = gpuml.RandomForestRegressor(3, max_depth=4, categorical_features=[0, 1], **SEEDED)
    assert_cv2_agrees(in_cv2, model.fit(X, y), X, tmp_path)


@pytest.mark.parametrize("lowest", [-1, 0])
def test_more_groups_of_categories_than_bits_are_read_back(in_cv2, lowest, tmp_path):
    X = np.arange(lowest, 300.0)[:, None]
    y = np.random.default_rng(0).permutation(len(X))
    model = gpuml.DecisionTreeRegressor(categorical_features=[0]).fit(X, y)
    loaded = assert_cv2_agrees(in_cv2, model, np.vstack([X, [np.nan]]), tmp_path)
    assert np.array_equal(loaded.predict(X), y)
    assert_cv2_agrees(in_cv2, loaded, np.vstack([X, [np.nan]]), tmp_path, ["yml"])


def test_learned_directions_are_written_if_a_substitute_takes_them(in_cv2, tmp_path):
    X = np.array([[1], [2], [3], [4], [np.nan], [np.nan]] * 3)
    model = gpuml.DecisionTreeRegressor().fit(X, [1, 2, 3, 4, 3, 3] * 3)
    assert_cv2_agrees(in_cv2, model, X, tmp_path)


def test_learned_directions_that_look_like_the_default_are_refused(device, tmp_path):
    """NaN goes to the heavier child of each split: with 1 in one tree, and with 6 in the next."""
    X = np.array([1, 2, 3, 4, 5, 6] + [np.nan] * 9)[:, None]
    model = gpuml.RandomForestRegressor(1, bootstrap=False, max_depth=1, warm_start=True)
    model.fit(X, [0, 5, 5, 5, 5, 5] + [0] * 9)
    model.set_params(n_estimators=2).fit(X, [5, 5, 5, 5, 5, 0] + [0] * 9)
    forest = model.forest_
    assert (forest.flags[forest.roots] == (forest.weight[[1, 4]] > forest.weight[[2, 5]])).all()
    with pytest.raises(ValueError, match="learned for missing values in X column 0"):
        gpuml.save(model, tmp_path / "model.yml")


def test_given_substitutes_are_written(in_cv2, tmp_path):
    X, score = oracle.table(categorical=True, missing=True)
    substitutes = np.array([0.25, 0, 0, -1, 0], np.float32)
    filled = np.where(X == oracle.MISSING, substitutes, X)
    model = gpuml.DecisionTreeRegressor(categorical_features=[3]).fit(filled, score)
    stored = opencv.Stored("DTrees", model, {"MissingSubst": substitutes})
    opencv.write(path := tmp_path / "model.yml", stored, "my-tree")
    found = in_cv2(oracle.predict, "DTrees", path, X, 0, "my-tree")
    np.testing.assert_allclose(found, model.predict(filled), 1e-6)


@pytest.mark.parametrize(("kernel", "tied"), [("linear", 0), ("rbf", 1000)])
def test_a_row_on_the_boundary_gets_the_same_class(in_cv2, kernel, tied, tmp_path):
    model = gpuml.SVC(kernel=kernel, gamma=1).fit([[-1.0], [1.0]], [4, 9])
    X = np.array([[tied], [-1], [1]], np.float32)
    assert model.decision_function(X)[0] == 0
    assert_cv2_agrees(in_cv2, model, X, tmp_path)
    opencv.write(path := tmp_path / "tied.yml", opencv.Stored("SVM", model))
    assert gpuml.load(path).predict(X)[0] == in_cv2(oracle.predict, "SVM", path, X)[0] == 9


@pytest.mark.parametrize("kind", ["multinomial", "ovr"])
def test_large_scores_keep_their_order(in_cv2, kind, tmp_path):
    X, y = load_digits(return_X_y=True)
    model = gpuml.LogisticRegression(C=100, multi_class=kind).fit(X, y)
    X = np.maximum(X[1:], X[:-1]) * 2
    assert (np.sort(model.decision_function(X))[:, -2] > 17).sum() > 10
    assert_cv2_agrees(in_cv2, model, X, tmp_path, ["yml"])


def test_ill_conditioned_gaussians(in_cv2, tmp_path):
    X, y = load_digits(return_X_y=True)
    assert_cv2_agrees(in_cv2, gpuml.NormalBayesClassifier().fit(X, y), X[:300], tmp_path, ["yml"])
    assert_cv2_agrees(in_cv2, gpuml.GaussianMixture(4, **SEEDED).fit(X), X[:300], tmp_path, ["yml"])


@pytest.mark.parametrize("scale", [1, 1e-4, 1e-6, 1e-12, 1e-30])
@pytest.mark.parametrize(
    ("model", "n_classes", "least_written"),
    [
        (gpuml.LogisticRegression(), 2, 1e-12),
        (gpuml.LogisticRegression(C=1e-4), 2, 1e-12),
        (gpuml.LogisticRegression(multi_class="ovr"), 3, 1),
        (gpuml.LogisticRegression(C=np.inf), 3, 1e-30),
        (gpuml.LogisticRegression(C=1e4, multi_class="ovr"), 3, 1e-4),
        (gpuml.LogisticRegression(C=1e12), 2, 1e-12),
        (gpuml.NuSVC(kernel="linear"), 2, 1e-12),
        (gpuml.SVC(gamma=1), 2, 1),
        (gpuml.OneClassSVM(gamma=1, nu=0.33), 2, 1),
    ],
    ids=lambda item: str(item)[:40],
)
def test_fits_on_tiny_numbers_are_right_or_refused(
    in_cv2, model, n_classes, least_written, scale, tmp_path
):
    """With classes of equal size, nothing but the tiny scores decides."""
    rows, others = (np.float32(oracle.table(seed=seed)[0] * scale) for seed in (0, 1))
    model.fit(rows, np.argsort(np.argsort(rows[:, 0])) * n_classes // len(rows))
    if scale >= least_written:
        assert len(np.unique(model.predict(others))) == n_classes
        loaded = assert_cv2_agrees(in_cv2, model, others, tmp_path, ["yml"])
        assert_cv2_agrees(in_cv2, loaded, others, tmp_path, ["yml"])
    else:
        with pytest.raises(ValueError, match="Centre and scale"):
            gpuml.save(model, tmp_path / "model.yml")


@pytest.mark.parametrize("C", [1, 1e10])
def test_a_sound_fit_that_ties_at_its_centre_keeps_its_probabilities(in_cv2, C, tmp_path):
    rows, score = oracle.table()
    rows -= rows.mean(axis=0)
    model = gpuml.LogisticRegression(C=C, fit_intercept=False).fit(rows, (score > 0) * 1)
    gpuml.save(model, path := tmp_path / "model.yml")
    found = in_cv2(oracle.predict, "LogisticRegression", path, rows, 1)
    np.testing.assert_allclose(found, model.predict_proba(rows)[:, 1], atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        gpuml.RandomForestClassifier(50, voting="hard", **SEEDED),
        gpuml.RandomForestRegressor(5, **SEEDED),
        gpuml.DecisionTreeClassifier(),
        gpuml.BoostClassifier("gentle", 20, 3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_missing_numbers_in_columns_that_had_none(in_cv2, model, tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    holed = np.float32(np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X))
    expected, kind = model.fit(np.float32(X), y).predict(holed), stored_of(model).kind
    for suffix in SUFFIXES:  # Each file is written from the one before.
        gpuml.save(model, path := tmp_path / f"model.{suffix}")
        model = gpuml.load(path)
        np.testing.assert_allclose(model.predict(holed), expected, 1e-6)
    marked = np.nan_to_num(holed, nan=oracle.MISSING)
    getattr(ml, kind).load(path).save(path)
    np.testing.assert_allclose(
        getattr(ml, kind).load(path).predict(marked)[1][:, 0], expected, 1e-6
    )
    found = in_cv2(oracle.predict, kind, path, marked)
    assert np.abs(found - y).mean() < np.abs(expected - y).mean() + 0.05


def test_the_drop_in_keeps_its_answers_for_missing_and_unseen_categories(tmp_path):
    cells, labels = np.float32([[1]] * 30 + [[2], [oracle.MISSING]] * 6), [0] * 30 + [1] * 12
    model = ml.DTrees_create()
    model.train(ml.TrainData_create(cells, 0, labels, varType=np.uint8([1, 1])))
    model.save(path := tmp_path / "model.yml")
    for each in (model, ml.DTrees_load(path)):
        assert each.predict(np.float32([1, 7, oracle.MISSING]))[1].tolist() == [[0], [1], [1]]


@pytest.mark.parametrize(
    "model",
    [
        gpuml.MLPRegressor(5, **NET),
        PreparedModel(gpuml.MLPRegressor(5, **NET)),
        PreparedModel(gpuml.LogisticRegression()),
        PreparedModel(gpuml.NormalBayesClassifier()),
    ],
    ids=lambda model: str(model)[:40],
)
def test_imputing_and_clipping_are_kept_for_gpuml(model, tmp_path):
    (X, score), rows = oracle.table(), oracle.table(seed=1)[0]
    X[0, 0] = rows[0, 0] = 99999999
    if isinstance(model, PreparedModel):
        rows[::3, 1] = np.nan
    with pytest.warns(UserWarning, match="OpenCV will not"):
        gpuml.save(model.fit(X, (score > 0) * 1), path := tmp_path / "model.xml")
    np.testing.assert_allclose(gpuml.load(path).predict(rows), model.predict(rows), atol=1e-4)


X, SCORE = oracle.table()
TWO, MANY = oracle.targets("two", SCORE), oracle.targets("many", SCORE)
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
WORDS = pd.DataFrame({"colour": np.where(SCORE > 0, "red", "blue")})


@pytest.mark.parametrize(
    ("model", "rows", "y", "advice"),
    [
        (gpuml.RandomForestClassifier(3, max_depth=2), X, TWO, "soft votes.*voting='hard'"),
        (gpuml.DecisionTreeClassifier(), HOLED, TWO, "learned for missing.*Fill in"),
        (gpuml.DecisionTreeClassifier(use_surrogates=True), X, TWO, "use_surrogates=False"),
        (gpuml.DecisionTreeClassifier(), X, TWO.astype(str), "class '-3'.*numbered"),
        (gpuml.DecisionTreeClassifier(), X, TWO + 2**25, "float32 rounds"),
        (gpuml.NormalBayesClassifier(), X, TWO + 2.0**40, "32-bit whole number"),
        (gpuml.DecisionTreeClassifier(), WORDS, TWO, "'colour' with its category 'blue'"),
        (gpuml.DecisionTreeClassifier(categorical_features=0), X[:9], TWO[:9], "Number the"),
        (gpuml.DecisionTreeRegressor(), X, SCORE * 1e60, "range of float32"),
        (gpuml.BoostClassifier(n_estimators=2), X, MANY, "4 classes.*forest"),
        (gpuml.KNeighborsClassifier(weights="distance"), X, TWO, "weights='uniform'"),
        (gpuml.KNeighborsClassifier(p=1), X, TWO, "manhattan.*euclidean"),
        (gpuml.KNeighborsRegressor(), X, X, "several targets"),
        (gpuml.KNeighborsClassifier(), X + np.float64(1e7), TWO, "rounds away.*Centre and scale"),
        (gpuml.SVC(), X + np.float64(1e7), TWO, "rounds away.*Centre and scale"),
        (gpuml.SVC(kernel="linear"), X + np.float64(1e7), TWO, "lost in float32"),
        (gpuml.LogisticRegression(), X + np.float64(1e7), TWO, "lost in float32"),
        (gpuml.KNeighborsClassifier(), X * np.float64(1e-25), TWO, "squares are beyond"),
        (gpuml.SVR(), X * np.float64(1e22), SCORE, "squares are beyond"),
        (
            gpuml.SVC(kernel="poly", C=1e7, max_iter=10**6),
            X - np.float64(1),
            TWO,
            "lost in float32",
        ),
        (gpuml.SVC(kernel="precomputed"), X @ X.T, TWO, "precomputed"),
        (gpuml.SVC(kernel="sigmoid", gamma=50), X, TWO, "overflows.*lower gamma"),
        (gpuml.SVC(kernel="poly", degree=0), X, TWO, "degree above 0"),
        (gpuml.SVC(break_ties=True), X, MANY, "break_ties=False"),
        (gpuml.SVMSGDClassifier(), X, TWO, "classes -1 and 1"),
        (gpuml.GaussianMixture(), X * 1e-12, None, "variances below"),
        (gpuml.MLPClassifier(3, max_iter=1), X, TWO, "classes 0, 1, 2"),
        (gpuml.MLPClassifier(3, max_iter=1), X, X > 1, "MLPRegressor"),
        (gpuml.KMeans(2), X, None, "a KMeans"),
        (PreparedModel(gpuml.SVC()), X, TWO, "scaling in front"),
        (PreparedModel(gpuml.LogisticRegression()), WORDS, TWO, "coding of categories"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_what_the_format_cannot_hold_is_refused(model, rows, y, advice, tmp_path):
    (path := tmp_path / "model.yml").write_text("earlier")
    with pytest.raises(ValueError, match=advice):
        gpuml.save(model.fit(rows, y), path)
    assert [item.read_text() for item in tmp_path.iterdir()] == ["earlier"]


def test_an_unfitted_model_and_a_strange_name_are_refused(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        gpuml.save(gpuml.SVC(), tmp_path / "model.xml")
    with pytest.raises(ValueError, match="letters, digits"):
        opencv.write(tmp_path / "model.xml", stored_of(gpuml.SVC().fit(X, TWO)), "a><b")


def test_a_model_that_is_not_an_estimator_of_gpuml_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"one of gpuml's models.* not a sklearn\.svm"):
        gpuml.save(svm.SVC().fit(X, TWO), tmp_path / "model.xml")
    with pytest.raises(ValueError, match="its own save method"):
        gpuml.save(ml.SVM_create(), tmp_path / "model.xml")


def test_equal_models_give_equal_files(tmp_path):
    for name in "ab":
        gpuml.save(gpuml.NormalBayesClassifier().fit(X, TWO), tmp_path / f"{name}.XML.gz")
    assert (tmp_path / "a.XML.gz").read_bytes() == (tmp_path / "b.XML.gz").read_bytes()
