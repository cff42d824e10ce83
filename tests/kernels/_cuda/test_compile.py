"""NVRTC compiles every variant of every kernel for the oldest architecture and a newer one."""

import re
from importlib import import_module
from itertools import cycle
from pathlib import Path

import pytest

import gpuml.kernels
from gpuml.kernels._cuda.launcher import DEFAULT_SHARED_BYTES, Kernel, module_source
from tests.support import nvrtc
from tests.support.requirements import require

FOLDER = Path(gpuml.kernels.__file__).parent
LAUNCHERS = [
    import_module(".".join(["gpuml.kernels", *path.relative_to(FOLDER).with_suffix("").parts]))
    for path in sorted(FOLDER.rglob("cuda*.py"))
]
LAUNCHERS = [launcher for launcher in LAUNCHERS if hasattr(launcher, "VARIANTS")]
# The source tells only sm_75 from the rest, so a file's variants take the newer ones in turn.
BUILDS = [
    (Kernel(launcher.SOURCE, "", **defines), architecture)
    for launcher in LAUNCHERS
    for defines, newer in zip(launcher.VARIANTS, cycle(("sm_90", "sm_80")))
    for architecture in ("sm_75", newer)
]
FEWEST_WARPS = {"split_nodes": 12, "filter_rows": 12, "merge_nearest": 16}


def name_of(module):
    return "-".join([module.path.stem, *(value for _, value in module.defines)])


def test_no_source_file_is_left_out():
    assert {module.path for module, _ in BUILDS} == set(FOLDER.rglob("*.cu"))


@pytest.mark.parametrize(
    ("module", "architecture"), BUILDS, ids=[f"{name_of(module)}-{to}" for module, to in BUILDS]
)
def test_compiles_without_spills_and_keeps_its_occupancy(module, architecture):
    require(nvrtc.missing_tool())
    source = module_source(module.path, module.defines)
    kernels = nvrtc.compile_source(source, architecture)
    assert len(kernels) == source.count("\nKERNEL")
    assert {name: used.spill_bytes for name, used in kernels.items() if used.spill_bytes} == {}
    for name, used in kernels.items():
        # Without bounds a block may have 32 warps, and a card refuses it if they do not fit.
        is_bounded = re.search(rf"__launch_bounds__\(.*\)\s*{name}\b", source)
        assert used.resident_warps >= (FEWEST_WARPS.get(name, 8) if is_bounded else 32), name


@pytest.mark.parametrize("criterion", [0, 2])
def test_the_growers_histograms_fit_beside_its_own_shared_memory(criterion):
    require(nvrtc.missing_tool())
    from gpuml.kernels.trees.grow import cuda

    largest = Kernel(cuda.SOURCE, "", **cuda.defines_for(criterion, True, True, True))
    used = nvrtc.compile_source(module_source(largest.path, largest.defines), "sm_75")
    assert used["split_nodes"].shared_bytes + cuda.SHARED_CELL_BYTES <= DEFAULT_SHARED_BYTES


def test_a_spill_is_noticed():
    require(nvrtc.missing_tool())
    source = """
    extern "C" __global__ void __launch_bounds__(1024, 2) hoard(volatile double* x) {
        double kept[64];
        for (int i = 0; i < 64; ++i) kept[i] = x[i];
        for (int i = 0; i < 64; ++i) x[i] = kept[63 - i];
    }"""
    assert nvrtc.compile_source(source, "sm_90")["hoard"].spill_bytes > 0
