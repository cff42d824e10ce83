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
Step = tuple[Rule, HostArray, float, int]
"""The rule, its state, the rate and the number of rows."""
Sums = tuple[HostArray, HostArray]
"""The losses and the gradients of chunks of rows."""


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
def _loss_and_errors(network: Network, z: Pointer, y: Pointer, weight: Vector) -> Vector:
    """Each lane is a row, and each vector an output. `z` is replaced by the errors."""
    outputs = range(0, network.sizes[-1] * lane_count(z), lane_count(z))
    loss = broadcast(z, 0.0)
    if network.loss == SOFTMAX:
        highest, total = load(z, 0), broadcast(z, 0.0)
        for at in outputs:
            highest = simd.maximum(highest, load(z, at))
        for at in outputs:
            below = load(z, at) - highest
            odds = exp(below)
            loss, total = loss - load(y, at) * below, total + odds
            store(z, at, odds)
        inverse = 1 / total
        for at in outputs:
            store(z, at, (load(z, at) * inverse - load(y, at)) * weight)
        return (loss + log1p(total - 1)) * weight
    for at in outputs:
        score, target = load(z, at), load(y, at)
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


class Workspace(NamedTuple):
    """A network with its weights, and buffers for a block of rows. From `starts[l]`, each buffer
    holds rows of `widths[l]` numbers for layer l."""

    network: Network
    weights: Array
    """For a narrow network, which has no hidden layer: those of one output after another."""
    transposes: Array
    """Of the matrices after the first. Empty where rows are too few to repay them."""
    values: Array
    """A row has a 1 after its units, which meets the biases."""
    sums: Array
    """Before the activation. The same array as `values` unless its derivative needs them."""
    errors: Array
    starts: Array


@inlined
def _rows_of(w: Workspace, buffer: Array, layer: int, row: int) -> Pointer:
    return advance(pointer(buffer), w.starts[layer] + row * w.network.widths[layer])


@inlined
def _weights_of(w: Workspace, layer: int) -> Pointer:
    return advance(pointer(w.weights), w.network.offsets[layer])


@inlined
def _transpose_of(network: Network, transposes: Array, layer: int) -> Pointer:
    return advance(pointer(transposes), network.offsets[layer] - network.offsets[1])


@inlined
def _product(
    m: int, n: int, k: int, a: Pointer, a_row: int, b: Pointer, c: Pointer, row: int
) -> None:
    """c = a b, where the rows of b and of c are `row` apart."""
    for start in range(0, k, _DEPTH):
        left, right, depth = advance(a, start), advance(b, start * row), min(_DEPTH, k - start)
        multiply(m, n, depth, left, a_row, 1, right, row, c, row, start > 0)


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
def _forward(w: Workspace, inputs: Inputs, order: Pointer, count: int, top: int) -> None:
    """Fill `count` rows of the buffers from `top` on. The last layer has only its sums."""
    sizes, widths, values = w.network.sizes, w.network.widths, _rows_of(w, w.values, 0, top)
    _load_rows(w.network, inputs, order, count, values)
    for layer in range(1, len(sizes)):
        size, width, sums = sizes[layer], widths[layer], _rows_of(w, w.sums, layer, top)
        n_in, matrix = sizes[layer - 1] + 1, _weights_of(w, layer - 1)
        _product(count, size, n_in, values, widths[layer - 1], matrix, sums, width)
        values = _rows_of(w, w.values, layer, top)
        if layer < len(sizes) - 1:
            for row in range(0, count * width, width):
                _activate(w.network.hidden, advance(sums, row), advance(values, row), size)
                values[row + size] = 1


@inlined
def _forward_narrow(w: Workspace, inputs: Inputs, order: Pointer, count: int) -> None:
    """Vectors run along the rows, because one across the outputs would be all but empty."""
    values, sums = _rows_of(w, w.values, 0, 0), _rows_of(w, w.sums, 1, 0)
    width, stride = w.network.widths[0], w.network.widths[1]
    _load_rows(w.network, inputs, order, count, values)
    for row in range(0, count, 3):  # Three sums at once hide each other's latency.
        second, third = min(row + 1, count - 1), min(row + 2, count - 1)
        for unit in range(w.network.sizes[1]):
            a = b = c = broadcast(values, 0.0)
            for at in range(0, width, lane_count(values)):
                weight = load(pointer(w.weights), unit * width + at)
                a = fma(load(values, row * width + at), weight, a)
                b = fma(load(values, second * width + at), weight, b)
                c = fma(load(values, third * width + at), weight, c)
            sums[row * stride + unit] = simd.reduce_sum(a)
            sums[second * stride + unit] = simd.reduce_sum(b)
            sums[third * stride + unit] = simd.reduce_sum(c)


@helper
def _measure_losses(
    w: Workspace,
    targets: Targets,
    order: Pointer,
    count: int,
    top: int,
    scratch: Pointer,
    losses: Pointer,
) -> None:
    """Add each row's loss to `losses`, and write the last layer's errors."""
    last, lanes = len(w.network.sizes) - 1, lane_count(scratch)
    n_out, width = w.network.sizes[last], w.network.widths[last]
    z, y = advance(scratch, lanes), advance(scratch, lanes * (n_out + 1))
    for start in range(0, count, lanes):
        sums = _rows_of(w, w.sums, last, top + start)
        errors = _rows_of(w, w.errors, last, top + start)
        n_rows = min(lanes, count - start)
        for at in range(0, n_out * lanes, lanes):
            store(y, at, broadcast(y, targets.off))
        store(scratch, 0, broadcast(scratch, 1.0))
        for lane in range(n_rows):
            row = order[start + lane]
            if len(targets.weights):
                scratch[lane] = pointer(targets.weights)[row]
            if len(targets.codes):
                y[pointer(targets.codes)[row] * lanes + lane] = targets.on
            else:
                for unit in range(n_out):
                    y[unit * lanes + lane] = pointer(targets.values)[row * n_out + unit]
        for unit in range(n_out):
            for lane in range(n_rows):
                z[unit * lanes + lane] = sums[lane * width + unit]
        store(scratch, 0, _loss_and_errors(w.network, z, y, load(scratch, 0)))
        for lane in range(n_rows):
            losses[start + lane] += scratch[lane]
        for unit in range(n_out):
            for lane in range(n_rows):
                errors[lane * width + unit] = z[unit * lanes + lane]


@helper
def _backward(w: Workspace, layer: int, count: int, top: int) -> None:
    """A hidden layer's errors, from those of the next."""
    n_in, n_out = w.network.sizes[layer], w.network.sizes[layer + 1]
    width, out_width = w.network.widths[layer], w.network.widths[layer + 1]
    errors, later = _rows_of(w, w.errors, layer, top), _rows_of(w, w.errors, layer + 1, top)
    if len(w.transposes):
        transpose = _transpose_of(w.network, w.transposes, layer)
        _product(count, n_in, n_out, later, out_width, transpose, errors, width)
    else:
        matrix = _weights_of(w, layer)
        for row in range(count):
            for unit in range(n_in):
                outgoing, terms = advance(matrix, unit * out_width), broadcast(matrix, 0.0)
                for at in range(0, n_out, lane_count(matrix)):
                    terms = fma(load(outgoing, at), load(later, row * out_width + at), terms)
                errors[row * width + unit] = simd.reduce_sum(terms)
    sums, values = _rows_of(w, w.sums, layer, top), _rows_of(w, w.values, layer, top)
    hidden = w.network.hidden
    for row in range(0, count * width, width):
        for at in range(row, row + n_in, lane_count(sums)):
            z, value = load(sums, at), load(values, at)
            store(errors, at, _times_derivative(hidden, load(errors, at), z, value))


@inlined
def _sum_gradient(
    w: Workspace, count: int, layer: int, first: int, stop: int, out: Pointer, adds: bool
) -> None:
    """Rows `first` to `stop` of a layer's gradient, from the buffers' first `count` rows."""
    values, errors = (
        advance(_rows_of(w, w.values, layer, 0), first),
        _rows_of(w, w.errors, layer + 1, 0),
    )
    n_out, widths = w.network.sizes[layer + 1], w.network.widths
    step, width = widths[layer], widths[layer + 1]
    multiply(stop - first, n_out, count, values, 1, step, errors, width, out, width, adds)


@kernel
def predict(w: Workspace, inputs: Inputs, arange: HostArray, out: HostArray) -> None:
    """`arange` is 0, 1, 2 ... for as many rows as the buffers hold."""
    last = len(w.network.sizes) - 1
    width, sums = w.network.widths[last], _rows_of(w, w.sums, last, 0)
    for top in range(0, len(out), len(arange)):
        count = min(len(arange), len(out) - top)
        block = Inputs(inputs.rows[top:], inputs.centres, inputs.factors)
        if len(w.weights) < w.network.offsets[-1]:
            _forward_narrow(w, block, pointer(arange), count)
        else:
            _forward(w, block, pointer(arange), count, wide(0))
        _activate(w.network.output, sums, sums, count * width)
        for row in range(count):
            target, own = pointer(out[top + row]), advance(sums, row * width)
            for unit in range(out.shape[1]):
                target[unit] = own[unit]


@helper
def _transpose_rows(
    network: Network, weights: HostArray, transposes: HostArray, layer: int, first: int, stop: int
) -> None:
    source = advance(pointer(weights), network.offsets[layer])
    target = _transpose_of(network, transposes, layer)
    width, out_width = network.widths[layer], network.widths[layer + 1]
    stop = min(stop, network.sizes[layer])
    for unit in range(network.sizes[layer + 1]):
        for row in range(first, stop):
            target[unit * width + row] = source[row * out_width + unit]


@kernel
def transpose_weights(network: Network, weights: HostArray, transposes: HostArray) -> None:
    for layer in range(1, len(network.sizes) - 1 if len(transposes) else 0):
        for first in range(0, network.sizes[layer], 32):
            _transpose_rows(network, weights, transposes, layer, first, first + 32)


@kernel
def sum_chunks(
    last_hidden: int | None,
    w: Workspace,
    examples: Examples,
    order: HostArray,
    chunk: int,
    scratch: HostArray,
    out: Sums,
) -> None:
    """For each `chunk` rows, BLOCK losses that sum to theirs, and a gradient. If there is no
    `last_hidden` layer, backpropagation is not compiled."""
    (inputs, targets), (losses, gradients), sizes = examples, out, w.network.sizes
    zero = wide(0)  # A literal would have the helpers compiled a second time.
    for top in range(0, len(order), BLOCK):
        rows, count, at = advance(pointer(order), top), min(BLOCK, len(order) - top), top // chunk
        _forward(w, inputs, rows, count, zero)
        _measure_losses(w, targets, rows, count, zero, pointer(scratch), pointer(losses[at]))
        if last_hidden is not None:
            for layer in range(last_hidden, 0, -1):
                _backward(w, layer, count, zero)
        for layer in range(len(sizes) - 1):
            gradient = advance(pointer(gradients[at]), w.network.offsets[layer])
            _sum_gradient(w, count, layer, zero, sizes[layer] + 1, gradient, top % chunk > 0)


@kernel
def sum_narrow_chunks(
    w: Workspace, examples: Examples, order: HostArray, chunk: int, scratch: HostArray, out: Sums
) -> None:
    """As `sum_chunks` for a narrow network. A gradient has the layout of its weights."""
    (inputs, targets), (losses, gradients), n_out = examples, out, w.network.sizes[1]
    values, errors = _rows_of(w, w.values, 0, 0), _rows_of(w, w.errors, 1, 0)
    width, stride = w.network.widths[0], w.network.widths[1]
    block = 30 if width <= 1024 else 12  # Both divide BLOCK.
    for top in range(0, len(order), block):
        rows, count, at = advance(pointer(order), top), min(block, len(order) - top), top // chunk
        _forward_narrow(w, inputs, rows, count)
        _measure_losses(w, targets, rows, count, wide(0), pointer(scratch), pointer(losses[at]))
        gradient, adds = pointer(gradients[at]), top % chunk > 0
        multiply(n_out, width, count, errors, 1, stride, values, width, gradient, width, adds)


@helper
def _update_rows(
    network: Network,
    flat: HostArray,
    step: Step,
    layer: int,
    first: int,
    stop: int,
    gradient: Pointer,
) -> None:
    """Twin: `Rule::update` in mlp.cu."""
    rule, state, rate, count = step
    n_out, width = network.sizes[layer + 1], network.widths[layer + 1]
    start = network.offsets[layer] + first * width
    weights, means = advance(pointer(flat), start), advance(pointer(state), start)
    squares, scale = advance(means, len(flat)), broadcast(weights, 1 / count)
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
def update(network: Network, weights: HostArray, step: Step, gradient: HostArray) -> None:
    for layer in range(len(network.sizes) - 1):
        own = advance(pointer(gradient), network.offsets[layer])
        _update_rows(network, weights, step, layer, wide(0), network.sizes[layer] + 1, own)


@kernel
def take_steps(
    w: Workspace,
    examples: Examples,
    rule: Rule,
    state: HostArray,
    order: HostArray,
    rates: HostArray,
    losses: HostArray,
    scratches: HostArray,
    counters: HostArray,
    worker: int,
) -> bool:
    """A step has two phases: tasks share out the batch's rows, and then the rows of weights.
    No sum is split between tasks, so their number does not change the result."""
    (inputs, targets), scratch, last = (
        examples,
        pointer(scratches[worker]),
        len(w.network.sizes) - 2,
    )
    n_tasks, batch, n_phases = len(scratches), len(losses), 2 * len(rates)
    adds = bool(wide(0))  # not a literal, as in sum_chunks
    while True:
        phase, task = claim_task(pointer(counters), n_tasks, n_phases, worker)
        if phase in (n_phases, STALLED):
            return phase == n_phases
        start = phase // 2 * batch
        count = min(batch, len(order) - start)
        if phase % 2 == 0:
            stop = count * (task + 1) // n_tasks
            for top in range(count * task // n_tasks, stop, BLOCK):
                rows, n_rows = advance(pointer(order), start + top), min(BLOCK, stop - top)
                _forward(w, inputs, rows, n_rows, top)
                _measure_losses(w, targets, rows, n_rows, top, scratch, pointer(losses[top:]))
                for layer in range(0 if rule.updates_first else last, 0, -1):
                    _backward(w, layer, n_rows, top)
        else:
            step = rule, state, rates[phase // 2], count
            for layer in range(last, -1, -1):
                height = w.network.sizes[layer] + 1
                end = height * (task + 1) // n_tasks
                for first in range(height * task // n_tasks, end, STRIP):
                    stop = min(first + STRIP, end)
                    _sum_gradient(w, count, layer, first, stop, scratch, adds)
                    _update_rows(w.network, w.weights, step, layer, first, stop, scratch)
                    if layer and len(w.transposes):
                        _transpose_rows(w.network, w.weights, w.transposes, layer, first, stop)
                if layer and rule.updates_first:  # There is one task.
                    _backward(w, layer, count, wide(0))
        finish_task(pointer(counters))
