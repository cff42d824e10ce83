"""gpuml works when it is installed away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
# Permissions do not bind root, so the process itself refuses to write there as well.
_READ_ONLY_DEMO = """
import os, sys
def refuse(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(arguments[0]).startswith(os.environ["PYTHONPATH"]):
        raise PermissionError(13, "read-only", arguments[0])
sys.addaudithook(refuse)
import gpuml.cli
print(gpuml.cli.__file__)
sys.argv[1:] = ["demo"]
sys.exit(gpuml.cli.main())
"""


def _pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *_OFFLINE], check=True)


def _contents(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build from, which keeps build files out of the checkout."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "gpuml", folder / "gpuml", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_a_wheel_is_whole_and_its_demo_runs_from_a_read_only_folder(source, tmp_path):
    site = tmp_path / "site"
    _pip("wheel", source, "--wheel-dir", tmp_path)
    _pip("install", *tmp_path.glob("*.whl"), "--no-compile", "--target", site)
    assert _contents(site / "gpuml") == _contents(ROOT / "gpuml")
    assert {".cu", ".cuh", ".typed"} <= {path.suffix for path in _contents(site / "gpuml")}

    folders = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | folders
    command = [sys.executable, "-c", _READ_ONLY_DEMO]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site))
    assert "Test error" in done.stdout
    assert not list(site.rglob("__pycache__"))
    assert list(tmp_path.rglob("*.gpuml-cache")), "compiled kernels go to the user's cache"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_git_url_installs_the_same_files_and_the_command(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All", "--no-gpg-sign"]):
        subprocess.run([*git, *step], check=True)
    _pip("install", f"git+{source.as_uri()}", "--target", tmp_path)
    assert _contents(tmp_path / "gpuml") == _contents(ROOT / "gpuml")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    said = subprocess.check_output([tmp_path / "bin" / "gpuml", "--help"], env=environment)
    assert b"demo" in said
