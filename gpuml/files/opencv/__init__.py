"""OpenCV's XML, YAML and JSON model files, without OpenCV. `Stored` says what each kind holds.

A node is a dict, a list, a number or a string. A 1-D array is a list of numbers, and a 2-D array is
a matrix, which may also be given as a dict of rows, cols, dt and data.

Every fault of a file, and every model that the format cannot hold, is a ValueError.

OpenCV skips these keys, which let gpuml answer as the saved model did:

- gpuml_format: 1. It marks a file as gpuml's.
- gpuml_missing_left: each split's direction for a missing value; a bit for each node, breadth
  first, highest bit first.
- gpuml_category_places: the order in which trees take a column of more than 255 categories.
- gpuml_attributes: fitted arrays by name: boosting's calibration, a logistic model's deviations,
  outlier bounds, and the centres, scales and bounds of a `PreparedModel`.
- gpuml_ovr_divisor, gpuml_multinomial_divisor: the number by which logistic scores were divided.
- gpuml_linear_output, gpuml_class_outputs: how a network's last layer was rewritten.
- gpuml_is_spherical, gpuml_algorithm_type: settings that OpenCV would mishandle.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuml.files.damage import reported
from gpuml.files.opencv.fields import Fields
from gpuml.files.opencv.kinds import KINDS, Stored, kind_of
from gpuml.files.opencv.storage import read_tree, write_tree
from gpuml.files.opencv.storage.writing import Records

__all__ = ["Stored", "from_node", "read", "to_node", "write"]

_NODE_NAME = re.compile(r"[A-Za-z_][-\w]*", re.ASCII)
_WRITER_KEY, _ATTRIBUTES_KEY = "gpuml_format", "gpuml_attributes"
_KD_TREE_ROOT, _KD_TREE = "opencv_ml_knn_kd", 2


def read(path: str | os.PathLike[str], node_name: str | None = None) -> Stored:
    """The model in the top-level node of that name, or else the file's first model."""
    with reported(os.fspath(path)):
        tree = read_tree(path)
        if not node_name:
            node_name, node = next(_models("", tree), ("", None))
        elif node_name in tree:
            node = tree[node_name]
        else:
            raise ValueError(
                f"it has no node {node_name!r}, only {', '.join(list(tree)[:10]):.200}"
            )
        stored = _stored(node)
    if node_name == _KD_TREE_ROOT:
        stored.settings["AlgorithmType"] = _KD_TREE
    return stored


def write(path: str | os.PathLike[str], stored: Stored, node_name: str | None = None) -> None:
    """Write XML or JSON if the name says so, and otherwise YAML; a further .gz compresses it.
    If anything fails, a file already there is kept."""
    usual = f"opencv_ml_{KINDS[stored.kind].root}"
    name = node_name if node_name and node_name != _KD_TREE_ROOT else usual
    if not _NODE_NAME.fullmatch(name) or name == "_":
        raise ValueError(f"A node's name has only letters, digits, _ and -, unlike {name!r}.")
    # That ending asks OpenCV for another spelling of the same numbers.
    write_tree(os.fspath(path).removesuffix("?base64"), {name: _node(stored)})


def from_node(node: dict[str, Any]) -> Stored:
    """The model in a node. Its keys tell the kind."""
    with reported("The node"):
        return _stored(node)


def to_node(stored: Stored) -> dict[str, Any]:
    """The node that `write` would put in a file."""
    node: dict[str, Any] = _expanded(_node(stored))
    return node


def _models(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    """Programs put keys of their own beside a model, and maps around it."""
    for key, child in node.items() if isinstance(node, dict) else ():
        if kind_of(child):
            yield key, child
    if kind_of(node):
        yield name, node
    for key, child in node.items() if isinstance(node, dict) else ():
        yield from _models(key, child)


def _stored(node: Any) -> Stored:
    kind = kind_of(node)
    if kind is None:
        raise ValueError("it holds no trained model of cv2.ml, or it is cut short")
    with np.errstate(all="ignore"):  # The estimator's own checks refuse what is not finite.
        stored = Stored(kind, *KINDS[kind].translator.read(Fields(node)))
    if (kept := Fields(node).child(_ATTRIBUTES_KEY, is_optional=True)).node:
        stored.settings["Attributes"] = {name: kept.matrix(name) for name in kept.node}
    return stored


def _node(stored: Stored) -> dict[str, Any]:
    stored.estimator._require_fitted()
    head: dict[str, Any] = {"format": 3, _WRITER_KEY: 1}
    if kept := stored.settings.get("Attributes"):
        head[_ATTRIBUTES_KEY] = kept
    body: dict[str, Any] = KINDS[stored.kind].translator.write(stored.estimator, stored.settings)
    return head | body


def _expanded(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _expanded(child) for key, child in node.items()}
    if isinstance(node, Records):
        return node.nodes()
    return list(map(_expanded, node)) if isinstance(node, list) else node
