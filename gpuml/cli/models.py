"""The estimators that `gpuml train --model` names."""

import ast
import difflib
import re
from typing import Any

import gpuml
from gpuml.data.tasks import Task

MODELS: dict[str, dict[Task, str]] = {
    "forest": {"classification": "RandomForestClassifier", "regression": "RandomForestRegressor"},
    "tree": {"classification": "DecisionTreeClassifier", "regression": "DecisionTreeRegressor"},
    "boost": {"classification": "BoostClassifier"},
    "gradient-boost": {
        "classification": "HistGradientBoostingClassifier",
        "regression": "HistGradientBoostingRegressor",
    },
    "knn": {"classification": "KNeighborsClassifier", "regression": "KNeighborsRegressor"},
    "bayes": {"classification": "NormalBayesClassifier"},
    "linear": {"regression": "Ridge"},
    "logistic": {"classification": "LogisticRegression"},
    "mlp": {"classification": "MLPClassifier", "regression": "MLPRegressor"},
    "svm": {"classification": "SVC", "regression": "SVR"},
}
_WORDS = {"true": True, "false": False, "none": None}


def settings_by_model(task: Task, settings: list[str]) -> dict[str, list[str]]:
    """Every model that does the task, with those of the settings that name a parameter of its."""
    kinds = {name: getattr(gpuml, own[task]) for name, own in MODELS.items() if task in own}
    known = {name: kind().get_params(deep=False) for name, kind in kinds.items()}
    every = sorted({key for own in known.values() for key in own})
    keys = {setting: _parsed(setting, every)[0] for setting in settings}
    return {name: [s for s in settings if keys[s] in own] for name, own in known.items()}


def build_model(name: str, task: Task, settings: list[str], seed: int) -> Any:
    """An unfitted estimator, with each PARAM=VALUE of `settings` applied. One that takes only
    complete numbers is put behind a preparation of the table."""
    from sklearn.utils import get_tags

    from gpuml.models.preprocessing.prepared import PreparedModel

    if task not in MODELS[name]:
        raise ValueError(f"--model {name} does not do {task}. Choose another, or give --task.")
    model = getattr(gpuml, MODELS[name][task])()
    known = model.get_params(deep=False)
    chosen = dict(_parsed(setting, list(known)) for setting in settings)
    defaults: dict[str, Any] = {"random_state": seed}
    if chosen.get("bootstrap", True):
        # Impurity importances favour columns with many values, even if those are noise.
        defaults |= {"oob_score": True, "oob_importance": True}
    model.set_params(**{key: defaults[key] for key in defaults if key in known} | chosen)
    return (
        model if get_tags(model).input_tags.allow_nan else PreparedModel(model, device=model.device)
    )


def drop_row_outputs(model: Any, settings: list[str]) -> None:
    """Out-of-bag results for each training row would disclose its target to whoever gets the
    model's file. They stay only if `settings` ask for them."""
    if not re.search(r"oob_score\s*=\s*true", " ".join(settings), re.IGNORECASE):
        for name in ("oob_prediction_", "oob_decision_function_", "oob_tree_counts_"):
            vars(model).pop(name, None)


def _parsed(setting: str, known: list[str]) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise ValueError(f"--set takes PARAM=VALUE, not {setting!r}.")
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
        raise ValueError(f"--set: the model has no parameter {name!r}. {hint}")
    try:
        return name, ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return name, _WORDS.get(text.lower(), text)
