"""A plane's quantised patches as bytes.

Each bit depends on all before it, so this runs on the host whatever the device. It uses integers
only, and gives the same result on every machine.
"""

from typing import NamedTuple

import numpy as np

from gpuml.kernels._cpu.jit import read_only
from gpuml.kernels.image.entropy import arithmetic
from gpuml.kernels.image.entropy.patches import RECORD_SIZE, Plane, code_plane
from gpuml.kernels.image.quadtree import (
    CELL_SIDE,
    CELL_SIZE,
    SUPERBLOCK_CELLS,
    SUPERBLOCK_SIDE,
    SUPERBLOCK_SIZE,
)
from gpuml.runtime.backend import HostArray


class ContextModel(NamedTuple):
    """What the coder knows of the mixture. Levels 1 and 2 have 16 components, the others 8."""

    parents: HostArray
    """int16, flat. For each label and axis, the N_PARENTS earlier axes that are nearest in
    frequency, and 0 where there are too few."""
    edges: HostArray
    """int16, flat. For each label and leading axis, its values along the top, left, bottom and
    right edge, in EDGE_UNITs."""
    starts: HostArray
    """int64 (labels, 2): where each label's parents and edges begin."""
    weights: HostArray
    """int32 (N_WEIGHTS,): those with which each plane starts."""
    learning_rate: int = 40
    """In 4096ths."""


def encode(
    model: ContextModel, labels: HostArray, values: HostArray, n_across: int
) -> tuple[bytes, HostArray]:
    """The stream for what `quantise` gave, in rows of `n_across` superblocks, and the weights at
    its end. A patch that has only a mean is read back with component 0."""
    capacity = len(values)
    while True:
        plane = _coded(model, np.empty(capacity, np.uint8), False, labels.copy(), values, n_across)
        if (needed := int(plane.registers[arithmetic.POSITION])) <= capacity:
            return arithmetic.finished(plane.registers, plane.stream), plane.weights
        capacity = needed


def decode(
    model: ContextModel, stream: bytes, n_superblocks: int, n_across: int
) -> tuple[HostArray, HostArray]:
    """Labels and values. Any bytes give a valid quadtree, or a ValueError."""
    labels = np.zeros(n_superblocks * SUPERBLOCK_CELLS, np.uint8)
    values = np.zeros(len(labels) * CELL_SIZE, np.int32)
    plane = _coded(model, np.frombuffer(stream, np.uint8).copy(), True, labels, values, n_across)
    if plane.registers[arithmetic.POSITION] != len(stream) - 1:
        raise ValueError("The image is damaged: its patches do not end where their bytes do.")
    return labels, values


def _coded(
    model: ContextModel,
    stream: HostArray,
    is_reading: bool,
    labels: HostArray,
    values: HostArray,
    n_across: int,
) -> Plane:
    records = SUPERBLOCK_SIDE // CELL_SIDE * RECORD_SIZE
    sizes = n_across * records, records, SUPERBLOCK_SIZE, 6 * SUPERBLOCK_SIDE, RECORD_SIZE
    plane = Plane(
        arithmetic.new_registers(stream, is_reading, model.learning_rate),
        stream,
        model.weights.copy(),
        arithmetic.logistic_table(),
        read_only(model.parents),
        read_only(model.edges),
        read_only(model.starts),
        labels,
        values,
        *(np.zeros(size, np.int64) for size in sizes),
    )
    code_plane(plane, n_across)
    return plane
