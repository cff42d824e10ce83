"""DTrees, RTrees and Boost: their headers, and the estimators around their trees."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpuml.files.opencv.fields import Fields, Setting, chosen_columns, setting_nodes
from gpuml.files.opencv.fitting import as_float32, class_labels, fitted, refuse
from gpuml.files.opencv.kinds import Settings
from gpuml.files.opencv.tree_reading import Header, read_trees
from gpuml.files.opencv.tree_writing import splits_of, tree_nodes
from gpuml.kernels.trees.forest import IS_SUBSET, MISSING_LEFT
from gpuml.models.ensemble.boost_classifier import LOG_ODDS_PER_SCORE, BoostClassifier
from gpuml.models.ensemble.random_forest import RandomForestClassifier, RandomForestRegressor
from gpuml.models.tree.cart import SingleTree
from gpuml.models.tree.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuml.models.tree.leaves import largest_classes
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

BOOST_TYPES = {
    "DiscreteAdaboost": "discrete",
    "RealAdaboost": "real",
    "LogitBoost": "logit",
    "GentleAdaboost": "gentle",
}
_MAX_DEPTH = 25  # OpenCV's setting; it walks deeper trees.
_SETTINGS = {
    "use_surrogates": Setting("UseSurrogates", False),
    "max_categories": Setting("MaxCategories", 10),
    "regression_accuracy": Setting("RegressionAccuracy", 0.0),
    "max_depth": Setting("MaxDepth", _MAX_DEPTH),
    "min_sample_count": Setting("MinSampleCount", 1),
    "cross_validation_folds": Setting("CVFolds", 0),
}
_FOREST_SETTINGS = {"nactive_vars": Setting("ActiveVarCount", 0)}
BOOST_SETTINGS = {
    "boosting_type": Setting("BoostType", 1, list(BOOST_TYPES)),
    "weight_trimming_rate": Setting("WeightTrimRate", 0.95),
}
_MODERN_KEYS = ("cat_ofs", "missing_subst", "class_labels")
_DIRECTIONS_KEY, _PLACES_KEY = "gpuml_missing_left", "gpuml_category_places"


def read(fields: Fields) -> tuple[Any, Settings]:
    training = fields.child("training_params", is_optional=True)
    settings = training.settings(_SETTINGS)
    for holder in (fields, training):  # OpenCV 2 kept these at the top.
        settings |= holder.settings(_FOREST_SETTINGS | BOOST_SETTINGS)
    if "priors" in training:
        settings["Priors"] = training.matrix("priors")
    header, chosen = _read_header(fields)
    classes, trees = header.classes, [fields]
    if "nodes" not in fields:
        count = fields.integer("ntrees", 1, limits.MAX_TREES)
        trees = [own.child(key) for own, key in fields.entries("trees", count)]
    if is_boosted := "BoostType" in settings:
        header = header._replace(classes=classes[:0])
    forest, places = read_trees(trees, header, is_pruned=settings.get("CVFolds", 0) > 1)
    if _DIRECTIONS_KEY in fields:
        n_nodes = len(forest.flags)
        packed = fields.integers(_DIRECTIONS_KEY, -(-n_nodes // 8), 0, 255).astype(np.uint8)
        missing_left = np.unpackbits(packed, count=n_nodes) * np.uint8(MISSING_LEFT)
        (forest := replace(forest, flags=forest.flags & IS_SUBSET | missing_left)).check()

    own: dict[str, Any] = {"classes_": classes} if len(classes) else {}
    model: Any
    if is_boosted:
        variant = list(BOOST_TYPES.values())[settings["BoostType"]]
        model, settings["WeakCount"] = BoostClassifier(variant, len(trees)), len(trees)
        own = {"classes_": classes[:2], "leaf_scores_": forest.mean}  # OpenCV ignores the others.
        own["log_odds_per_score_"] = LOG_ODDS_PER_SCORE[variant]
    elif "nodes" in fields:
        model = DecisionTreeClassifier() if len(classes) else DecisionTreeRegressor()
        own["ccp_alpha_"] = 0.0
    else:
        model = RandomForestClassifier(voting="hard") if len(classes) else RandomForestRegressor()
        model.n_estimators = len(trees)
        own |= {"tree_keys_": np.zeros(len(trees), np.uint64), "bag_check_": 0}
        settings |= _read_diagnostics(fields)
        shares = settings.get("VarImportance", ())
        if len(shares) == chosen.get("NAllVars", forest.n_features):
            own["oob_importances_"] = shares[chosen.get("VarIdx", slice(None)), 0].astype(float)
    model.max_depth = max(settings.get("MaxDepth", 0), 0) or None
    model.min_samples_split = max(settings.get("MinSampleCount", 1), 1) + 1
    model.categorical_features = list(header.categories) or None
    if header.substitutes is not None:
        settings["MissingSubst"] = header.substitutes
    own |= {"forest_": forest, "category_places_": places}
    return fitted(model, header.n_columns, "float32", header.categories, **own), settings | chosen


def _read_diagnostics(fields: Fields) -> Settings:
    error = fields.node.get("oob_error", 0.0)  # NaN, if no row was out of bag
    found: Settings = {"OOBError": float(error) if isinstance(error, int | float) else 0.0}
    with suppress(ValueError):  # They may be absent, or NaN if no column mattered.
        shares = fields.reals("var_importance", None, np.float32)
        found |= {"VarImportance": shares[:, None], "CalculateVarImportance": True}
    return found


def _read_header(fields: Fields) -> tuple[Header, Settings]:
    """OpenCV 2 described only the columns in use. Later files have all, and then the response."""
    is_legacy = fields.real("format", 0) < 3 and not any(key in fields for key in _MODERN_KEYS)
    has_classes = fields.integer("is_classifier") != 0
    kinds = fields.integers("var_type", None, 0, 1)
    n_all = fields.integer("var_all", 1, limits.MAX_COLUMNS) - (not is_legacy)
    chosen = chosen_columns(fields, n_all)
    used = chosen.get("VarIdx", np.arange(n_all))
    if len(kinds) != (len(used) if is_legacy else n_all + 1):
        fields.refuse("var_type", "does not fit var_all")
    is_categorical = (kinds if is_legacy else kinds[used]) != 0
    values = fields.integers("cat_map") if "cat_map" in fields else np.empty(0, np.int32)
    spans, classes, substitutes = np.zeros((len(used), 2), np.int64), values[:0], None
    if is_legacy and (has_classes or is_categorical.any()):
        counts = fields.integers("cat_count", int(is_categorical.sum()) + has_classes, 1)
        bounds = np.append(0, np.cumsum(counts, dtype=np.int64))
        if bounds[-1] != len(values):
            fields.refuse("cat_map", "does not fit cat_count")
        spans[is_categorical] = np.column_stack([bounds[:-1], bounds[1:]])[: is_categorical.sum()]
        classes = values[bounds[-2] :] if has_classes else classes
    elif not is_legacy:
        if is_categorical.any():
            spans = fields.integers("cat_ofs", None, 0, len(values))
            if len(spans) not in (2 * n_all, 2 * n_all + 2):
                fields.refuse("cat_ofs", "does not fit var_all")
            spans = spans.reshape(-1, 2)[used]
        classes = fields.labels("class_labels") if has_classes else classes
        if "missing_subst" in fields:
            substitutes = fields.reals("missing_subst", n_all + 1, np.float32)[used]
    n_listed = int(np.abs(np.diff(spans[is_categorical])).sum())  # Columns may share a range.
    limits.refuse_above(limits.MAX_OPENCV_ENTRIES, n_listed, "categories in all columns")
    categories = {at: values[slice(*spans[at])] for at in np.flatnonzero(is_categorical).tolist()}
    if any(len(own) == 0 or (own[1:] <= own[:-1]).any() for own in categories.values()):
        fields.refuse("cat_map", "does not list each column's categories in order")
    column_of = np.arange(len(used))
    if fields.real("global_var_idx", 0):
        column_of = np.full(n_all, -1)
        column_of[used] = np.arange(len(used))
    places = {}
    if _PLACES_KEY in fields:
        listed = fields.reals(_PLACES_KEY, len(values), np.float32)
        places = {at: own for at in categories if (own := listed[slice(*spans[at])]).max() >= 0}
    return Header(column_of, len(used), categories, substitutes, classes, places), chosen


def write(model: Any, settings: Settings) -> dict[str, Any]:
    """With VarIdx the file still takes whole rows, as OpenCV misreads the columns otherwise."""
    forest, is_boosted = model.forest_, isinstance(model, BoostClassifier)
    classes = class_labels(getattr(model, "classes_", np.empty(0)))
    values, codes = _node_answers(model, classes)
    splits = splits_of(model, settings.get("MissingSubst"))
    used, n_all = np.arange(forest.n_features), forest.n_features
    if settings.get("VarIdx") is not None:
        used, n_all = np.ravel(settings["VarIdx"]), int(settings["NAllVars"])
    kinds, substitutes = np.zeros(n_all + 1, np.int32), np.zeros(n_all + 1, np.float32)
    spans, listed = np.zeros((n_all, 2), np.int32), [np.empty(0, np.int32)]
    kinds[-1], substitutes[used] = len(classes) > 0, splits.substitutes
    for column, categories in splits.categories.items():
        kinds[used[column]], spans[used[column]] = 1, spans.max() + np.array([0, len(categories)])
        listed.append(categories)
    node: dict[str, Any] = {
        "is_classifier": int(len(classes) > 0),
        "var_all": n_all + 1,
        "var_count": n_all,
        "ord_var_count": int((kinds == 0).sum()),
        "cat_var_count": int(kinds.sum()),
        "training_params": _training_nodes(model, settings),
        "global_var_idx": 1,
        "var_idx": np.arange(n_all),
        "cat_ofs": spans.ravel(),
        **({"cat_map": np.concatenate(listed)} if splits.categories else {}),
        **({"class_labels": classes} if len(classes) else {}),
        "missing_subst": substitutes,
    }
    if model.category_places_:
        node[_PLACES_KEY] = splits.places.astype(np.float32)
    if "Fill" not in settings:  # With that, the trees never see a missing value.
        node[_DIRECTIONS_KEY] = np.packbits(forest.flags & MISSING_LEFT).astype(np.int32)
    trees = tree_nodes(forest, splits, used, values, codes)
    if isinstance(model, SingleTree):
        node["nodes"] = trees[0]
    else:
        if not is_boosted:
            node |= _diagnostic_nodes(model, settings)
        node |= {"ntrees": len(trees), "trees": [{"nodes": nodes} for nodes in trees]}
    # YAML has no closing mark, so a key that is needed comes last, and shows a file to be whole.
    return node | {"var_type": kinds}


def _node_answers(model: Any, classes: HostArray) -> tuple[HostArray, HostArray]:
    """By node, its value and the index of its class."""
    forest = model.forest_
    if isinstance(model, BoostClassifier):
        if len(classes) > 2:
            refuse(f"boosting for {len(classes)} classes", "Train a forest with voting='hard'")
        return model.leaf_scores_, (model.leaf_scores_ > 0).astype(np.int32)
    if not len(classes):
        if forest.n_outputs > 1:
            refuse("trees with several targets", "Fit a model for each target")
        as_float32(forest.mean * forest.n_trees, "sums of answers")
        return forest.mean, np.zeros(len(forest.mean), np.int32)
    if forest.n_trees > 1 and model.voting == "soft" and forest.n_entries.max() > 1:
        refuse("soft votes from leaves with several classes", "Train with voting='hard'")
    codes = largest_classes(forest)
    return classes[codes].astype(float), codes


def _training_nodes(model: Any, settings: Settings) -> dict[str, Any]:
    table, own = dict(_SETTINGS), {"MaxDepth": model.max_depth or _MAX_DEPTH}
    if isinstance(model.min_samples_split, int):
        own["MinSampleCount"] = model.min_samples_split - 1
    if isinstance(model, BoostClassifier):
        table |= BOOST_SETTINGS
        own["BoostType"] = list(BOOST_TYPES.values()).index(model.variant)
        own["WeightTrimRate"] = model.weight_trim_rate
    elif not isinstance(model, SingleTree):
        table |= _FOREST_SETTINGS
    nodes = setting_nodes(table, own | settings | {"CVFolds": 0})  # OpenCV loads no other.
    if settings.get("Priors") is not None and np.size(settings["Priors"]):
        nodes["priors"] = np.array(settings["Priors"], float, ndmin=2)
    return nodes


def _diagnostic_nodes(model: Any, settings: Settings) -> dict[str, Any]:
    error = settings.get("OOBError", getattr(model, "oob_error_", 0.0))
    nodes = setting_nodes({"oob_error": Setting("OOBError", 0.0)}, {"OOBError": error})
    shares = settings.get("VarImportance", getattr(model, "oob_importances_", None))
    if shares is not None:
        nodes["var_importance"] = np.ravel(shares).astype(np.float32)
    return nodes
