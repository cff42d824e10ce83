"""The only classes that a model file may hold.

The keys are part of the file format. A class may move, but its key and its fields stay.
"""

from importlib import import_module
from typing import Any

from gpuml import ESTIMATOR_MODULES

_MODULE_OF = {
    **ESTIMATOR_MODULES,
    "Columns": "gpuml.data.encoding.columns",
    "CompressedImage": "gpuml.models.image.compressed_image",
    "Forest": "gpuml.kernels.trees.forest",
    "PreparedModel": "gpuml.models.preprocessing.prepared",
    "Surrogates": "gpuml.kernels.trees.forest",
    "TableLayout": "gpuml.data.tables.options",
}


def listed_class(name: str) -> Any:
    if name not in _MODULE_OF:
        raise ValueError(f"it holds a {name!r}, which this version of gpuml does not know")
    return getattr(import_module(_MODULE_OF[name]), name)


def is_listed(cls: type) -> bool:
    return _MODULE_OF.get(cls.__name__) == cls.__module__
