"""The files of results, and the page of the manual that is made from them."""

import json
import platform
import re
import subprocess
from pathlib import Path

from gpuml.backend import describe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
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
_TITLES = {"cpu": "CPU", "cuda": "GPU"}
_INTRODUCTION = """\
# Performance

<!-- Written by `python -m benchmarks` from benchmarks/results. Do not edit. -->

    pip install ".[bench]"
    python -m benchmarks [--device cuda] [--only NAME] [--quick]

gpuml and every installed peer run in turn, in one process, at equal settings and on all cores.
A time is the best of up to seven rounds. It includes validation and binning, and leaves out
compilation, which has rows of its own. GPU times include synchronisation. The peer shown is the
fastest one whose quality is level with gpuml's, and the ratio is its time over gpuml's. Quality
is held-out accuracy, or R² for regression, unless the method says otherwise. The files in
`benchmarks/results` list every peer's time. `--quick` runs small sizes and keeps nothing. The grids
show only the ratio, from up to three rounds, in bold where a peer is ahead.

The public tables are looked for in the folder that `GPUML_DATA` names (see
[Development](development.md)), and Fashion-MNIST (Xiao, Rasul and Vollgraf) in `FASHION_MNIST` or
where Debian's `dataset-fashion-mnist` puts it. *Tall* is scikit-learn's `make_classification` with
28 columns, 16 of them informative, and 8 clusters in each of two classes.
"""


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
    for name in _TITLES:
        stored = _read(name)
        kept = {row["name"]: row for row in stored["workloads"] if row["commit"]}
        if name == device and measured:
            hardware = _hardware(backend)
            # Rows from two machines must not stand under one heading.
            kept = (kept if stored["hardware"] == hardware else {}) | measured
            stored["hardware"] = hardware
        goals = {n: g for b in benchmarks if b.device == name for n, g in b.goals.items()}
        stored["workloads"] = [kept.get(n) or row_for(n, goal) for n, goal in goals.items()]
        _path(name).write_text(json.dumps(stored, indent=1) + "\n")
    PAGE.write_text(page(), encoding="utf-8")


def page():
    parts = [_INTRODUCTION]
    for device, title in _TITLES.items():
        stored = _read(device)
        hardware = f"On {stored['hardware']}." if stored["hardware"] else "Nothing is measured yet."
        rows, methods = [row for row in stored["workloads"] if "cell" not in row], {}
        for row in rows:
            methods.setdefault(row["method"], []).append(row["name"])
        listed = "".join(f"- **{'; '.join(names)}**: {text}\n" for text, names in methods.items())
        parts.append(f"## {title}\n\n{hardware}\n\n{table(rows)}\n\n{listed}")
        parts += _grids([row for row in stored["workloads"] if "cell" in row])
    return "\n".join(parts)


def table(rows):
    lines = [("Workload", "gpuml", "Fastest peer", "Ratio", "Target", "Quality", "Peer's quality")]
    lines += [("---",) * 7, *map(_cells, rows)]
    return _markdown(lines)


def _grids(rows):
    grids = {}
    for row in rows:
        title, *place = row["cell"]
        grids.setdefault((title, row["method"]), {})[tuple(place)] = _ratio(row)
    for (title, method), cells in grids.items():
        names, columns = (dict.fromkeys(labels) for labels in zip(*cells, strict=True))
        lines = [("", *columns), ("---",) * (len(columns) + 1)]
        lines += [(name, *(cells.get((name, c), "") for c in columns)) for name in names]
        yield f"### {title}\n\n{method}\n\n{_markdown(lines)}\n"


def _ratio(row):
    if not row["ratio"]:
        return "no peer" if row["commit"] else "not measured"
    shown = f"{row['ratio']:.{(row['ratio'] < 1) + (row['ratio'] < 10)}f}x"
    return shown if is_met(row) else f"**{shown}**"


def _markdown(lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def is_met(row):
    own = row.get("value", row["seconds"])
    within_limit = "limit" not in row or own <= row["limit"]
    return within_limit and (row["target"] is None or (row["ratio"] or 0) >= row["target"])


def _cells(row):
    def amount(value, unit="s"):
        if unit != "s":
            return f"{value:.3g} {unit}"
        scale, name = (1, "s") if value >= 0.1 else (1e3, "ms") if value >= 1e-4 else (1e6, "µs")
        return f"{value * scale:.3g} {name}"

    unit = row.get("unit", "s")
    targets = [f"{row['target']:g}x"] if row["target"] else []
    targets += [f"≤ {amount(row['limit'], unit)}"] if "limit" in row else []
    if not row["commit"]:
        return row["name"], "not measured", "", "", ", ".join(targets), "", ""
    return (
        row["name"],
        amount(row.get("value", row["seconds"]), unit),
        f"{row['peer']}, {amount(row['peer_seconds'])}"
        if row["peer_seconds"]
        else row["peer"] or "",
        f"{row['ratio']:.3g}x" if row["ratio"] else "",
        ", ".join(targets) + ("" if is_met(row) else " **missed**"),
        *("" if row[key] is None else f"{row[key]:.4g}" for key in ("quality", "peer_quality")),
    )


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _path(device):
    return ROOT / "benchmarks" / "results" / f"{device}.json"


def _read(device):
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
