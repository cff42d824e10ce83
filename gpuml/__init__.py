"""Classical machine learning on NVIDIA GPUs and on any CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuml.data.train_data import TrainData as TrainData
    from gpuml.files import load as load
    from gpuml.files import save as save
    from gpuml.models.cluster.kmeans import KMeans as KMeans
    from gpuml.models.decomposition.pca import PCA as PCA
    from gpuml.models.decomposition.variational_pca import VariationalPCA as VariationalPCA
    from gpuml.models.depth.depth_forest import DepthForest as DepthForest
    from gpuml.models.discriminant_analysis.normal_bayes import (
        NormalBayesClassifier as NormalBayesClassifier,
    )
    from gpuml.models.ensemble.boost_classifier import BoostClassifier as BoostClassifier
    from gpuml.models.ensemble.gradient_boosting.classifier import (
        HistGradientBoostingClassifier as HistGradientBoostingClassifier,
    )
    from gpuml.models.ensemble.gradient_boosting.regressor import (
        HistGradientBoostingRegressor as HistGradientBoostingRegressor,
    )
    from gpuml.models.ensemble.random_forest import RandomForestClassifier as RandomForestClassifier
    from gpuml.models.ensemble.random_forest import RandomForestRegressor as RandomForestRegressor
    from gpuml.models.explain.shap_values import explain as explain
    from gpuml.models.image.compression import compress_image as compress_image
    from gpuml.models.image.inpainting import inpaint_image as inpaint_image
    from gpuml.models.linear_model.linear_regression import LinearRegression as LinearRegression
    from gpuml.models.linear_model.linear_regression import Ridge as Ridge
    from gpuml.models.linear_model.logistic import LogisticRegression as LogisticRegression
    from gpuml.models.linear_model.svm_sgd import SVMSGDClassifier as SVMSGDClassifier
    from gpuml.models.mixture.gaussian_mixture import GaussianMixture as GaussianMixture
    from gpuml.models.neighbors.predictors import KNeighborsClassifier as KNeighborsClassifier
    from gpuml.models.neighbors.predictors import KNeighborsRegressor as KNeighborsRegressor
    from gpuml.models.neighbors.search import NearestNeighbors as NearestNeighbors
    from gpuml.models.neural_network.classifier import MLPClassifier as MLPClassifier
    from gpuml.models.neural_network.regressor import MLPRegressor as MLPRegressor
    from gpuml.models.svm.one_class import OneClassSVM as OneClassSVM
    from gpuml.models.svm.svc import SVC as SVC
    from gpuml.models.svm.svc import NuSVC as NuSVC
    from gpuml.models.svm.svr import SVR as SVR
    from gpuml.models.svm.svr import NuSVR as NuSVR
    from gpuml.models.tree.decision_tree import DecisionTreeClassifier as DecisionTreeClassifier
    from gpuml.models.tree.decision_tree import DecisionTreeRegressor as DecisionTreeRegressor
    from gpuml.runtime.backend import use_device as use_device
    from gpuml.runtime.memory import use_memory_budget as use_memory_budget

# Names load on first use, so that a program pays only for the families that it calls.
ESTIMATOR_MODULES = {
    "BoostClassifier": "gpuml.models.ensemble.boost_classifier",
    "DecisionTreeClassifier": "gpuml.models.tree.decision_tree",
    "DecisionTreeRegressor": "gpuml.models.tree.decision_tree",
    "DepthForest": "gpuml.models.depth.depth_forest",
    "GaussianMixture": "gpuml.models.mixture.gaussian_mixture",
    "HistGradientBoostingClassifier": "gpuml.models.ensemble.gradient_boosting.classifier",
    "HistGradientBoostingRegressor": "gpuml.models.ensemble.gradient_boosting.regressor",
    "KMeans": "gpuml.models.cluster.kmeans",
    "KNeighborsClassifier": "gpuml.models.neighbors.predictors",
    "KNeighborsRegressor": "gpuml.models.neighbors.predictors",
    "LinearRegression": "gpuml.models.linear_model.linear_regression",
    "LogisticRegression": "gpuml.models.linear_model.logistic",
    "MLPClassifier": "gpuml.models.neural_network.classifier",
    "MLPRegressor": "gpuml.models.neural_network.regressor",
    "NearestNeighbors": "gpuml.models.neighbors.search",
    "NormalBayesClassifier": "gpuml.models.discriminant_analysis.normal_bayes",
    "NuSVC": "gpuml.models.svm.svc",
    "NuSVR": "gpuml.models.svm.svr",
    "OneClassSVM": "gpuml.models.svm.one_class",
    "PCA": "gpuml.models.decomposition.pca",
    "RandomForestClassifier": "gpuml.models.ensemble.random_forest",
    "RandomForestRegressor": "gpuml.models.ensemble.random_forest",
    "Ridge": "gpuml.models.linear_model.linear_regression",
    "SVC": "gpuml.models.svm.svc",
    "SVMSGDClassifier": "gpuml.models.linear_model.svm_sgd",
    "SVR": "gpuml.models.svm.svr",
    "VariationalPCA": "gpuml.models.decomposition.variational_pca",
}
_MODULE_OF = {
    **ESTIMATOR_MODULES,
    "TrainData": "gpuml.data.train_data",
    "compress_image": "gpuml.models.image.compression",
    "explain": "gpuml.models.explain.shap_values",
    "inpaint_image": "gpuml.models.image.inpainting",
    "load": "gpuml.files",
    "save": "gpuml.files",
    "use_device": "gpuml.runtime.backend",
    "use_memory_budget": "gpuml.runtime.memory",
}
__all__ = list(_MODULE_OF)

import_module("gpuml._persistence")  # Old pickles need its import hook.
import_module("gpuml.runtime.cores")  # It reads OMP_NUM_THREADS before a Dask cluster changes it.
import_module("gpuml._skl2onnx_hook")


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "opencv"):
        return import_module(f"gpuml.{name}")
    if name not in _MODULE_OF:
        from gpuml._other_names import missing_name

        raise missing_name(name, __all__)
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
