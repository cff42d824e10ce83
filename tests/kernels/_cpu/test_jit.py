import os
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def _no_shared_cache(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)


def test_compiles_once_says_so_and_notices_a_changed_helper(tmp_path):
    helper = "from gpuml.kernels._cpu.jit import inlined\n@inlined\ndef answer(): return {}\n"
    (tmp_path / "helper.py").write_text(helper.format(1))
    (tmp_path / "entry.py").write_text(
        "from gpuml.kernels._cpu.jit import kernel\nfrom helper import answer\n"
        "@kernel\ndef entry(): return answer()\n"
    )

    def run():
        command = [sys.executable, "-B", "-c", "import entry; print(entry.entry())"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return int(done.stdout), "compiling" in done.stderr

    assert [run(), run()] == [(1, True), (1, False)]
    (tmp_path / "helper.py").write_text(helper.format(2))
    assert run() == (2, True)


LOADED_THEN_COMPILED = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np
from entry import largest

def compile_more():
    assert largest(np.array([1, -7], np.int16)) == 7
    assert numba.njit(lambda x: np.sort(x + 1)[0])(np.array([3, 2])) == 3

with ThreadPoolExecutor(4) as pool:
    assert set(pool.map(largest, [np.array([1.0, -2.5])] * 8)) == {2.5}
print("numba.np.linalg" in sys.modules)
if sys.argv[1:]:
    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=compile_more)
        child.start()
        child.join()
        assert child.exitcode == 0
    with ThreadPoolExecutor(2) as pool:
        for done in [pool.submit(compile_more) for _ in range(2)]:
            done.result()
"""


def test_a_cached_kernel_loads_without_the_compiler_which_still_works_afterwards(tmp_path):
    (tmp_path / "entry.py").write_text(
        "from gpuml.kernels._cpu.jit import kernel\n"
        "@kernel\ndef largest(x): return max(abs(x[0]), abs(x[1]))\n"
    )

    def filled_registries(*more):
        command = [sys.executable, "-B", "-c", LOADED_THEN_COMPILED, *more]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert [filled_registries(), filled_registries("more")] == ["True", "False"]


ENTRY = "from gpuml.kernels._cpu.jit import kernel\n@kernel\ndef entry(): return {}\n"


def run_entry(folder, before="", **environment):
    """The kernel's answer, and whether it was compiled."""
    command = [sys.executable, "-B", "-c", f"{before}\nimport entry; print(entry.entry())"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY.format(7))
    assert run_entry(tmp_path) == (7, True)
    (stored,) = (tmp_path / "cache").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert [run_entry(tmp_path), run_entry(tmp_path)] == [(7, True), (7, False)]


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on file size stands for a full disk")
def test_a_failed_write_after_an_upgrade_does_not_bring_back_old_machine_code(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY.format(1))
    assert run_entry(tmp_path) == (1, True)
    (tmp_path / "entry.py").write_text(ENTRY.format(222))
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert [run_entry(tmp_path, full_disk), run_entry(tmp_path)] == [(222, True), (222, True)]


def test_with_nowhere_to_write_each_process_compiles(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY.format(7))
    (tmp_path / "cache").write_text("not a folder")
    assert run_entry(tmp_path) == (7, True)


def test_numbas_public_cache_takes_over_if_its_private_parts_are_gone(tmp_path):
    # Numba itself still needs them, so they are hidden only while gpuml looks.
    hide = """
from numba.core.options import DefaultOptions
kept = DefaultOptions._nrt
del DefaultOptions._nrt
from gpuml.kernels._cpu import jit
assert jit.numba_internals is None
DefaultOptions._nrt = kept
"""
    helper = "from gpuml.kernels._cpu.jit import inlined\n@inlined\ndef answer(): return {}\n"
    (tmp_path / "entry.py").write_text("from helper import answer\n" + ENTRY.format("answer()"))
    (tmp_path / "helper.py").write_text(helper.format(1))
    assert run_entry(tmp_path, hide)[0] == 1
    is_loaded = "import entry; entry.entry(); assert entry.entry.stats.cache_hits"
    assert run_entry(tmp_path, hide + is_loaded)[0] == 1
    (tmp_path / "helper.py").write_text(helper.format(2))
    assert run_entry(tmp_path, hide)[0] == 2


INTERRUPTED = """
import gc, entry
from gpuml.kernels._cpu import numba_internals
sound, n_calls = numba_internals._run_passes, 0

def run_passes(*arguments):
    global n_calls
    sound(*arguments)
    n_calls += 1
    if n_calls <= 2:
        raise KeyboardInterrupt

numba_internals._run_passes, numba_internals._MOST_VARIABLES_TO_MERGE = run_passes, 0
for _ in range(2):
    try:
        entry.entry()
    except KeyboardInterrupt:
        gc.collect()
    else:
        raise AssertionError
"""


def test_a_kernel_compiles_after_ctrl_c_in_llvm(tmp_path):
    helper = "from gpuml.kernels._cpu.jit import helper\n@helper\ndef answer(): return 7\n"
    (tmp_path / "entry.py").write_text(helper + ENTRY.format("answer()"))
    assert run_entry(tmp_path, INTERRUPTED, OMP_NUM_THREADS="1") == (7, True)


FORK_WHILE_COMPILING = """
import logging, multiprocessing, threading
import entry
compiling = threading.Event()
logging.getLogger("gpuml").addFilter(lambda _: compiling.set())
threading.Thread(target=entry.entry).start()
compiling.wait()
child = multiprocessing.get_context("fork").Process(target=entry.other, daemon=True)
child.start()
child.join(120)
assert child.exitcode == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_forked_during_compilation_can_compile(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY.format(7) + "@kernel\ndef other(): return 1\n")
    assert run_entry(tmp_path, FORK_WHILE_COMPILING)[0] == 7
