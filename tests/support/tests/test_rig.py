"""The mock driver keeps CUDA's rules, and counts what is asked of it."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from gpuml.kernels.distance.packing import AffineScaler, pack_rows
from gpuml.runtime.backend import resolve
from tests.support.requirements import require


def run_python(code, environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def pinned(cupy, values):
    memory = cupy.cuda.alloc_pinned_memory(8 * len(values))
    array = np.frombuffer(memory, np.float64, len(values))
    array[:] = values
    return array


def test_counts_launches_synchronisations_and_bytes(rig):
    counts = rig.counters
    total = (rig.cupy.asarray(np.arange(4.0)) * 2).sum()
    assert (counts.launches, counts.synchronisations, counts.bytes_to_device) == (2, 0, 32)
    assert float(total) == 12
    assert (counts.launches, counts.synchronisations, counts.bytes_to_host) == (2, 1, 8)


def test_a_dry_run_counts_a_call_of_full_size(emulated):
    backend, counts = resolve("cuda"), emulated.counters

    def stand_in(name, arguments):
        arguments["norms"][-1:].set(np.float32([7]))

    with emulated.dry_run("sm_90", stand_in=stand_in) as launches:
        X = backend.xp.ones((2**26, 64), np.float32)
        panels = pack_rows(backend, X, AffineScaler(np.zeros(64), np.ones(64)).on(backend))
        assert (counts.launches, counts.synchronisations, counts.bytes_to_device) == (2, 0, 1024)
        assert counts.allocated_bytes == 2 * X.nbytes + 2**28 + 1024
        assert panels.norms[-2:].tolist() == [0, 7]
    (launch,) = launches
    assert (launch.name, launch.blocks, launch.arguments["rows"]) == ("pack_rows", 2**19, 2**34)


def test_reports_pinned_memory(rig):
    before = rig.counters.pinned_bytes
    memory = rig.cupy.cuda.PinnedMemory(5000)
    assert rig.counters.pinned_bytes == before + 5000
    del memory
    assert (rig.counters.pinned_bytes, rig.counters.peak_pinned_bytes) == (before, before + 5000)
    assert rig.counters.largest_pinned_block == 5000


@pytest.mark.parametrize("wait", ["none", "event", "stream", "device"])
def test_an_asynchronous_copy_is_held_back_until_something_waits(rig, wait):
    cupy = rig.cupy
    target, side = cupy.ones(3), cupy.cuda.Stream(non_blocking=True)
    source = pinned(cupy, [2, 2, 2])
    target.set(source, stream=side)
    source[0] = 3  # A buffer that is reused too soon.
    if wait == "event":
        cupy.cuda.get_current_stream().wait_event(side.record())
    elif wait != "none":
        (side if wait == "stream" else cupy.cuda.Device()).synchronize()
    assert (target + 0).tolist() == ([1, 1, 1] if wait == "none" else [3, 2, 2])
    side.synchronize()


@pytest.mark.parametrize("mode", ["emulated", "rig"])
def test_a_graph_runs_when_launched_and_not_before(request, mode):
    rig = request.getfixturevalue(mode)
    source = '#define KERNEL extern "C" __global__ void\nKERNEL add(double* x) { *x += 1; }'
    add = rig.cupy.RawModule(code=source, options=()).get_function("add")
    total = rig.cupy.ones(1)
    with rig.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(3):
            add((1,), (1,), (total,))
        graph = stream.end_capture()
    assert total.item() == 1
    rig.counters.reset()
    graph.launch()
    assert (total.item(), rig.counters.launches) == (4, 1)


def test_another_threads_device_synchronisation_breaks_a_capture(rig):
    cuda, errors = rig.cupy.cuda, []

    def synchronise():
        with pytest.raises(cuda.runtime.CUDARuntimeError) as caught:
            cuda.Device().synchronize()
        errors.append(str(caught.value))

    stream, thread = cuda.Stream(non_blocking=True), threading.Thread(target=synchronise)
    stream.begin_capture()
    thread.start()
    thread.join()
    assert "CaptureUnsupported" in errors[0]
    with pytest.raises(cuda.runtime.CUDARuntimeError, match="CaptureInvalidated"):
        stream.end_capture()


def test_two_cards_have_no_peer_access(rig):
    cupy = rig.cupy
    rig.pose(cards=2)
    first = cupy.arange(3.0)
    with cupy.cuda.Device(1):
        assert cupy.asarray(first).device.id == 1
        assert (cupy.asarray(first) + 1).tolist() == [1, 2, 3]
        with pytest.raises(ValueError, match="Peer access is unavailable"):
            first + 1
        clear = cupy.RawKernel('extern "C" __global__ void clear(double* x) { *x = 0; }', "clear")
        with pytest.raises(cupy.cuda.driver.CUDADriverError, match="on another card"):
            clear((1,), (1,), (first.data.ptr,))


def test_an_atomic_sum_of_floats_is_refused(rig):
    source = 'extern "C" __global__ void tally(float* x) { atomicAdd(x, 1.0f); }'
    with pytest.raises(AssertionError, match=r"tally.*no fixed order"), rig.running():
        rig.cupy.RawKernel(source, "tally").compile()
    rig.unordered_sums.clear()


def test_memory_runs_out(rig):
    rig.card.memory_bytes = rig.card.used_bytes[0] + 2**20
    with pytest.raises(rig.cupy.cuda.memory.OutOfMemoryError):
        rig.cupy.empty(2**26, np.uint8)


@pytest.mark.parametrize("library", ["cublas", "cusolver"])
def test_a_library_can_be_withheld(rig, library):
    matrix = rig.cupy.eye(2)
    rig.pose(missing=[library])
    with pytest.raises(ImportError, match=f"lib{library}"):
        rig.cupy.linalg.eigh(matrix @ matrix)


@pytest.mark.parametrize(
    ("body", "launch", "message"),
    [
        ("*(int*)(x + 1) = 0;", {}, "misaligned"),
        ("if (threadIdx.x) __syncthreads();", {}, "exit before the barrier"),
        ("", {"block": (65,)}, "out of range"),
        ("", {"shared_mem": 48 * 1024 + 1}, "too much shared memory"),
    ],
)
def test_a_bad_launch_is_an_error(rig, body, launch, message):
    source = f'extern "C" __global__ void __launch_bounds__(64) bad(char* x) {{ {body} }}'
    usual = {"grid": (1,), "block": (64,), "args": (rig.cupy.empty(8, np.int8),)}
    with pytest.raises(rig.cupy.cuda.driver.CUDADriverError, match=f"bad: .*{message}"):
        rig.cupy.RawKernel(source, "bad")(**usual | launch)


def test_a_process_on_an_sm_90_card_ends_cleanly_and_its_forked_child_has_no_cuda(rig):
    code = """
import os, cupy
kept = cupy.eye(2) @ cupy.eye(2), cupy.cuda.Stream().record(), cupy.cuda.alloc_pinned_memory(8)
cupy.linalg.eigh(kept[0])
card = cupy.cuda.runtime.getDeviceProperties(0)
print(cupy.cuda.Device().compute_capability, card["multiProcessorCount"])
print(card["sharedMemPerBlockOptin"] // 1024, flush=True)
if os.fork() == 0:
    try:
        cupy.ones(2)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        print(str(error).partition(":")[0], flush=True)
    os._exit(0)
os.wait()
"""
    done = run_python(code, rig.environment(model="sm_90"))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split() == ["90", "132", "227", "cudaErrorInitializationError"]


def test_a_missing_tool_skips_but_fails_in_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="needs gcc"):
        require("the rig needs gcc")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="needs gcc"):
        require("the rig needs gcc")
