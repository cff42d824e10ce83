"""One tree, and boosting, on the CPU and on a GPU."""

from functools import partial

import numpy as np
from sklearn.tree import DecisionTreeClassifier

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable, figure
from benchmarks.suites.forest_speed import TOLERANCE, OpenCVModel
from gpuml.data.encoding.columns import Columns
from gpuml.runtime.backend import to_host

VARIANTS = ("discrete", "real", "logit", "gentle")  # in the order of OpenCV's constants
_PEER_RATE = 0.3


def _contenders(context, makers, data, place=np.asarray):
    X, y = place(data.X), place(data.y)

    def fit(make, *arrays):
        return make().fit(*arrays)

    def accuracy(model):
        return np.mean(to_host(model.predict(data.X_test)) == data.y_test)

    return [
        Contender(name, partial(fit, make, *context.given(name, X, y)), accuracy)
        for name, make in makers.items()
    ]


def _opencv(kind, **settings):
    import cv2

    model = getattr(cv2.ml, f"{kind}_create")()
    for name, value in ({"CVFolds": 0, "MinSampleCount": 1} | settings).items():
        getattr(model, f"set{name}")(value)
    return OpenCVModel(model)


def _tree(context):
    data = datasets.tall(context.size(500_000))
    makers = {
        "gpuml": partial(gpuml.DecisionTreeClassifier, max_depth=25),
        "scikit-learn": partial(DecisionTreeClassifier, max_depth=25, random_state=0),
    }
    if context.has("cv2"):
        makers["cv2"] = partial(_opencv, "DTrees", MaxDepth=25)
    if context.has("sklearnex"):
        from sklearnex.ensemble import RandomForestClassifier

        whole = {"max_depth": 25, "max_features": None, "bootstrap": False, "random_state": 0}
        makers["intelex"] = partial(RandomForestClassifier, 1, n_jobs=-1, **whole)
    if context.has("xgboost"):
        import xgboost

        plain = {"learning_rate": 1, "min_child_weight": 0, "reg_lambda": 1e-5}
        makers["XGBoost"] = partial(xgboost.XGBClassifier, n_estimators=1, max_depth=25, **plain)
    ours, *peers = _contenders(context, makers, data)
    yield "Tree fit, tall", context.race(ours, peers, TOLERANCE)


def _boosters(context, variant, depth, rate, **xgboost_options):
    n_rounds = context.size(100, 2)
    makers = {"gpuml": partial(gpuml.BoostClassifier, variant, n_rounds, depth, learning_rate=rate)}
    settings = {"n_estimators": n_rounds, "max_depth": depth, "learning_rate": _PEER_RATE}
    if context.has_gpu_xgboost() if xgboost_options else context.has("xgboost"):
        import xgboost

        makers["XGBoost"] = partial(xgboost.XGBClassifier, **settings, **xgboost_options)
    if not xgboost_options and context.has("lightgbm"):
        import lightgbm

        makers["LightGBM"] = partial(
            lightgbm.LGBMClassifier, **settings, num_leaves=2**depth, verbose=-1
        )
    return makers


def _boost(label, variant, depth, rate, context):
    data = datasets.tall(context.size(100_000))
    fits = _contenders(context, _boosters(context, variant, depth, rate), data)
    # The peers count whatever their accuracy; the table shows that gpuml's is level.
    yield f"Boost fit, {label}", context.race(fits[0], fits[1:], tolerance=1)
    ours, *peers = (
        Contender(
            fit.name, partial(fit.output.predict, data.X_test), lambda p: np.mean(p == data.y_test)
        )
        for fit in fits
    )
    yield f"Boost predict, {label}", context.race(ours, peers, tolerance=1)


def _boost_on_gpu(label, variant, depth, rate, context):
    data = datasets.tall(context.size(1_000_000, 300), context.size(100_000, 300))
    makers = _boosters(context, variant, depth, rate, device=context.peer_device)
    for origin, place in context.origins():
        ours, *peers = _contenders(context, makers, data, place)
        yield f"Boost fit, {label}, {origin} arrays", context.race(ours, peers, tolerance=1)


def _held_out_errors(train, test, variant):
    columns = Columns.of(train.X)
    # OpenCV takes a missing category only as one more category.
    X, X_test = (
        np.nan_to_num(columns.encode(part.X, allow_nan=True), nan=-1) for part in (train, test)
    )
    classes, y = np.unique(train.y, return_inverse=True)
    types = np.isin(np.arange(columns.count + 1), [*columns.categories, columns.count])
    peer = _opencv("Boost", BoostType=VARIANTS.index(variant))
    peer.fit(X.astype(np.float32), y.astype(np.int32), types.astype(np.uint8))
    answers = classes[peer.predict(X_test.astype(np.float32)).astype(int)]
    return 1 - gpuml.BoostClassifier(variant).fit(train).score(test), np.mean(answers != test.y)


def _accuracy(context):
    if not context.has("cv2"):
        raise Unavailable("cv2 is not installed")
    spam, adult, adult_test = (
        gpuml.TrainData.from_file(datasets.data_file(name))
        for name in ("spambase.data", "adult.data", "adult.test")
    )
    adult_test.y = np.array([label[:-1] for label in adult_test.y], dtype=object)
    tables = {
        "spambase": [spam.split(0.3, seed=seed) for seed in range(context.size(5))],
        "adult": [(adult, adult_test)],
    }
    for name, splits in tables.items():
        errors = {
            variant: np.mean(
                [_held_out_errors(*split, variant) for split in splits], axis=0
            ).tolist()
            for variant in VARIANTS
        }
        own, peer = max(errors.values(), key=lambda pair: pair[0] - pair[1])
        others = {"peer": "cv2", "quality": 1 - own, "peer_quality": 1 - peer, "errors": errors}
        yield f"Boost accuracy, {name}", figure(100 * (own - peer), **others)


_SETTINGS = {
    "depth 1": ("real", 1, 1.0),
    "depth 6": ("gentle", 6, _PEER_RATE),
}
_METHODS = {
    label: f"100 rounds of the {variant} variant with a learning rate of {rate:g}, beside peers "
    f"of the same depth with a rate of {_PEER_RATE}."
    for label, (variant, _, rate) in _SETTINGS.items()
}
_TREE = (
    "500k rows, one tree of depth 25. The peers with histograms and threads are intelex, as a "
    "forest of one tree on all rows and columns, and XGBoost, with one round."
)
_ACCURACY = Goal(
    "The most points by which any of the four variants trails OpenCV's in test error, with 100 "
    "stumps. Spambase is averaged over five 70/30 splits.",
    limit=0.5,
    unit="points",
)
BENCHMARKS = [
    Benchmark("cpu", {"Tree fit, tall": Goal(_TREE, target=5)}, _tree),
    *(
        Benchmark(
            "cpu",
            {
                f"Boost {step}, {label}": Goal(f"Tall, 100k rows. {_METHODS[label]}", target=2)
                for step in ("fit", "predict")
            },
            partial(_boost, label, *settings),
        )
        for label, settings in _SETTINGS.items()
    ),
    Benchmark(
        "cpu",
        dict.fromkeys(("Boost accuracy, spambase", "Boost accuracy, adult"), _ACCURACY),
        _accuracy,
    ),
    *(
        Benchmark(
            "cuda",
            {
                f"Boost fit, {label}, {origin} arrays": Goal(
                    f"Tall, 1M rows. {_METHODS[label]}", target=2
                )
                for origin in ("device", "host")
            },
            partial(_boost_on_gpu, label, *settings),
        )
        for label, settings in _SETTINGS.items()
    ),
]
