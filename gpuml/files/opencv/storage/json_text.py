"""OpenCV's JSON, which may have comments, `.Inf` and `.Nan`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpuml.files.opencv.storage import reading, writing
from gpuml.files.opencv.storage.items import Layouts
from gpuml.files.opencv.storage.reading import BadSyntax, Extracted, Span
from gpuml.runtime import limits

_BASE64 = "$base64$"
_STANDARD = {".Inf": "Infinity", ".Nan": "NaN"}
_DIALECT_MARKS = ("//", "/*", "\\'", *_STANDARD)
# A string or a comment that is never closed runs to the end, so nothing is scanned twice.
_DIALECT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|//[^\n]*+|/\*.*?(?:\*/|\Z)|\.Inf|\.Nan', re.DOTALL)
_ITEMS_KEY = re.compile(rf'"({"|".join(reading.LISTS_OF_ITEMS)})": \[(?=\s*+[\[{{])')
_NODES_END = re.compile(r'"(?:value|norm_class_idx)": [-+.\w]++\s*+\}\s*+\]')
_ITEMS_END = re.compile(r"\]\s*+\}?+\s*+\]")


def parse(text: str, extracted: Extracted) -> Any:
    text = extracted.without(text, _item_blocks(text), Layouts(_parsed_list).items_in, '"{}"')
    text = extracted.without(text, reading.long_brackets(text), reading.numbers, '"{}"')
    return _parsed(text, extracted)


def _parsed_list(items: list[str]) -> Any:
    return _parsed(f"[{','.join(item.rstrip().removesuffix(',') for item in items)}]", {})


def _parsed(text: str, extracted: dict[str, Any]) -> Any:
    reading.refuse_many(text.count("{") + text.count("["))
    if any(mark in text for mark in _DIALECT_MARKS):
        text = _DIALECT.sub(_standard, text)
    try:
        tree = json.loads(text, strict=False)
        return _with_arrays(tree, 1, extracted) if extracted or _BASE64 in text else tree
    except json.JSONDecodeError as error:
        raise BadSyntax(f"it is not valid JSON, or it is cut short ({error})") from None
    except RecursionError:
        raise ValueError(f"it has over {limits.MAX_HEADER_NESTING} levels of nesting") from None


def _item_blocks(text: str) -> Iterator[Span]:
    stop = 0
    while (key := _ITEMS_KEY.search(text, stop)) and (
        last := (_NODES_END if key[1] == "nodes" else _ITEMS_END).search(text, key.end())
    ):
        yield key.end() - 1, (stop := last.end()), 1


def _standard(match: re.Match[str]) -> str:
    found = match[0]
    if found.startswith('"'):
        return found.replace("\\'", "_")
    return _STANDARD.get(found) or "\n" * found.count("\n")


def _with_arrays(node: Any, depth: int, extracted: dict[str, Any]) -> Any:
    reading.refuse_deep(depth)
    if isinstance(node, dict):
        return {key: _with_arrays(item, depth + 1, extracted) for key, item in node.items()}
    if isinstance(node, list):
        return [_with_arrays(item, depth + 1, extracted) for item in node]
    if not isinstance(node, str):
        return node
    is_binary = node.startswith(_BASE64)
    return reading.binary(node.removeprefix(_BASE64)) if is_binary else extracted.get(node, node)


def document(tree: dict[str, Any]) -> Iterator[str]:
    yield from _value(tree, "\n")
    yield "\n"


def _value(node: Any, margin: str) -> Iterator[str]:
    inner = margin + " "
    if writing.is_matrix(node):
        node = {"type_id": "opencv-matrix", **writing.matrix_fields(node)}
    if writing.is_scalar(node):
        yield f'"{node}"' if isinstance(node, str) else writing.formatted(node)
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
        yield f"[{inner}"
        yield from node.formatted(lambda item: _value(item, inner), f",{inner}")
        yield " ]"
    else:
        for index, item in enumerate(node):
            yield ("," if index else "[") + inner
            yield from _value(item, inner)
        yield " ]"
