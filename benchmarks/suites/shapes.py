"""Every table estimator on every unusual shape: fit, predict, and a trip through a file."""

import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import joblib
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.shapes import SHAPES, table_of
from benchmarks.suites.gaussian_speed import quiet_fit

_MOST_SVM_ROWS, _MOST_TEST_ROWS, _MOST_QUERIES, _SINGLE_CALLS = 4_000, 100_000, 2_000, 50
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Entry:
    module: str
    """Of scikit-learn, and of its Intel extension."""
    shared: dict = field(default_factory=dict)
    peer: str | None = None
    ours: dict = field(default_factory=dict)
    theirs: dict = field(default_factory=dict)


_TREE, _FOREST = {"max_depth": 12}, {"n_estimators": 8, "max_depth": 12, "max_features": "sqrt"}
_BOOSTING = Entry("ensemble", {"max_iter": 10, "early_stopping": False})
ENTRIES = {
    "DecisionTreeClassifier": Entry("tree", _TREE),
    "DecisionTreeRegressor": Entry("tree", _TREE),
    "RandomForestClassifier": Entry("ensemble", _FOREST | {"n_jobs": -1}),
    "RandomForestRegressor": Entry("ensemble", _FOREST | {"n_jobs": -1}),
    "BoostClassifier": Entry(
        "ensemble",
        {"max_depth": 3, "learning_rate": 0.3},
        "HistGradientBoostingClassifier",
        {"n_estimators": 10},
        {"max_iter": 10, "early_stopping": False},
    ),
    "HistGradientBoostingClassifier": _BOOSTING,
    "HistGradientBoostingRegressor": _BOOSTING,
    "NearestNeighbors": Entry("neighbors", {"n_jobs": -1}),
    "KNeighborsClassifier": Entry("neighbors", {"n_jobs": -1}),
    "KNeighborsRegressor": Entry("neighbors", {"n_jobs": -1}),
    "NormalBayesClassifier": Entry(
        "discriminant_analysis", {}, "QuadraticDiscriminantAnalysis", {}, {"reg_param": 1e-3}
    ),
    "GaussianMixture": Entry(
        "mixture", {"n_components": 8, "covariance_type": "diag", "max_iter": 10, "tol": 0}
    ),
    "KMeans": Entry("cluster", {"max_iter": 20}),
    "PCA": Entry("decomposition", {"n_components": 2}),
    "VariationalPCA": Entry("decomposition", {"n_components": 2}, "PCA"),
    **dict.fromkeys(("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"), Entry("svm")),
    **dict.fromkeys(("LinearRegression", "Ridge"), Entry("linear_model")),
    "LogisticRegression": Entry("linear_model", {"max_iter": 1000}),
    "MLPClassifier": Entry("neural_network", {"max_iter": 3}),
    "MLPRegressor": Entry("neural_network", {"max_iter": 3}),
}


def _applies(name, label):
    """Some pairs are infeasible, as is the default nu among classes of uneven size."""
    model, module = getattr(gpuml, name)(), ENTRIES[name].module
    return {
        "1M rows": module != "svm",
        "5,000 columns": name != "NormalBayesClassifier",
        "500 classes": (is_classifier(model) or name == "KMeans")
        and name not in ("NuSVC", "HistGradientBoostingClassifier"),
        "categories": module in ("tree", "ensemble"),
    }.get(label, True)


def _models(name, shape, context):
    entry = ENTRIES[name]
    shared = entry.shared | ({"n_clusters": max(8, shape.n_classes)} if name == "KMeans" else {})
    models = {"gpuml": getattr(gpuml, name)(**shared, **entry.ours)}
    for peer, package in {"scikit-learn": "sklearn", "intelex": "sklearnex"}.items():
        if context.has(package) and find_spec(f"{package}.{entry.module}"):
            kind = getattr(import_module(f"{package}.{entry.module}"), entry.peer or name, None)
            models |= {peer: kind(**shared, **entry.theirs)} if kind else {}
    if name == "BoostClassifier" and context.has("xgboost"):
        models["XGBoost"] = import_module("xgboost").XGBClassifier(**shared, **entry.ours)
    if entry is _BOOSTING and context.has("lightgbm"):
        kind = getattr(import_module("lightgbm"), name.replace("HistGradientBoosting", "LGBM"))
        models["LightGBM"] = kind(n_estimators=shared["max_iter"], verbose=-1)
    for peer, model in models.items():
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        if shape.form == "categories" and peer != "gpuml":
            text = OrdinalEncoder(), make_column_selector(dtype_exclude="number")
            models[peer] = make_pipeline(
                make_column_transformer(text, remainder="passthrough"), model
            )
    return models


def _answer(model, X):
    methods = ("predict", "transform", "kneighbors")
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


def _through_a_file(save, load, model, path):
    save(model, path)
    return load(path)


def _run(name, label, context):
    shape, module = SHAPES[label], ENTRIES[name].module
    n_rows = context.size(shape.n_rows, min(shape.n_rows, 2_000))
    table = table_of(shape, n_rows + min(max(n_rows, 1_000), _MOST_TEST_ROWS))
    train = table.rows(0, min(n_rows, _MOST_SVM_ROWS) if module == "svm" else n_rows)
    n_test = min(n_rows, _MOST_QUERIES if module in ("svm", "neighbors") else _MOST_TEST_ROWS)
    test, held = table.rows(n_rows, n_rows + n_test), table.rows(n_rows, n_rows + 1_000)
    models, context = _models(name, shape, context), replace(context, rounds=2)
    target = "values" if is_regressor(models["gpuml"]) else "classes"

    def score(model):
        return model.score(held.X, getattr(held, target))

    quality = score if target == "values" or is_classifier(models["gpuml"]) else None
    fits = [
        Contender(
            peer,
            partial(quiet_fit, partial(clone, model), train.X, getattr(train, target)),
            quality,
        )
        for peer, model in models.items()
    ]
    is_single = label.startswith("one row")
    result = context.race(fits[0], fits[1:], _TOLERANCE)
    fitted = {fit.name: fit.output for fit in fits if fit.output is not None}
    batches = [test.X[row : row + 1] for row in range(_SINGLE_CALLS)] if is_single else [test.X]
    ours, *peers = (
        Contender(peer, lambda model=model: [_answer(model, rows) for rows in batches])
        for peer, model in fitted.items()
    )
    yield _row("predict", name, label), context.race(ours, peers)
    if not is_single:
        yield _row("fit", name, label), result
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (
                Contender(
                    peer, partial(_through_a_file, *calls, fitted.get(peer), Path(folder, peer))
                )
                for peer, calls in (
                    ("gpuml", (gpuml.save, gpuml.load)),
                    ("scikit-learn", (joblib.dump, joblib.load)),
                )
            )
            yield (
                _row("save and load", name, label),
                context.race(ours, [theirs] * (theirs.name in fitted)),
            )


def _row(step, name, label):
    return f"Shapes, {step}, {name}, {label}"


_METHODS = {
    "fit": "Noisy clusters of the sizes in `benchmarks/shapes.py`, with the settings in "
    "`benchmarks/suites/shapes.py`. The peers are scikit-learn, its Intel extension, XGBoost and "
    "LightGBM; they get categories as ordinal codes, made in the timed call. SVMs fit 4,000 rows "
    "at most.",
    "predict": "The same models. *One row* is 50 calls with a row each.",
    "save and load": "The same models, beside scikit-learn's through joblib, which neither checks "
    "what it loads nor waits for the disk.",
}


def _benchmark(name, label):
    goals = {
        _row(step, name, label): Goal(
            method,
            target=None if step == "save and load" else 1,
            cell=(f"Unusual shapes: {step}", name, label),
        )
        for step, method in _METHODS.items()
        if step == "predict" or not label.startswith("one row")
    }
    return Benchmark("cpu", goals, partial(_run, name, label))


BENCHMARKS = [
    _benchmark(name, label) for label in SHAPES for name in ENTRIES if _applies(name, label)
]
