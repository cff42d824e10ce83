"""Histograms of depth features, whose codes are computed from the images as they are needed."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import (
    advance,
    pointer_at,
    wide,
)
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels.trees.binning import N_BINS
from gpuml.kernels.trees.depth_features import FAR, probe_depth, probe_place
from gpuml.kernels.trees.grow.cpu_histogram import cells_per_slot
from gpuml.kernels.trees.grow.cpu_state import (
    MAX_SLOTS,
    Node,
    Problem,
    Work,
)
from gpuml.kernels.trees.grow.nodes import ROW_MASK


@inlined
def _place_probes(problem: Problem, work: Work, sample: int, n_probes: int) -> Any:
    """Fill in where the first offsets in `work.probe_offsets` lead, and return the row's image."""
    pixel = advance(problem.pixels, 2 * (sample & ROW_MASK))
    width, height = problem.width, problem.height
    image = advance(pointer_at(problem.images_address, np.uint16), wide(pixel[0]) * width * height)
    column, row = pixel[1] & 0xFFFF, pixel[1] >> 16
    reach = np.float32(1) / np.float32(image[row * width + column])
    x, y = np.float32(column) + np.float32(0.5), np.float32(row) + np.float32(0.5)
    across, down = work.probe_offsets, advance(work.probe_offsets, 2 * MAX_SLOTS)
    for i in range(n_probes):
        work.probe_places[i] = probe_place(x, y, across[i], down[i], reach, width, height)
    return image


@inlined
def _load_offsets(problem: Problem, work: Work, slot: int, feature: int) -> None:
    for probe in range(2):
        offset = advance(problem.probe_offsets, 4 * feature + 2 * probe)
        work.probe_offsets[2 * slot + probe] = offset[0]
        work.probe_offsets[2 * (MAX_SLOTS + slot) + probe] = offset[1]


@inlined
def _code(problem: Problem, work: Work, image: Any, slot: int) -> Any:
    first, second = work.probe_places[2 * slot], work.probe_places[2 * slot + 1]
    return problem.response_bins[FAR + probe_depth(image, first) - probe_depth(image, second)]


@helper
def fill_probe_histograms(
    problem: Problem, work: Work, node: Node, features: Any, n_slots: int
) -> None:
    for slot in range(n_slots):
        _load_offsets(problem, work, slot, features[slot])
    slot_size = cells_per_slot(problem, node)
    for i in range(node.n_rows):
        sample = node.samples[i]
        image = _place_probes(problem, work, sample, 2 * n_slots)
        cells, flags = advance(work.cells, work.row_targets[i]), work.bin_flags
        for slot in range(n_slots):
            code = _code(problem, work, image, slot)
            cells[code * node.n_channels] += sample >> 32
            flags[code] = 1
            cells, flags = advance(cells, slot_size), advance(flags, N_BINS)


@helper
def store_probe_codes(problem: Problem, work: Work, node: Node, feature: int) -> None:
    """Put one feature's codes into the local codes, to partition by."""
    _load_offsets(problem, work, 0, feature)
    for i in range(node.n_rows):
        image = _place_probes(problem, work, node.samples[i], 2)
        work.local_codes[node.samples[i] & ROW_MASK] = _code(problem, work, image, 0)
