"""Nodes to a program's own cv2.FileStorage and from its cv2.FileNode, through their methods."""

from typing import Any

import numpy as np

from gpuml.runtime import limits

_SEQUENCE, _MAP, _FLOW = 4, 5, 8


def read_node(node: Any, depth: int = 0) -> Any:
    limits.refuse_above(limits.MAX_HEADER_NESTING, depth, "levels of nesting")
    if node.isMap():
        keys = node.keys()
        if {"dt", "data"} <= set(keys) and (matrix := node.mat()) is not None:
            return matrix.reshape(len(matrix), -1)
        return {key: read_node(node.getNode(key), depth + 1) for key in keys}
    if depth == 0:
        raise ValueError("The node holds no model.")
    if node.isSeq():
        return [read_node(node.at(index), depth + 1) for index in range(node.size())]
    if node.isInt() or node.isReal():
        return int(node.real()) if node.isInt() else node.real()
    return node.string() if node.isString() else []


def write_node(storage: Any, name: str, node: dict[str, Any]) -> None:
    """Without a name, the fields go into the structure that is open."""
    if not storage.isOpened():
        raise ValueError("The FileStorage is not open.")
    for key, value in ({name: node} if name else node).items():
        _write(storage, key, value)


def _write(storage: Any, name: str, value: Any) -> None:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 1):
        value = value.tolist()
    if not isinstance(value, dict | list):
        storage.write(name, int(value) if isinstance(value, bool) else value)
        return
    if isinstance(value, dict):
        kind, items = _MAP, list(value.items())
    else:
        is_flat = all(isinstance(item, int | float) for item in value)
        kind, items = _SEQUENCE | _FLOW * is_flat, [("", item) for item in value]
    storage.startWriteStruct(name, kind)
    for key, item in items:
        _write(storage, key, item)
    storage.endWriteStruct()
