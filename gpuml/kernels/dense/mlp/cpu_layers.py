"""A block of rows forwards and backwards through the layers. Twin: layers.cuh."""

from typing import NamedTuple

from gpuml.kernels._cpu.gemm import multiply
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, prefetch
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels._cpu.simd import (
    fma,
    lane_count,
    load,
    spread,
    store,
    total,
)
from gpuml.kernels.dense.mlp import (
    Inputs,
    Network,
    Targets,
)
from gpuml.kernels.dense.mlp.cpu_units import activate, loss_and_errors, times_slope
from gpuml.runtime.backend import Array

_DEPTH = 128  # rows of weights that stay in the first-level cache
_ROWS_AHEAD, _COLUMNS_AHEAD = 8, 128  # Shuffled rows are fetched early.


class Buffers(NamedTuple):
    """From `starts[l]`, the first three hold rows of `widths[l]` numbers for layer l. A row of
    values has a 1 after its units, which meets the biases."""

    values: Array
    sums: Array
    """Before the activation. The same array as `values` unless its slope needs them."""
    errors: Array
    starts: Array


@inlined
def rows_of(network: Network, buffers: Buffers, array: Array, layer: int, row: int) -> Pointer:
    return advance(pointer(array), buffers.starts[layer] + row * network.widths[layer])


@helper
def load_rows(
    network: Network, inputs: Inputs, order: Pointer, count: int, values: Pointer
) -> None:
    n_in, width = network.sizes[0], network.widths[0]
    centres, factors = pointer(inputs.centres), pointer(inputs.factors)
    whole = n_in & -lane_count(values)
    for row in range(count):
        source = advance(pointer(inputs.rows), order[row] * n_in)
        home, coming = advance(values, row * width), order[min(row + _ROWS_AHEAD, count - 1)]
        for at in range(0, min(n_in, _COLUMNS_AHEAD), lane_count(values)):
            prefetch(advance(pointer(inputs.rows), coming * n_in + at))
        for at in range(0, whole, lane_count(values)):
            store(home, at, (load(source, at) - load(centres, at)) * load(factors, at))
        if whole:  # The last vector overlaps the one before it.
            at = n_in - lane_count(values)
            store(home, at, (load(source, at) - load(centres, at)) * load(factors, at))
        else:
            for at in range(n_in):
                home[at] = (source[at] - centres[at]) * factors[at]
        home[n_in] = 1


@helper
def run_forwards(
    network: Network,
    weights: Pointer,
    inputs: Inputs,
    order: Pointer,
    count: int,
    buffers: Buffers,
    top: int,
) -> None:
    """Fill `count` rows of the buffers from `top` on. The last layer has only its sums."""
    n_in, width = network.sizes[0], network.widths[0]
    values = rows_of(network, buffers, buffers.values, 0, top)
    load_rows(network, inputs, order, count, values)
    for layer in range(1, len(network.sizes)):
        n_out, out_width = network.sizes[layer], network.widths[layer]
        sums = rows_of(network, buffers, buffers.sums, layer, top)
        for start in range(0, n_in + 1, _DEPTH):
            a, depth = advance(values, start), min(_DEPTH, n_in + 1 - start)
            b = advance(weights, network.offsets[layer - 1] + start * out_width)
            multiply(count, n_out, depth, a, width, 1, b, out_width, sums, out_width, start > 0)
        values = rows_of(network, buffers, buffers.values, layer, top)
        n_in, width = n_out, out_width
        if layer < len(network.sizes) - 1:
            for row in range(0, count * width, width):
                activate(network.hidden, advance(sums, row), advance(values, row), n_in)
                values[row + n_in] = 1


@helper
def measure_losses(
    network: Network,
    targets: Targets,
    order: Pointer,
    count: int,
    buffers: Buffers,
    top: int,
    scratch: Pointer,
    losses: Pointer,
) -> None:
    """Add each row's loss to `losses`, and write the last layer's errors."""
    last, lanes = len(network.sizes) - 1, lane_count(scratch)
    n_out, width = network.sizes[last], network.widths[last]
    z, wanted = advance(scratch, lanes), advance(scratch, lanes * (n_out + 1))
    for start in range(0, count, lanes):
        sums = rows_of(network, buffers, buffers.sums, last, top + start)
        errors = rows_of(network, buffers, buffers.errors, last, top + start)
        n_rows = min(lanes, count - start)
        for at in range(0, n_out * lanes, lanes):
            store(wanted, at, spread(wanted, targets.off))
        store(scratch, 0, spread(scratch, 1.0))
        for lane in range(n_rows):
            row = order[start + lane]
            if len(targets.weights):
                scratch[lane] = pointer(targets.weights)[row]
            if len(targets.codes):
                wanted[pointer(targets.codes)[row] * lanes + lane] = targets.on
            else:
                for unit in range(n_out):
                    wanted[unit * lanes + lane] = pointer(targets.values)[row * n_out + unit]
        for unit in range(n_out):
            for lane in range(n_rows):
                z[unit * lanes + lane] = sums[lane * width + unit]
        store(scratch, 0, loss_and_errors(network, z, wanted, load(scratch, 0)))
        for lane in range(n_rows):
            losses[start + lane] += scratch[lane]
        for unit in range(n_out):
            for lane in range(n_rows):
                errors[lane * width + unit] = z[unit * lanes + lane]


@helper
def run_backwards(
    network: Network, weights: Pointer, flipped: Array, count: int, buffers: Buffers, top: int
) -> None:
    """The hidden layers' errors. `flipped` has the transposes, or for few rows is empty."""
    for layer in range(len(network.sizes) - 2, 0, -1):
        run_layer_backwards(network, weights, flipped, count, buffers, top, layer)


@helper
def run_layer_backwards(
    network: Network,
    weights: Pointer,
    flipped: Array,
    count: int,
    buffers: Buffers,
    top: int,
    layer: int,
) -> None:
    n_in, n_out = network.sizes[layer], network.sizes[layer + 1]
    width, out_width = network.widths[layer], network.widths[layer + 1]
    errors = rows_of(network, buffers, buffers.errors, layer, top)
    later = rows_of(network, buffers, buffers.errors, layer + 1, top)
    if len(flipped):
        for start in range(0, n_out, _DEPTH):
            a, depth = advance(later, start), min(_DEPTH, n_out - start)
            b = advance(flipped_matrix(network, flipped, layer), start * width)
            multiply(count, n_in, depth, a, out_width, 1, b, width, errors, width, start > 0)
    else:
        for row in range(count):
            for unit in range(n_in):
                outgoing = advance(weights, network.offsets[layer] + unit * out_width)
                terms = spread(weights, 0.0)
                for at in range(0, n_out, lane_count(weights)):
                    terms = fma(load(outgoing, at), load(later, row * out_width + at), terms)
                errors[row * width + unit] = total(terms)
    sums = rows_of(network, buffers, buffers.sums, layer, top)
    values = rows_of(network, buffers, buffers.values, layer, top)
    for row in range(0, count * width, width):
        for at in range(row, row + n_in, lane_count(weights)):
            z, value = load(sums, at), load(values, at)
            store(errors, at, times_slope(network.hidden, load(errors, at), z, value))


@inlined
def flipped_matrix(network: Network, flipped: Array, layer: int) -> Pointer:
    return advance(pointer(flipped), network.offsets[layer] - network.offsets[1])


@helper
def sum_gradient(
    network: Network,
    buffers: Buffers,
    count: int,
    layer: int,
    first: int,
    stop: int,
    out: Pointer,
    adds: bool,
) -> None:
    """Rows `first` to `stop` of a layer's gradient, from the buffers' first `count` rows."""
    values = advance(rows_of(network, buffers, buffers.values, layer, 0), first)
    errors = rows_of(network, buffers, buffers.errors, layer + 1, 0)
    n_out, width, wide = network.sizes[layer + 1], network.widths[layer], network.widths[layer + 1]
    multiply(stop - first, n_out, count, values, 1, width, errors, wide, out, wide, adds)
