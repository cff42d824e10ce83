"""SHAP values, beside peers that are handed the very same trees."""

import json
from functools import partial

import numpy as np

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from gpuml.models._base import fitted_state
from gpuml.runtime.backend import to_host

_TOLERANCE = 1e-3  # XGBoost computes in float32.


def _trees(model):
    """Each tree of a model with one output, or of the second of two classes, in shap's terms."""
    forest, base, leaves, outputs, values, cover = model._tree_sum()
    is_leaf, children = forest.feature < 0, forest.left_children()
    value = np.bincount(leaves, values * (outputs == len(base) - 1), len(is_leaf))
    for root, size in zip(forest.roots, forest.tree_sizes, strict=True):
        own = slice(root, root + size)
        left = np.where(is_leaf[own], -1, children[own] - root)
        yield {
            "children_left": left,
            "children_right": left + ~is_leaf[own],
            "children_default": left,
            "features": forest.feature[own],
            "thresholds": forest.threshold[own].astype(np.float64),
            "values": value[own, None],
            "node_sample_weight": cover[own].astype(np.float64),
        }


def _lightgbm(trees, n_columns):
    import lightgbm

    lines = [
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0",
        f"max_feature_idx={n_columns - 1}\nobjective=regression",
        "feature_names=" + " ".join(f"x{column}" for column in range(n_columns)),
        "feature_infos=" + " ".join(["none"] * n_columns),
    ]
    for number, tree in enumerate(trees):
        is_split, counts = tree["features"] >= 0, tree["node_sample_weight"].astype(int)
        index = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
        fields = {
            "split_feature": tree["features"][is_split],
            "threshold": tree["thresholds"][is_split],
            "left_child": index[tree["children_left"][is_split]],
            "right_child": index[tree["children_right"][is_split]],
            "leaf_value": tree["values"][~is_split, 0],
            "leaf_count": counts[~is_split],
            "internal_count": counts[is_split],
        }
        lines.append(f"\nTree={number}\nnum_leaves={np.count_nonzero(~is_split)}\nnum_cat=0")
        lines += [f"{name}={' '.join(map(repr, part.tolist()))}" for name, part in fields.items()]
    return lightgbm.Booster(model_str="\n".join([*lines, "\nend of trees\n"]))


def _xgboost(trees, n_columns, device):
    import xgboost

    rows = xgboost.DMatrix(np.zeros((2, n_columns)), [0, 0])
    document = json.loads(xgboost.train({}, rows, len(trees)).save_raw("json"))
    blanks = document["learner"]["gradient_booster"]["model"]["trees"]
    for blank, tree in zip(blanks, trees, strict=True):
        is_split, size = tree["features"] >= 0, len(tree["features"])
        below = np.nextafter(tree["thresholds"].astype(np.float32), np.inf)  # It tests x < cut.
        fields = {
            "left_children": tree["children_left"],
            "right_children": tree["children_right"],
            "parents": np.append(2**31 - 1, np.flatnonzero(is_split).repeat(2)),
            "split_indices": tree["features"] * is_split,
            "split_conditions": np.where(is_split, below, tree["values"][:, 0]),
            "sum_hessian": tree["node_sample_weight"],
            **dict.fromkeys(("base_weights", "loss_changes"), np.zeros(size)),
            **dict.fromkeys(("default_left", "split_type"), np.zeros(size, int)),
        }
        blank.update({name: part.tolist() for name, part in fields.items()})
        blank["tree_param"]["num_nodes"] = str(size)
    return xgboost.Booster({"device": device}, model_file=bytearray(json.dumps(document), "ascii"))


def _xgboost_values(booster, X):
    import xgboost

    return booster.predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]


def _shap_values(model):
    import shap

    return partial(shap.TreeExplainer(model).shap_values, check_additivity=False)


def _as_just_fitted(model):
    """Without the layout of its trees that `explain` keeps for later calls."""
    twin = fitted_state.with_state(model, vars(model) | {fitted_state.CACHE: {}})
    fitted_state.accept(twin)
    return twin


def _explainer(model, prepare=_as_just_fitted):
    return lambda X: gpuml.explain(prepare(model), X).values


def _row_by_row(call):
    return lambda X: np.concatenate([call(row) for row in X[:, None]])


def _race(context, explain, X, peers):
    """Quality is the agreement with gpuml's values, so a peer counts only if it had equal trees."""
    ours = Contender("gpuml", partial(explain, X))
    wanted = to_host(ours.call())

    def agreement(values):
        own = wanted if values.ndim == wanted.ndim else wanted[:, :, 1]
        return 1 - np.abs(to_host(values) - own).max() / np.abs(own).max()

    ours.quality = agreement
    contenders = [
        Contender(name, partial(call, *context.given(name, X)), agreement)
        for name, call in peers.items()
    ]
    return context.race(ours, contenders, _TOLERANCE)


def _cpu_peers(context, model):
    trees, n_columns, peers = list(_trees(model)), model.n_features_in_, {}
    if context.has("shap"):
        peers["shap"] = _shap_values({"trees": trees, "input_dtype": np.float32})
    if context.has("lightgbm"):
        booster = _lightgbm(trees, n_columns)
        peers["LightGBM"] = lambda X: booster.predict(X, pred_contrib=True)[:, :-1]
    if context.has("xgboost"):
        peers["XGBoost"] = partial(_xgboost_values, _xgboost(trees, n_columns, "cpu"))
    return peers


def _boosted(context):
    data = datasets.tall(context.size(100_000, 2000), context.size(100_000, 100))
    settings = {"max_iter": context.size(200, 2), "max_leaf_nodes": 63, "early_stopping": False}
    return gpuml.HistGradientBoostingClassifier(**settings).fit(data.X, data.y), data.X_test


def _boosting(context):
    model, X = _boosted(context)
    peers, again = _cpu_peers(context, model), _explainer(model, lambda same: same)
    yield "Explain, boosting", _race(context, _explainer(model), X[: context.size(1000)], peers)
    yield "Explain, boosting, one row", _race(context, again, X[:1], peers)
    peers = {name: _row_by_row(call) for name, call in peers.items()}
    rows = X[: context.size(200)]
    yield "Explain, boosting, row by row", _race(context, _row_by_row(again), rows, peers)


def _forest(context):
    data = datasets.tall(context.size(20_000, 500), 100)
    model = gpuml.RandomForestClassifier(context.size(100, 2), random_state=0).fit(data.X, data.y)
    X = data.X_test[: context.size(50)]
    yield "Explain, deep forest", _race(context, _explainer(model), X, _cpu_peers(context, model))


def _many_classes(context):
    data = datasets.letter()
    model = gpuml.RandomForestClassifier(context.size(100, 2), random_state=0).fit(data.X, data.y)
    peers = {"shap": _shap_values(model.to_sklearn())} if context.has("shap") else {}
    yield (
        "Explain, forest of 26 classes",
        _race(context, _explainer(model), data.X_test[: context.size(50)], peers),
    )


def _boosting_on_gpu(context):
    (model, X), peers = _boosted(context), {}
    if context.has_gpu_xgboost():
        booster = _xgboost(list(_trees(model)), X.shape[1], context.peer_device)
        peers["XGBoost"] = partial(_xgboost_values, booster)
    for origin, place in context.origins():
        yield (
            f"Explain, boosting, {origin} arrays",
            _race(context, _explainer(model), place(X), peers),
        )


_TREES = "200 trees of 63 leaves, from gradient boosting on tall, 100k rows."
_EQUAL = (
    "Every peer is given gpuml's trees, and quality is the agreement with gpuml's values. gpuml's "
    "time is that of a model's first explanation, which also lays out its trees."
)
BENCHMARKS = [
    Benchmark(
        "cpu",
        {
            "Explain, boosting": Goal(f"1,000 rows, {_TREES} {_EQUAL}", target=4),
            "Explain, boosting, one row": Goal(
                "The same trees, laid out by an earlier call. One call, after a pause.",
                target=4,
                is_variant=True,
            ),
            "Explain, boosting, row by row": Goal(
                "Likewise, 200 calls without a pause, on different rows.", target=4, is_variant=True
            ),
        },
        _boosting,
    ),
    Benchmark(
        "cpu",
        {"Explain, deep forest": Goal("50 rows, 100 full trees on tall, 20k rows.", target=4)},
        _forest,
    ),
    Benchmark(
        "cpu",
        {
            "Explain, forest of 26 classes": Goal(
                "50 rows, 100 full trees on letter. Of the peers only shap has leaves with a value "
                "for each class.",
                target=4,
            )
        },
        _many_classes,
    ),
    Benchmark(
        "cuda",
        {
            f"Explain, boosting, {origin} arrays": Goal(f"100k rows, {_TREES} {_EQUAL}", target=4)
            for origin in ("device", "host")
        },
        _boosting_on_gpu,
    ),
]
