"""Options and checks that several commands share."""

import argparse
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from gpuml.data.tables.options import ReadOptions
from gpuml.files import OPENCV_OPENING
from gpuml.runtime.backend import resolve, use_device

MODEL_SIGNATURE = rb"PK.{28}model\.json"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:N")


def chosen_device(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    """A scope for --device, so that the choice is not saved with the model."""
    if arguments.device is None:
        return nullcontext()
    resolve(arguments.device)
    return use_device(arguments.device)


def add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("to settle a file that is ambiguous")
    add = group.add_argument
    add("--separator", metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--skip-rows", type=int, metavar="N", help="lines above the table")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d/%%m/%%Y")
    add("--encoding", default=ReadOptions.encoding, help="default: UTF-8")
    add("--missing", action="append", default=[], metavar="TEXT", help="marks a missing value")


def read_options(arguments: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        separator=_SEPARATOR_NAMES.get(arguments.separator, arguments.separator),
        header=arguments.header,
        skip_rows=arguments.skip_rows,
        decimal=arguments.decimal,
        date_format=arguments.date_format,
        encoding=arguments.encoding,
        missing=tuple(arguments.missing),
        categorical=tuple(getattr(arguments, "categorical", ())),
    )


def check_output(path: Path | None, others: list[Path | None], signature: bytes = b"") -> None:
    """Refuse, before any work, a path that cannot be written or whose file should not be lost:
    one of `others`, or a file whose start does not match the pattern `signature`."""
    if path is None:
        return
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise ValueError(f"{path} is a folder, or lies in one that does not exist.")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"{path} cannot be written: permission denied.")
    for other in filter(None, others):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise ValueError(f"{path} is named twice, and writing it would destroy the other use.")
    if signature and path.is_file() and path.stat().st_size and not _is_like(path, signature):
        raise ValueError(f"{path} holds something else. Remove it, or choose another name.")


def _is_like(path: Path, signature: bytes) -> bool:
    with path.open("rb") as stream:
        head = stream.read(64)
    if not OPENCV_OPENING.match(head):
        return bool(re.match(signature, head, re.DOTALL))
    from gpuml.files import opencv

    return signature == MODEL_SIGNATURE and opencv.is_one_model(path)
