"""The emulator computes right kernels rightly, and catches each planted bug."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpuml.kernels._cuda import launcher
from tests.support import emulator
from tests.support.emulator import KernelFault, build
from tests.support.requirements import require

COMMON = (Path(launcher.__file__).parent / "common.cuh").read_text()
BUGS = (Path(__file__).parent / "planted_bugs.cu").read_text()
SOURCE = f'#line 1 "common.cuh"\n{COMMON}#line 1 "planted_bugs.cu"\n{BUGS}'
VALUES = np.random.default_rng(0).integers(0, 1000, 128).astype(np.int32)


@pytest.fixture
def module():
    require(build.missing_tool())
    emulator.configure(detect_races=True)
    return emulator.Module(SOURCE)


def run(module, name, bug=0, size=128):
    out = np.zeros(size, np.int32)
    module.launch(name, (2,), (64,), [VALUES, out, np.int32(bug)], shared_bytes=4)
    return out


@pytest.mark.parametrize("schedule", range(4))
def test_right_kernels_match_numpy_in_any_schedule(module, schedule):
    emulator.configure(detect_races=True, schedule=schedule)
    blocks, warps = VALUES.reshape(2, 64), VALUES.reshape(4, 32)
    assert run(module, "reverse_through_shared").tolist() == blocks[:, ::-1].ravel().tolist()
    assert run(module, "count_odd")[0] == (VALUES % 2).sum()
    assert run(module, "rotate_in_warp").tolist() == np.roll(warps, -1, 1).ravel().tolist()
    assert run(module, "add_quads")[:31].tolist() == VALUES.reshape(-1, 4).sum(1)[:31].tolist()
    prefix, greatest, rank, alike = run(module, "collectives", size=512).reshape(-1, 4).T
    assert prefix.tolist() == warps.cumsum(1).ravel().tolist()
    assert greatest.tolist() == blocks.max(1).repeat(64).tolist()
    assert rank.tolist() == ((warps % 2).cumsum(1) - warps % 2).ravel().tolist()
    assert alike.tolist() == (warps[:, None] % 3 == warps[..., None] % 3).sum(2).ravel().tolist()


@pytest.mark.parametrize(
    ("name", "bug", "report"),
    [
        ("reverse_through_shared", 1, "never written"),
        ("reverse_through_shared", 2, "out-of-bounds"),
        ("reverse_through_shared", 3, "exit before the barrier at line 12"),
        ("reverse_through_shared", 4, "divergent barriers"),
        ("reverse_through_shared", 5, "never written|race in shared"),
        ("reverse_through_shared", 6, "block 1, thread 63: out-of-bounds write.*bugs.cu:14"),
        ("reverse_through_shared", 7, "block 0, thread 0: out-of-bounds write"),
        ("count_odd", 1, "out-of-bounds write"),
        ("count_odd", 2, "race in shared"),
        ("count_odd", 3, "race in shared"),
        ("count_odd", 4, "race in global"),
        ("rotate_in_warp", 1, "race in shared"),
        ("rotate_in_warp", 2, "never written|race in shared"),
        ("rotate_in_warp", 3, "leaves out the caller"),
        ("rotate_in_warp", 4, "lanes that never come"),
        ("rotate_in_warp", 5, "takes no part"),
        ("add_quads", 1, "misaligned"),
        ("add_quads", 2, "signed overflow"),
        ("add_quads", 3, "division by zero"),
    ],
)
@pytest.mark.parametrize("schedule", range(3))
def test_planted_bug_is_caught(module, name, bug, report, schedule):
    emulator.configure(detect_races=True, schedule=schedule)
    with pytest.raises(KernelFault, match=report):
        run(module, name, bug)


def test_schedules_differ_and_repeat(module):
    def arrivals(schedule):
        emulator.configure(detect_races=True, schedule=schedule)
        out = np.zeros(256, np.int32)
        module.launch("record_arrivals", (4,), (64,), [np.zeros(1, np.uint32), out])
        return out.tolist()

    assert sorted(arrivals(0)) == list(range(256))
    assert arrivals(0) == arrivals(0) != arrivals(1)


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"block": (1025,)}, "out of range"),
        ({"grid": (0,)}, "out of range"),
        ({"grid": (1, 65_536)}, "out of range"),
        ({"shared_bytes": 48 * 1024 - 8}, "shared memory exceed"),
        ({"arguments": [VALUES, VALUES.copy()]}, "number of arguments"),
        ({"arguments": [VALUES, VALUES.copy(), 0]}, "wrong type"),
        ({"arguments": [VALUES, VALUES.astype(np.float32), np.int32(0)]}, "wrong type"),
        ({"arguments": [VALUES[::2], VALUES.copy(), np.int32(0)]}, "strided"),
    ],
)
def test_bad_launch_is_caught(module, change, report):
    launch = {"grid": (2,), "block": (64,), "arguments": [VALUES, VALUES.copy(), np.int32(0)]}
    with pytest.raises(KernelFault, match=report):
        module.launch("reverse_through_shared", **launch | change)


DRIVER = """
UNCHECKED int main() {
    int in[128], out[128];
    for (int i = 0; i < 128; ++i) in[i] = i;
    for (uint64_t bug = 0; bug < 2; ++bug) {
        emu::Argument arguments[] = {{(uint64_t)in, sizeof in, 1, 4, 0},
                                     {(uint64_t)out, sizeof out, 1, 4, 0}, {bug, 0, 0, 4, 0}};
        static char* stacks[64];
        emu::Launch launch{{2, 1, 1}, {64, 1, 1}, 0, 1024, 0, 1, 3, arguments, 0, stacks};
        emulate_rotate_in_warp(&launch);
        std::printf("%d %d [%s]\\n", out[0], out[127], launch.fault);
    }
}
"""


def test_runs_on_the_other_processor_family(tmp_path):
    other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
    compiler, qemu = f"{other}-linux-gnu-g++", f"qemu-{other}"
    if not (shutil.which(compiler) and shutil.which(qemu)):
        pytest.skip(f"running the emulator as {other} needs {compiler} and {qemu}")
    objects = build.object_files(build.host_source(SOURCE) + DRIVER, compiler)
    subprocess.run([compiler, "-static", *objects, "-o", tmp_path / "run"], check=True)
    printed = subprocess.run([qemu, tmp_path / "run"], check=True, capture_output=True, text=True)
    right, planted = printed.stdout.splitlines()
    assert right == "1 96 []"
    assert "race in shared" in planted


def test_a_block_past_the_launch_bounds_is_refused():
    require(build.missing_tool())
    module = emulator.Module(COMMON + "KERNEL __launch_bounds__(2 * WARP, 1) idle(i32* out) {}")
    module.launch("idle", (1,), (64,), [VALUES])
    with pytest.raises(KernelFault, match="launch bounds"):
        module.launch("idle", (1,), (32, 3), [VALUES])
