import threading
from contextlib import nullcontext

import gpuml
from gpuml.kernels._cuda import launcher
from gpuml.runtime import cards, compile_notice
from gpuml.runtime.compile_notice import MESSAGE, CompileNotice


def wait_for_timers():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join(10)


def test_each_family_of_cpu_kernels_is_named_once(caplog, monkeypatch):
    monkeypatch.setattr(compile_notice, "_announced", set())
    for module in "svm.smo.cpu", "trees.grow.cpu_tree", "svm.votes.cpu":
        compile_notice.announce_cpu(f"gpuml.kernels.{module}")
    first, second = caplog.messages
    assert "support vector machines" in first
    assert "`gpuml compile`" in first
    assert second == "gpuml is compiling CPU kernels for trees."


def test_a_long_compilation_is_announced_once_and_while_it_lasts(caplog):
    notice = CompileNotice(seconds=0.01)
    for _ in range(2):
        with notice.compiling():
            wait_for_timers()
            assert caplog.messages == [MESSAGE]


def test_a_short_one_is_not(caplog):
    with CompileNotice(seconds=5).compiling():
        pass
    wait_for_timers()
    assert caplog.messages == []


def test_kernels_and_the_first_trial_of_a_card_are_timed_for_it(emulated, monkeypatch):
    entered = []
    for module in (cards, launcher):
        monkeypatch.setattr(module, "compiling", lambda m=module: nullcontext(entered.append(m)))
    cards.gpu_problem.cache_clear()
    gpuml.NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0]]).kneighbors([[0.0], [2.0]])
    assert set(entered) == {cards, launcher}
