"""A command replaces a file only if gpuml wrote it, as the same kind of output, or with --force."""

import csv
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuml.data.images.arrays import CREATOR
from gpuml.files import OPENCV_OPENING

_NATIVE_MODEL = re.compile(rb'PK.{28}model\.json\{"format": "gpuml"', re.DOTALL)
_COMPRESSED_IMAGE = b'"class": "CompressedImage"'
_IMAGE = re.compile(rb"(\x89PNG|II[*+]\0|MM\0[*+]|\xff\xd8).*" + CREATOR.encode(), re.DOTALL)
_PREDICTIONS_HEADER = re.compile(r"prediction(\0p\([^\0]*\))*|prediction_0(\0prediction_\d+)+")


def check_outputs(
    outputs: Sequence[tuple[Path | None, Callable[[Path], bool]]],
    inputs: Sequence[Path | None],
    force: bool,
) -> None:
    """Refuse, before any work, a path that cannot be written or whose file must not be lost. Each
    comes with the test for a file of its kind. Not even `force` replaces an input."""
    named = [path for path in inputs if path]
    for path, is_own in [(path, is_own) for path, is_own in outputs if path]:
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"{path} is a folder, or lies in one that does not exist.")
        if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise ValueError(f"{path} cannot be written: permission denied.")
        if any(_is_same(path, other) for other in named):
            raise ValueError(f"{path} is named twice, and writing it would destroy the other use.")
        if not force and path.is_file() and path.stat().st_size and not is_own(path):
            raise ValueError(
                f"{path} holds something else than this command's earlier output. Choose another "
                "name, or give --force to replace it."
            )
        named.append(path)


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()


def is_own_model(path: Path) -> bool:
    if not OPENCV_OPENING.match(head := _head(path)):
        return bool(_NATIVE_MODEL.match(head)) and _COMPRESSED_IMAGE not in head
    from gpuml.files import opencv

    return opencv.is_one_model(path)


def is_own_compressed_image(path: Path) -> bool:
    return bool(_NATIVE_MODEL.match(head := _head(path))) and _COMPRESSED_IMAGE in head


def is_own_image(path: Path) -> bool:
    """BMP and NumPy files have no place for their creator's name, and so never count."""
    return bool(_IMAGE.match(_head(path)))


def is_own_predictions(path: Path) -> bool:
    """Our header over rows of just its width. A spreadsheet that saves the file again changes
    its line ends or adds a byte-order mark."""
    if b"\r\n" in _head(path):
        return False
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            rows = csv.reader(stream, strict=True)
            header = next(rows)
            is_ours = _PREDICTIONS_HEADER.fullmatch("\0".join(header))
            return bool(is_ours) and all(len(row) == len(header) for row in rows)
    except (UnicodeError, csv.Error):
        return False


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(1024)
