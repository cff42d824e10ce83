// The choice of working sets, by a block for each problem. Twin: cpu_choose.py.
#include "../../_cuda/common.cuh"

constexpr int N_BINS = 1024, MAX_MEMBERS = 1024;

DEVICE f64 infinity() { return __longlong_as_double(0x7ff0000000000000ll); }

// One problem's variables, counted from its first.
struct Problem {
    const f64 *costs, *residuals;
    f64* values;
    int boundary, length;

    DEVICE f64 least(int at) const { return at < boundary ? 0 : -costs[at]; }
    DEVICE f64 most(int at) const { return at < boundary ? costs[at] : 0; }
    DEVICE bool can_rise(int at) const { return values[at] < most(at); }
    DEVICE bool can_fall(int at) const { return values[at] > least(at); }
};

DEVICE Problem problem_at(const i64* offsets, const f64* costs, const f64* residuals, f64* values) {
    const i64 start = offsets[0];
    return {costs + start, residuals + start, values + start, int(offsets[1] - start),
            int(offsets[2] - start)};
}

// The sum over the threads before this one. Every thread must call it, and gets `total`.
DEVICE int count_before(int count, int& total) {
    __shared__ int warp_totals[WARP];
    const int through = warp_prefix_sum(count);
    if (lane_id() == WARP - 1) warp_totals[warp_id()] = through;
    __syncthreads();
    int before = through - count;
    total = 0;
    for (int warp = 0; warp < warp_count(); ++warp) {
        before += warp < warp_id() ? warp_totals[warp] : 0;
        total += warp_totals[warp];
    }
    __syncthreads();
    return before;
}

// The highest residual that can rise and the lowest that can fall, or NaN if one is not finite.
DEVICE void find_extremes(const Problem& problem, int first, int stop, f64& high, f64& low) {
    f64 nan_probe = 0;
    high = -infinity(), low = infinity();
    for (int at = first + threadIdx.x; at < stop; at += blockDim.x) {
        const f64 residual = problem.residuals[at];
        if (problem.can_rise(at)) high = fmax(high, residual);
        if (problem.can_fall(at)) low = fmin(low, residual);
        nan_probe += residual * 0;
    }
    high = block_reduce(high, Greatest()) + block_reduce(nan_probe, Sum());
    low = block_reduce(low, Least());
}

// Appends up to `quota` variables with the lowest `bin_of` to `chosen`, and counts them.
template <typename Bin>
DEVICE int take_best(int first, int stop, int quota, Bin bin_of, u8* is_chosen, i32* chosen) {
    __shared__ int counts[N_BINS];
    for (int bin = threadIdx.x; bin < N_BINS; bin += blockDim.x) counts[bin] = 0;
    __syncthreads();
    for (int at = first + threadIdx.x; at < stop; at += blockDim.x) {
        const int bin = bin_of(at);
        if (bin < N_BINS) atomicAdd(counts + bin, 1);
    }
    __syncthreads();
    const int share = N_BINS / blockDim.x, *own = counts + share * threadIdx.x;
    int n_own = 0, n_sure = 0, n_tied = 0, total;
    for (int bin = 0; bin < share; ++bin) n_own += own[bin];
    int through = count_before(n_own, total), n_whole_bins = 0;
    for (int bin = 0; bin < share; ++bin) n_whole_bins += (through += own[bin]) < quota;
    const int last = block_reduce(n_whole_bins, Sum());

    for (int at = first + threadIdx.x; at < stop; at += blockDim.x) {
        const int bin = bin_of(at);
        n_sure += bin < last;
        n_tied += bin == last && bin < N_BINS;
    }
    int all_sure, all_tied, sure = count_before(n_sure, all_sure);
    int tied = all_sure + count_before(n_tied, all_tied);
    for (int at = first + threadIdx.x; at < stop && n_sure + n_tied; at += blockDim.x) {
        const int bin = bin_of(at);
        if (bin > last || bin == N_BINS) continue;
        const int place = bin < last ? sure++ : tied++;
        if (place < quota) chosen[place] = at, is_chosen[at] = 1;
    }
    __syncthreads();
    return min(quota, all_sure + all_tied);
}

// Moves to `kept` the first `room` of the members that are off their bounds.
DEVICE int keep_free(const Problem& problem, const i32* members, int size, int room, u8* is_chosen,
                     i32* kept) {
    int n_kept = 0;
    for (int start = 0; start < size; start += blockDim.x) {
        const int at = start + threadIdx.x < size ? members[start + threadIdx.x] : -1;
        const bool is_free = at >= 0 && problem.can_rise(at) && problem.can_fall(at);
        int total;
        const int place = n_kept + count_before(is_free, total);
        if (is_free && place < room) kept[place] = at, is_chosen[at] = 1;
        n_kept += total;
    }
    __syncthreads();
    return min(n_kept, room);
}
