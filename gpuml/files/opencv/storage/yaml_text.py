"""OpenCV's YAML, which differs from the standard in its first line, its escapes and `{ a:1 }`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from gpuml.files.opencv.storage import reading, writing
from gpuml.files.opencv.storage.items import Layouts
from gpuml.files.opencv.storage.reading import BadSyntax, Extracted, Span
from gpuml.files.opencv.storage.scanning import PLACEHOLDER, split_numbers

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_ITEMS_KEY = re.compile(
    f":(?:{'|'.join(f'(?<= {key}:)' for key in reading.LISTS_OF_ITEMS)})(?= *+\n)"
)
_NUMBER = r"[-+.\deE]++"
_BLOCK_NUMBERS = re.compile(rf"\n( ++)- {_NUMBER}(?=\n)(?:\n\1- {_NUMBER}(?=\n)){{7,}}+", re.ASCII)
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


def parse(text: str, extracted: Extracted) -> Any:
    if _OPEN_END.search(text[-64:]):
        raise ValueError(
            "it ends in a number with no line break, so it may be cut short; if it is whole, "
            "add the line break"
        )
    if _OPEN_NODE.search(text[-1024:]):
        raise ValueError("it ends inside a tree's node, so it is cut short")
    if "#" in text:
        text = _COMMENT_LINE.sub("\n", text)
    text = extracted.without(text, _item_blocks(text), Layouts(_parsed_list).items_in, " {}")
    text = extracted.without(text, reading.long_brackets(text), reading.numbers, " {}")
    # A run takes the place of its first number.
    runs = ((run.end(1) + 2, run.end(), 0) for run in _BLOCK_NUMBERS.finditer(text))
    merged: dict[str, Any] = {}
    # Each appending to a file starts another document.
    for document in _parsed(extracted.without(text, runs, _run), extracted):
        for name, node in document.items() if isinstance(document, dict) else ():
            merged.setdefault(name, node)
    return merged or None


def _parsed_list(items: list[str]) -> Any:
    return next(iter(_parsed("".join(item.rstrip() + "\n" for item in items), {})), None)


def _parsed(text: str, extracted: dict[str, Any]) -> list[Any]:
    reading.refuse_many(sum(map(text.count, (",", ":", "- ", "-\n"))))
    text = _TIGHT_KEY.sub(r"\1 ", _DIRECTIVE.sub("", text) if "%YAML" in text else text)
    text = _ESCAPE.sub("_", text)
    try:
        return _documents(yaml.parse(text, _LOADER), extracted)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = f" ({problem} in line {mark.line + 1})" if mark else ""
        raise BadSyntax(f"it is not valid YAML, or it is cut short{place}") from None


def _item_blocks(text: str) -> Iterator[Span]:
    stop = 0
    while key := _ITEMS_KEY.search(text, stop):
        line = text[text.rfind("\n", 0, key.start()) + 1 : key.start()]
        outdent = re.compile(rf"\n {{0,{line.rfind(' ') + 1}}}+\S").search(text, key.end())
        stop = outdent.start() if outdent else len(text)
        yield key.end(), stop, 0


def _run(text: str, span: slice) -> _Run | None:
    template, values = split_numbers(text, span, has_commas=True) or ("", None)
    dash = template[1 : template.find(PLACEHOLDER, 1)]
    is_plain = values is not None and template == PLACEHOLDER + (dash + PLACEHOLDER) * (
        len(values) - 1
    )
    return _Run([values]) if is_plain and dash.strip() == "-" else None


def _documents(events: Iterator[Any], extracted: dict[str, Any]) -> list[Any]:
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
            found = {str(key): _value(item, extracted) for key, item in pairs}
            stack[-1].append({key: found[key] for key in map(str, items[::2])})
        elif isinstance(event, yaml.SequenceEndEvent):
            values = [_value(item, extracted) for item in stack.pop()]
            stack[-1].append(_spliced(values))
        elif isinstance(event, yaml.AliasEvent):
            raise ValueError("it uses a YAML alias, which OpenCV neither writes nor reads")
    return stack[0]


def _value(item: Any, extracted: dict[str, Any]) -> Any:
    if not isinstance(item, str):
        return item
    return extracted[item] if item in extracted else reading.scalar(item)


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
        yield f" {writing.formatted(node)}"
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
        yield from node.formatted(lambda item: _after_key([item], margin))
    else:
        for item in node:
            yield f"{margin}-"
            yield from _after_key(item, inner)
