#include "../panels.cuh"

constexpr int BLOCK_ROWS = 8;

// Calls visit(centre, sums) for each centre in order, with the squared differences or the products
// of a lane's RUN rows. They are summed for BLOCK_ROWS centres at a time.
template <bool IS_DIRECT, typename Visit>
DEVICE void for_each_centre(const REAL* __restrict__ rows, const REAL* __restrict__ centres,
                            int n_columns, int n_centres, Visit visit) {
    for (int first = 0; first < n_centres; first += BLOCK_ROWS) {
        const REAL* group = centres + (i64)first * n_columns;
        Run<REAL, RUN> sums[BLOCK_ROWS] = {};
#pragma unroll 4
        for (i64 column = 0; column < n_columns; ++column) {
            const auto row = load_run<RUN>(rows + column * PANEL);
            const auto centre = load_run<BLOCK_ROWS>(group + column * BLOCK_ROWS);
#pragma unroll
            for (int i = 0; i < BLOCK_ROWS * RUN; ++i) {
                const REAL x = row.at[i % RUN], c = centre.at[i / RUN];
                REAL& sum = sums[i / RUN].at[i % RUN];
                sum = IS_DIRECT ? fma(x - c, x - c, sum) : fma(x, c, sum);
            }
        }
#pragma unroll
        for (int i = 0; i < BLOCK_ROWS; ++i)
            if (first + i < n_centres) visit(first + i, sums[i]);
    }
}

// A warp takes one of the panels from `start` to `stop`.
KERNEL __launch_bounds__(128, 2) assign_rows(
    const REAL* __restrict__ values, const REAL* __restrict__ row_norms, i64 start, i64 stop,
    i32 n_columns, const REAL* __restrict__ centres, const REAL* __restrict__ centre_norms,
    i32 n_centres, REAL cancellation_limit, bool keeps_all, i32* labels, REAL* distances,
    i64 stride) {
    const i64 panel = start + global_thread() / WARP, place = panel * PANEL + lane_id() * RUN;
    if (panel >= stop) return;
    const REAL* rows = values + panel * n_columns * PANEL + lane_id() * RUN;
    Run<REAL, RUN> best = {};
    Run<i32, RUN> label = {};
    const auto keep_nearest = [&](int centre, const Run<REAL, RUN>& scores) {
#pragma unroll
        for (int j = 0; j < RUN; ++j)
            if (centre == 0 || scores.at[j] < best.at[j])
                best.at[j] = scores.at[j], label.at[j] = centre;
    };

    bool needs_direct = keeps_all;
    if (!keeps_all) {
        for_each_centre<false>(rows, centres, n_columns, n_centres, [&](int centre, auto sums) {
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                sums.at[j] = fma(sums.at[j], (REAL)-2, centre_norms[centre]);
            keep_nearest(centre, sums);
        });
        const auto norms = load_run<RUN>(row_norms + place);
#pragma unroll
        for (int j = 0; j < RUN; ++j) {
            best.at[j] += norms.at[j];
            needs_direct |= best.at[j] <= norms.at[j] * cancellation_limit;
        }
    }
    if (__any_sync(ALL_LANES, needs_direct))
        for_each_centre<true>(rows, centres, n_columns, n_centres, [&](int centre, auto sums) {
            if (keeps_all) store_run(distances + centre * stride + place, sums);
            keep_nearest(centre, sums);
        });
    if (!keeps_all) store_run(labels + place, label), store_run(distances + place, best);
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
