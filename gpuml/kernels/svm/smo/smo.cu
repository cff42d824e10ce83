// Defines: REAL, the type of kernel values. The arguments are described in __init__.py.
#include "solve.cuh"

// The number of threads must divide N_BINS.
KERNEL __launch_bounds__(1024) choose_sets(
    const i64* offsets, const i64* first_rows, const f64* costs, f64* values, const f64* residuals,
    u8* is_chosen, f64* gaps, const i64* steps, i32* members, i32* rows, i32* sizes, f64* changes,
    i32 capacity, i32 n_constraints, f64 tolerance, i64 max_steps) {
    __shared__ i32 kept[MAX_MEMBERS];
    const i64 index = blockIdx.x;
    if (!(gaps[index] > tolerance)) return;
    const Problem problem = problem_at(offsets + 2 * index, costs, residuals, values);
    members += index * capacity, rows += index * capacity, is_chosen += offsets[2 * index];
    const int n_before = sizes[index];
    const int split = n_constraints == 2 ? problem.boundary : problem.length;
    f64 high, low, other_high, other_low;
    find_extremes(problem, 0, split, high, low);
    find_extremes(problem, split, problem.length, other_high, other_low);
    const f64 larger_gap = fmax(high - low, other_high - other_low);
    const f64 gap = isnan(high) ? high : isnan(other_high) ? other_high : larger_gap;
    int size = 0;
    __syncthreads();
    if (gap > tolerance && steps[index] < max_steps) {
        if (problem.length <= capacity) {
            size = problem.length;
            for (int at = threadIdx.x; at < size; at += blockDim.x) members[at] = at;
        } else {
            const int n_kept =
                keep_free(problem, members, n_before, capacity * 3 / 4, is_chosen, kept);
            for (int turn = 0; turn < 2 * n_constraints; ++turn) {
                const bool rises = turn % 2 == 0, is_other = turn >= 2;
                const f64 best = is_other ? (rises ? other_high : other_low) : (rises ? high : low);
                const f64 scale = (rises ? N_BINS : -N_BINS) / (2 * gap);
                auto bin_of = [&](int at) {
                    const f64 distance = (best - problem.residuals[at]) * scale;
                    const bool can_move = rises ? problem.can_rise(at) : problem.can_fall(at);
                    return can_move && !is_chosen[at] && distance < N_BINS ? int(distance) : N_BINS;
                };
                const int quota = (capacity - n_kept - size) / (2 * n_constraints - turn);
                size += take_best(is_other ? split : 0, is_other ? problem.length : split, quota,
                                  bin_of, is_chosen, members + size);
            }
            for (int at = threadIdx.x; at < n_kept; at += blockDim.x) members[size + at] = kept[at];
            size += n_kept;
        }
    }
    __syncthreads();
    for (int place = threadIdx.x; place < capacity; place += blockDim.x) {
        changes[index * capacity + place] = 0;
        if (place >= size) continue;
        const int at = members[place], is_second = at >= problem.boundary;
        rows[place] = first_rows[2 * index + is_second] + at - is_second * problem.boundary;
        is_chosen[at] = 0;
    }
    if (threadIdx.x == 0) gaps[index] = gap, sizes[index] = size;
}

KERNEL __launch_bounds__(MAX_MEMBERS / PER_THREAD, 1) solve_sets(
    const i64* offsets, const f64* costs, f64* values, const f64* residuals, const f64* gaps,
    i64* steps, const i32* members, const i32* sizes, f64* changes, i32 capacity, i32 n_constraints,
    f64 tolerance, i64 max_steps, i64 first, const REAL* blocks) {
    const i64 index = first + blockIdx.x;
    const int size = sizes[index];
    if (size == 0) return;
    const Problem problem = problem_at(offsets + 2 * index, costs, residuals, values);
    const f64 goal = fmax(0.9 * tolerance, size == problem.length ? 0 : 0.1 * gaps[index]);
    const int n_steps = solve_set(
        problem, members + index * capacity, size, capacity,
        blocks + (i64)blockIdx.x * capacity * capacity, n_constraints, goal,
        min(64ll * capacity, max_steps - steps[index]), changes + index * capacity);
    if (threadIdx.x == 0) steps[index] += n_steps;
}

// A thread for each residual. The first warp lists the rows in use, so the sum has no branch.
KERNEL update_gradient(const i64* offsets, const i64* first_rows, f64* residuals,
                       const f64* changes, const i32* slots, i32 capacity,
                       const REAL* __restrict__ pool, i64 n_rows, i64 blocks_per_side) {
    __shared__ i32 used_slots[MAX_MEMBERS];
    __shared__ f64 used_changes[MAX_MEMBERS];
    __shared__ int n_used;
    const i64 side = blockIdx.x / blocks_per_side, length = offsets[side + 1] - offsets[side];
    const i64 start = blockIdx.x % blocks_per_side * blockDim.x, at = start + threadIdx.x;
    if (start >= length) return;
    if (warp_id() == 0) {
        int count = 0;
        for (int place = lane_id(); place < capacity; place += WARP) {
            const i32 slot = slots[side * capacity + place];
            const u32 votes = __ballot_sync(ALL_LANES, slot >= 0);
            if (slot >= 0) {
                used_slots[count + rank_among(votes)] = slot;
                used_changes[count + rank_among(votes)] = changes[side / 2 * capacity + place];
            }
            count += __popc(votes);
        }
        if (lane_id() == 0) n_used = count;
    }
    __syncthreads();
    if (at >= length) return;
    const REAL* column = pool + first_rows[side] + at;
    f64 sum = 0;
#pragma unroll 8
    for (int i = 0; i < n_used; ++i)
        sum = fma(used_changes[i], widen(column[used_slots[i] * n_rows]), sum);
    residuals[offsets[side] + at] -= sum;
}
