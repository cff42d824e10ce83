"""Every public class and function, by the name under which users reach it."""

import inspect

import gpuml
import gpuml.datasets
import gpuml.distributed
import gpuml.opencv
from gpuml.models.explain.explanation import Explanation
from gpuml.models.image.compressed_image import CompressedImage
from gpuml.models.preprocessing.prepared import PreparedModel


def _own(module, names):
    items = {f"{module.__name__}.{name}": getattr(module, name) for name in names}
    # cv2's `SVM_create` and the like are other names for methods.
    return {
        name: item
        for name, item in items.items()
        if callable(item) and item.__qualname__ == name.rpartition(".")[2]
    }


PUBLIC = {
    **_own(gpuml, gpuml.__all__),
    **_own(gpuml.datasets, ["DepthFigures", "make_depth_figures"]),
    **_own(gpuml.distributed, gpuml.distributed.__all__),
    **_own(gpuml.opencv, gpuml.opencv.__all__),
    # Users get these from `compress_image`, from `explain` and from `load`.
    "CompressedImage": CompressedImage,
    "Explanation": Explanation,
    "PreparedModel": PreparedModel,
}


def methods_of(cls):
    """The public methods that gpuml itself defines."""
    members = {name: getattr(cls, name, None) for name in dir(cls) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if inspect.isroutine(member)
        and (getattr(member, "__module__", "") or "").startswith("gpuml")
    }
