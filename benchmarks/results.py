"""The files of results."""

import json
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.page import main_ratios, page, summary
from gpuml.runtime.backend import describe

ROOT = Path(__file__).parents[1]
_DEVICES = ("cpu", "cuda")
_FIELDS = (
    "commit",
    "seconds",
    "peer",
    "peer_seconds",
    "ratio",
    "target",
    "quality",
    "peer_quality",
)


def row_for(name, goal, result=None):
    """A row of the results file; without a result, one that is not measured."""
    row = {"name": name, **dict.fromkeys(_FIELDS), "target": goal.target, "method": goal.method}
    if goal.limit is not None:
        row |= {"limit": goal.limit, "unit": goal.unit}
    if goal.cell:
        row["cell"] = list(goal.cell)
    return _rounded(row | {"commit": _commit(), **result}) if result else row


def update(device, backend, measured, benchmarks):
    """Replace the measured rows, keep the others, and write the page again."""
    for name in _DEVICES:
        stored = read(name)
        kept = {row["name"]: row for row in stored["workloads"] if row["commit"]}
        if name == device and measured:
            hardware = _hardware(backend)
            # Rows from two machines must not stand under one heading.
            kept = (kept if stored["hardware"] == hardware else {}) | measured
            stored["hardware"] = hardware
        stored["workloads"] = [
            (kept.get(row) or row_for(row, goal)) | {"section": benchmark.section}
            for benchmark in benchmarks
            if benchmark.device == name
            for row, goal in benchmark.goals.items()
        ]
        lines = ",\n".join(map(json.dumps, stored["workloads"]))
        heading = f'"hardware": {json.dumps(stored["hardware"])}'
        _path(name).write_text(f'{{{heading}, "workloads": [\n{lines}\n]}}\n')
    for path, text in documents().items():
        path.write_text(text, encoding="utf-8")


def documents():
    results = {device: read(device) for device in _DEVICES}
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    headline = summary(results["cpu"]["workloads"])
    return {
        ROOT / "README.md": re.sub(r"(?m)^Over \d+ main workloads.*", headline, readme)
        if headline
        else readme,
        ROOT / "docs" / "performance.md": page(results),
        ROOT / "docs" / "speed.svg": chart(main_ratios(results["cpu"]["workloads"])),
    }


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _path(device):
    return ROOT / "benchmarks" / "results" / f"{device}.json"


def read(device):
    path = _path(device)
    return json.loads(path.read_text()) if path.exists() else {"hardware": None, "workloads": []}


def _commit():
    command = ["git", "-C", ROOT, "rev-parse", "--short", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _hardware(backend):
    details = Path("/proc/cpuinfo")
    model = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    host = f"{backend.n_threads} cores of {model[1] if model else platform.machine()}"
    return host if backend.name == "cpu" else f"{describe(backend)}, with {host}"
