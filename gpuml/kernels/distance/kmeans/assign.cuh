// The nearest centres of a panel's rows, RUN rows to a lane. A team of SHARERS warps takes a panel,
// each with a part of the centres, so that the panel comes from memory once.
#include "../panels.cuh"

constexpr int THREADS = 256, WARPS = THREADS / WARP;
constexpr int BLOCK_ROWS = 16;            // centres that are interleaved
constexpr int SWEEP = 64 / sizeof(REAL);  // centres that a lane sums at a time

struct Centres {
    const REAL *values, *norms;
    i32 count, n_columns;
};

struct Nearest {
    Run<REAL, RUN> scores;
    Run<i32, RUN> labels;

    DEVICE void offer(int centre, const Run<REAL, RUN>& others) {
#pragma unroll
        for (int j = 0; j < RUN; ++j)
            if (others.at[j] < scores.at[j]) scores.at[j] = others.at[j], labels.at[j] = centre;
    }
};

DEVICE Nearest no_centre() {
    const REAL infinity = __uint_as_float(0x7f800000);
    return {{infinity, infinity, infinity, infinity}, {}};
}

// Calls visit(centre, sums) for each of this warp's centres in order, with the squared differences
// or the products of the lane's rows.
template <bool IS_DIRECT, typename Visit>
DEVICE void for_own_centres(const REAL* __restrict__ rows, const Centres& centres, Visit visit) {
    const u32 n_sweeps = (centres.count + SWEEP - 1u) / SWEEP, part = (u32)warp_id() % SHARERS;
    const u32 stop = n_sweeps * (part + 1) / SHARERS * SWEEP;
#pragma unroll 1
    for (u32 first = n_sweeps * part / SHARERS * SWEEP; first < stop; first += SWEEP) {
        const REAL* group = centres.values + first % BLOCK_ROWS +
                            (i64)(first - first % BLOCK_ROWS) * centres.n_columns;
        const REAL* column = rows;
        Run<REAL, RUN> sums[SWEEP] = {};
#pragma unroll IS_DIRECT ? 1 : 2
        for (int left = centres.n_columns; left > 0; --left, column += PANEL, group += BLOCK_ROWS) {
            const auto row = load_run<RUN>(column);
            const auto centre = load_run<SWEEP>(group);
#pragma unroll
            for (int i = 0; i < SWEEP * RUN; ++i) {
                const REAL x = row.at[i % RUN], c = centre.at[i / RUN];
                REAL& sum = sums[i / RUN].at[i % RUN];
                sum = IS_DIRECT ? fma(x - c, x - c, sum) : fma(x, c, sum);
            }
        }
#pragma unroll
        for (int i = 0; i < SWEEP; ++i)
            if (first + i < centres.count) visit(first + i, sums[i]);
    }
}

// Gives each warp the least scores of all that share its panel, and returns a bit for each row
// whose nearest centre is this warp's. Every thread calls it, with a barrier before the next call.
DEVICE u32 pool_scores(Run<REAL, RUN>& scores) {
    __shared__ __align__(16) REAL posted[WARPS][PANEL];
    const int own = lane_id() * RUN, leader = warp_id() - warp_id() % SHARERS;
    store_run(posted[warp_id()] + own, scores);
    __syncthreads();
    scores = load_run<RUN>(posted[leader] + own);
    u32 wins = warp_id() == leader ? (1 << RUN) - 1 : 0;
#pragma unroll 1
    for (int warp = leader + 1; warp < leader + SHARERS; ++warp) {
        const auto others = load_run<RUN>(posted[warp] + own);
#pragma unroll
        for (int j = 0; j < RUN; ++j)
            if (others.at[j] < scores.at[j])
                scores.at[j] = others.at[j], wins = (wins & ~(1 << j)) | (warp == warp_id()) << j;
    }
    return wins;
}
