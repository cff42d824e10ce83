// A block's sums of the rows in each cluster, as `sum_groups` defines them.
#include "assign.cuh"

struct Tally {
    const REAL* rows;
    const f64 *weights, *anchor;
    const i32* earlier;  // Labels. Only the rows that have moved since are read.
    const f64 *earlier_weights, *earlier_sums;
    f64* partials;  // for each block, the clusters' weights and then their sums
    i64 n_rows;
    bool is_kept, has_weights, has_earlier, has_earlier_sums;

    DEVICE bool counts(i64 row, int label) const { return !has_earlier || earlier[row] != label; }
};

// The first block goes on from the earlier sums.
DEVICE void begin_sums(const Tally& tally, int n_centres, int n_cells, f64* sums) {
    const bool goes_on = tally.has_earlier_sums && blockIdx.x == 0;
#pragma unroll 1
    for (int at = threadIdx.x; at < n_cells; at += blockDim.x)
        sums[at] = !goes_on         ? 0
                   : at < n_centres ? tally.earlier_weights[at]
                                    : tally.earlier_sums[at - n_centres];
}

// A warp takes the clusters of one remainder and a lane some columns, so each cell has one thread,
// which adds in row order.
DEVICE void add_rows(const Tally& tally, const i32* labels, i64 start, i64 stop, int n_centres,
                     int n_columns, f64* sums) {
#pragma unroll 1
    for (i64 first = start; first < min(stop, tally.n_rows); first += WARP) {
        const i64 probe = min(first + lane_id(), tally.n_rows - 1);
        const bool counts = first + lane_id() == probe && tally.counts(probe, labels[probe]);
#pragma unroll 1
        for (int leaves = 0; leaves <= tally.has_earlier; ++leaves) {
            const int label = (leaves ? tally.earlier : labels)[probe];
            u32 chosen = __ballot_sync(ALL_LANES, counts && label % WARPS == warp_id());
            for (; chosen; chosen &= chosen - 1) {
                const int lane = __ffs(chosen) - 1, cluster = __shfl_sync(ALL_LANES, label, lane);
                const REAL* row = tally.rows + (first + lane) * n_columns;
                const f64 size = tally.has_weights ? tally.weights[first + lane] : 1;
                const f64 weight = leaves ? -size : size;
                f64* own = sums + n_centres + cluster * n_columns;
#pragma unroll 1
                for (int column = lane_id(); column < n_columns; column += WARP)
                    own[column] =
                        fma(weight, widen(row[column]) - tally.anchor[column], own[column]);
                if (lane_id() == 0) sums[cluster] += weight;
            }
        }
    }
}
