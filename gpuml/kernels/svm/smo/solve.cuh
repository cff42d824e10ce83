// SMO inside a working set, by one block. Twin: cpu_solve.py.
#include "choose.cuh"

constexpr int PER_THREAD = 4;  // members for each thread, in registers
constexpr f64 TAU = 1e-12;

// A value and its place as one integer in the value's order. Zero stands for no candidate.
DEVICE u64 ordered_key(f32 value, int place) {
    const u32 bits = __float_as_uint(value);
    return (u64)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | u32(place + 1);
}
DEVICE int place_of(u64 key) { return int(u32(key)) - 1; }

// What the thread that owns a warp's best candidate tells the block.
struct Candidate {
    u64 key;
    f64 room;
    REAL residual, gap;
};

// The block's best candidate, with the widest gap. It has one barrier, so one `warp_bests` must
// not be used twice in a row.
DEVICE Candidate best_candidate(Candidate own, Candidate* warp_bests) {
    const u64 best = warp_reduce(own.key, Greatest());
    own.gap = warp_reduce(own.gap, Greatest());
    if (best ? own.key == best : lane_id() == 0) warp_bests[warp_id()] = own;
    __syncthreads();
    int winner = 0;
    REAL gap = warp_bests[0].gap;
    for (int warp = 1; warp < warp_count(); ++warp) {
        if (warp_bests[warp].key > warp_bests[winner].key) winner = warp;
        gap = fmax(gap, warp_bests[warp].gap);
    }
    return {warp_bests[winner].key, warp_bests[winner].room, warp_bests[winner].residual, gap};
}

// Returns the number of steps taken.
DEVICE i64 solve_set(const Problem& problem, const i32* members, int size, int capacity,
                     const REAL* __restrict__ block, int n_constraints, REAL goal, i64 allowed,
                     f64* changes) {
    __shared__ Candidate warp_bests[2][MAX_MEMBERS / PER_THREAD / WARP];
    __shared__ REAL diagonal[MAX_MEMBERS];
    // Only differences within a part matter, and small numbers keep more of their digits.
    f64 origins[2] = {-infinity(), -infinity()};
    f64 value[PER_THREAD], least[PER_THREAD], most[PER_THREAD];
    REAL residual[PER_THREAD], row[PER_THREAD];
    int part_of[PER_THREAD];
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        const int place = threadIdx.x + k * blockDim.x, at = members[min(place, size - 1)];
        value[k] = problem.values[at], least[k] = problem.least(at), most[k] = problem.most(at);
        part_of[k] = place >= size ? -1 : n_constraints == 2 && at >= problem.boundary;
        if (place < size) diagonal[place] = block[place * capacity + place];
        if (part_of[k] == 0 && value[k] < most[k])
            origins[0] = fmax(origins[0], problem.residuals[at]);
        if (part_of[k] == 1 && value[k] < most[k])
            origins[1] = fmax(origins[1], problem.residuals[at]);
    }
    origins[0] = block_reduce(origins[0], Greatest());
    origins[1] = block_reduce(origins[1], Greatest());
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        const int at = members[min(int(threadIdx.x + k * blockDim.x), size - 1)];
        const f64 origin = part_of[k] == 1 ? origins[1] : origins[0];
        residual[k] = problem.residuals[at] - (isinf(origin) ? 0 : origin);
    }
    __syncthreads();

    i64 n_steps = 0;
    for (int n_settled = 0, part = 0; n_settled++ < n_constraints && n_steps < allowed;) {
        part = (part + 1) & (n_constraints - 1);
        Candidate own = {};
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k) {
            const u64 key = ordered_key(residual[k], threadIdx.x + k * blockDim.x);
            if (part_of[k] == part && value[k] < most[k] && key > own.key)
                own = {key, most[k] - value[k], residual[k], 0};
        }
        const Candidate up = best_candidate(own, warp_bests[0]);
        const int i = max(place_of(up.key), 0);
        own = {};
        REAL gap = 0;
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k) {
            const int place = threadIdx.x + k * blockDim.x;
            row[k] = place < size ? block[i * capacity + place] : 0;
            const REAL violation = up.residual - residual[k];
            if (!(up.key && part_of[k] == part && value[k] > least[k] && violation > 0)) continue;
            const REAL curvature = fmax(diagonal[i] + diagonal[place] - 2 * row[k], (REAL)TAU);
            const u64 key = ordered_key(f32(violation) * f32(violation) / f32(curvature), place);
            // This candidate carries the pair's best step where the first carried a residual.
            if (key > own.key) own = {key, value[k] - least[k], violation / curvature, 0};
            gap = fmax(gap, violation);
        }
        own.gap = gap;
        const Candidate down = best_candidate(own, warp_bests[1]);
        if (!(down.gap > goal)) continue;
        const int j = place_of(down.key);
        const f64 step = fmin(fmin(up.room, down.room), (f64)down.residual);
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k) {
            const int place = threadIdx.x + k * blockDim.x;
            if (place == i) value[k] = step == up.room ? most[k] : value[k] + step;
            if (place == j) value[k] = step == down.room ? least[k] : value[k] - step;
            if (place < size)
                residual[k] = fma(block[j * capacity + place] - row[k], (REAL)step, residual[k]);
        }
        ++n_steps, n_settled = 0;
    }
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        const int place = threadIdx.x + k * blockDim.x;
        if (place >= size) continue;
        changes[place] = value[k] - problem.values[members[place]];
        problem.values[members[place]] = value[k];
    }
    return n_steps;
}
