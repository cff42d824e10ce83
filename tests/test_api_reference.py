"""`make docs` builds, and shows every public name."""

import html
import re
import subprocess
import sys
from pathlib import Path

from tests.support.public_names import PUBLIC


def test_the_reference_builds_without_warnings_and_is_complete(tmp_path):
    docs = Path(__file__).parents[1] / "docs"
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", docs, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "api.html").read_text(encoding="utf-8")
    shown = re.findall(r'id="(gpuml[\w.]+)"', page)
    assert [name for name in PUBLIC if not any(at.endswith(name) for at in shown)] == []
    assert {"gpuml.SVC.predict", "gpuml.SVC.score", "gpuml.opencv.SVM.setC"} <= set(shown)
    assert "Where to compute" in html.unescape(page)
