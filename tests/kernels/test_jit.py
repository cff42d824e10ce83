import subprocess
import sys


def test_compiles_once_says_so_and_notices_a_changed_helper(tmp_path):
    helper = "from gpuml.kernels.jit import inlined\n@inlined\ndef answer(): return {}\n"
    (tmp_path / "helper.py").write_text(helper.format(1))
    (tmp_path / "entry.py").write_text(
        "from gpuml.kernels.jit import kernel\nfrom helper import answer\n"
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
        "from gpuml.kernels.jit import kernel\n"
        "@kernel\ndef largest(x): return max(abs(x[0]), abs(x[1]))\n"
    )

    def filled_registries(*more):
        command = [sys.executable, "-B", "-c", LOADED_THEN_COMPILED, *more]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert [filled_registries(), filled_registries("more")] == ["True", "False"]
