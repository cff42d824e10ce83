from functools import partial
from typing import Any

import numpy as np

from gpuml.kernels._cpu.jit import read_only
from gpuml.kernels._cpu.simd import aligned_zeros, padded
from gpuml.kernels._cpu.spin_barrier import run_phases
from gpuml.kernels.dense.mlp import GAUSSIAN, Inputs, Network, Rule, Targets
from gpuml.kernels.dense.mlp import cpu_kernels as compiled
from gpuml.kernels.dense.mlp.cpu_kernels import BLOCK, STRIP, Workspace
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

COPIES_OF_ROWS = 0
# Work is counted in rows times weights.
_SMALLEST_TASK, _LARGEST_TASK, _SMALLEST_PART_OF_A_STEP = 2**21, 2**31, 2**18
_CHUNKS, _MOST_BLOCKS_IN_A_CHUNK, _BYTES_OF_PARTIALS = 32, 32, 2**26
_FEWEST_ROWS_TO_TRANSPOSE, _LARGEST_BATCH = 8, 2048
_CELLS_IN_A_BLOCK = 2**15
_WORK_OF_A_ROW = 512  # beside that of its columns


def placed(backend: Backend, flat: HostArray) -> HostArray:
    copy = aligned_zeros(flat.shape, flat.dtype)
    copy[...] = flat
    return copy


class _Workspaces:
    """Buffers that threads borrow, so that a short call need not allocate and clear its own."""

    def __init__(self, network: Network, n_rows: int, dtype: Any) -> None:
        self._network, self._dtype = network, dtype
        self._starts = np.append(0, network.widths.cumsum()) * n_rows
        self._idle: list[tuple[HostArray, HostArray, HostArray]] = []

    def take(self, weights: HostArray, transposes: HostArray) -> Workspace:
        try:
            buffers = self._idle.pop()
        except IndexError:
            values, sums, errors = aligned_zeros((3, self._starts[-1]), self._dtype)
            buffers = values, sums if self._network.hidden.kind == GAUSSIAN else values, errors
        return Workspace(self._network, weights, transposes, *buffers, self._starts)

    def put_back(self, workspace: Workspace) -> None:
        self._idle.append((workspace.values, workspace.sums, workspace.errors))


def _is_narrow(network: Network) -> bool:
    """Whether it has no hidden layer, and so few outputs that vectors should run along rows."""
    n_in, n_out = network.sizes[:2].tolist()
    most = max(1, min(n_in // 24, int(network.widths[1]) // 2))
    return bool(len(network.sizes) == 2 and n_out <= most)


def _by_output(network: Network, flat: HostArray) -> HostArray:
    """A view of a narrow network's weights, as (outputs, padded inputs)."""
    matrix: HostArray = network.matrices(flat)[0]
    return matrix[:, : network.sizes[1]].T


class Forward:
    def __init__(
        self,
        backend: Backend,
        network: Network,
        weights: HostArray,
        centres: HostArray,
        factors: HostArray,
    ) -> None:
        self._backend, is_narrow = backend, _is_narrow(network)
        self._weights = placed(
            backend, _by_output(network, weights) if is_narrow else weights
        ).ravel()
        self._n_outputs = int(network.sizes[-1])
        self._scaling = read_only(centres), read_only(factors)
        # Wide rows go through a few at a time, so that their copies stay in the cache.
        fewest = 3 if is_narrow else STRIP
        width = int(network.widths.max() if len(network.sizes) == 2 else network.widths[0])
        block = min(BLOCK, fewest * max(1, _CELLS_IN_A_BLOCK // (fewest * width)))
        self._work_each = len(self._weights) + 8 * width + _WORK_OF_A_ROW
        self._arange = np.arange(block, dtype=np.int32)
        self._workspaces = _Workspaces(network, block, weights.dtype)

    def __call__(self, rows: HostArray) -> HostArray:
        out = np.empty((len(rows), self._n_outputs), rows.dtype)
        work = partial(self._run, read_only(rows), out)
        run_spans(work, len(rows), self._work_each, self._backend.n_threads, _SMALLEST_TASK)
        return out

    def _run(self, rows: HostArray, out: HostArray, start: int, stop: int) -> None:
        workspace = self._workspaces.take(self._weights, self._weights[:0])
        inputs = Inputs(rows[start:stop], *self._scaling)
        compiled.predict(workspace, inputs, self._arange, out[start:stop])
        self._workspaces.put_back(workspace)


class Learner:
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        self._backend, self._network, self._dtype = backend, network, inputs.rows.dtype
        arrays = (read_only(array) for array in targets[:3])
        self._examples = Inputs(*map(read_only, inputs)), Targets._make((*arrays, *targets[3:]))
        self._transposes = aligned_zeros((network.offsets[-1] - network.offsets[1],), self._dtype)
        self._scratch_size = int(2 * padded(STRIP, self._dtype) * network.widths[1:].max())
        self._is_narrow = _is_narrow(network)
        self._workspaces = _Workspaces(network, BLOCK, self._dtype)

    def gradient(self, weights: HostArray, start: int, stop: int) -> tuple[Any, HostArray]:
        return self._gradient(weights, np.arange(start, stop, dtype=np.int32))

    def descend(
        self,
        weights: HostArray,
        state: HostArray,
        rule: Rule,
        batch: int,
        order: HostArray,
        rates: HostArray,
    ) -> Any:
        if batch > _LARGEST_BATCH:
            total = np.float64(0)
            for step, rate in enumerate(rates):
                rows = order[step * batch : (step + 1) * batch]
                loss, gradient = self._gradient(weights, rows)
                gradient, total = gradient.astype(self._dtype), total + loss
                compiled.update(self._network, weights, (rule, state, rate, len(rows)), gradient)
            return total
        transposes = self._transposes[: None if batch >= _FEWEST_ROWS_TO_TRANSPOSE else 0]
        workspace = _Workspaces(self._network, batch, self._dtype).take(weights, transposes)
        compiled.transpose_weights(self._network, weights, transposes)
        worth = batch * len(weights) // _SMALLEST_PART_OF_A_STEP
        n_tasks = 1 if rule.updates_first else max(1, min(self._backend.n_threads, worth))
        scratches, losses = (
            aligned_zeros((n_tasks, self._scratch_size), self._dtype),
            np.zeros(batch),
        )
        take_steps = partial(compiled.take_steps, workspace, self._examples, rule, state)
        n_steps = max(1, _LARGEST_TASK // (max(batch, 32) * len(weights)))
        for first in range(0, len(rates), n_steps):
            rows = order[first * batch : (first + n_steps) * batch]
            run_phases(
                partial(take_steps, rows, rates[first : first + n_steps], losses, scratches),
                n_tasks,
            )
        return losses.sum()

    def _gradient(self, weights: HostArray, order: HostArray) -> tuple[Any, HostArray]:
        """Chunks depend on the number of rows alone, and their sums are added in order."""
        if len(self._transposes):
            compiled.transpose_weights(self._network, weights, self._transposes)
        chunk = BLOCK * min(-(-len(order) // (_CHUNKS * BLOCK)), _MOST_BLOCKS_IN_A_CHUNK)
        wave = chunk * max(4, _BYTES_OF_PARTIALS // weights.nbytes)
        loss, gradient = np.float64(0), np.zeros(len(weights))
        sums = gradient
        if self._is_narrow:
            sums = _by_output(self._network, gradient)
            weights = placed(self._backend, _by_output(self._network, weights)).ravel()
        for start in range(0, len(order), wave):
            losses, partials = self._sum_chunks(weights, order[start : start + wave], chunk)
            loss += losses.sum()
            sums += partials.sum(axis=0, dtype=np.float64).reshape(sums.shape)
        return loss, gradient

    def _sum_chunks(
        self, weights: HostArray, order: HostArray, chunk: int
    ) -> tuple[HostArray, HostArray]:
        n_chunks = -(-len(order) // chunk)
        losses = np.zeros((n_chunks, BLOCK))
        partials = aligned_zeros((n_chunks, len(weights)), self._dtype)
        add_wide = partial(compiled.sum_chunks, len(self._network.sizes) - 2 or None)
        add = compiled.sum_narrow_chunks if self._is_narrow else add_wide

        def work(start: int, stop: int) -> None:
            workspace = self._workspaces.take(weights, self._transposes)
            rows, out = order[start * chunk : stop * chunk], (losses[start:], partials[start:])
            scratch = aligned_zeros((self._scratch_size,), self._dtype)
            add(workspace, self._examples, rows, chunk, scratch, out)
            self._workspaces.put_back(workspace)

        cost = 3 * chunk * int(self._network.offsets[-1])
        run_spans(work, n_chunks, cost, self._backend.n_threads, 3 * _SMALLEST_TASK)
        return losses, partials
