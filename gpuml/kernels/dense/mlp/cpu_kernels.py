"""The compiled loops over blocks of rows and over steps."""

from gpuml.kernels._cpu.gemm import multiply
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, wide
from gpuml.kernels._cpu.jit import helper, kernel
from gpuml.kernels._cpu.simd import (
    fma,
    lane_count,
    load,
    magnitude,
    spread,
    sqrt,
    store,
    total,
    where,
)
from gpuml.kernels.dense.mlp import Inputs, Network, Rule, Targets
from gpuml.kernels.dense.mlp.cpu_barrier import claim_task, finish_task
from gpuml.kernels.dense.mlp.cpu_layers import (
    Buffers,
    flipped_matrix,
    load_rows,
    measure_losses,
    rows_of,
    run_backwards,
    run_forwards,
    run_layer_backwards,
    sum_gradient,
)
from gpuml.kernels.dense.mlp.cpu_units import activate
from gpuml.runtime.backend import HostArray

BLOCK = 120  # rows that go through the layers together
STRIP = 24  # rows of weights whose gradient is used while it is in the cache
_NEGLIGIBLE = 1e-30  # Running means below this become zero, before they are subnormal and slow.


@helper
def _run_linear(
    network: Network,
    columns: HostArray,
    inputs: Inputs,
    order: Pointer,
    count: int,
    buffers: Buffers,
) -> None:
    """As `run_forwards` for few outputs and no hidden layer, where a vector across the outputs
    would be all but empty. `columns` has the weights of one output after another."""
    values = rows_of(network, buffers, buffers.values, 0, wide(0))
    sums = rows_of(network, buffers, buffers.sums, 1, wide(0))
    width, stride = network.widths[0], network.widths[1]
    load_rows(network, inputs, order, count, values)
    for row in range(0, count, 3):  # Three sums at once hide each other's latency.
        second, third = min(row + 1, count - 1), min(row + 2, count - 1)
        for unit in range(network.sizes[1]):
            a = b = c = spread(values, 0.0)
            for at in range(0, width, lane_count(values)):
                weight = load(pointer(columns), unit * width + at)
                a = fma(load(values, row * width + at), weight, a)
                b = fma(load(values, second * width + at), weight, b)
                c = fma(load(values, third * width + at), weight, c)
            sums[row * stride + unit], sums[second * stride + unit] = total(a), total(b)
            sums[third * stride + unit] = total(c)


@kernel
def predict(
    network: Network,
    weights: HostArray,
    inputs: Inputs,
    counting: HostArray,
    buffers: Buffers,
    out: HostArray,
) -> None:
    """`counting` is 0, 1, 2 ... for as many rows as the buffers hold."""
    last = len(network.sizes) - 1
    n_out, width = network.sizes[last], network.widths[last]
    sums = rows_of(network, buffers, buffers.sums, last, 0)
    for top in range(0, len(out), len(counting)):
        count = min(len(counting), len(out) - top)
        block = Inputs(inputs.rows[top:], inputs.centres, inputs.factors)
        if len(weights) < network.offsets[-1]:
            _run_linear(network, weights, block, pointer(counting), count, buffers)
        else:
            run_forwards(
                network, pointer(weights), block, pointer(counting), count, buffers, wide(0)
            )
        activate(network.output, sums, sums, count * width)
        for row in range(count):
            home, own = advance(pointer(out), (top + row) * n_out), advance(sums, row * width)
            for unit in range(n_out):
                home[unit] = own[unit]


@helper
def _flip_rows(
    network: Network, weights: Pointer, flipped: HostArray, layer: int, first: int, stop: int
) -> None:
    source, target = (
        advance(weights, network.offsets[layer]),
        flipped_matrix(network, flipped, layer),
    )
    width, out_width = network.widths[layer], network.widths[layer + 1]
    stop = min(stop, network.sizes[layer])
    for unit in range(network.sizes[layer + 1]):
        for row in range(first, stop):
            target[unit * width + row] = source[row * out_width + unit]


@kernel
def flip(network: Network, weights: HostArray, flipped: HostArray) -> None:
    for layer in range(1, len(network.sizes) - 1):
        for first in range(0, network.sizes[layer], 32):
            _flip_rows(network, pointer(weights), flipped, layer, first, first + 32)


@kernel
def sum_chunks(
    network: Network,
    weights: HostArray,
    flipped: HostArray,
    inputs: Inputs,
    targets: Targets,
    order: HostArray,
    chunk: int,
    buffers: Buffers,
    scratch: HostArray,
    losses: HostArray,
    partials: HostArray,
) -> None:
    """For each `chunk` rows, a gradient and BLOCK losses that sum to theirs."""
    zero = wide(0)  # A literal would have the helpers compiled a second time.
    for top in range(0, len(order), BLOCK):
        rows, count = advance(pointer(order), top), min(BLOCK, len(order) - top)
        own_losses = advance(pointer(losses), top // chunk * BLOCK)
        run_forwards(network, pointer(weights), inputs, rows, count, buffers, zero)
        measure_losses(network, targets, rows, count, buffers, zero, pointer(scratch), own_losses)
        run_backwards(network, pointer(weights), flipped, count, buffers, zero)
        for layer in range(len(network.sizes) - 1):
            out = advance(pointer(partials), top // chunk * len(weights) + network.offsets[layer])
            stop = network.sizes[layer] + 1
            sum_gradient(network, buffers, count, layer, zero, stop, out, top % chunk > 0)


@kernel
def sum_linear_chunks(
    network: Network,
    columns: HostArray,
    inputs: Inputs,
    targets: Targets,
    order: HostArray,
    chunk: int,
    buffers: Buffers,
    scratch: HostArray,
    losses: HostArray,
    partials: HostArray,
) -> None:
    """As `sum_chunks` for the networks of `_run_linear`. A gradient has their layout."""
    zero, one, width, stride = wide(0), wide(1), network.widths[0], network.widths[1]
    n_out = network.sizes[1]
    values = rows_of(network, buffers, buffers.values, 0, zero)
    errors = rows_of(network, buffers, buffers.errors, 1, zero)
    block = 30 if width <= 1024 else 12  # Both divide BLOCK.
    for top in range(0, len(order), block):
        rows, count = advance(pointer(order), top), min(block, len(order) - top)
        _run_linear(network, columns, inputs, rows, count, buffers)
        own_losses = advance(pointer(losses), top // chunk * BLOCK)
        measure_losses(network, targets, rows, count, buffers, zero, pointer(scratch), own_losses)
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
    """Twin: `update` in mlp.cu."""
    n_out, width = network.sizes[layer + 1], network.widths[layer + 1]
    start = network.offsets[layer] + first * width
    weights, means = advance(pointer(all_weights), start), advance(pointer(state), start)
    squares, share = advance(means, len(all_weights)), spread(weights, 1 / count)
    for row in range(stop - first):
        penalty = spread(weights, rule.penalty * (first + row < network.sizes[layer]))
        for at in range(row * width, row * width + n_out, lane_count(weights)):
            weight = load(weights, at)
            slope = fma(weight, penalty, load(gradient, at)) * share
            if rule.is_adam:
                mean = fma(load(means, at), rule.momentum, slope * (1 - rule.momentum))
                fresh = slope * slope * (1 - rule.square_momentum)
                square = fma(load(squares, at), rule.square_momentum, fresh)
                store(squares, at, where(square < _NEGLIGIBLE, 0, square))
                weight -= mean * rate / (sqrt(square) + rule.epsilon)
            else:
                mean = fma(load(means, at), rule.momentum, slope * -rate)
                weight += fma(mean, rule.momentum, slope * -rate) if rule.is_nesterov else mean
            store(means, at, where(magnitude(mean) < _NEGLIGIBLE, 0, mean))
            store(weights, at, where(magnitude(weight) < _NEGLIGIBLE, 0, weight))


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
    flipped: HostArray,
    inputs: Inputs,
    targets: Targets,
    state: HostArray,
    rule: Rule,
    order: HostArray,
    rates: HostArray,
    buffers: Buffers,
    losses: HostArray,
    board: HostArray,
    scratches: HostArray,
    worker: int,
) -> None:
    """A step has two phases: tasks share out the batch's rows, and then the rows of weights.
    No sum is split between tasks, so their number does not change the result."""
    n_tasks, batch, n_phases = len(scratches), len(losses), 2 * len(rates)
    scratch = advance(pointer(scratches), worker * scratches.shape[1])
    adds = bool(wide(0))  # not a literal, as in sum_chunks
    while True:
        phase, task = claim_task(pointer(board), n_tasks, n_phases, worker)
        if phase == n_phases:
            return
        step = phase // 2
        count = min(batch, len(order) - step * batch)
        if phase % 2 == 0:
            stop = count * (task + 1) // n_tasks
            for top in range(count * task // n_tasks, stop, BLOCK):
                rows, n_rows = advance(pointer(order), step * batch + top), min(BLOCK, stop - top)
                own_losses = advance(pointer(losses), top)
                run_forwards(network, pointer(weights), inputs, rows, n_rows, buffers, top)
                measure_losses(network, targets, rows, n_rows, buffers, top, scratch, own_losses)
                if not rule.updates_first:
                    run_backwards(network, pointer(weights), flipped, n_rows, buffers, top)
        else:
            for layer in range(len(network.sizes) - 2, -1, -1):
                height = network.sizes[layer] + 1
                end = height * (task + 1) // n_tasks
                for first in range(height * task // n_tasks, end, STRIP):
                    stop, rate = min(first + STRIP, end), rates[step]
                    sum_gradient(network, buffers, count, layer, first, stop, scratch, adds)
                    _update_rows(
                        network, weights, state, rule, rate, count, layer, first, stop, scratch
                    )
                    if layer and len(flipped):
                        _flip_rows(network, pointer(weights), flipped, layer, first, stop)
                if layer and rule.updates_first:  # There is one task.
                    run_layer_backwards(
                        network, pointer(weights), flipped, count, buffers, wide(0), layer
                    )
        finish_task(pointer(board))
