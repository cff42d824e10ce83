"""The page of the manual that shows the results."""

from statistics import geometric_mean

from benchmarks.suites import MODEL_FAMILIES, SECTIONS

_TITLES = {"cpu": "CPU", "cuda": "GPU"}
_GENERATED = "<!-- Written by `python -m benchmarks` from the results. Do not edit. -->"
_INTRODUCTION = f"""\
# Performance

{_GENERATED}

To time gpuml beside its peers on your own machine:

    pip install ".[bench]"
    python -m benchmarks [--device cuda] [--only NAME]... [--main] [--avx2] [--quick]

![Each main workload's speed beside the fastest peer](speed.svg)

gpuml and every installed peer run in turn, in one process, at equal settings and on all cores.
A time is the best of up to seven rounds. It includes validation and binning, and leaves out
compilation, which has rows of its own. GPU times include synchronisation. The peer shown is the
fastest one whose quality is level with gpuml's, or the fastest of all if none is. The ratio is its
time over gpuml's. Quality is held-out accuracy, or R² for regression, unless the method says
otherwise. `--quick` runs small sizes and keeps nothing.

The main workloads are those of the model families that have a peer. Each counts once: rows that
vary another's workload, marked *variant*, are left out of the mean. The column *AVX2* is the ratio
in a second run, with gpuml, NumPy, BLAS, PyTorch, FAISS and OpenCV held to those instructions.
intelex and ONNX Runtime have no such switch, and keep any wider ones. That run leaves out the peers
that were over three times behind the fastest.

`benchmarks/results/README.md` has the remaining rows: the drop-in for `cv2.ml` call by call, model
files, and the grids of unusual shapes. The JSON files beside it list every peer's time, and the
commit at which each row was measured. Not all are from the same one.

The public tables are looked for in the folder that `GPUML_DATA` names (see
[Development](development.md)), and Fashion-MNIST (Xiao, Rasul and Vollgraf) in `FASHION_MNIST` or
where Debian's `dataset-fashion-mnist` puts it. *Tall* is scikit-learn's `make_classification` with
28 columns, 16 of them informative, and 8 clusters in each of two classes.
"""
_APPENDIX = f"""\
# Further results

{_GENERATED}

[Performance](../../docs/performance.md) gives the method, the machine and the main workloads. The
grids show only the ratio, from up to three rounds, in bold where a peer leads.
"""
_IN_APPENDIX = {SECTIONS[key] for key in ("opencv", "model", "shapes")}
_UNMEASURED = """\
The {} workloads, with their methods and targets, are listed in `benchmarks/results/{}.json`.
[GPU status](gpu.md) says how to run them.
"""


def page(results):
    """`results` holds each device's stored results."""
    parts = [_INTRODUCTION]
    for device, title in _TITLES.items():
        stored = results[device]
        if not stored["hardware"]:
            parts.append(f"## {title}\n\n{_UNMEASURED.format(len(stored['workloads']), device)}")
            continue
        heading = f"## {title}\n\nOn {stored['hardware']}. {summary(stored['workloads'])}"
        parts += [heading.rstrip() + "\n", *_sections(stored["workloads"], in_appendix=False)]
    return "\n".join(parts)


def appendix(results):
    rows = results["cpu"]["workloads"]
    return "\n".join([_APPENDIX, *_sections(rows, in_appendix=True)])


def _sections(rows, *, in_appendix):
    for section, own in _grouped(rows, "section").items():
        if (section in _IN_APPENDIX) == in_appendix:
            yield from _grids(own) if "cell" in own[0] else [_section(section, own)]


def main_rows(rows):
    """The workloads of the families of models that have a peer."""
    raced = [row for row in rows if row["ratio"] and row["section"] in MODEL_FAMILIES.values()]
    return [row for row in raced if not row.get("is_variant")]


def main_ratios(rows):
    families = _grouped(main_rows(rows), "section")
    return {family: [row["ratio"] for row in own] for family, own in families.items()}


def summary(rows):
    ratios = [row["ratio"] for row in main_rows(rows)]
    narrow = [row["avx2"]["ratio"] for row in main_rows(rows) if "avx2" in row]
    if not ratios:
        return ""
    text = (
        f"Over {len(ratios)} main workloads, gpuml is {geometric_mean(ratios):.1f} times as fast "
        f"as the fastest peer in the geometric mean, and at least twice as fast on "
        f"{sum(ratio >= 2 for ratio in ratios)}."
    )
    if narrow:
        text += (
            f" Held to AVX2, it is {geometric_mean(narrow):.1f} times as fast, and at least twice "
            f"on {sum(ratio >= 2 for ratio in narrow)} of {len(narrow)}."
        )
    return text


def _grouped(rows, field):
    groups = {}
    for row in rows:
        groups.setdefault(row[field], []).append(row)
    return groups


def _section(title, rows):
    methods = "".join(
        f"- **{'; '.join(row['name'] for row in own) if len(own) < 7 else _span(own)}**: {text}\n"
        for text, own in _grouped(rows, "method").items()
    )
    return f"### {title}\n\n{table(rows)}\n\n{methods}"


def _span(rows):
    return f"{rows[0]['name']}, and the {len(rows) - 1} like it"


def table(rows):
    rows = list(rows)
    heads = ["Workload", "gpuml", "Fastest peer", "Ratio", "Target", "Quality", "Peer's quality"]
    lines = [heads, ["---"] * len(heads), *map(list, map(_cells, rows))]
    narrow = [row.get("avx2", {}).get("ratio") for row in rows]
    if any(narrow):
        cells = ["AVX2", "---", *(f"{ratio:.3g}x" if ratio else "" for ratio in narrow)]
        for line, cell in zip(lines, cells, strict=True):
            line.insert(4, cell)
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
    return shown if row["ratio"] >= 1 else f"**{shown}**"


def _markdown(lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _is_met(row):
    own = row.get("value", row["seconds"])
    within_limit = "limit" not in row or own <= row["limit"]
    return within_limit and not (row["target"] and row["ratio"] and row["ratio"] < row["target"])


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
        row["name"] + " (*variant*)" * row.get("is_variant", False),
        amount(row.get("value", row["seconds"]), unit),
        f"{row['peer']}, {amount(row['peer_seconds'])}"
        if row["peer_seconds"]
        else row["peer"] or "no peer ran" * bool(row["target"]),
        f"{row['ratio']:.3g}x" if row["ratio"] else "",
        ", ".join(targets) + ("" if _is_met(row) else " **missed**"),
        *("" if row[key] is None else f"{row[key]:.4g}" for key in ("quality", "peer_quality")),
    )
