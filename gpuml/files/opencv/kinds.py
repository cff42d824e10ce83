"""The ten classes of cv2.ml: what a file of each holds, who translates it, and how its node is
recognised."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

Settings = dict[str, Any]


@dataclass
class Stored:
    """One model, as a fitted estimator and the settings of the cv2 class that it stands for.

    `settings` is keyed by cv2's getters without "get", and holds cv2's values: integer constants,
    and (type, count, epsilon) for TermCriteria. Reading gives the keys that the file has. In
    writing all keys are optional, and unknown ones are ignored. What decides a prediction is taken
    from the estimator, apart from the keys marked with a star.

    Classes are int32 when read, and must be whole numbers to be written.

    NormalBayesClassifier
        NormalBayesClassifier in float64, with priors="uniform" and shrinkage=0. VarIdx*, NAllVars*.
    KNearest
        KNeighborsClassifier (float32 classes if some are fractional) or KNeighborsRegressor.
        DefaultK*, which unlike `n_neighbors` may exceed the rows, IsClassifier*, AlgorithmType.
    SVM
        SVC, NuSVC, OneClassSVM, SVR or NuSVR in float32, with scikit-learn's signs. A linear file
        holds only `coef_` and `intercept_`, so `support_vectors_` then are halves of weights.
        Type, KernelType, Gamma, Coef0, Degree, C, Nu, P, ClassWeights, TermCriteria,
        UncompressedSupportVectors, and from OpenCV 2 VarIdx, NAllVars.
    DTrees
        DecisionTreeClassifier or DecisionTreeRegressor in float32. Categorical columns have their
        original values in `columns_.categories`. NaN goes where cv2 sends FLT_MAX.
        MaxDepth, MinSampleCount, MaxCategories, RegressionAccuracy, CVFolds, UseSurrogates, Priors,
        VarIdx*, NAllVars*, MissingSubst*.
    RTrees
        RandomForestClassifier with voting="hard", or RandomForestRegressor. Those of DTrees, and
        ActiveVarCount, OOBError, VarImportance as float32 (columns, 1), CalculateVarImportance.
    Boost
        BoostClassifier for two classes, whose `decision_function` is cv2's PREDICT_SUM. Those of
        DTrees, and BoostType, WeakCount, WeightTrimRate.
    EM
        GaussianMixture in float64. ClustersNumber, CovarianceMatrixType, TermCriteria.
    ANN_MLP
        MLPRegressor in float64, with the file's scaling in `input_centres_`, `input_scales_`,
        `target_centres_` and `target_scales_`. Any activation can be written, with
        `activate_output` on or off. LayerSizes, ActivationFunction as (type, param1, param2),
        TrainMethod, TermCriteria, BackpropWeightScale, BackpropMomentumScale, RpropDW0,
        RpropDWPlus, RpropDWMinus, RpropDWMin, RpropDWMax, AnnealInitialT, AnnealFinalT,
        AnnealCoolingRatio, AnnealItePerStep, and ClassOutputs* if an MLPClassifier was saved.
    LogisticRegression
        LogisticRegression with multi_class="ovr"; the thetas are `intercept_` and `coef_`.
        LearningRate, Iterations, Regularization, TrainMethod, MiniBatchSize, and Divisor*, by which
        the file divides the scores.
    SVMSGD
        SVMSGDClassifier for the classes -1 and 1; `coef_` is the weights and `intercept_` the
        shift. SvmsgdType, MarginType, MarginRegularization, InitialStepSize, StepDecreasingPower,
        TermCriteria.

    VarIdx is present if the estimator sees only those of a row's NAllVars columns, in that order.

    MissingSubst has a number for each of the estimator's columns, which stands in for a missing
    value. Give it if such numbers replace missing values before the estimator sees them. Without
    it the file's numbers are chosen to follow the estimator's own directions for NaN. Fill* says
    that the caller does replace them, so that the directions need not be kept.

    Attributes* has fitted arrays that OpenCV has no use for, by name, as matrices.
    """

    kind: str
    """The name of the class in cv2.ml."""
    estimator: Any
    settings: Settings = field(default_factory=dict)


class Kind(NamedTuple):
    root: str
    """The node's usual name, after "opencv_ml_"."""
    module: str
    keys: tuple[str, ...]
    """Keys of which its node has one. A dot leads into a map."""
    estimators: tuple[str, ...]

    @property
    def translator(self) -> Any:
        """Has `read(fields) -> (estimator, settings)` and `write(estimator, settings) -> node`."""
        return import_module(f"gpuml.files.opencv.{self.module}")


# The first whose key a node has is its kind.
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
        (name for name, kind in KINDS.items() if any(_has(node, key) for key in kind.keys)), None
    )


def _has(node: Any, path: str) -> bool:
    key, _, rest = path.partition(".")
    return isinstance(node, dict) and key in node and (not rest or _has(node[key], rest))
