"""The harness picks the right peer, and the GPU benchmarks run before they meet a card."""

import time

import pytest

from benchmarks import page, results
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


def test_a_miss_and_a_gap_are_shown_as_such():
    goal = Goal("", target=2)
    timed = {"seconds": 1.0, "peer": "other", "peer_seconds": 1.9, "ratio": 1.9}
    assert "**missed**" in page.table([results.row_for("a", goal, timed)])
    assert "missed" not in page.table([results.row_for("a", goal, timed | {"ratio": 2.0})])
    assert "not measured" in page.table([results.row_for("a", goal)])


def test_the_manual_shows_the_stored_results():
    for path, text in results.documents().items():
        assert path.read_text(encoding="utf-8") == text


@pytest.mark.parametrize("benchmark", GPU_BENCHMARKS, ids=lambda item: next(iter(item.goals)))
def test_gpu_benchmarks_run_at_a_tiny_size(gpu, benchmark, monkeypatch):
    monkeypatch.setattr(Context, "has", lambda self, module: False)
    rows = dict(benchmark.run(Context(resolve(gpu), scale=1e-4)))
    assert rows.keys() == benchmark.goals.keys()
