"""Model files: gpuml's own, OpenCV's, and ONNX."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuml._persistence import IN_MODEL_FILES
from gpuml.files import image, native
from gpuml.files.damage import reported
from gpuml.models._base import fitted_state

__all__ = ["load", "save", "trusted_types"]

_ONNX_OPENING = b"\x08"  # the tag of its first field, ir_version
_OPENCV_SUFFIX = re.compile(r"\.(xml|json|ya?ml)(\.gz)?\Z", re.IGNORECASE)
_OPENCV_OPENING = re.compile(  # gzip, UTF-16, or one of the three syntaxes
    rb"\x1f\x8b|\xff\xfe|\xfe\xff|(\xef\xbb\xbf)?\s*(%YAML|---|<\?xml|<opencv_storage|\{)"
)


def save(model: Any, path: str | os.PathLike[str], *, dtype: Any = None) -> None:
    """Write a fitted model to a file: for any later version of gpuml, for OpenCV, or as ONNX.

    If anything fails, a file already at `path` is kept.

    Parameters
    ----------
    model : estimator or CompressedImage
        What to save.
    path : str or path-like
        A name that ends in .xml, .yml, .yaml or .json, with or without .gz, gives a file for
        OpenCV. One that ends in .onnx gives a graph for ONNX runtimes, which needs the `onnx`
        extra and which gpuml cannot load. Any other gives gpuml's format: a zip of plain arrays
        and a JSON header, or for a compressed image its bytes under a short header.
    dtype : {"float32", "float64"}, default=None
        For ONNX, the type of the numbers that go in and come out. None takes that of the training
        table, so that none is rounded.

    Raises
    ------
    ValueError
        If the model is not fitted, or the format cannot hold it.

    See Also
    --------
    load : Read the file.

    Examples
    --------
    >>> import gpuml
    >>> tree = gpuml.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    >>> gpuml.save(tree, "tree.gpuml")
    >>> gpuml.save(tree, "for-opencv.yml")
    >>> gpuml.save(tree, "for-serving.onnx", dtype="float32")
    """
    if hasattr(model, "steps"):
        raise ValueError(
            "save takes one of gpuml's estimators, not a Pipeline. Store a pipeline with "
            "skops.io.dump, or export it with skl2onnx.to_onnx."
        )
    if hasattr(model, "__sklearn_is_fitted__") and not model.__sklearn_is_fitted__():
        raise ValueError(f"This {type(model).__name__} is not fitted yet. Call fit before save.")
    if type(model).__module__.startswith("gpuml.opencv."):
        raise ValueError("As in cv2, a model of gpuml.opencv is saved by its own save method.")
    if has_onnx_name(path):
        require_onnx()
        from gpuml.files.onnx.writing import write

        write(model, path, dtype)
        return
    if dtype is not None:
        raise ValueError("dtype is only for a file whose name ends in .onnx.")
    if not has_opencv_name(path):
        (image if image.can_hold(model) else native).save(model, path)
        return
    from gpuml.files import opencv
    from gpuml.files.opencv.estimators import stored_of

    if hasattr(model, "check_loaded"):
        fitted_state.verify(model, freeze=False)
    opencv.write(path, stored_of(model))


def load(path: str | os.PathLike[str], node_name: str | None = None) -> Any:
    """Read a model that gpuml or OpenCV wrote.

    Unlike with a pickle, no code in the file runs, and its contents are checked.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is told from its first bytes.
    node_name : str, default=None
        Which of several models in an OpenCV file to read. None takes the first.

    Returns
    -------
    model : estimator or CompressedImage
        Ready to use, on any device.

    Raises
    ------
    ValueError
        If the file is damaged, holds no model, or comes from a later version of gpuml.

    Examples
    --------
    >>> import gpuml
    >>> gpuml.save(gpuml.DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]), "tree.gpuml")
    >>> gpuml.load("tree.gpuml").predict([[0.9]]).tolist()
    ['yes']
    """
    if not is_opencv_file(path):
        if node_name:
            raise ValueError(f"{os.fspath(path)} is not an OpenCV file, so it has no named nodes.")
        if has_onnx_name(path) and _head(path)[:1] == _ONNX_OPENING:
            raise ValueError(
                f"{os.fspath(path)} is an ONNX graph, which gpuml writes but cannot load. Run it "
                "with ONNX Runtime, and keep a model under another suffix, such as .gpuml."
            )
        return (image if _head(path).startswith(image.MAGIC) else native).load(path)
    from gpuml.files import opencv
    from gpuml.files.opencv.estimators import estimator_of

    stored = opencv.read(path, node_name)
    with reported(os.fspath(path)):
        return estimator_of(stored)


def trusted_types() -> list[str]:
    """The classes that gpuml's models consist of, for the `trusted` of `skops.io.load`.

    Returns
    -------
    names : list of str
        Each with its module.

    Examples
    --------
    >>> import gpuml
    >>> import skops.io
    >>> from gpuml.files import trusted_types
    >>> stored = skops.io.dumps(gpuml.DecisionTreeClassifier().fit([[0], [1]], [0, 1]))
    >>> skops.io.loads(stored, trusted=trusted_types()).predict([[0.9]]).tolist()
    [1]
    """
    return [f"{module}.{name}" for name, module in IN_MODEL_FILES.items()]


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise ValueError("ONNX files need the onnx package: pip install onnx")


def has_onnx_name(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(".onnx")


def _head(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as stream:
        return stream.read(256)


def is_opencv_file(path: str | os.PathLike[str]) -> bool:
    head = _head(path)
    return bool(_OPENCV_OPENING.match(head)) or (has_opencv_name(path) and head[:2] != b"PK")


def has_opencv_name(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and bool(_OPENCV_SUFFIX.search(os.fspath(path)))
