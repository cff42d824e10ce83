"""Backpropagation on blocks of rows, and the loops over blocks and steps. Twin: mlp.cu."""

from typing import NamedTuple

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.gemm import multiply
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, prefetch, wide
from gpuml.kernels._cpu.jit import helper, inlined, kernel
from gpuml.kernels._cpu.simd import Vector, broadcast, fma, lane_count, load, store, where
from gpuml.kernels._cpu.simd_math import exp, log1p, tanh
from gpuml.kernels._cpu.spin_barrier import STALLED, claim_task, finish_task
from gpuml.kernels.dense.mlp import (
    GAUSSIAN,
    LEAKY,
    LOGISTIC,
    SOFTMAX,
    Activation,
    Inputs,
    Network,
    Rule,
    Targets,
)
from gpuml.runtime.backend import Array, HostArray

_DEPTH = 128  # rows of weights that stay in the first-level cache
_ROWS_AHEAD, _COLUMNS_AHEAD = 8, 128  # Shuffled rows are fetched early.
BLOCK = 120  # rows that go through the layers together
STRIP = 24  # rows of weights whose gradient is used while it is in the cache
_NEGLIGIBLE = 1e-30  # Running means below this become zero, before they are subnormal and slow.
Examples = tuple[Inputs, Targets]


@inlined
def _activated(activation: Activation, z: Vector) -> Vector:
    if activation.kind == LEAKY:
        return where(z > 0, z, z * activation.rate)
    if activation.kind == GAUSSIAN:
        return exp(z * z * -activation.rate) * activation.height
    return fma(tanh(z * activation.rate), activation.height, activation.shift)


@inlined
def _times_derivative(activation: Activation, error: Vector, z: Vector, value: Vector) -> Vector:
    if activation.kind == LEAKY:
        return where(value > 0, error, error * activation.rate)
    if activation.kind == GAUSSIAN:
        return error * z * value * (-2 * activation.rate)
    unit = (value - activation.shift) * (1 / activation.height)
    return error * (1 - unit * unit) * (activation.rate * activation.height)


@helper
def _activate(activation: Activation, sums: Pointer, values: Pointer, count: int) -> None:
    for at in range(0, count, lane_count(sums)):
        store(values, at, _activated(activation, load(sums, at)))


@helper
def _loss_and_errors(network: Network, z: Pointer, wanted: Pointer, weight: Vector) -> Vector:
    """Each lane is a row, and each vector an output. `z` is replaced by the errors."""
    outputs = range(0, network.sizes[-1] * lane_count(z), lane_count(z))
    loss = broadcast(z, 0.0)
    if network.loss == SOFTMAX:
        highest, mass = load(z, 0), broadcast(z, 0.0)
        for at in outputs:
            highest = simd.maximum(highest, load(z, at))
        for at in outputs:
            below = load(z, at) - highest
            odds = exp(below)
            loss, mass = loss - load(wanted, at) * below, mass + odds
            store(z, at, odds)
        inverse = 1 / mass
        for at in outputs:
            store(z, at, (load(z, at) * inverse - load(wanted, at)) * weight)
        return (loss + log1p(mass - 1)) * weight
    for at in outputs:
        score, target = load(z, at), load(wanted, at)
        if network.loss == LOGISTIC:
            odds = exp(0 - simd.absolute(score))
            loss += log1p(odds) + (simd.maximum(score, 0) - target * score)
            error = where(score > 0, 1, odds) / (1 + odds) - target
        else:
            value = _activated(network.output, score)
            loss += (value - target) * (value - target) * 0.5
            error = _times_derivative(network.output, value - target, score, value)
        store(z, at, error * weight)
    return loss * weight


class Buffers(NamedTuple):
    """From `starts[l]`, the first three hold rows of `widths[l]` numbers for layer l. A row of
    values has a 1 after its units, which meets the biases."""

    values: Array
    sums: Array
    """Before the activation. The same array as `values` unless its derivative needs them."""
    errors: Array
    starts: Array


@inlined
def _rows_of(network: Network, buffers: Buffers, array: Array, layer: int, row: int) -> Pointer:
    return advance(pointer(array), buffers.starts[layer] + row * network.widths[layer])


@helper
def _load_rows(
    network: Network, inputs: Inputs, order: Pointer, count: int, values: Pointer
) -> None:
    n_in, width = network.sizes[0], network.widths[0]
    centres, factors = pointer(inputs.centres), pointer(inputs.factors)
    whole = n_in & -lane_count(values)
    for row in range(count):
        source = advance(pointer(inputs.rows), order[row] * n_in)
        target, coming = advance(values, row * width), order[min(row + _ROWS_AHEAD, count - 1)]
        for at in range(0, min(n_in, _COLUMNS_AHEAD), lane_count(values)):
            prefetch(advance(pointer(inputs.rows), coming * n_in + at))
        for at in range(0, whole, lane_count(values)):
            store(target, at, (load(source, at) - load(centres, at)) * load(factors, at))
        if whole:  # The last vector overlaps the one before it.
            at = n_in - lane_count(values)
            store(target, at, (load(source, at) - load(centres, at)) * load(factors, at))
        else:
            for at in range(n_in):
                target[at] = (source[at] - centres[at]) * factors[at]
        target[n_in] = 1


@helper
def _run_forwards(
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
    values = _rows_of(network, buffers, buffers.values, 0, top)
    _load_rows(network, inputs, order, count, values)
    for layer in range(1, len(network.sizes)):
        n_out, out_width = network.sizes[layer], network.widths[layer]
        sums = _rows_of(network, buffers, buffers.sums, layer, top)
        for start in range(0, n_in + 1, _DEPTH):
            a, depth = advance(values, start), min(_DEPTH, n_in + 1 - start)
            b = advance(weights, network.offsets[layer - 1] + start * out_width)
            multiply(count, n_out, depth, a, width, 1, b, out_width, sums, out_width, start > 0)
        values = _rows_of(network, buffers, buffers.values, layer, top)
        n_in, width = n_out, out_width
        if layer < len(network.sizes) - 1:
            for row in range(0, count * width, width):
                _activate(network.hidden, advance(sums, row), advance(values, row), n_in)
                values[row + n_in] = 1


@helper
def _measure_losses(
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
        sums = _rows_of(network, buffers, buffers.sums, last, top + start)
        errors = _rows_of(network, buffers, buffers.errors, last, top + start)
        n_rows = min(lanes, count - start)
        for at in range(0, n_out * lanes, lanes):
            store(wanted, at, broadcast(wanted, targets.off))
        store(scratch, 0, broadcast(scratch, 1.0))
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
        store(scratch, 0, _loss_and_errors(network, z, wanted, load(scratch, 0)))
        for lane in range(n_rows):
            losses[start + lane] += scratch[lane]
        for unit in range(n_out):
            for lane in range(n_rows):
                errors[lane * width + unit] = z[unit * lanes + lane]


@helper
def _run_backwards(
    network: Network, weights: Pointer, transposes: Array, count: int, buffers: Buffers, top: int
) -> None:
    """The hidden layers' errors. `transposes` has the transposes, or for few rows is empty."""
    for layer in range(len(network.sizes) - 2, 0, -1):
        _run_layer_backwards(network, weights, transposes, count, buffers, top, layer)


@helper
def _run_layer_backwards(
    network: Network,
    weights: Pointer,
    transposes: Array,
    count: int,
    buffers: Buffers,
    top: int,
    layer: int,
) -> None:
    n_in, n_out = network.sizes[layer], network.sizes[layer + 1]
    width, out_width = network.widths[layer], network.widths[layer + 1]
    errors = _rows_of(network, buffers, buffers.errors, layer, top)
    later = _rows_of(network, buffers, buffers.errors, layer + 1, top)
    if len(transposes):
        for start in range(0, n_out, _DEPTH):
            a, depth = advance(later, start), min(_DEPTH, n_out - start)
            b = advance(_transpose_of(network, transposes, layer), start * width)
            multiply(count, n_in, depth, a, out_width, 1, b, width, errors, width, start > 0)
    else:
        for row in range(count):
            for unit in range(n_in):
                outgoing = advance(weights, network.offsets[layer] + unit * out_width)
                terms = broadcast(weights, 0.0)
                for at in range(0, n_out, lane_count(weights)):
                    terms = fma(load(outgoing, at), load(later, row * out_width + at), terms)
                errors[row * width + unit] = simd.reduce_sum(terms)
    sums = _rows_of(network, buffers, buffers.sums, layer, top)
    values = _rows_of(network, buffers, buffers.values, layer, top)
    for row in range(0, count * width, width):
        for at in range(row, row + n_in, lane_count(weights)):
            z, value = load(sums, at), load(values, at)
            store(errors, at, _times_derivative(network.hidden, load(errors, at), z, value))


@inlined
def _transpose_of(network: Network, transposes: Array, layer: int) -> Pointer:
    return advance(pointer(transposes), network.offsets[layer] - network.offsets[1])


@helper
def _sum_gradient(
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
    values = advance(_rows_of(network, buffers, buffers.values, layer, 0), first)
    errors = _rows_of(network, buffers, buffers.errors, layer + 1, 0)
    n_out, width, wide = network.sizes[layer + 1], network.widths[layer], network.widths[layer + 1]
    multiply(stop - first, n_out, count, values, 1, width, errors, wide, out, wide, adds)


@helper
def _run_linear(
    network: Network,
    columns: HostArray,
    inputs: Inputs,
    order: Pointer,
    count: int,
    buffers: Buffers,
) -> None:
    """As `_run_forwards` for few outputs and no hidden layer, where a vector across the outputs
    would be all but empty. `columns` has the weights of one output after another."""
    values = _rows_of(network, buffers, buffers.values, 0, wide(0))
    sums = _rows_of(network, buffers, buffers.sums, 1, wide(0))
    width, stride = network.widths[0], network.widths[1]
    _load_rows(network, inputs, order, count, values)
    for row in range(0, count, 3):  # Three sums at once hide each other's latency.
        second, third = min(row + 1, count - 1), min(row + 2, count - 1)
        for unit in range(network.sizes[1]):
            a = b = c = broadcast(values, 0.0)
            for at in range(0, width, lane_count(values)):
                weight = load(pointer(columns), unit * width + at)
                a = fma(load(values, row * width + at), weight, a)
                b = fma(load(values, second * width + at), weight, b)
                c = fma(load(values, third * width + at), weight, c)
            sums[row * stride + unit], sums[second * stride + unit] = (
                simd.reduce_sum(a),
                simd.reduce_sum(b),
            )
            sums[third * stride + unit] = simd.reduce_sum(c)


@kernel
def predict(
    network: Network,
    weights: HostArray,
    inputs: Inputs,
    arange: HostArray,
    buffers: Buffers,
    out: HostArray,
) -> None:
    """`arange` is 0, 1, 2 ... for as many rows as the buffers hold."""
    last = len(network.sizes) - 1
    n_out, width = network.sizes[last], network.widths[last]
    sums = _rows_of(network, buffers, buffers.sums, last, 0)
    for top in range(0, len(out), len(arange)):
        count = min(len(arange), len(out) - top)
        block = Inputs(inputs.rows[top:], inputs.centres, inputs.factors)
        if len(weights) < network.offsets[-1]:
            _run_linear(network, weights, block, pointer(arange), count, buffers)
        else:
            _run_forwards(
                network, pointer(weights), block, pointer(arange), count, buffers, wide(0)
            )
        _activate(network.output, sums, sums, count * width)
        for row in range(count):
            target, own = advance(pointer(out), (top + row) * n_out), advance(sums, row * width)
            for unit in range(n_out):
                target[unit] = own[unit]


@helper
def _transpose_rows(
    network: Network, weights: Pointer, transposes: HostArray, layer: int, first: int, stop: int
) -> None:
    source, target = (
        advance(weights, network.offsets[layer]),
        _transpose_of(network, transposes, layer),
    )
    width, out_width = network.widths[layer], network.widths[layer + 1]
    stop = min(stop, network.sizes[layer])
    for unit in range(network.sizes[layer + 1]):
        for row in range(first, stop):
            target[unit * width + row] = source[row * out_width + unit]


@kernel
def transpose_weights(network: Network, weights: HostArray, transposes: HostArray) -> None:
    for layer in range(1, len(network.sizes) - 1):
        for first in range(0, network.sizes[layer], 32):
            _transpose_rows(network, pointer(weights), transposes, layer, first, first + 32)


@kernel
def sum_chunks(
    network: Network,
    weights: HostArray,
    transposes: HostArray,
    examples: Examples,
    order: HostArray,
    chunk: int,
    workspace: tuple[Buffers, HostArray],
    losses: HostArray,
    partials: HostArray,
) -> None:
    """For each `chunk` rows, a gradient and BLOCK losses that sum to theirs."""
    (inputs, targets), (buffers, scratch) = examples, workspace
    zero = wide(0)  # A literal would have the helpers compiled a second time.
    for top in range(0, len(order), BLOCK):
        rows, count = advance(pointer(order), top), min(BLOCK, len(order) - top)
        own_losses = advance(pointer(losses), top // chunk * BLOCK)
        _run_forwards(network, pointer(weights), inputs, rows, count, buffers, zero)
        _measure_losses(network, targets, rows, count, buffers, zero, pointer(scratch), own_losses)
        _run_backwards(network, pointer(weights), transposes, count, buffers, zero)
        for layer in range(len(network.sizes) - 1):
            out = advance(pointer(partials), top // chunk * len(weights) + network.offsets[layer])
            stop = network.sizes[layer] + 1
            _sum_gradient(network, buffers, count, layer, zero, stop, out, top % chunk > 0)


@kernel
def sum_linear_chunks(
    network: Network,
    columns: HostArray,
    examples: Examples,
    order: HostArray,
    chunk: int,
    workspace: tuple[Buffers, HostArray],
    losses: HostArray,
    partials: HostArray,
) -> None:
    """As `sum_chunks` for the networks of `_run_linear`. A gradient has their layout."""
    (inputs, targets), (buffers, scratch) = examples, workspace
    zero, one, width, stride = wide(0), wide(1), network.widths[0], network.widths[1]
    n_out = network.sizes[1]
    values = _rows_of(network, buffers, buffers.values, 0, zero)
    errors = _rows_of(network, buffers, buffers.errors, 1, zero)
    block = 30 if width <= 1024 else 12  # Both divide BLOCK.
    for top in range(0, len(order), block):
        rows, count = advance(pointer(order), top), min(block, len(order) - top)
        _run_linear(network, columns, inputs, rows, count, buffers)
        own_losses = advance(pointer(losses), top // chunk * BLOCK)
        _measure_losses(network, targets, rows, count, buffers, zero, pointer(scratch), own_losses)
        out = advance(pointer(partials), top // chunk * len(columns))
        multiply(
            n_out, width, count, errors, one, stride, values, width, out, width, top % chunk > 0
        )


@helper
def _update_rows(
    network: Network,
    all_weights: HostArray,
    state: HostArray,
    rule: Rule,
    rate: float,
    count: int,
    layer: int,
    first: int,
    stop: int,
    gradient: Pointer,
) -> None:
    """Twin: `Rule::update` in mlp.cu."""
    n_out, width = network.sizes[layer + 1], network.widths[layer + 1]
    start = network.offsets[layer] + first * width
    weights, means = advance(pointer(all_weights), start), advance(pointer(state), start)
    squares, scale = advance(means, len(all_weights)), broadcast(weights, 1 / count)
    for row in range(stop - first):
        penalty = broadcast(weights, rule.penalty * (first + row < network.sizes[layer]))
        for at in range(row * width, row * width + n_out, lane_count(weights)):
            weight = load(weights, at)
            g = fma(weight, penalty, load(gradient, at)) * scale
            if rule.is_adam:
                mean = fma(load(means, at), rule.momentum, g * (1 - rule.momentum))
                fresh = g * g * (1 - rule.square_momentum)
                square = fma(load(squares, at), rule.square_momentum, fresh)
                store(squares, at, where(square < _NEGLIGIBLE, 0, square))
                weight -= mean * rate / (simd.sqrt(square) + rule.epsilon)
            else:
                mean = fma(load(means, at), rule.momentum, g * -rate)
                weight += fma(mean, rule.momentum, g * -rate) if rule.is_nesterov else mean
            store(means, at, where(simd.absolute(mean) < _NEGLIGIBLE, 0, mean))
            store(weights, at, where(simd.absolute(weight) < _NEGLIGIBLE, 0, weight))


@kernel
def update(
    network: Network,
    weights: HostArray,
    state: HostArray,
    rule: Rule,
    rate: float,
    count: int,
    gradient: HostArray,
) -> None:
    for layer in range(len(network.sizes) - 1):
        own, stop = advance(pointer(gradient), network.offsets[layer]), network.sizes[layer] + 1
        _update_rows(network, weights, state, rule, rate, count, layer, wide(0), stop, own)


@kernel
def take_steps(
    network: Network,
    weights: HostArray,
    transposes: HostArray,
    examples: Examples,
    state: HostArray,
    rule: Rule,
    order: HostArray,
    rates: HostArray,
    buffers: Buffers,
    losses: HostArray,
    scratches: HostArray,
    counters: HostArray,
    worker: int,
) -> bool:
    """A step has two phases: tasks share out the batch's rows, and then the rows of weights.
    No sum is split between tasks, so their number does not change the result."""
    inputs, targets = examples
    n_tasks, batch, n_phases = len(scratches), len(losses), 2 * len(rates)
    scratch = advance(pointer(scratches), worker * scratches.shape[1])
    adds = bool(wide(0))  # not a literal, as in sum_chunks
    while True:
        phase, task = claim_task(pointer(counters), n_tasks, n_phases, worker)
        if phase in (n_phases, STALLED):
            return phase == n_phases
        step = phase // 2
        count = min(batch, len(order) - step * batch)
        if phase % 2 == 0:
            stop = count * (task + 1) // n_tasks
            for top in range(count * task // n_tasks, stop, BLOCK):
                rows, n_rows = advance(pointer(order), step * batch + top), min(BLOCK, stop - top)
                own_losses = advance(pointer(losses), top)
                _run_forwards(network, pointer(weights), inputs, rows, n_rows, buffers, top)
                _measure_losses(network, targets, rows, n_rows, buffers, top, scratch, own_losses)
                if not rule.updates_first:
                    _run_backwards(network, pointer(weights), transposes, n_rows, buffers, top)
        else:
            for layer in range(len(network.sizes) - 2, -1, -1):
                height = network.sizes[layer] + 1
                end = height * (task + 1) // n_tasks
                for first in range(height * task // n_tasks, end, STRIP):
                    stop, rate = min(first + STRIP, end), rates[step]
                    _sum_gradient(network, buffers, count, layer, first, stop, scratch, adds)
                    _update_rows(
                        network, weights, state, rule, rate, count, layer, first, stop, scratch
                    )
                    if layer and len(transposes):
                        _transpose_rows(network, pointer(weights), transposes, layer, first, stop)
                if layer and rule.updates_first:  # There is one task.
                    _run_layer_backwards(
                        network, pointer(weights), transposes, count, buffers, wide(0), layer
                    )
        finish_task(pointer(counters))
