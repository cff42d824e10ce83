"""Fits on a memory-mapped table that is four times as large as the process may allocate."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Benchmark, Goal, Unavailable, figure
from benchmarks.processes import run_python

_HEADROOM = 128 * 2**20
_BLOCK_ROWS = 400_000
_MODELS = {
    "Mixture": "GaussianMixture(8, max_iter=3, tol=0, random_state=0)",
    "PCA": "VariationalPCA(8)",
    "Logistic": "LogisticRegression()",
}
# It prints the best time of a fit, the most anonymous memory that the process had meanwhile, and
# the size of its data segment.
_FIT = """
import json, pathlib, re, resource, sys, threading, time, warnings
folder, n_rows, cap, rounds = sys.argv[1], *map(int, sys.argv[2:])
if cap:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import numpy as np, gpuml
warnings.simplefilter("ignore")
X, y = (np.load(f"{folder}/{name}.npy", mmap_mode="r")[:n_rows] for name in "Xy")
X, y = (X, y) if cap else (np.array(X), np.array(y))
model, peak, times = gpuml.MODEL, 0, []
model.fit(X[:20_000], y[:20_000])

def read(key):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(key + r":\\s*(\\d+)", status)[1])

def watch():
    global peak
    while True:
        peak = max(peak, read("RssAnon"))
        time.sleep(0.01)

threading.Thread(target=watch, daemon=True).start()
for _ in range(rounds):
    started = time.perf_counter()
    model.fit(X, y)
    times.append(time.perf_counter() - started)
print(json.dumps([min(times), peak, read("VmData")]))
"""


def _write_table(folder, table_bytes):
    """Tall's rows over and over, written as a stream so that the page cache alone holds them."""
    block = datasets.tall(_BLOCK_ROWS)
    n_rows = -(-table_bytes // block.X[0].nbytes)
    for name, values in (("X", block.X), ("y", block.y)):
        shape = n_rows, *values.shape[1:]
        table = np.lib.format.open_memmap(Path(folder, f"{name}.npy"), "w+", values.dtype, shape)
        for start in range(0, n_rows, len(values)):
            table[start : start + len(values)] = values[: n_rows - start]
        table.flush()
    return n_rows


def _fit(model, folder, n_rows, cap, rounds):
    arguments = ["-c", _FIT.replace("MODEL", model), folder, n_rows, cap, rounds]
    return json.loads(run_python(arguments)[1].stdout)


def _mapped(names, model, is_brief, context):
    if sys.platform != "linux":
        raise Unavailable("only Linux caps a process's data segment")
    with tempfile.TemporaryDirectory() as folder:
        fit = partial(_fit, model, folder)
        # The libraries' own buffers and stacks count against the cap, and grow with the cores.
        cap = fit(_write_table(folder, 2**22), 0, 1)[2] + _HEADROOM
        n_rows, rounds = _write_table(folder, context.size(4 * cap, 2**25)), 2 + is_brief
        in_memory, *_ = fit(n_rows, 0, rounds)
        seconds, peak, _ = fit(n_rows, cap, rounds)
        tenth, tenths_peak, _ = fit(n_rows // 10, cap, rounds)
    details = {"seconds": seconds, "seconds_in_memory": in_memory, "rows": n_rows, "cap_bytes": cap}
    yield names[0], figure(seconds / in_memory, **details)
    yield names[1], figure(seconds / tenth, seconds_for_a_tenth=tenth)
    yield names[2], figure(peak / tenths_peak, peak_bytes=peak)


_GOALS = {
    "{}, mapped table": Goal(
        "Tall's rows, repeated to four times the process's `RLIMIT_DATA` and mapped from the page "
        "cache, beside the same rows in memory with no cap. The cap is 128 MiB above what a small "
        "fit leaves allocated. The mixture has 8 full components "
        "and takes 3 steps from k-means, PCA has 8 components, and the logistic fit converges.",
        limit=1.3,
        unit="x in memory",
    ),
    "{}, mapped table, ten times the rows": Goal(
        "That fit's time over the time for a tenth of the table, under the same cap.",
        limit=12,
        unit="x the time",
    ),
    "{}, mapped table, memory at ten times the rows": Goal(
        "Likewise the process's peak anonymous memory, sampled every 10 ms.",
        limit=1.1,
        unit="x the peak",
    ),
}


def _benchmark(family, model):
    goals = {name.format(family): goal for name, goal in _GOALS.items()}
    return Benchmark("cpu", goals, partial(_mapped, list(goals), model, family != "Mixture"))


BENCHMARKS = [_benchmark(family, model) for family, model in _MODELS.items()]
