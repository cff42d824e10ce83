// Sends a node's samples to its children, in every kind of tree. Every thread of the block calls these.
#include "../../_cuda/common.cuh"
#include "../binning/bins.cuh"
#include "../forest.cuh"

constexpr int NO_BIN = -1, SAMPLES_PER_THREAD = 4, COUNT_BITS = 21;

// A split's `sides` have a bit for each code that goes left.
DEVICE bool goes_left(const u32* sides, int code) { return sides[code / 32] >> code % 32 & 1; }

DEVICE u32 ordered_sides(int word, int last_left_bin, bool missing_left) {
    const int n_set = min(max(last_left_bin + 1 - 32 * word, 0), 32);
    return ((1ull << n_set) - 1) | (u32)(missing_left && word == MISSING_BIN / 32) << MISSING_BIN % 32;
}

DEVICE u32 listed_sides(int word, const u8* order, int start, int stop) {
    u32 bits = 0;
    for (int at = start; at < stop; ++at)
        if (order[at] / 32 == word) bits |= 1u << order[at] % 32;
    return bits;
}

// The sum over the threads before this one; `total` gets the sum over all. Calls in a loop
// alternate `parity`, which saves a second barrier.
DEVICE u64 block_prefix_sum(u64 own, int parity, u64& total) {
    __shared__ u64 warp_totals[2][WARP];
    const u64 within_warp = warp_prefix_sum(own);
    if (lane_id() == WARP - 1) warp_totals[parity][warp_id()] = within_warp;
    __syncthreads();
    u64 before = within_warp - own;
    total = 0;
    for (int warp = 0; warp < warp_count(); ++warp) {
        if (warp == warp_id()) before += total;
        total += warp_totals[parity][warp];
    }
    return before;
}

// The place of this thread's item, if it has one, in a list of `*length` that all blocks append to.
DEVICE i32 reserve_place(bool has_item, int parity, i32* length) {
    __shared__ i32 reserved[2];
    u64 total;
    const u64 place = block_prefix_sum(has_item, parity, total);
    if (threadIdx.x == 0) reserved[parity] = atomicAdd(length, (i32)total);
    __syncthreads();
    return reserved[parity] + place;
}

struct Progress {
    i32 n_left, n_right, n_pending;
};

// The left child fills `destination` from its start, and the right one from its end. Samples in the two
// bins that are named wait in `pending`. If blocks share the node, they reserve places in `shared_counts`.
template <typename Sample> struct Routes {
    const Sample* source;
    Sample *destination, *pending;
    i32 n_rows;
    const u32* sides;
    i32 low_bin, high_bin;
    i32* shared_counts;
};

// Routes the samples from `first` to `stop`, after those that are `done`.
template <typename Sample, typename CodeOf>
DEVICE Progress route(const Routes<Sample>& to, Progress done, int first, int stop, CodeOf code_of) {
    __shared__ i32 reserved[2][3];
    enum Route { LEFT, RIGHT, PENDING, NOWHERE };
    const auto count_of = [](u64 counts, int route) -> i32 {
        return counts >> COUNT_BITS * route & ((1 << COUNT_BITS) - 1);
    };
    for (int parity = 0; first < stop; first += blockDim.x * SAMPLES_PER_THREAD, parity ^= 1) {
        const int own = first + threadIdx.x * SAMPLES_PER_THREAD;
        Sample samples[SAMPLES_PER_THREAD];
        int routes[SAMPLES_PER_THREAD];
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j)
            if (own + j < stop) samples[j] = to.source[own + j];
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j) routes[j] = own + j < stop ? code_of(samples[j]) : 0;
        u64 counts = 0, total;
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j) {
            const int code = routes[j];
            routes[j] = own + j >= stop                              ? NOWHERE
                        : code == to.low_bin || code == to.high_bin ? PENDING
                        : goes_left(to.sides, code)                 ? LEFT
                                                                    : RIGHT;
            if (routes[j] != NOWHERE) counts += 1ull << COUNT_BITS * routes[j];
        }
        u64 before = block_prefix_sum(counts, parity, total);
        if (to.shared_counts) {
            const int route = threadIdx.x;
            if (route < NOWHERE) reserved[parity][route] = atomicAdd(to.shared_counts + route, count_of(total, route));
            __syncthreads();
            done = {reserved[parity][LEFT], reserved[parity][RIGHT], reserved[parity][PENDING]};
        }
#pragma unroll
        for (int j = 0; j < SAMPLES_PER_THREAD; ++j) {
            if (routes[j] == NOWHERE) continue;
            const int place = count_of(before, routes[j]);
            if (routes[j] == PENDING) to.pending[done.n_pending + place] = samples[j];
            else if (routes[j] == LEFT) to.destination[done.n_left + place] = samples[j];
            else to.destination[to.n_rows - 1 - done.n_right - place] = samples[j];
            before += 1ull << COUNT_BITS * routes[j];
        }
        done.n_left += count_of(total, LEFT);
        done.n_right += count_of(total, RIGHT);
        done.n_pending += count_of(total, PENDING);
    }
    __syncthreads();
    return done;
}
