"""OpenCV's JSON, which may have comments, `.Inf` and `.Nan`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpuml import limits
from gpuml.files.opencv.storage import reading, writing
from gpuml.files.opencv.storage.reading import NUMBER, Lifted, NodeColumns

_BASE64 = "$base64$"
_STANDARD = {".Inf": "Infinity", ".Nan": "NaN"}
_DIALECT_MARKS = ("//", "/*", "\\'", *_STANDARD)
# A string or a comment that is never closed runs to the end, so nothing is scanned twice.
_DIALECT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|//[^\n]*+|/\*.*?(?:\*/|\Z)|\.Inf|\.Nan', re.DOTALL)
_CATEGORIES = r"\ (\[[\d,\s]*+\])"
_NODE = re.compile(
    rf"""\{{\s*+"depth":\ \d++,\s*+"value":\ ({NUMBER}) (?:,\s*+"norm_class_idx":\ (\d++))?+
    (?:,\s*+"Tn":\ (\d++))?+
    (?:,\s*+"splits":\ \[\s*+\{{\s*+"var":\ (\d++),\s*+"quality":\ [-+.\w]++,\s*+
        (?:"le":\ ({NUMBER}) | "in":{_CATEGORIES} | "not_in":{_CATEGORIES})\s*+\}}\s*+\]
    )?+\s*+\}},?+\s*+""",
    re.VERBOSE | re.ASCII,
)
_NODES_KEY = '"nodes": ['
_NODES_END = re.compile(r'"(?:value|norm_class_idx)": [-+.\w]++\s*+\}\s*+(?=\])')


def parse(text: str) -> Any:
    lifted = Lifted()
    text = _lift_nodes(text, lifted)
    reading.refuse_many(text.count("{") + text.count("["))
    if any(mark in text for mark in _DIALECT_MARKS):
        text = _DIALECT.sub(_standard, text)

    def restored(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(word := node.get("nodes"), str):
            node["nodes"] = lifted.get(word.rstrip(), word)
        return node

    try:
        tree = json.loads(text, strict=False, object_hook=restored if lifted else None)
        return _with_arrays(tree, 1) if _BASE64 in text else tree
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON, or it is cut short ({error})") from None
    except RecursionError:
        raise ValueError(f"it has over {limits.MAX_HEADER_NESTING} levels of nesting") from None


def _lift_nodes(text: str, lifted: Lifted) -> str:
    pieces, done, stop = [], 0, 0
    while (key := text.find(_NODES_KEY, stop)) >= 0 and (last := _NODES_END.search(text, key)):
        start, stop = key + len(_NODES_KEY), last.end()
        block = text[start:stop]
        if columns := NodeColumns.matching(_NODE, block):
            pieces += [text[done : start - 1], f'"{lifted.word_for(columns, block)}"']
            done = stop + 1
    return "".join([*pieces, text[done:]])


def _standard(match: re.Match[str]) -> str:
    found = match[0]
    if found.startswith('"'):
        return found.replace("\\'", "_")
    return _STANDARD.get(found) or "\n" * found.count("\n")


def _with_arrays(node: Any, depth: int) -> Any:
    reading.refuse_deep(depth)
    if isinstance(node, dict):
        return {key: _with_arrays(item, depth + 1) for key, item in node.items()}
    if isinstance(node, list):
        return [_with_arrays(item, depth + 1) for item in node]
    is_binary = isinstance(node, str) and node.startswith(_BASE64)
    return reading.binary(node.removeprefix(_BASE64)) if is_binary else node


def document(tree: dict[str, Any]) -> Iterator[str]:
    yield from _value(tree, "\n")
    yield "\n"


def _value(node: Any, margin: str) -> Iterator[str]:
    inner = margin + " "
    if writing.is_matrix(node):
        node = {"type_id": "opencv-matrix", **writing.matrix_fields(node)}
    if writing.is_scalar(node):
        yield f'"{node}"' if isinstance(node, str) else writing.spelled(node)
    elif writing.is_flat(node):
        yield "[ "
        yield from writing.flat_pieces(node, ", ", f",{inner}")
        yield " ]"
    elif isinstance(node, dict):
        for index, (key, item) in enumerate(node.items()):
            yield f'{"," if index else "{"}{inner}"{key}": '
            yield from _value(item, inner)
        yield " }"
    elif isinstance(node, writing.Records):
        yield f"[{inner}{node.spelled(lambda item: _value(item, inner), f',{inner}')} ]"
    else:
        for index, item in enumerate(node):
            yield ("," if index else "[") + inner
            yield from _value(item, inner)
        yield " ]"
