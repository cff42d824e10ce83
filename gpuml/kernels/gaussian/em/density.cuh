// The E-step.
#include "../../distance/panels.cuh"

constexpr int WARPS = PANEL / WARP;
constexpr int BLOCK_ROWS = 8;  // whitened coordinates that a lane sums at a time

struct Components {
    const REAL *means, *whiteners, *offsets;
    i32 count, n_columns;
    REAL largest;  // squared distance
};

DEVICE void add_scaled_squares(const Run<REAL, RUN>& values, REAL centre, REAL factor,
                               Run<REAL, RUN>& squares) {
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const REAL value = (values.at[i] - centre) * factor;
        squares.at[i] = fma(value, value, squares.at[i]);
    }
}

DEVICE Run<REAL, RUN> log_joints_of(Run<REAL, RUN> squares, const Components& components,
                                    i64 component) {
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        squares.at[i] = components.offsets[component] - fmin(squares.at[i], components.largest) / 2;
    return squares;
}

// |(x - mean) whitener|^2 for a lane's rows, whose first column is at `rows`.
DEVICE Run<REAL, RUN> squared_distances(const REAL* __restrict__ rows, const Components& components,
                                        i64 component) {
    const int n_columns = components.n_columns;
    const REAL* __restrict__ mean = components.means + component * n_columns;
    Run<REAL, RUN> squares = {};
#if IS_FULL
    const int n_outputs = (n_columns + BLOCK_ROWS - 1) / BLOCK_ROWS * BLOCK_ROWS;
    for (int first = 0; first < n_columns; first += BLOCK_ROWS) {
        const REAL* __restrict__ whitener =
            components.whiteners + (component * n_outputs + first) * n_columns;
        const int depth = min(first + BLOCK_ROWS, n_columns);  // The rest of the triangle is zero.
        REAL whitened[RUN][BLOCK_ROWS] = {};
#pragma unroll 4
        for (int column = 0; column < depth; ++column) {
            const auto row = load_run<RUN>(rows + column * PANEL);
            const auto factor = load_run<BLOCK_ROWS>(whitener + column * BLOCK_ROWS);
            const REAL centre = mean[column];
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const REAL difference = row.at[i] - centre;
#pragma unroll
                for (int j = 0; j < BLOCK_ROWS; ++j)
                    whitened[i][j] = fma(difference, factor.at[j], whitened[i][j]);
            }
        }
#pragma unroll
        for (int i = 0; i < RUN * BLOCK_ROWS; ++i) {
            const REAL value = whitened[i / BLOCK_ROWS][i % BLOCK_ROWS];
            squares.at[i / BLOCK_ROWS] = fma(value, value, squares.at[i / BLOCK_ROWS]);
        }
    }
#else
    const REAL* __restrict__ whitener = components.whiteners + component * n_columns;
#pragma unroll 4
    for (i64 column = 0; column < n_columns; ++column)
        add_scaled_squares(load_run<RUN>(rows + column * PANEL), mean[column], whitener[column],
                           squares);
#endif
    return squares;
}

// A row's density is exp(peak + log_total), and the component `best` gives the peak.
struct Density {
    REAL peak, log_total;
    int best;
};

DEVICE Density density_of(const REAL* joints, i64 stride, int n_components) {
    REAL peak = joints[0], total = 0;
    int best = 0;
    for (int component = 1; component < n_components; ++component)
        if (joints[component * stride] > peak) peak = joints[component * stride], best = component;
    for (int component = 0; component < n_components; ++component)
        total += exp(joints[component * stride] - peak);
    return {peak, log(total), best};
}
