import threading

from gpuml.runtime.compile_notice import MESSAGE, CompileNotice


def wait_for_timers():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join(10)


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
