"""The ten classes of cv2.ml: who translates each, and how its node is recognised."""

from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    root: str
    """The node's usual name, after "opencv_ml_"."""
    module: str
    marks: tuple[str, ...]
    """Keys of which its node has one. A dot leads into a map."""
    estimators: tuple[str, ...]

    @property
    def translator(self) -> Any:
        """Has `read(fields) -> (estimator, settings)` and `write(estimator, settings) -> node`."""
        return import_module(f"gpuml.files.opencv.{self.module}")


# The first whose mark a node has is its kind.
KINDS = {
    "NormalBayesClassifier": Kind("nbayes", "bayes", ("cls_labels",), ("NormalBayesClassifier",)),
    "KNearest": Kind(
        "knn", "neighbors", ("default_k",), ("KNeighborsClassifier", "KNeighborsRegressor")
    ),
    "SVM": Kind(
        "svm",
        "svm",
        ("sv_total", "kernel.type"),
        ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"),
    ),
    "EM": Kind("em", "mixture", ("training_params.nclusters", "covMatType"), ("GaussianMixture",)),
    "ANN_MLP": Kind("ann_mlp", "networks", ("layer_sizes",), ("MLPClassifier", "MLPRegressor")),
    "LogisticRegression": Kind("lr", "logistic", ("learnt_thetas",), ("LogisticRegression",)),
    "SVMSGD": Kind("svmsgd", "svm_sgd", ("svmsgdType",), ("SVMSGDClassifier",)),
    "Boost": Kind(
        "boost", "trees", ("boosting_type", "training_params.boosting_type"), ("BoostClassifier",)
    ),
    "RTrees": Kind(
        "rtrees", "trees", ("ntrees",), ("RandomForestClassifier", "RandomForestRegressor")
    ),
    "DTrees": Kind(
        "dtree",
        "trees",
        ("ord_var_count", "var_type"),
        ("DecisionTreeClassifier", "DecisionTreeRegressor"),
    ),
}


def kind_of(node: Any) -> str | None:
    return next(
        (name for name, kind in KINDS.items() if any(_has(node, m) for m in kind.marks)), None
    )


def _has(node: Any, mark: str) -> bool:
    key, _, rest = mark.partition(".")
    return isinstance(node, dict) and key in node and (not rest or _has(node[key], rest))
