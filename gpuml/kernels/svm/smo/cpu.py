import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.kernels.svm.smo import N_BINS, Duals, Settings, WorkingSets
from gpuml.kernels.svm.smo.cpu_choose import choose
from gpuml.kernels.svm.smo.cpu_solve import N_SCRATCH_ROWS, solve
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_COLUMNS = 2048  # residuals that stay in the first-level cache


def best_set_size(n_variables: int, n_problems: int) -> int:
    # A round has a fixed cost, which many problems share. A set's own cost grows as its square.
    if n_problems <= 3:
        return 1024 if n_variables > 8192 else 512
    return 128 if n_variables <= 1024 else 256


def choose_sets(backend: Backend, duals: Duals, sets: WorkingSets, settings: Settings) -> None:
    n_problems = len(duals.gaps)
    length = len(duals.values) // n_problems

    def work(span: tuple[int, int]) -> None:
        longest = np.diff(duals.offsets[2 * span[0] : 2 * span[1] + 1 : 2]).max()
        kept, counts = np.empty_like(sets.members[0]), np.empty(N_BINS + 1, np.int32)
        choose(duals, sets, settings, *span, kept, counts, np.empty((2, longest), np.int32))

    tasks = spans(n_problems, backend.n_threads, 2**15 // length, 2**24 // length)
    run_tasks(work, tasks, backend.n_threads)


def solve_sets(
    backend: Backend,
    duals: Duals,
    sets: WorkingSets,
    settings: Settings,
    first: int,
    blocks: HostArray,
) -> None:
    def work(span: tuple[int, int]) -> None:
        scratch = aligned_zeros((N_SCRATCH_ROWS, blocks.shape[1]), blocks.dtype)
        solve(duals, sets, settings, first + span[0], blocks[slice(*span)], scratch)

    most = max(64, 2**20 // blocks[0].size)
    run_tasks(work, spans(len(blocks), backend.n_threads, 8, most), backend.n_threads)


def update_gradient(
    backend: Backend,
    duals: Duals,
    changes: HostArray,
    slots: HostArray,
    pool: HostArray,
    longest: int,
) -> None:
    n_pieces = -(-longest // _COLUMNS)
    terms = min(longest, _COLUMNS) * changes.shape[1]

    def work(span: tuple[int, int]) -> None:
        scratch = np.empty_like(slots[0, 0]), aligned_zeros((_COLUMNS,), np.float64)
        _update_gradient(duals, changes, slots, pool, *span, *scratch)

    tasks = spans(2 * len(changes) * n_pieces, backend.n_threads, 2**20 // terms, 2**26 // terms)
    run_tasks(work, tasks, backend.n_threads)


@kernel
def _update_gradient(
    duals: Duals,
    changes: HostArray,
    slots: HostArray,
    pool: HostArray,
    first: int,
    stop: int,
    used: HostArray,
    scratch: HostArray,
) -> None:
    stride, n_problems, decrements = pool.shape[1], len(changes), pointer(scratch)
    for task in range(first, stop):
        problem, start = task // 2 % n_problems, task // (2 * n_problems) * _COLUMNS
        side = 2 * problem + task % 2
        width = min(duals.offsets[side + 1] - duals.offsets[side] - start, _COLUMNS)
        # In a regression both sides have the same rows, and one sum serves them.
        low, boundary, high = duals.offsets[2 * problem : 2 * problem + 3]
        is_shared = duals.first_rows[side] == duals.first_rows[side ^ 1]
        is_shared &= boundary - low == high - boundary
        if is_shared and task % 2:
            continue
        for x in range(width):
            decrements[x] = 0
        values = advance(pointer(pool), duals.first_rows[side] + start)
        where = advance(pointer(slots), side * len(used))
        moved = advance(pointer(changes), problem * len(used))
        count = 0
        for member in range(len(used)):
            used[count] = member
            count += where[member] >= 0
        for at in range(0, count - 3, 4):
            i, j, k, m = used[at], used[at + 1], used[at + 2], used[at + 3]
            a, b = advance(values, where[i] * stride), advance(values, where[j] * stride)
            c, d = advance(values, where[k] * stride), advance(values, where[m] * stride)
            by_a, by_b, by_c, by_d = moved[i], moved[j], moved[k], moved[m]
            for x in range(width):
                decrements[x] += (by_a * a[x] + by_b * b[x]) + (by_c * c[x] + by_d * d[x])
        for at in range(count & -4, count):
            a, by_a = advance(values, where[used[at]] * stride), moved[used[at]]
            for x in range(width):
                decrements[x] += by_a * a[x]
        for own in range(side, side + 1 + is_shared):
            residuals = advance(pointer(duals.residuals), duals.offsets[own] + start)
            for x in range(width):
                residuals[x] -= decrements[x]
