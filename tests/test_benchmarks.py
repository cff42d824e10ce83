"""The harness picks the right peer, and the GPU benchmarks run before they meet a card."""

import sys
import time
import warnings

import pytest

from benchmarks import card, page, results
from benchmarks.harness import Contender, Context, Goal
from benchmarks.suites import all_benchmarks
from gpuml.runtime.backend import resolve

GPU_BENCHMARKS = [benchmark for benchmark in all_benchmarks() if benchmark.device == "cuda"]


def test_the_fastest_peer_of_equal_quality_counts():
    def contender(name, seconds, quality):
        return Contender(name, lambda: time.sleep(seconds), lambda _: quality)

    peers = [
        contender("hasty", 0, 0.5),
        contender("fair", 0.01, 0.899),
        contender("slow", 0.3, 0.95),
    ]
    context = Context(resolve("cpu"), scale=0.01)
    result = context.race(
        contender("gpuml", 0, 0.9), [*peers, Contender("broken", {}.popitem)], 0.005
    )
    assert (result["peer"], result["peer_quality"]) == ("fair", 0.899)
    assert result["ratio"] == result["peer_seconds"] / result["seconds"]
    assert context.absent == {"broken (failed)"}


def test_a_miss_and_a_missing_time_are_shown_as_such():
    goal = Goal("", target=2)
    timed = {"seconds": 1.0, "peer": "other", "peer_seconds": 1.9, "ratio": 1.9}
    assert "**missed**" in page.table([results.row_for("a", goal, timed)])
    assert "missed" not in page.table([results.row_for("a", goal, timed | {"ratio": 2.0})])
    assert "no peer ran" in page.table([results.row_for("a", goal, {"seconds": 1.0})])
    assert "not measured" in page.table([results.row_for("a", goal)])


def test_the_manual_shows_the_stored_results():
    for path, text in results.documents().items():
        assert path.read_text(encoding="utf-8") == text


def test_ratios_with_avx2_stand_beside_the_others():
    timed = {"seconds": 1.0, "peer": "other", "peer_seconds": 8.0, "ratio": 8.0}
    row = results.row_for("a", Goal(""), timed) | {"section": "PCA"}
    rows = [row | {"avx2": {"ratio": 1.0}}, row | {"avx2": {"ratio": 4.0}}, row]
    assert "it is 2.0 times as fast, and at least twice on 1 of 2" in page.summary(rows)
    assert "| 8x | 4x |" in page.table(rows)


def test_each_workload_counts_once():
    timed = {"seconds": 1.0, "ratio": 3.0}
    rows = [
        results.row_for(name, goal, timed) | {"section": benchmark.section}
        for benchmark in GPU_BENCHMARKS
        for name, goal in benchmark.goals.items()
        if name.startswith("k-means")
    ]
    assert len(rows) == 3
    assert page.main_ratios(rows) == {"Gaussian models": [3.0]}


def test_the_stored_rows_have_todays_methods_and_targets():
    stored = {
        (d, row["name"]): row for d in ("cpu", "cuda") for row in results.read(d)["workloads"]
    }
    assert {key: (row["method"], row["target"]) for key, row in stored.items()} == {
        (benchmark.device, name): (goal.method, goal.target)
        for benchmark in all_benchmarks()
        for name, goal in benchmark.goals.items()
    }, "run: python -m benchmarks --page"


def test_the_rigs_times_are_never_kept(rig, monkeypatch):
    monkeypatch.setattr(results, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(results, "_write", lambda path, text: pytest.fail(f"{path} was written"))
    with pytest.raises(ValueError, match="no real card"):
        results.update(resolve("cuda"), {}, GPU_BENCHMARKS)


@pytest.mark.parametrize("benchmark", GPU_BENCHMARKS, ids=lambda item: next(iter(item.goals)))
def test_gpu_benchmarks_run_at_a_tiny_size(emulated, benchmark):
    """With every installed peer that has a CPU mode."""
    context = Context(resolve("cuda"), scale=1e-4, peer_device="cpu")
    with warnings.catch_warnings(action="ignore"):  # The peers' own.
        rows = dict(benchmark.run(context))
    assert rows.keys() == benchmark.goals.keys()
    assert [name for name in context.absent if "failed" in name] == []


def test_make_card_goes_on_past_failures_and_hangs(tmp_path):
    def python(script):
        return [sys.executable, "-S", "-c", script]

    steps = [
        card.Step("late", python(""), 0.0),
        card.Step("crash", python("print('so far'); import os; os.kill(os.getpid(), 9)"), 1.0),
        card.Step("hang", python("import time; time.sleep(600)"), 1.0, most=0.001),
        card.Step("absent", None, 1.0),
        card.Step("last", python(f"assert 'hang' in open(r'{tmp_path}/summary.md').read()"), 1.0),
    ]
    outcomes = card.run(steps, 200, tmp_path, "A card")
    assert [*outcomes.values()] == [
        "no time left",
        "failed",
        "cut short",
        "not installed",
        "passed",
    ]
    assert (tmp_path / "crash.txt").read_text() == "so far\n"


def test_make_card_runs_every_gpu_benchmark_once():
    assert [item for item in all_benchmarks("cuda") if item.device == "cuda"] == GPU_BENCHMARKS
    parts = [part.lower() for names in card._WORKLOADS.values() for part in names]
    for benchmark in GPU_BENCHMARKS:
        assert sum(any(part in name.lower() for name in benchmark.goals) for part in parts) == 1
