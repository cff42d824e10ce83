#include "candidates.cuh"
#include "direct.cuh"

constexpr int BATCH = 64;  // the threads of a block

// Places of one stage. It comes in several pieces if it would take too long to measure whole.
struct Piece {
    i32 start, stop;
    bool is_filtered, is_last;
};

// Most cards compare integers 32 times as fast as float64.
DEVICE i64 ordered_bits(f64 value) {
    const i64 bits = __double_as_longlong(value);
    return bits < 0 ? -(bits & 0x7fffffffffffffffll) : bits;
}

DEVICE bool precedes(f64 distance, int row, f64 other_distance, int other_row) {
    const i64 own = ordered_bits(distance), other = ordered_bits(other_distance);
    return own < other || (own == other && row < other_row);
}

// How many of `count` sorted pairs come before this one.
DEVICE int rank_in(const f64* distances, const i32* rows, int count, f64 distance, int row) {
    int low = 0;
    while (low < count) {
        const int middle = low + (count - low) / 2;
        if (precedes(distances[middle], rows[middle], distance, row)) low = middle + 1;
        else count = middle;
    }
    return low;
}

// A block measures a query's listed rows, BATCH at a time, and merges them into its sorted k best.
// In the first stage, and where the list overflowed, it measures every row of the piece.
KERNEL __launch_bounds__(BATCH, 8) merge_nearest(
    const REAL* __restrict__ rows, const i32* __restrict__ order, const QUERY* __restrict__ queries,
    const f32* query_offsets, const Metric metric, const Piece piece, const Candidates lists, i32 k,
    f64* all_distances, i32* all_neighbors) {
    __shared__ Strip strips[BATCH / WARP];
    __shared__ f64 batch_distances[BATCH];
    __shared__ i32 batch_rows[BATCH];
    const i64 query = blockIdx.x;
    const int own = threadIdx.x;
    f64* distances = all_distances + query * k;
    i32* neighbors = all_neighbors + query * k;
    const i32* listed = lists.places + query * lists.capacity;
    const bool takes_all = !piece.is_filtered || lists.counts[query] > lists.capacity;
    const int n_candidates = takes_all ? piece.stop - piece.start : lists.counts[query];
    int n_kept = min(piece.start, k);

    for (int first = 0; first < n_candidates; first += BATCH) {
        int row = -1;
        if (first + own < n_candidates)
            row = order[takes_all ? piece.start + first + own : listed[first + own]];
        const int n_here = min(n_candidates - first - warp_id() * WARP, WARP);
        const f64 distance = direct_distance(queries + query * metric.n_columns, rows, row, n_here,
                                             metric, strips[warp_id()]);
        if (n_kept == k && !precedes(distance, row, distances[k - 1], neighbors[k - 1])) row = -1;
        batch_distances[own] = distance, batch_rows[own] = row;
        const int n_new = block_reduce((int)(row >= 0), Sum());
        if (n_new == 0) continue;

        int rank = 0, target = k;
        if (row >= 0) {
            for (int i = 0; i < BATCH; ++i)
                rank += batch_rows[i] >= 0 &&
                        precedes(batch_distances[i], batch_rows[i], distance, row);
            target = rank + rank_in(distances, neighbors, n_kept, distance, row);
        }
        __syncthreads();
        if (row >= 0) batch_distances[rank] = distance, batch_rows[rank] = row;
        __syncthreads();
        // Kept pairs only move towards the end, so they are shifted in place from there.
        for (int end = n_kept; end > 0; end -= BATCH) {
            const int at = end - 1 - own;
            const f64 kept_distance = at >= 0 ? distances[at] : 0;
            const int kept_row = at >= 0 ? neighbors[at] : 0;
            const int shift = rank_in(batch_distances, batch_rows, n_new, kept_distance, kept_row);
            __syncthreads();
            if (at >= 0 && shift > 0 && at + shift < k)
                distances[at + shift] = kept_distance, neighbors[at + shift] = kept_row;
        }
        if (target < k) distances[target] = distance, neighbors[target] = row;
        n_kept = min(n_kept + n_new, k);
        __syncthreads();
    }

    __syncthreads();
    if (own == 0 && (piece.is_last || !takes_all)) {
        // F is a float32 itself, so rounding the threshold cannot put it on the wrong side.
        const f32 offset = query_offsets[query];
        const f64 threshold =
            fmax(distances[k - 1] * metric.distance_scale - offset, UNBOUNDED / 2.0);
        lists.thresholds[query] = offset > UNBOUNDED ? threshold : -UNBOUNDED;
        lists.counts[query] = 0;
    }
}
