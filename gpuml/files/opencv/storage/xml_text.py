"""OpenCV's XML: `<_>` for a list's items, and spaces between numbers."""

import re
from collections.abc import Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from gpuml.files.opencv.storage import reading, writing
from gpuml.files.opencv.storage.items import Layouts
from gpuml.files.opencv.storage.reading import BadSyntax, Extracted, Span

_ROOT, _ITEM = "opencv_storage", "_"
_ITEMS_TAG = re.compile(f"<({'|'.join(reading.LISTS_OF_ITEMS)})>")


def parse(text: str, extracted: Extracted) -> Any:
    layouts = Layouts(_parsed_list, has_commas=False)
    return _parsed(extracted.without(text, _item_blocks(text), layouts.items_in), extracted)


def _parsed_list(items: list[str]) -> Any:
    return _parsed(f"<{_ROOT}>{''.join(items)}</{_ROOT}>", {})


def _parsed(text: str, extracted: dict[str, Any]) -> Any:
    reading.refuse_many(text.count("<") // 2)
    # For each open element: whether it is base64, its children, and its text.
    stack: list[tuple[bool, list[tuple[str, Any]], list[str]]] = [(False, [], [])]

    def start(_: str, attributes: dict[str, str]) -> None:
        stack.append((attributes.get("type_id") == "binary", [], []))
        reading.refuse_deep(len(stack))

    def end(name: str) -> None:
        is_binary, children, pieces = stack.pop()
        node = _collection(children) if children else _leaf("".join(pieces), is_binary, extracted)
        stack[-1][1].append((name, node))

    parser = expat.ParserCreate()
    parser.buffer_text, parser.buffer_size = True, 2**20
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda piece: stack[-1][2].append(piece)
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise BadSyntax(f"it is not valid XML, or it is cut short ({error})") from None
    return dict(stack[0][1]).get(_ROOT)


def _refuse_doctype(*_: Any) -> NoReturn:
    raise ValueError("it has an XML document type, whose entities could expand without limit")


def _item_blocks(text: str) -> Iterator[Span]:
    stop = 0
    while (tag := _ITEMS_TAG.search(text, stop)) and (
        stop := text.find(f"</{tag[1]}>", tag.end())
    ) >= 0:
        yield tag.end(), stop, 0


def _collection(children: list[tuple[str, Any]]) -> Any:
    if all(name == _ITEM for name, _ in children):
        return [node for _, node in children]
    nodes: dict[str, Any] = {}
    for name, node in children:
        nodes.setdefault(name, node)
    return nodes


def _leaf(text: str, is_binary: bool, extracted: dict[str, Any]) -> Any:
    if is_binary:
        return reading.binary(text)
    text = text.strip()
    is_long = len(text) > reading.SHORT_TEXT
    if is_long and (values := reading.numbers(text, has_commas=False)) is not None:
        return values
    if text in extracted or text.startswith('"'):
        return extracted.get(text, text.strip('"'))
    words = [reading.scalar(word) for word in text.split()]
    return words[0] if len(words) == 1 else words


def document(tree: dict[str, Any]) -> Iterator[str]:
    yield '<?xml version="1.0"?>'
    yield from _element(_ROOT, tree, "\n")
    yield "\n"


def _element(name: str, node: Any, margin: str) -> Iterator[str]:
    inner, attribute = margin + " ", ""
    if writing.is_matrix(node):
        node, attribute = writing.matrix_fields(node), ' type_id="opencv-matrix"'
    yield f"{margin}<{name}{attribute}>"
    if writing.is_scalar(node):
        yield f'"{node}"' if isinstance(node, str) and " " in node else writing.formatted(node)
    elif writing.is_flat(node):
        # OpenCV would take a single number for no list, which only a split's reader expects.
        is_item = node.shape == (1,) and name not in ("in", "not_in")
        yield f"<{_ITEM}>" if is_item else inner
        yield from writing.flat_pieces(node, " ", inner)
        yield f"</{_ITEM}>" * is_item
    elif isinstance(node, dict):
        for key, item in node.items():
            yield from _element(key, item, inner)
    elif isinstance(node, writing.Records):
        yield from node.formatted(lambda item: _element(_ITEM, item, inner))
    else:
        for item in node:
            yield from _element(_ITEM, item, inner)
    yield f"</{name}>"
