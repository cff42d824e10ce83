"""The native model file: a zip of one JSON header and `.npy` arrays, some packed by Zstandard."""

import io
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
from gpuml.runtime.backend import HostArray, resolve
from gpuml.runtime.threads import run_tasks

_HEADER = "model.json"
_FRAME_BYTES, _LEAST_COMPRESSED_BYTES, _SAMPLE_BYTES = 2**22, 2**20, 2**16
_LEAST_RATIO = 1.5  # A smaller gain is not worth the time.
_MOST_RATIO = 1000  # It bounds the memory that a small file can ask for.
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
            array = np.asarray(array, order="C")
            frames = _compressed(array)
            name = f"{index}.npy{'.zst' * bool(frames)}"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                parts: list[Any] = frames or [_header_of(array), *_pieces(array, _PIECE_BYTES)]
                member.writelines(parts)


def _header_of(array: HostArray) -> bytes:
    """NumPy's function for a whole file would copy the array first."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue()


def _pieces(array: HostArray, size: int) -> list[memoryview]:
    """Views of a C-ordered array's bytes."""
    content = array.reshape(-1).view(np.uint8).data
    return [content[at : at + size] for at in range(0, len(content), size)]


def _compressed(array: HostArray) -> list[bytes] | None:
    """The frames of a .npy.zst file, if the array is large and packs well, as those of trees do."""
    if array.nbytes < _LEAST_COMPRESSED_BYTES:
        return None
    import pyarrow as pa

    def pack(piece: Any) -> bytes:
        return bytes(pa.Codec("zstd", 1).compress(piece, asbytes=True))

    pieces = _pieces(array, _FRAME_BYTES)
    if _LEAST_RATIO * len(pack(pieces[len(pieces) // 2 - 1][-_SAMPLE_BYTES:])) > _SAMPLE_BYTES:
        return None
    frames = run_tasks(pack, [_header_of(array), *pieces], resolve("cpu").n_threads)
    return frames if array.nbytes <= _MOST_RATIO * sum(map(len, frames)) else None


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
            lambda index: _read_member(archive, unread, f"{index}.npy"),
            header["version"],
        )


def _read_member(
    archive: zipfile.ZipFile, unread: dict[str, zipfile.ZipInfo], name: str
) -> HostArray:
    item = unread.pop(f"{name}.zst", None) or unread.pop(name)
    with archive.open(item) as member:
        if item.filename == name:
            return _read_array(member, name, item.file_size)
        import pyarrow as pa

        # Reading it whole checks the zip's checksum before anything is unpacked.
        with pa.CompressedInputStream(pa.BufferReader(member.read()), "zstd") as unpacked:
            try:
                return _read_array(unpacked, name, _MOST_RATIO * item.file_size)
            except OSError as error:
                raise ValueError(f"{item.filename} cannot be unpacked: {error}") from None


def _read_array(stream: IO[bytes], name: str, most_bytes: int) -> HostArray:
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    mismatch = ValueError(f"the size of {name} does not match its shape")
    if dtype.hasobject or dtype.itemsize == 0 or math.prod(shape) * dtype.itemsize > most_bytes:
        raise mismatch
    array = np.empty(shape[::-1] if is_fortran else shape, dtype)
    for piece in _pieces(array, _PIECE_BYTES):
        if len(content := stream.read(len(piece))) != len(piece):
            raise mismatch
        piece[:] = content
    if stream.read(1):
        raise mismatch
    return np.asarray(array.T if is_fortran else array, dtype=dtype.newbyteorder("="), order="C")


def _is_model(tree: Any) -> bool:
    return isinstance(tree, dict) and bool(tree.get("fitted") or tree.get("fields"))
