"""What the benchmark's search asks of a GPU: 10,000 queries among a million rows of 128 columns."""

import numpy as np
import pytest

from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.distance.knn import Metric, build_index, cuda, cuda_tensor, find_neighbors
from gpuml.runtime.backend import resolve
from tests.support import machine_code

F32 = np.dtype(np.float32)


@pytest.mark.parametrize(
    ("n_queries", "most_launches", "most_waits"), [(10_000, 21, 4), (1, 13, 0)]
)
def test_launches_and_bytes(emulated, monkeypatch, n_queries, most_launches, most_waits):
    backend, counts = resolve("cuda"), emulated.counters
    monkeypatch.setattr(cuda_tensor, "_passes", lambda *key: True)
    with emulated.dry_run("sm_90") as launches:
        rows, queries = (backend.xp.empty((count, 128), F32) for count in (10**6, n_queries))
        index = build_index(backend, rows, Metric.EUCLIDEAN)
        assert counts.peak_used_bytes < 1.55 * rows.nbytes
        counts.reset()
        find_neighbors(backend, index, queries, 10)
        assert counts.launches <= most_launches
        assert counts.synchronisations <= most_waits
        assert counts.allocated_bytes < 2100 * n_queries + 20_000
    filters = [launch for launch in launches if launch.name == "filter_halves"]
    assert sum(each.arguments["stop"] - each.arguments["start"] for each in filters) == 10**6 - 128
    assert filters[-1].arguments["row_words"] == rows.nbytes // 2
    assert min(launch.blocks for launch in filters[-2:]) >= 3 * 2 * 132


@pytest.mark.parametrize(("architecture", "n_products"), [("sm_75", 128), ("sm_90", 64)])
def test_the_filters_loop_is_products_and_one_comparison_a_pair(architecture, n_products):
    code = machine_code.of(Kernel(cuda_tensor.SOURCE, "filter_halves", STEPS=8), architecture)
    lines = code.inner_loop("HMMA").lines
    without_hits = machine_code.Instructions(
        lines[: ["VOTE" in line for line in lines].index(True)]
    )
    assert without_hits.count("HMMA") == n_products
    assert without_hits.count("LDG.128") == 8
    assert len(without_hits) - n_products <= 105
    assert code.count(*machine_code.FLOAT64) == 0
    assert code.resident_blocks(128) == 2


def test_wide_rows_are_streamed_without_moves():
    loop = machine_code.of(Kernel(cuda_tensor.SOURCE, "filter_halves", STEPS=0)).inner_loop("HMMA")
    assert loop.share("HMMA") > 0.55


def test_the_exact_pass_sums_from_shared_memory():
    code = machine_code.of(Kernel(cuda.SOURCE, "merge_nearest", REAL=F32, QUERY=F32), "sm_75")
    assert code.inner_loop("DMUL").count("LDG") == 0
    assert code.inner_loop("LDG").count("LDG") >= 16  # in flight at once
    assert code.resident_blocks(64) >= 6
