"""The names and the format version under which objects are saved, in model files and pickles.

Pickles call `restore` by this module's name, so neither may be renamed. Any other module can move.
"""

import sys
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, SupportsIndex

from gpuml import ESTIMATOR_MODULES

FORMAT_VERSION = 2
_VERSION_KEY = "format_version"

# The keys are part of the format: a class may move, but its key stays.
IN_MODEL_FILES = {
    **ESTIMATOR_MODULES,
    "Columns": "gpuml.data.encoding.columns",
    "CompressedImage": "gpuml.models.image.compressed_image",
    "Forest": "gpuml.kernels.trees.forest",
    "PreparedModel": "gpuml.models.preprocessing.prepared",
    "SparseRows": "gpuml.kernels.sparse.rows",
    "Surrogates": "gpuml.kernels.trees.forest",
    "TableLayout": "gpuml.data.tables.options",
}
_IN_PICKLES = {
    **IN_MODEL_FILES,
    "BatchedData": "gpuml.data.train_data",
    "TrainData": "gpuml.data.train_data",
    "Waiting": "gpuml.opencv.updates",
    # A pipeline may hold these, in a FunctionTransformer.
    "compress_image": "gpuml",
    "inpaint_image": "gpuml",
}
_DROP_IN = "gpuml.opencv"

# Pickles of format version 1 name these modules, which have since moved.
_MOVED_MODULES = (
    "data.columns",
    "kernels.forest",
    "models.gaussian.bayes",
    "models.gaussian.kmeans",
    "models.gaussian.mixture",
    "models.margins.logistic",
    "models.margins.svc",
    "models.margins.svm_sgd",
    "models.margins.svr",
    "models.networks.classifier",
    "models.networks.regressor",
    "models.pca.compressed_image",
    "models.pca.compression",
    "models.pca.inpainting",
    "models.pca.variational_pca",
    "models.prepared",
    "models.trees.boost_classifier",
    "models.trees.decision_tree",
    "models.trees.random_forest",
    "opencv.deferring",
)


class Persistent:
    """Base of the classes that users save. Its pickles carry a public name and the version."""

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> None:
        """Bring the parameters and fields that an older format `version` saved up to date."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        state = self.__getstate__()
        if name := saved_name(type(self)):
            return restore, (name, FORMAT_VERSION), state
        return _blank, (type(self),), state  # A user's subclass goes by its own name.

    def __getstate__(self) -> dict[str, Any]:
        """skops saves this without calling `__reduce_ex__`, so the version must be here."""
        cls, fields = type(self), vars(self).items()
        state = {k: v for k, v in fields if not isinstance(getattr(cls, k, None), cached_property)}
        return state | {_VERSION_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, 1)
        refuse_newer(version)
        if version < FORMAT_VERSION:
            self._upgrade(state, version)
        vars(self).update(state)


def restore(name: str, version: int) -> Any:
    """An empty object of the class that is saved as `name`, for pickle to fill."""
    refuse_newer(version)
    return _blank(saved_class(name))


def _blank(cls: type) -> Any:
    return object.__new__(cls)


def refuse_newer(version: Any) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"format version {version} is unknown: this gpuml reads versions up to "
            f"{FORMAT_VERSION}; upgrade gpuml"
        )


def saved_name(cls: type) -> str | None:
    """None for a class that is not one of gpuml's saved ones."""
    if cls.__module__.startswith(f"{_DROP_IN}."):
        return f"opencv.{cls.__name__}"
    return cls.__name__ if _IN_PICKLES.get(cls.__name__) == cls.__module__ else None


def saved_class(name: str) -> Any:
    prefix, _, bare = name.rpartition(".")
    module = _DROP_IN if prefix == "opencv" else _IN_PICKLES.get(name)
    if module is None:
        raise AttributeError(f"gpuml saves no class named {name!r}.")
    return getattr(import_module(module), bare)


class _MovedModules:
    """An import hook. It is asked last, so only for modules that no longer exist."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> Any:
        if any(f"gpuml.{old}.".startswith(f"{name}.") for old in _MOVED_MODULES):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = saved_class


sys.meta_path.append(_MovedModules())
