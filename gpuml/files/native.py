"""The native model file: an uncompressed zip of one JSON header and `.npy` arrays."""

import json
import math
import os
import zipfile
from typing import IO, Any, BinaryIO

import numpy as np

from gpuml._persistence import FORMAT_VERSION, refuse_newer
from gpuml.files.atomic import replacing
from gpuml.files.codec import decode, encode
from gpuml.files.damage import reported
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_HEADER = "model.json"
_PIECE_BYTES = 2**18  # A piece stays in the cache between its checksum and its copy.


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to `path`. If anything fails, a file already there is kept."""
    arrays: list[HostArray] = []
    tree = encode(model, arrays, "The first argument")
    if not _is_model(tree):
        raise ValueError(f"save takes a model and then a path, not a {type(model).__name__} first.")
    header = json.dumps({"format": "gpuml", "version": FORMAT_VERSION, "model": tree}).encode()
    limits.refuse_above(limits.MAX_HEADER_BYTES, len(header), "bytes of names and labels")
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                _write_array(member, np.asarray(array, order="C"))


def _write_array(member: IO[bytes], array: HostArray) -> None:
    """NumPy's own function would copy the array first."""
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    member.writelines(_pieces(array))


def _pieces(array: HostArray) -> list[memoryview]:
    """Views of a C-ordered array's bytes."""
    content = array.reshape(-1).view(np.uint8).data
    return [content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES)]


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by `save`. No code in the file runs, and its contents are checked."""
    with open(path, "rb") as stream:  # noqa: PTH123
        if not zipfile.is_zipfile(stream):
            raise ValueError(f"{os.fspath(path)} is not a gpuml model file, or it is cut short.")
        with reported(os.fspath(path)):
            return _read_model(stream)


def _read_model(stream: BinaryIO) -> Any:
    with zipfile.ZipFile(stream) as archive:
        if _HEADER not in archive.namelist():
            raise ValueError("it is a zip file, but not a gpuml model")
        if sum(item.file_size for item in archive.infolist()) > os.fstat(stream.fileno()).st_size:
            raise ValueError("its members claim more bytes than the file has")
        header_bytes = archive.getinfo(_HEADER).file_size
        limits.refuse_above(limits.MAX_HEADER_BYTES, header_bytes, "bytes in its header")
        header = json.loads(archive.read(_HEADER))
        if header["format"] != "gpuml" or not _is_model(header["model"]):
            raise ValueError("it is a zip file, but not a gpuml model")
        refuse_newer(header["version"])
        # Each member is read once, so a small file cannot ask for much memory.
        unread = {item.filename: item for item in archive.infolist()}
        return decode(
            header["model"],
            lambda index: _read_array(archive, unread.pop(f"{index}.npy")),
            header["version"],
        )


def _read_array(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> HostArray:
    with archive.open(item) as member:
        np.lib.format.read_magic(member)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(member)
        n_bytes = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or dtype.itemsize == 0 or n_bytes != item.file_size - member.tell():
            raise ValueError(f"the size of {item.filename} does not match its shape")
        array = np.empty(shape[::-1] if is_fortran else shape, dtype)
        for piece in _pieces(array):
            piece[:] = member.read(len(piece))
    return np.asarray(array.T if is_fortran else array, dtype=dtype.newbyteorder("="), order="C")


def _is_model(tree: Any) -> bool:
    return isinstance(tree, dict) and bool(tree.get("fitted") or tree.get("fields"))
