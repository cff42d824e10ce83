"""The files of results."""

import json
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.harness import FAR_BEHIND
from benchmarks.page import appendix, main_ratios, page, summary
from gpuml.runtime.backend import describe
from gpuml.runtime.cards import has_nvidia_card

ROOT = Path(__file__).parents[1]
MOCK_CARD = "Mock"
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
    measured = {"commit": _commit(), **result} if result else {}
    return _with_goal({"name": name, **dict.fromkeys(_FIELDS), **_rounded(measured)}, goal)


def _with_goal(row, goal):
    optional = {
        "limit": goal.limit,
        "unit": None if goal.limit is None else goal.unit,
        "cell": goal.cell and list(goal.cell),
        "is_variant": goal.is_variant or None,
    }
    row = row | {"target": goal.target, "method": goal.method} | optional
    return {key: value for key, value in row.items() if key not in optional or value is not None}


def is_hardware(backend):
    """The tests pose a mock driver as a card. Its times mean nothing."""
    return backend.name == "cpu" or (has_nvidia_card() and MOCK_CARD not in describe(backend))


def peers_far_behind(benchmark):
    """Those that, in every stored row of a benchmark, took several times as long as the fastest."""
    rows = [row for row in read(benchmark.device)["workloads"] if row["name"] in benchmark.goals]
    lags = [
        (peer, seconds / row["peer_seconds"])
        for row in rows
        for peer, (seconds, _) in row.get("all_peers", {}).items()
    ]
    return {peer for peer, _ in lags} - {peer for peer, lag in lags if lag < FAR_BEHIND}


def update(backend, measured, benchmarks, is_avx2=False):
    """Replace the measured rows, keep those whose method stands, and write the page again. Results
    with AVX2 alone are stored within the ordinary rows of the same machine."""
    if not is_hardware(backend):
        raise ValueError(f"{describe(backend)} is no real card, so its times cannot be kept.")
    for device in [backend.name.partition(":")[0]] if measured else _DEVICES:
        stored = read(device)
        kept = {row["name"]: row for row in stored["workloads"] if row["commit"]}
        if measured:
            hardware = _hardware(backend)
            # Rows from two machines must not stand under one heading.
            kept = kept if stored["hardware"] == hardware else {}
            for name, row in measured.items():
                if not is_avx2:
                    kept[name] = row
                elif name in kept:
                    kept[name]["avx2"] = {key: row[key] for key in _FIELDS if key != "target"}
            stored["hardware"] = hardware
        stored["workloads"] = [
            _current(kept.get(name), name, goal) | {"section": benchmark.section}
            for benchmark in benchmarks
            if benchmark.device == device
            for name, goal in benchmark.goals.items()
        ]
        lines = ",\n".join(map(json.dumps, stored["workloads"]))
        heading = f'"hardware": {json.dumps(stored["hardware"])}'
        _write(_path(device), f'{{{heading}, "workloads": [\n{lines}\n]}}\n')
    for path, text in documents().items():
        _write(path, text)


def _current(row, name, goal):
    return _with_goal(row, goal) if row and row["method"] == goal.method else row_for(name, goal)


def _write(path, text):
    """In one step, since a run may be killed at its deadline."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def documents():
    results = {device: read(device) for device in _DEVICES}
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    headline = summary(results["cpu"]["workloads"])
    return {
        ROOT / "README.md": re.sub(r"(?m)^Over \d+ main workloads.*", headline, readme)
        if headline
        else readme,
        ROOT / "docs" / "performance.md": page(results),
        ROOT / "benchmarks" / "results" / "README.md": appendix(results),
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
    details = details.read_text() if details.exists() else ""
    model = re.search(r"model name\s*: (.*)", details)
    host = f"{backend.n_threads} cores of {model[1] if model else platform.machine()}"
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    host += next((f" with {name}" for flag, name in vectors.items() if f" {flag}" in details), "")
    return host if backend.name == "cpu" else f"{describe(backend)}, beside {host}"
