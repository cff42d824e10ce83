"""Runs a compiler once for each input. Processes share the results, which are kept by content."""

import hashlib
import subprocess
from pathlib import Path

SUPPORT = Path(__file__).parent
CACHE = SUPPORT.parents[1] / ".cache" / "kernels"


def digest_of(*patterns):
    """Of the files under tests/support that match."""
    paths = sorted(path for pattern in patterns for path in SUPPORT.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def cached(key, suffix, make):
    """The file that `make(path)` writes, or wrote before for the same key."""
    import fcntl  # Windows has none, and imports this module only to skip its tests.

    target = CACHE / (hashlib.sha256(key.encode()).hexdigest()[:24] + suffix)
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        lock_path, partial = target.with_suffix(".lock"), target.with_suffix(".partial")
        with lock_path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                make(partial)
                partial.replace(target)
        lock_path.unlink(missing_ok=True)
    return target


def run_compiler(command, target, source=""):
    """Paths are relative to tests/support, and `source` is the standard input."""
    done = subprocess.run(
        [*command, "-o", target], input=source, cwd=SUPPORT, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[:6000]}")
