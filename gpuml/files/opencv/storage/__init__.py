"""Between a file in one of OpenCV's three syntaxes and a tree of nodes."""

import gzip
import json
import os
import zlib
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from gpuml.files.atomic import replacing
from gpuml.files.opencv.storage import json_text, xml_text, yaml_text
from gpuml.files.opencv.storage.reading import BadSyntax, Extracted
from gpuml.runtime import limits

_GZIP_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PK\x03\x04"
_FREE_EXPANSION = 2**26
_GZIP_LEVEL = 3  # OpenCV's own, which stays below the limit on expansion.


def read_tree(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The top-level nodes. As in OpenCV, the content tells the syntax."""
    text = _decoded(_content(Path(path))).lstrip()
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    syntax = {"<": xml_text, "{": json_text, "/": json_text}.get(text[:1], yaml_text)
    try:
        tree = syntax.parse(text, Extracted())
    except BadSyntax:
        tree = syntax.parse(text, Extracted(keeps_lines=True))
    if not isinstance(tree, dict):
        raise ValueError("it is not an OpenCV model file" if text else "it is empty")
    return tree


def write_tree(path: str | os.PathLike[str], tree: dict[str, Any]) -> None:
    name = os.fspath(path).lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    syntax = {".xml": xml_text, ".json": json_text}.get(suffix, yaml_text)
    with replacing(path) as stream:
        sink: AbstractContextManager[Any] = nullcontext(stream)
        if name.endswith(".gz"):  # With no name and no date, equal models give equal files.
            sink = gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0)
        with sink as output:
            size = 0
            for piece in syntax.document(tree):
                size += output.write(piece.encode())
                _refuse_large(size)


def _content(path: Path) -> bytes:
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        _refuse_large(size)
        if not stream.peek(2).startswith(_GZIP_MAGIC):
            return stream.read(size)
        most = min(max(size * limits.MAX_GZIP_RATIO, _FREE_EXPANSION), limits.MAX_OPENCV_BYTES)
        try:
            content = gzip.GzipFile(fileobj=stream).read(most + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"its compression is damaged or cut short ({error})") from None
    if content.startswith(_ZIP_MAGIC):
        raise ValueError("it is gzipped, which a file in gpuml's own format must not be; gunzip it")
    if len(content) > most:
        raise ValueError(f"it expands past {most:,} bytes, the limit for a gzip file of its size")
    return content


def _decoded(content: bytes) -> str:
    # A model holds no text, so a program's own strings may be in any encoding.
    return content.decode(json.detect_encoding(content), "replace")


def _refuse_large(size: int) -> None:
    limits.refuse_above(limits.MAX_OPENCV_BYTES, size, "bytes for an OpenCV file")
