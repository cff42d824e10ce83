"""Classical machine learning on NVIDIA GPUs and on any CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuml.backend import use_device as use_device
    from gpuml.data.train_data import TrainData as TrainData
    from gpuml.files import load as load
    from gpuml.files import save as save
    from gpuml.memory import use_memory_budget as use_memory_budget
    from gpuml.models.depth.depth_forest import DepthForest as DepthForest
    from gpuml.models.gaussian.bayes import NormalBayesClassifier as NormalBayesClassifier
    from gpuml.models.gaussian.kmeans import KMeans as KMeans
    from gpuml.models.gaussian.mixture import GaussianMixture as GaussianMixture
    from gpuml.models.margins.logistic import LogisticRegression as LogisticRegression
    from gpuml.models.margins.svc import SVC as SVC
    from gpuml.models.margins.svc import NuSVC as NuSVC
    from gpuml.models.margins.svm_sgd import SVMSGDClassifier as SVMSGDClassifier
    from gpuml.models.margins.svr import SVR as SVR
    from gpuml.models.margins.svr import NuSVR as NuSVR
    from gpuml.models.margins.svr import OneClassSVM as OneClassSVM
    from gpuml.models.neighbors.predictors import KNeighborsClassifier as KNeighborsClassifier
    from gpuml.models.neighbors.predictors import KNeighborsRegressor as KNeighborsRegressor
    from gpuml.models.neighbors.search import NearestNeighbors as NearestNeighbors
    from gpuml.models.networks.classifier import MLPClassifier as MLPClassifier
    from gpuml.models.networks.regressor import MLPRegressor as MLPRegressor
    from gpuml.models.pca.compression import compress_image as compress_image
    from gpuml.models.pca.inpainting import inpaint_image as inpaint_image
    from gpuml.models.pca.variational_pca import VariationalPCA as VariationalPCA
    from gpuml.models.trees.boost_classifier import BoostClassifier as BoostClassifier
    from gpuml.models.trees.decision_tree import DecisionTreeClassifier as DecisionTreeClassifier
    from gpuml.models.trees.decision_tree import DecisionTreeRegressor as DecisionTreeRegressor
    from gpuml.models.trees.random_forest import RandomForestClassifier as RandomForestClassifier
    from gpuml.models.trees.random_forest import RandomForestRegressor as RandomForestRegressor

# Names load on first use, so that a program pays only for the families that it calls.
ESTIMATOR_MODULES = {
    "BoostClassifier": "gpuml.models.trees.boost_classifier",
    "DecisionTreeClassifier": "gpuml.models.trees.decision_tree",
    "DecisionTreeRegressor": "gpuml.models.trees.decision_tree",
    "DepthForest": "gpuml.models.depth.depth_forest",
    "GaussianMixture": "gpuml.models.gaussian.mixture",
    "KMeans": "gpuml.models.gaussian.kmeans",
    "KNeighborsClassifier": "gpuml.models.neighbors.predictors",
    "KNeighborsRegressor": "gpuml.models.neighbors.predictors",
    "LogisticRegression": "gpuml.models.margins.logistic",
    "MLPClassifier": "gpuml.models.networks.classifier",
    "MLPRegressor": "gpuml.models.networks.regressor",
    "NearestNeighbors": "gpuml.models.neighbors.search",
    "NormalBayesClassifier": "gpuml.models.gaussian.bayes",
    "NuSVC": "gpuml.models.margins.svc",
    "NuSVR": "gpuml.models.margins.svr",
    "OneClassSVM": "gpuml.models.margins.svr",
    "RandomForestClassifier": "gpuml.models.trees.random_forest",
    "RandomForestRegressor": "gpuml.models.trees.random_forest",
    "SVC": "gpuml.models.margins.svc",
    "SVMSGDClassifier": "gpuml.models.margins.svm_sgd",
    "SVR": "gpuml.models.margins.svr",
    "VariationalPCA": "gpuml.models.pca.variational_pca",
}
_MODULE_OF = {
    **ESTIMATOR_MODULES,
    "TrainData": "gpuml.data.train_data",
    "compress_image": "gpuml.models.pca.compression",
    "inpaint_image": "gpuml.models.pca.inpainting",
    "load": "gpuml.files",
    "save": "gpuml.files",
    "use_device": "gpuml.backend",
    "use_memory_budget": "gpuml.memory",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "opencv"):
        return import_module(f"gpuml.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gpuml' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
