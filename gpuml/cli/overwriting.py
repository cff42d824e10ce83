"""A command replaces only its own unchanged output, unless it is given --force.

No format can show that a file has not been edited, so the digest of each output is recorded in
the user's cache. If a record is lost, the file is kept.
"""

import argparse
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuml.runtime import disk_cache


@contextmanager
def guarding_files(arguments: argparse.Namespace) -> Iterator[None]:
    """Refuse an --output or --plot that cannot be written or whose file must not be lost, and
    record those that the block has written. Not even --force replaces an input."""
    paths = {option: path for option, path in vars(arguments).items() if isinstance(path, Path)}
    outputs = {option: paths[option] for option in paths.keys() & {"output", "plot"}}
    for option, path in outputs.items():
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"{path} is a folder, or lies in one that does not exist.")
        if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise ValueError(f"{path} cannot be written: permission denied.")
        if sum(_is_same(path, other) for other in paths.values()) > 1:
            raise ValueError(f"{path} is named twice, and writing it would destroy the other use.")
        is_at_risk = not arguments.force and path.is_file() and path.stat().st_size
        if is_at_risk and disk_cache.read(*_entry(path)) != _record(path, arguments, option):
            raise ValueError(
                f"{path} is not known as this command's own unchanged output. Choose another "
                "name, or give --force to replace it."
            )
    yield
    for option, path in outputs.items():
        if path.is_file():
            with suppress(OSError):
                disk_cache.write(*_entry(path), _record(path, arguments, option))


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()


def _entry(path: Path) -> tuple[list[Path], str, str]:
    """Each path has a name of its own, so that the record of a monthly job never goes stale."""
    folder, key = disk_cache.user_folder(), hashlib.sha256(bytes(path.resolve())).hexdigest()
    return [folder / "outputs"] if folder else [], key[:16], key


def _record(path: Path, arguments: argparse.Namespace, option: str) -> bytes:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return f"{arguments.command} {option} {digest}".encode()
