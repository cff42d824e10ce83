"""Model files: gpuml's own, and OpenCV's."""

import os
import re
from pathlib import Path
from typing import Any

from gpuml.files import native
from gpuml.files.damage import reported
from gpuml.models._base import fitted_state

__all__ = ["load", "save"]

_OPENCV_SUFFIX = re.compile(r"\.(xml|json|ya?ml)(\.gz)?\Z", re.IGNORECASE)
_OPENCV_OPENING = re.compile(  # gzip, UTF-16, or one of the three syntaxes
    rb"\x1f\x8b|\xff\xfe|\xfe\xff|(\xef\xbb\xbf)?\s*(%YAML|---|<\?xml|<opencv_storage|\{)"
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file, which every later version of gpuml can load.

    If anything fails, a file already at `path` is kept.

    Parameters
    ----------
    model : estimator or CompressedImage
        What to save.
    path : str or path-like
        A name that ends in .xml, .yml, .yaml or .json, with or without .gz, gives a file for
        OpenCV. Any other gives gpuml's format: a zip of plain arrays and a JSON header.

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
    """
    if hasattr(model, "__sklearn_is_fitted__") and not model.__sklearn_is_fitted__():
        raise ValueError(f"This {type(model).__name__} is not fitted yet. Call fit before save.")
    if type(model).__module__.startswith("gpuml.opencv."):
        raise ValueError("As in cv2, a model of gpuml.opencv is saved by its own save method.")
    if not has_opencv_name(path):
        native.save(model, path)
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
        return native.load(path)
    from gpuml.files import opencv
    from gpuml.files.opencv.estimators import estimator_of

    stored = opencv.read(path, node_name)
    with reported(os.fspath(path)):
        return estimator_of(stored)


def is_opencv_file(path: str | os.PathLike[str]) -> bool:
    with Path(path).open("rb") as stream:
        head = stream.read(256)
    return bool(_OPENCV_OPENING.match(head)) or (has_opencv_name(path) and head[:2] != b"PK")


def has_opencv_name(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and bool(_OPENCV_SUFFIX.search(os.fspath(path)))
