"""What to use in place of a name that other libraries have and gpuml lacks."""

import sys
from difflib import get_close_matches

_INSTEAD = {
    "BoostClassifier": "AdaBoostClassifier",
    "DecisionTreeClassifier": "ExtraTreeClassifier",
    "DecisionTreeRegressor": "ExtraTreeRegressor",
    "GaussianMixture": "BayesianGaussianMixture",
    "HistGradientBoostingClassifier": (
        "GradientBoostingClassifier XGBClassifier LGBMClassifier CatBoostClassifier"
    ),
    "HistGradientBoostingRegressor": (
        "GradientBoostingRegressor AdaBoostRegressor XGBRegressor LGBMRegressor CatBoostRegressor"
    ),
    "KMeans": "MiniBatchKMeans BisectingKMeans",
    "LinearRegression": "SGDRegressor",
    "LogisticRegression": "LogisticRegressionCV RidgeClassifier RidgeClassifierCV Perceptron",
    "NearestNeighbors": (
        "KDTree BallTree RadiusNeighborsClassifier RadiusNeighborsRegressor KNeighborsTransformer"
        " RadiusNeighborsTransformer DBSCAN"
    ),
    "NormalBayesClassifier": "GaussianNB QuadraticDiscriminantAnalysis LinearDiscriminantAnalysis",
    "OneClassSVM": "SGDOneClassSVM",
    "PCA": "TruncatedSVD IncrementalPCA",
    "RandomForestClassifier": "ExtraTreesClassifier BaggingClassifier",
    "RandomForestRegressor": "ExtraTreesRegressor BaggingRegressor",
    "Ridge": "RidgeCV BayesianRidge Lasso LassoCV ElasticNet ElasticNetCV",
    "SVC": "LinearSVC",
    "SVMSGDClassifier": "SGDClassifier",
    "SVR": "LinearSVR KernelRidge",
    "VariationalPCA": "FactorAnalysis",
}


def missing_name(name: str, own_names: list[str]) -> Exception:
    """The error for `gpuml.name`, which names the nearest of gpuml's own."""
    nearest = [own for own, others in _INSTEAD.items() if name in others.split()]
    nearest = nearest or get_close_matches(name, own_names, n=1, cutoff=0.8)
    message = f"module 'gpuml' has no attribute {name!r}"
    if not nearest:
        return AttributeError(message)
    # `from gpuml import name` would replace an AttributeError, and its message, with its own.
    kind = ImportError if _is_importing() else AttributeError
    return kind(f"{message}. The nearest that it has is gpuml.{nearest[0]}.")


def _is_importing() -> bool:
    """Whether the caller of gpuml's `__getattr__` is the machinery of an import statement."""
    caller = sys._getframe(3)
    return caller.f_code.co_name == "_handle_fromlist"
