// SMO inside a working set, by one block. Twin: cpu_solve.py.
//
// Steps follow one another, so what counts is the latency of one: two reductions, each with one
// barrier, and two rows of the matrix.
#include "../../distance/panels.cuh"
#include "choose.cuh"

constexpr int PER_THREAD = 4;  // neighbouring members for each thread, in registers
constexpr int MAX_WARPS = MAX_MEMBERS / PER_THREAD / WARP;
constexpr f64 TAU = 1e-12;

// A key is the leading bits of a score above a place, and zero stands for no candidate. Scores
// within 2^-13 of one another may pass for equal. That can end a set early, but never a problem,
// whose gap is measured anew.
constexpr u32 PLACE_BITS = MAX_MEMBERS - 1, TOP_BIT = 0x80000000u;

DEVICE u32 key_of(u32 score, int place) {
    return (max(score, PLACE_BITS + 1) & ~PLACE_BITS) | place;
}

DEVICE u32 ordered_bits(f32 value) {
    return __float_as_uint(value) ^ (__float_as_int(value) >> 31 | TOP_BIT);
}

DEVICE u32 warp_max(u32 key) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, key);
#else
    return warp_reduce(key, Greatest());
#endif
}

// Gives every thread all the warps' keys. One `posted` must not be used twice in a row.
DEVICE Run<u32, MAX_WARPS> exchanged(u32 warp_key, u32* posted) {
    if (lane_id() == 0) posted[warp_id()] = warp_key;
    __syncthreads();
    return load_run<MAX_WARPS>(posted);
}

// Of two numbers that are not negative, without the float64 units.
DEVICE i64 bits_of(f64 value) { return __double_as_longlong(value); }
DEVICE f64 smaller(f64 a, f64 b) { return bits_of(b) < bits_of(a) ? b : a; }

// Returns the number of steps taken.
DEVICE int solve_set(const Problem& problem, const i32* members, int size, int capacity,
                     const REAL* __restrict__ block, int n_constraints, REAL goal, int allowed,
                     f64* changes) {
    __shared__ __align__(16) u32 posted[2][MAX_WARPS];
    __shared__ __align__(16) REAL diagonal[MAX_MEMBERS];
    __shared__ __align__(16) REAL residuals[2][MAX_MEMBERS];  // in turn
    __shared__ f64 rooms[2][MAX_MEMBERS];                     // to rise, and to fall
    const int first = threadIdx.x * PER_THREAD;
    const REAL* own_columns = block + min(first, capacity - PER_THREAD);
    if (threadIdx.x < 2 * MAX_WARPS) posted[threadIdx.x / MAX_WARPS][threadIdx.x % MAX_WARPS] = 0;

    // Only differences within a part matter, and small numbers keep more of their digits.
    f64 origins[2] = {-infinity(), -infinity()};
    u32 can_rise = 0, can_fall = 0, is_second = 0;  // a bit for each of the thread's members
    Run<REAL, PER_THREAD> own_diagonal, residual;
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        const int place = min(first + k, size - 1), at = members[place];
        const bool rises = first + k < size && problem.can_rise(at);
        const bool second = n_constraints == 2 && at >= problem.boundary;
        rooms[0][first + k] = problem.most(at) - problem.values[at];
        rooms[1][first + k] = problem.values[at] - problem.least(at);
        can_rise |= rises << k, is_second |= second << k;
        can_fall |= (first + k < size && problem.can_fall(at)) << k;
        diagonal[first + k] = own_diagonal.at[k] = block[place * capacity + place];
        if (rises && !second) origins[0] = fmax(origins[0], problem.residuals[at]);
        if (rises && second) origins[1] = fmax(origins[1], problem.residuals[at]);
    }
    origins[0] = block_reduce(origins[0], Greatest());
    origins[1] = block_reduce(origins[1], Greatest());
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        const f64 origin = is_second >> k & 1 ? origins[1] : origins[0];
        residual.at[k] =
            problem.residuals[members[min(first + k, size - 1)]] - (isinf(origin) ? 0 : origin);
    }
    __syncthreads();

    // Four threads each change one room of a step's pair. They wait for the next step's first
    // barrier, by when all have read the rooms, and work while the first row arrives.
    f64 *pending_room = nullptr, step = 0;
    const auto settle = [&] {
        if (pending_room) *pending_room += threadIdx.x % 2 ? step : -step;
        pending_room = nullptr;
    };
    int n_steps = 0;
    for (int n_settled = 0, turn = 0; n_settled++ < n_constraints && n_steps < allowed; turn ^= 1) {
        const u32 in_part = turn + 1 < n_constraints ? is_second : ~is_second;
        u32 key = 0;
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k)
            if ((can_rise & in_part) >> k & 1)
                key = max(key, key_of(ordered_bits(residual.at[k]), first + k));
        store_run(residuals[turn] + first, residual);
        const auto ups = exchanged(warp_max(key), posted[0]);
#pragma unroll
        for (int warp = 0; warp < MAX_WARPS; ++warp) key = max(key, ups.at[warp]);
        const int i = key & PLACE_BITS;
        const u32 may_fall = key ? can_fall & in_part : 0;
        const auto up_row = load_run<PER_THREAD>(own_columns + i * capacity);
        const REAL up_residual = residuals[turn][i], up_diagonal = diagonal[i];
        settle();

        // The root of the second-order gain ranks pairs alike, and takes no division.
        REAL gap = 0;
        key = 0;
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k) {
            const REAL violation = may_fall >> k & 1 ? up_residual - residual.at[k] : 0;
            const f32 curvature = fma((REAL)-2, up_row.at[k], up_diagonal + own_diagonal.at[k]);
            const f32 score = f32(violation) * rsqrtf(fmax(curvature, (f32)TAU));
            if (violation > 0) key = max(key, key_of(__float_as_uint(score) & ~TOP_BIT, first + k));
            gap = fmax(gap, violation);
        }
        const u32 goes_on = __any_sync(ALL_LANES, gap > goal) ? TOP_BIT : 0;
        const auto downs = exchanged(warp_max(key) | goes_on, posted[1]);
        u32 any_bits = 0;
#pragma unroll
        for (int warp = 0; warp < MAX_WARPS; ++warp)
            key = max(key, downs.at[warp] & ~TOP_BIT), any_bits |= downs.at[warp];
        if (!(any_bits & TOP_BIT)) continue;

        const int j = key & PLACE_BITS;
        const auto down_row = load_run<PER_THREAD>(own_columns + j * capacity);
        const REAL curvature = fma((REAL)-2, block[i * capacity + j], up_diagonal + diagonal[j]);
        const REAL best = (up_residual - residuals[turn][j]) / fmax(curvature, (REAL)TAU);
        const f64 up_room = rooms[0][i], down_room = rooms[1][j];
        step = smaller(smaller(up_room, down_room), fabs(best));
        const u32 up_bit = i / PER_THREAD == threadIdx.x ? 1 << i % PER_THREAD : 0;
        const u32 down_bit = j / PER_THREAD == threadIdx.x ? 1 << j % PER_THREAD : 0;
        if (bits_of(step)) can_fall |= up_bit, can_rise |= down_bit;
        if (bits_of(step) == bits_of(up_room)) can_rise &= ~up_bit;
        if (bits_of(step) == bits_of(down_room)) can_fall &= ~down_bit;
        if (threadIdx.x < 4)
            pending_room = &rooms[(threadIdx.x + 1) / 2 % 2][threadIdx.x < 2 ? i : j];
#pragma unroll
        for (int k = 0; k < PER_THREAD; ++k)
            residual.at[k] = fma(down_row.at[k] - up_row.at[k], (REAL)step, residual.at[k]);
        ++n_steps, n_settled = 0;
    }
    __syncthreads();
    settle();
    __syncthreads();

    for (int place = threadIdx.x; place < size; place += blockDim.x) {
        // One bound is zero, so the room towards it is the value's magnitude, with all its digits.
        const int at = members[place], is_negative = at >= problem.boundary;
        const f64 cost = problem.costs[at], towards_zero = rooms[!is_negative][place];
        const f64 magnitude = rooms[is_negative][place] > 0 ? fmin(towards_zero, cost) : cost;
        const f64 value = is_negative ? 0 - magnitude : magnitude;
        changes[place] = value - problem.values[at];
        problem.values[at] = value;
    }
    return n_steps;
}
