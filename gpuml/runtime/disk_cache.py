"""Files that only save time. Any trouble with one is a miss, and never an error."""

import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_STALE_SECONDS = 30 * 24 * 3600

writes: Counter[bool] = Counter()
"""How many of this process's have succeeded, and how many have not."""


def user_folder() -> Path | None:
    """gpuml's folder in the user's cache. A service account may have none."""
    with suppress(ImportError, RuntimeError, KeyError, OSError):
        from platformdirs import user_cache_path

        folder = user_cache_path("gpuml", appauthor=False)
        return folder if folder.is_absolute() else None
    return None


def read(folders: Iterable[Path], name: str, key: str) -> bytes | None:
    """What `write` stored under this name and key in any of the folders, if it is whole."""
    for folder in folders:
        with suppress(OSError):
            stored = (folder / _file_name(name, key)).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(key, content):
                return content
    return None


def write(folders: Iterable[Path], name: str, key: str, content: bytes) -> None:
    """Store in the first folder that takes it. `key` holds everything that the content depends
    on, and `name` is for people."""
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, name)
                draft.write_bytes(_checksum(key, content) + content)
                draft.replace(folder / _file_name(name, key))
            _remove_stale(folder, name)
            writes[True] += 1
            return
    writes[False] += 1


def _file_name(name: str, key: str) -> str:
    return f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.gpuml-cache"


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _remove_stale(folder: Path, name: str) -> None:
    """Without this, every upgrade would leave its predecessor's entries for ever."""
    for path in folder.glob(f"{name}-*.gpuml-cache"):
        with suppress(OSError):
            status = path.stat()
            if time.time() - max(status.st_atime, status.st_mtime) > _STALE_SECONDS:
                path.unlink()
