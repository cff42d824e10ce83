"""Each estimator's converter, and a model's whole graph from its inputs to its outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from gpuml._persistence import saved_name
from gpuml.files.onnx import decomposition, dense, gaussians, neighbors, svm, trees
from gpuml.files.onnx.answers import Answers
from gpuml.files.onnx.graph import Value, concatenate, looked_up
from gpuml.files.onnx.inputs import Input, encoded
from gpuml.models._base import fitted_state
from gpuml.models.neighbors.base import NeighborSearch
from gpuml.models.preprocessing.prepared import LARGEST_SCORE
from gpuml.runtime.backend import HostArray


class Output(NamedTuple):
    value: Value
    shape: list[int | None]


def outputs_of(model: Any, inputs: Sequence[Input], names: Sequence[str]) -> list[Output]:
    """The fields of `Answers` with these names."""
    require_converter(model)
    model._require_fitted()
    fitted_state.verify(model, freeze=False)
    rows = encoded(model.columns_, inputs, _row_type(model))
    graph = rows.graph
    if not get_tags(model).input_tags.allow_nan:  # The product is NaN for infinity too.
        zeros = rows @ np.zeros((model.columns_.count, 1))
        graph.refuse(zeros.apply("IsNaN"), f"{type(model).__name__} takes no NaN or infinity")
    answers, outputs = _answers(model, rows), []
    is_multilabel = getattr(getattr(model, "estimator_", model), "is_multilabel_", False)
    for name in names:
        if getattr(answers, name) is None:
            raise ValueError(f"it has no {name}")
        value = graph.checked(getattr(answers, name))
        if name != "label":
            width = 1 if name == "score_samples" else answers.width
            outputs.append(Output(value.astype(graph.output_type), [None, width]))
        elif is_multilabel:
            outputs.append(Output(value, [None, answers.width]))
        else:
            label = looked_up(labels_of(model), value) if is_classifier(model) else value
            outputs.append(Output(label, [None]))
    return outputs


def output_names(model: Any) -> list[str]:
    """As skl2onnx has them."""
    if is_regressor(model) or not hasattr(model, "predict"):
        return ["variable"]
    return ["label", "probabilities" if hasattr(model, "predict_proba") else "scores"]


def labels_of(model: Any) -> HostArray:
    """`classes_` as int64 if that holds them, and otherwise as they are or as text."""
    classes = model.classes_
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    if classes.dtype.kind not in "biuf":
        texts = (c.decode() if isinstance(c, bytes) else str(c) for c in model.classes_)
        return np.fromiter(texts, object)
    with np.errstate(invalid="ignore"):
        whole: HostArray = classes.astype(np.int64)
    return whole if whole.tolist() == classes.tolist() else classes


def require_converter(model: Any) -> None:
    name = saved_name(type(model)) or ""
    if name not in CONVERTERS:
        raise ValueError(REFUSALS.get(name, "only gpuml's own estimators have converters"))


@contextmanager
def exporting(model: Any) -> Iterator[None]:
    """Converters give only the reason for a refusal."""
    try:
        yield
    except ValueError as error:
        reason = str(error).rstrip(".")
        raise ValueError(
            f"This {type(model).__name__} cannot be exported to ONNX: {reason}."
        ) from error


def _answers(model: Any, rows: Value) -> Answers:
    require_converter(model)
    return CONVERTERS[type(model).__name__](model, rows.astype(_row_type(model)))


def _row_type(model: Any) -> Any:
    """Neighbours do not round their queries."""
    return np.float64 if isinstance(model, NeighborSearch) else model.columns_.dtype


def _prepared(model: Any, rows: Value) -> Answers:
    """As `PreparedModel._prepared`, in the same dtypes, so that both round alike."""
    numeric, parts = model._numeric_columns(), []
    if len(numeric):
        given = rows.take(numeric, 1) if model.indicated_ else rows
        bounds = None if model.bounds_ is None else model.bounds_[:, numeric]
        numbers = dense.clipped(given, bounds).astype(np.result_type(rows.dtype, model.centres_))
        scores = (numbers - model.centres_[numeric]) / model.scales_[numeric]
        scores = scores.clip(-LARGEST_SCORE, LARGEST_SCORE).astype(np.float32)
        parts.append(given.apply("IsNaN").where(0, scores))
    if owners := [column for column, codes in model.indicated_.items() for _ in codes]:
        codes = np.concatenate(list(model.indicated_.values()))
        parts.append(rows.take(owners, 1).apply("Equal", codes).astype(np.float32))
    answers = _answers(model.estimator_, concatenate(parts))
    if answers.variable is None:
        return answers
    values = answers.variable.astype(np.float64) * model.target_scale_ + model.target_centre_
    return answers._replace(variable=values)


CONVERTERS: dict[str, Callable[[Any, Value], Answers]] = {
    "BoostClassifier": trees.boost_classifier,
    "DecisionTreeClassifier": trees.voting_classifier,
    "DecisionTreeRegressor": trees.regressor,
    "GaussianMixture": gaussians.mixture,
    "HistGradientBoostingClassifier": trees.gradient_boosting_classifier,
    "HistGradientBoostingRegressor": trees.gradient_boosting_regressor,
    "KMeans": gaussians.kmeans,
    "KNeighborsClassifier": neighbors.classifier,
    "KNeighborsRegressor": neighbors.regressor,
    "LinearRegression": dense.linear_regressor,
    "LogisticRegression": dense.logistic,
    "MLPClassifier": dense.perceptron_classifier,
    "MLPRegressor": dense.perceptron_regressor,
    "NormalBayesClassifier": gaussians.normal_bayes,
    "NuSVC": svm.classifier,
    "NuSVR": svm.regressor,
    "OneClassSVM": svm.one_class,
    "PCA": decomposition.pca,
    "PreparedModel": _prepared,
    "RandomForestClassifier": trees.voting_classifier,
    "RandomForestRegressor": trees.regressor,
    "Ridge": dense.linear_regressor,
    "SVC": svm.classifier,
    "SVMSGDClassifier": dense.linear_svm,
    "SVR": svm.regressor,
    "VariationalPCA": decomposition.variational_pca,
}
REFUSALS = {
    "CompressedImage": "it is an image, not a model",
    "DepthForest": "its splits probe a depth image, which ONNX's trees cannot do",
    "NearestNeighbors": "it is a search index, which predicts nothing",
}
