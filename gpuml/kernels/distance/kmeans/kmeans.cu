// Defines: REAL, and SHARERS, which divides the warps of a block.
#include "../../_cuda/prefetch.cuh"
#include "assign.cuh"
#include "tally.cuh"

constexpr int TEAMS = WARPS / SHARERS, MOST_PREFETCHED_BYTES = 32 * 1024;

// A block takes `n_panels` of those from `start` to `stop`, in rounds of one for each
// team. Its shared memory holds the tally's sums, if one is kept, and then `n_staged` values of the
// centres, which are all or none.
KERNEL __launch_bounds__(THREADS, sizeof(REAL) == 4 ? 2 : 1) assign_rows(
    const REAL* __restrict__ values, const REAL* __restrict__ row_norms, i32 start, i32 stop,
    i32 n_panels, const Centres given, i32 n_staged, REAL cancellation_limit, bool keeps_all,
    i32* labels, REAL* distances, i64 stride, const Tally tally) {
    extern __shared__ __align__(16) f64 sums[];
    Centres centres = given;
    const int n_columns = centres.n_columns, n_cells = centres.count * (1 + n_columns);
    REAL* staged = (REAL*)(sums + (tally.is_kept ? n_cells + n_cells % 2 : 0));
    for (int at = threadIdx.x; at < n_staged; at += THREADS) staged[at] = given.values[at];
    if (n_staged) centres.values = staged;
    if (tally.is_kept) begin_sums(tally, centres.count, n_cells, sums);
    __syncthreads();

    const i64 panel_size = (i64)n_columns * PANEL;
    start += blockIdx.x * n_panels, stop = min(stop, start + n_panels);
    for (int first = start; first < stop; first += TEAMS) {
        const int panel = first + warp_id() / SHARERS, next = min(first + TEAMS, stop);
        const i64 place = (i64)panel * PANEL + lane_id() * RUN;
        const REAL* rows = values + panel * panel_size + lane_id() * RUN;
        const bool has_panel = panel < stop;
        const i64 next_bytes = min(stop - next, TEAMS) * panel_size * sizeof(REAL);
        prefetch_range(values + next * panel_size, min(next_bytes, (i64)MOST_PREFETCHED_BYTES));
        Nearest nearest = no_centre();
        if (has_panel && !keeps_all)
            for_own_centres<false>(rows, centres, [&](int centre, auto products) {
#pragma unroll
                for (int j = 0; j < RUN; ++j)
                    products.at[j] = fma(products.at[j], (REAL)-2, centres.norms[centre]);
                nearest.offer(centre, products);
            });

        // Scores become distances. All the sharers of a panel agree on whether those cancel.
        u32 wins = pool_scores(nearest.scores);
        bool needs_direct = has_panel && keeps_all;
        if (has_panel && !keeps_all) {
            const auto norms = load_run<RUN>(row_norms + place);
#pragma unroll
            for (int j = 0; j < RUN; ++j) {
                nearest.scores.at[j] += norms.at[j];
                needs_direct |= nearest.scores.at[j] <= norms.at[j] * cancellation_limit;
            }
        }
        needs_direct = __any_sync(ALL_LANES, needs_direct);
        if (needs_direct) {
            nearest = no_centre();
            for_own_centres<true>(rows, centres, [&](int centre, auto squares) {
                if (keeps_all) store_run(distances + centre * stride + place, squares);
                nearest.offer(centre, squares);
            });
        }
        __syncthreads();
        const u32 direct_wins = pool_scores(nearest.scores);
        wins = !has_panel || keeps_all ? 0 : needs_direct ? direct_wins : wins;
#pragma unroll
        for (int j = 0; j < RUN; ++j) {
            if (!(wins >> j & 1)) continue;
            const i64 row = place + j;
            labels[row] = nearest.labels.at[j], distances[row] = nearest.scores.at[j];
            if (tally.is_kept && row < tally.n_rows && tally.counts(row, nearest.labels.at[j]))
#pragma unroll 1
                for (int column = 0; column < min(n_columns, WARP); column += 32 / sizeof(REAL))
                    prefetch(tally.rows + row * n_columns + column);
        }
        __syncthreads();
        if (tally.is_kept)
            add_rows(tally, labels, (i64)first * PANEL, (i64)next * PANEL, centres.count, n_columns,
                     sums);
    }
    if (!tally.is_kept) return;
    __syncthreads();
    for (int at = threadIdx.x; at < n_cells; at += THREADS)
        tally.partials[(i64)blockIdx.x * n_cells + at] = sums[at];
}

// A block is one warp, and takes a centre or a place that fills up the last group.
// Twin: _pack_centres in cpu.py.
KERNEL pack_centres(const f64* __restrict__ centres, i32 n_centres, i64 n_columns,
                    const f64* origin, const f64* scale, f64 largest, REAL* values, REAL* norms) {
    const int centre = blockIdx.x;
    REAL* own = values + centre / BLOCK_ROWS * BLOCK_ROWS * n_columns + centre % BLOCK_ROWS;
    f64 norm = 0;
    for (i64 column = lane_id(); column < n_columns; column += WARP) {
        const f64 centred =
            centre < n_centres ? centres[centre * n_columns + column] - origin[column] : 0;
        const REAL value = fmin(fmax(centred * scale[column], -largest), largest);
        own[column * BLOCK_ROWS] = value;
        norm += (f64)value * value;
    }
    norm = warp_reduce(norm, Sum());
    if (lane_id() == 0 && centre < n_centres) norms[centre] = norm;
}

// Each block writes its part of the three statistics. Twin: _move_centres in cpu.py.
KERNEL move_centres(const f64* __restrict__ centres, i64 n_cells, i64 n_columns,
                    const f64* weights, const f64* sums, const f64* anchor, f64 rounding,
                    f64* means, f64* partials) {
    f64 max_shift = 0, squares = 0, n_empty = 0;
    for (i64 at = global_thread(); at < n_cells; at += grid_threads()) {
        const i64 column = at % n_columns;
        const f64 weight = weights[at / n_columns], old = centres[at];
        const f64 mean = weight != 0 ? anchor[column] + sums[at] / weight : old;
        max_shift = fmax(max_shift, fabs(mean - old) - rounding * fabs(old - anchor[column]));
        squares += (mean - old) * (mean - old);
        n_empty += weight == 0 && column == 0;
        means[at] = mean;
    }
    max_shift = block_reduce(max_shift, Greatest());
    squares = block_reduce(squares, Sum());
    n_empty = block_reduce(n_empty, Sum());
    f64* own = partials + 3 * blockIdx.x;
    if (threadIdx.x == 0) own[0] = max_shift, own[1] = squares, own[2] = n_empty;
}
