// The M-step's sums over a slab of rows, for a block of PANEL threads.
#include "../../_cuda/subnormal.cuh"
#include "density.cuh"

constexpr int MOST_ROWS = 8 * PANEL;
constexpr int STAGED = 128 / sizeof(REAL);  // rows in shared memory at a time
constexpr int HEIGHT = 8, WIDTH = 4;  // a lane's register block

struct Source {
    const REAL *rows, *weights, *anchors;
    const f64 *centre, *scale;
    i64 start, stop;  // the rows of this launch
    i32 n_components, n_columns, slab_rows;
};

// One block's sums, laid out as cuda.py reads them.
struct Sums {
    f64 *weights, *differences, *products;

    DEVICE Sums(f64* partials, const Source& source) {
        const i64 n_components = source.n_components, n_columns = source.n_columns;
        const i64 per_component = 1 + n_columns + (IS_FULL ? n_columns * n_columns : n_columns);
        weights = partials + blockIdx.x * (1 + n_components * per_component) + 1;
        differences = weights + n_components;
        products = differences + n_components * n_columns;
    }
};

// A lane's column of a strip. Past the last column it gives zero.
struct Column {
    const REAL* values;
    REAL centre, scale, anchor;

    DEVICE Column(const Source& source, i64 component, int index) {
        const int safe = min(index, source.n_columns - 1);
        values = source.rows + safe, centre = narrow<REAL>(source.centre[safe]);
        scale = index == safe ? source.scale[safe] : 0;
        anchor = index == safe ? source.anchors[component * source.n_columns + safe] : 0;
    }

    DEVICE REAL difference(i64 row_offset) const {
        return scaled_difference(__ldg(values + row_offset), centre, scale, -anchor);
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
        const int block_top = lane / (WARP / WIDTH) * HEIGHT;
        const int block_left = lane % (WARP / WIDTH) * WIDTH;
        REAL differences = 0, squares = 0, block[HEIGHT][WIDTH] = {};
        __syncwarp();
        for (int first = 0; first < count; first += STAGED) {
            const int n_here = min(STAGED, count - first);
            if (lane < n_here) roots[lane] = sqrt(weight_of(component, list[first + lane]));
            __syncwarp();
#pragma unroll 8
            for (int i = 0; i < n_here; ++i) {
                const i64 offset = (first_row + list[first + i]) * n_columns;
                const REAL root = roots[i], value = root * down.difference(offset);
                differences = fma(root, value, differences);
                if (!IS_FULL) squares = fma(value, value, squares);
                if (IS_FULL) down_stage[i * WARP + lane] = value;
                if (IS_FULL && left != top)
                    across_stage[i * WARP + lane] = root * across.difference(offset);
            }
            __syncwarp();
#pragma unroll 2
            for (int i = 0; IS_FULL && i < n_here; ++i) {
                const auto a = load_run<HEIGHT>(down_stage + i * WARP + block_top);
                const auto b = load_run<WIDTH>(across_stage + i * WARP + block_left);
#pragma unroll
                for (int j = 0; j < HEIGHT * WIDTH; ++j) {
                    REAL& sum = block[j / WIDTH][j % WIDTH];
                    sum = fma(a.at[j / WIDTH], b.at[j % WIDTH], sum);
                }
            }
            __syncwarp();
        }

        if (left == top && own_column < n_columns) {
            sums.differences[component * n_columns + own_column] += differences;
            if (!IS_FULL) sums.products[component * n_columns + own_column] += squares;
        }
#pragma unroll
        for (int j = 0; IS_FULL && j < HEIGHT * WIDTH; ++j) {
            const int y = top * WARP + block_top + j / WIDTH;
            const int x = left * WARP + block_left + j % WIDTH;
            if (x <= y && y < n_columns)
                sums.products[(component * n_columns + y) * n_columns + x] +=
                    block[j / WIDTH][j % WIDTH];
        }
    }
}
