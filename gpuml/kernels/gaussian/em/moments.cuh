// The M-step's sums over a slab of rows, for a block of PANEL threads.
#include "density.cuh"

constexpr int MOST_ROWS = 8 * PANEL;
constexpr int STAGED = 128 / sizeof(REAL);  // rows in shared memory at a time
constexpr int PATCH_HEIGHT = 8, PATCH_WIDTH = 4;  // a lane's part of WARP x WARP products

struct Source {
    const REAL *rows, *anchors;
    const f64 *centre, *scale;
    int n_components, n_columns;
};

// One block's sums, laid out as cuda.py reads them.
struct Sums {
    f64 *log_likelihood, *weights, *gaps, *products;

    DEVICE Sums(f64* partials, i64 n_components, i64 n_columns) {
        const i64 per_component = 1 + n_columns + (IS_FULL ? n_columns * n_columns : n_columns);
        log_likelihood = partials + blockIdx.x * (1 + n_components * per_component);
        weights = log_likelihood + 1, gaps = weights + n_components;
        products = gaps + n_components * n_columns;
    }
};

// A lane's column of a strip. Past the last column it gives zero.
struct Column {
    const REAL* values;
    REAL centre, scale, anchor;

    DEVICE Column(const Source& source, i64 component, int index) {
        const int safe = min(index, source.n_columns - 1);
        values = source.rows + safe, centre = source.centre[safe];
        scale = index == safe ? source.scale[safe] : 0;
        anchor = index == safe ? source.anchors[component * source.n_columns + safe] : 0;
    }

    DEVICE REAL gap(i64 row_offset) const {
        return fma(__ldg(values + row_offset) - centre, scale, -anchor);
    }
};

// An item is a component with one WARP x WARP square of its lower triangle, or with one strip of
// its diagonal. A warp lists the rows that have weight in the component, and sums over just those.
// The same warp takes an item in every slab, so it alone adds to the item's cells.
template <typename Weigh>
DEVICE void add_slab(const Source& source, i64 first_row, int n_rows,
                     Weigh weight_of, const Sums& sums) {
    __shared__ u16 lists[WARPS][MOST_ROWS];
    __shared__ REAL all_roots[WARPS][STAGED];
    __shared__ __align__(16) REAL stages[WARPS][2][IS_FULL ? STAGED * WARP : 4];
    u16* list = lists[warp_id()];
    REAL* roots = all_roots[warp_id()];
    const int n_columns = source.n_columns, n_strips = (n_columns + WARP - 1) / WARP,
              lane = lane_id();
    const int n_squares = IS_FULL ? n_strips * (n_strips + 1) / 2 : n_strips;
    const int n_items = source.n_components * n_squares;

    for (int item = blockIdx.y * WARPS + warp_id(); item < n_items; item += gridDim.y * WARPS) {
        const i64 component = item / n_squares;
        int left = item % n_squares, top = IS_FULL ? 0 : left;
        while (left > top) left -= ++top;

        int count = 0;
        f64 total = 0;
        for (int first = 0; first < n_rows; first += WARP) {
            const REAL weight = first + lane < n_rows ? weight_of(component, first + lane) : 0;
            const u32 votes = __ballot_sync(ALL_LANES, weight > 0);
            if (weight > 0) list[count + rank_among(votes)] = first + lane;
            count += __popc(votes), total += weight;
        }
        if (count == 0) continue;
        total = warp_reduce(total, Sum());
        if (top == 0 && lane == 0) sums.weights[component] += total;

        const int own_column = top * WARP + lane;
        const Column down(source, component, own_column),
            across(source, component, left * WARP + lane);
        REAL *down_stage = stages[warp_id()][0], *across_stage = stages[warp_id()][left != top];
        const int patch_top = lane / (WARP / PATCH_WIDTH) * PATCH_HEIGHT;
        const int patch_left = lane % (WARP / PATCH_WIDTH) * PATCH_WIDTH;
        REAL gaps = 0, squares = 0, patch[PATCH_HEIGHT][PATCH_WIDTH] = {};
        __syncwarp();
        for (int first = 0; first < count; first += STAGED) {
            const int n_here = min(STAGED, count - first);
            if (lane < n_here) roots[lane] = sqrt(weight_of(component, list[first + lane]));
            __syncwarp();
#pragma unroll 8
            for (int i = 0; i < n_here; ++i) {
                const i64 offset = (first_row + list[first + i]) * n_columns;
                const REAL root = roots[i], gap = root * down.gap(offset);
                gaps = fma(root, gap, gaps);
                if (!IS_FULL) squares = fma(gap, gap, squares);
                if (IS_FULL) down_stage[i * WARP + lane] = gap;
                if (IS_FULL && left != top)
                    across_stage[i * WARP + lane] = root * across.gap(offset);
            }
            __syncwarp();
#pragma unroll 2
            for (int i = 0; IS_FULL && i < n_here; ++i) {
                const auto a = load_run<PATCH_HEIGHT>(down_stage + i * WARP + patch_top);
                const auto b = load_run<PATCH_WIDTH>(across_stage + i * WARP + patch_left);
#pragma unroll
                for (int j = 0; j < PATCH_HEIGHT * PATCH_WIDTH; ++j) {
                    REAL& sum = patch[j / PATCH_WIDTH][j % PATCH_WIDTH];
                    sum = fma(a.at[j / PATCH_WIDTH], b.at[j % PATCH_WIDTH], sum);
                }
            }
            __syncwarp();
        }

        if (left == top && own_column < n_columns) {
            sums.gaps[component * n_columns + own_column] += gaps;
            if (!IS_FULL) sums.products[component * n_columns + own_column] += squares;
        }
#pragma unroll
        for (int j = 0; IS_FULL && j < PATCH_HEIGHT * PATCH_WIDTH; ++j) {
            const int y = top * WARP + patch_top + j / PATCH_WIDTH;
            const int x = left * WARP + patch_left + j % PATCH_WIDTH;
            if (x <= y && y < n_columns)
                sums.products[(component * n_columns + y) * n_columns + x] +=
                    patch[j / PATCH_WIDTH][j % PATCH_WIDTH];
        }
    }
}
