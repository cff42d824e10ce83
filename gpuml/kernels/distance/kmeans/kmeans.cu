#include "../panels.cuh"

constexpr int SET = 8;

// Calls visit(centre, sums) for each centre in order, with the squared differences or the products
// of a lane's RUN rows. They are summed for SET centres at a time.
template <bool IS_DIRECT, typename Visit>
DEVICE void sweep(const REAL* __restrict__ rows, const REAL* __restrict__ sets, int n_columns,
                  int n_centres, Visit visit) {
    for (int first = 0; first < n_centres; first += SET) {
        Run<REAL, RUN> sums[SET] = {};
#pragma unroll 4
        for (i64 column = 0; column < n_columns; ++column) {
            const auto row = load_run<RUN>(rows + column * PANEL);
            const auto centre = load_run<SET>(sets + (i64)first * n_columns + column * SET);
#pragma unroll
            for (int i = 0; i < SET * RUN; ++i) {
                const REAL x = row.at[i % RUN], c = centre.at[i / RUN];
                REAL& sum = sums[i / RUN].at[i % RUN];
                sum = IS_DIRECT ? fma(x - c, x - c, sum) : fma(x, c, sum);
            }
        }
#pragma unroll
        for (int i = 0; i < SET; ++i)
            if (first + i < n_centres) visit(first + i, sums[i]);
    }
}

// A warp takes a panel.
KERNEL __launch_bounds__(128, 2) measure_centres(
    const REAL* __restrict__ values, const REAL* __restrict__ row_sizes, i64 n_panels,
    i32 n_columns, const REAL* __restrict__ sets, const REAL* __restrict__ centre_sizes,
    i32 n_centres, REAL safe_share, i32 keeps_all, i32* labels, REAL* distances) {
    const i64 panel = global_thread() / WARP, place = global_thread() * RUN;
    if (panel >= n_panels) return;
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
        sweep<false>(rows, sets, n_columns, n_centres, [&](int centre, Run<REAL, RUN> sums) {
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                sums.at[j] = fma(sums.at[j], (REAL)-2, centre_sizes[centre]);
            keep_nearest(centre, sums);
        });
        const auto sizes = load_run<RUN>(row_sizes + place);
#pragma unroll
        for (int j = 0; j < RUN; ++j) {
            best.at[j] += sizes.at[j];
            needs_direct |= best.at[j] <= sizes.at[j] * safe_share;
        }
    }
    if (__any_sync(ALL_LANES, needs_direct))
        sweep<true>(rows, sets, n_columns, n_centres, [&](int centre, const Run<REAL, RUN>& sums) {
            if (keeps_all) store_run(distances + centre * n_panels * PANEL + place, sums);
            keep_nearest(centre, sums);
        });
    if (!keeps_all) store_run(labels + place, label), store_run(distances + place, best);
}

// A block is one warp, and takes a place in the sets. Twin: _place in cpu.py.
KERNEL place_centres(const f64* __restrict__ centres, i32 n_centres, i64 n_columns,
                     const f64* origin, const f64* scale, f64 largest, REAL* sets, REAL* sizes) {
    const int centre = blockIdx.x;
    REAL* own = sets + centre / SET * SET * n_columns + centre % SET;
    f64 size = 0;
    for (i64 column = lane_id(); column < n_columns; column += WARP) {
        const f64 gap =
            centre < n_centres ? centres[centre * n_columns + column] - origin[column] : 0;
        const REAL value = fmin(fmax(gap * scale[column], -largest), largest);
        own[column * SET] = value;
        size += (f64)value * value;
    }
    size = warp_reduce(size, Sum());
    if (lane_id() == 0 && centre < n_centres) sizes[centre] = size;
}

// Each block writes its share of the three figures. Twin: _move in cpu.py.
KERNEL move_centres(const f64* __restrict__ centres, i64 n_cells, i64 n_columns,
                    const f64* weights, const f64* gaps, const f64* anchor, f64 rounding,
                    f64* means, f64* parts) {
    f64 widest = 0, squares = 0, n_empty = 0;
    for (i64 at = global_thread(); at < n_cells; at += grid_threads()) {
        const i64 column = at % n_columns;
        const f64 weight = weights[at / n_columns], old = centres[at];
        const f64 mean = weight != 0 ? anchor[column] + gaps[at] / weight : old;
        widest = fmax(widest, fabs(mean - old) - rounding * fabs(old - anchor[column]));
        squares += (mean - old) * (mean - old);
        n_empty += weight == 0 && column == 0;
        means[at] = mean;
    }
    widest = block_reduce(widest, Greatest());
    squares = block_reduce(squares, Sum());
    n_empty = block_reduce(n_empty, Sum());
    f64* own = parts + 3 * blockIdx.x;
    if (threadIdx.x == 0) own[0] = widest, own[1] = squares, own[2] = n_empty;
}
