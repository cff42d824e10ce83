"""OpenCV's YAML, which differs from the standard in its first line, its escapes and `{ a:1 }`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from gpuml.files.opencv.storage import reading, writing
from gpuml.files.opencv.storage.reading import NUMBER, Lifted, NodeColumns

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_CATEGORIES = r"\s*+(\[[\d,\s]*+\]|\d++)"
_NODE = re.compile(
    rf"""-\s++depth:\ \d++\s++ (?:sample_count:\ \d++\s++)?+ value:\ ({NUMBER})\s*+
    (?:norm_class_idx:\ (\d++)\s*+)?+
    (?:Tn:\ (-?\d++)\s*+ (?:(?:complexity|alpha|node_risk|tree_risk|tree_error):\ \S++\s*+)*+)?+
    (?:splits:\s++-\ \{{\ var:\ ?(\d++),\s++quality:\ ?[-+.\w]++,\s++
        (?:le:\ ?({NUMBER}) | in:{_CATEGORIES} | not_in:{_CATEGORIES})\ \}}\s*+
        (?:-\ \{{\ var:[^{{}}]*+\}}\s*+)*+
    )?+""",
    re.VERBOSE | re.ASCII,
)
_NODES_KEY = re.compile(r"nodes: *+\n")
_FLOW_NUMBERS = re.compile(r"\[([-+.,\deE \n]{32,}+)\]", re.ASCII)
_BLOCK_NUMBERS = re.compile(rf"\n( ++)- {NUMBER}(?=\n)(?:\n\1- {NUMBER}(?=\n)){{7,}}+", re.ASCII)
_COMMENT_LINE = re.compile(r"\n[ \t]*+#.*")
_DIRECTIVE = re.compile(r"^%YAML.*", re.MULTILINE)
_TIGHT_KEY = re.compile(r"([{,]\s*+[A-Za-z_]\w*+:)(?=\S)")
_ESCAPE = re.compile(r"\\[\\']")
# The numbers that can end a model, and whose loss of digits nothing else would show.
_OPEN_END = re.compile(r"(value:|shift:|\s-) +[-+.\deE]+\Z")
# A tree's node that breaks off before its splits would pass for a leaf.
_OPEN_NODE = re.compile(
    r"""(splits|norm_class_idx):\s*\Z | (value|norm_class_idx|tree_error):\ \S+\n\ +\Z
    | depth:\ \d+\s+sample_count:(?!.*tree_error:\ \S)""",
    re.VERBOSE | re.DOTALL,
)


class _Run(tuple[Any, ...]):
    """Its one array stands for several items of a block list."""


def parse(text: str) -> Any:
    if _OPEN_END.search(text[-64:]):
        raise ValueError(
            "it ends in a number with no line break, so it may be cut short; if it is whole, "
            "add the line break"
        )
    if _OPEN_NODE.search(text[-1024:]):
        raise ValueError("it ends inside a tree's node, so it is cut short")
    if "#" in text:
        text = _COMMENT_LINE.sub("\n", text)
    lifted = Lifted()
    text = _lift_numbers(_lift_nodes(text, lifted), lifted)
    reading.refuse_many(sum(map(text.count, (",", ":", "- ", "-\n"))))
    text = _TIGHT_KEY.sub(r"\1 ", _DIRECTIVE.sub("", text) if "%YAML" in text else text)
    text = _ESCAPE.sub("_", text)
    try:
        documents = _documents(yaml.parse(text, _LOADER), lifted)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = f" ({problem} in line {mark.line + 1})" if mark else ""
        raise ValueError(f"it is not valid YAML, or it is cut short{place}") from None
    merged: dict[str, Any] = {}
    for document in documents:  # Each appending to a file starts another.
        for name, node in document.items() if isinstance(document, dict) else ():
            merged.setdefault(name, node)
    return merged or None


def _lift_nodes(text: str, lifted: Lifted) -> str:
    pieces, done, searched = [], 0, 0
    while key := _NODES_KEY.search(text, searched):
        indent = key.start() - text.rfind("\n", 0, key.start()) - 1
        outdent = re.compile(rf"\n(?! {{{indent + 1}}}) *+\S").search(text, key.end() - 1)
        searched = max(outdent.start() if outdent else len(text), key.end())
        block = text[key.end() : searched]
        if columns := NodeColumns.matching(_NODE, block):
            pieces += [text[done : key.end() - 1], " ", lifted.word_for(columns, block), "\n"]
            done = searched
    return "".join([*pieces, text[done:]])


def _lift_numbers(text: str, lifted: Lifted) -> str:
    def flow(match: re.Match[str]) -> str:
        values = reading.numbers(match[1].replace(",", " "))
        return match[0] if values is None else f" {lifted.word_for(values, match[1])}"

    def block(match: re.Match[str]) -> str:
        values = reading.numbers(match[0].replace("- ", ""))
        if values is None:
            return match[0]
        return f"\n{match[1]}- {lifted.word_for(_Run([values]), match[0][1:])}"

    return _BLOCK_NUMBERS.sub(block, _FLOW_NUMBERS.sub(flow, text))


def _documents(events: Iterator[Any], lifted: Lifted) -> list[Any]:
    """Built from events, so that no tag runs code and no alias expands."""
    stack: list[list[Any]] = [[]]
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            is_binary = event.tag is not None and event.tag.endswith("binary")
            stack[-1].append(reading.binary(event.value) if is_binary else event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append([])
            reading.refuse_deep(len(stack))
        elif isinstance(event, yaml.MappingEndEvent):
            items = stack.pop()
            pairs = zip(items[-2::-2], items[::-2], strict=True)  # Of equal keys the first counts.
            found = {str(key): _value(item, lifted) for key, item in pairs}
            stack[-1].append({key: found[key] for key in map(str, items[::2])})
        elif isinstance(event, yaml.SequenceEndEvent):
            values = [_value(item, lifted) for item in stack.pop()]
            stack[-1].append(_spliced(values))
        elif isinstance(event, yaml.AliasEvent):
            raise ValueError("it uses a YAML alias, which OpenCV neither writes nor reads")
    return stack[0]


def _value(item: Any, lifted: Lifted) -> Any:
    if not isinstance(item, str):
        return item
    return lifted[item] if item in lifted else reading.scalar(item)


def _spliced(values: list[Any]) -> Any:
    if _Run not in map(type, values):
        return values
    if all(isinstance(value, _Run | float) for value in values):
        return np.concatenate([value[0] if type(value) is _Run else [value] for value in values])
    return [item for value in values for item in (value[0] if type(value) is _Run else [value])]


def document(tree: dict[str, Any]) -> Iterator[str]:
    yield "%YAML:1.0\n---"
    yield from _after_key(tree, "\n")
    yield "\n"


def _after_key(node: Any, margin: str) -> Iterator[str]:
    """What follows a key's colon or an item's dash. `margin` starts a line of the node's own."""
    inner = margin + "  "
    if writing.is_scalar(node):
        yield f" {writing.spelled(node)}"
    elif writing.is_flat(node):
        yield " [ "
        yield from writing.flat_pieces(node, ", ", f",{inner}")
        yield " ]"
    elif writing.is_matrix(node):
        yield " !!opencv-matrix"
        yield from _after_key(writing.matrix_fields(node), margin)
    elif isinstance(node, writing.OneLine):
        pairs = (f"{key}:{''.join(_after_key(item, inner))}" for key, item in node.items())
        yield f" {{ {', '.join(pairs)} }}"
    elif isinstance(node, dict):
        for key, item in node.items():
            yield f"{margin}{key}:"
            yield from _after_key(item, inner)
    elif isinstance(node, writing.Records):
        yield node.spelled(lambda item: _after_key([item], margin))
    else:
        for item in node:
            yield f"{margin}-"
            yield from _after_key(item, inner)
