#include "moments.cuh"

constexpr int RESIDENT_BLOCKS = sizeof(REAL) == 4 ? 4 : 2;  // on one multiprocessor

// A block takes a panel.
KERNEL __launch_bounds__(PANEL) weigh_rows(
    const REAL* __restrict__ values, i32 n_columns, const REAL* __restrict__ means,
    const REAL* __restrict__ whiteners, const REAL* __restrict__ offsets, i32 n_components,
    REAL farthest, REAL* log_shares, REAL* log_densities, i32* best) {
    const Components components = {means, whiteners, offsets, n_components, n_columns, farthest};
    const i64 first = (i64)blockIdx.x * PANEL, row = global_thread(), stride = grid_threads();
    log_joints(values + first * n_columns, 1, components, log_shares + first, stride);
    const Density density = density_of(log_shares + row, stride, n_components);
    for (i64 at = row; at < n_components * stride; at += stride)
        log_shares[at] = (log_shares[at] - density.peak) - density.log_total;
    log_densities[row] = density.peak + density.log_total, best[row] = density.best;
}

// One whole pass of EM. A block strides over slabs of rows, and keeps only one slab's
// responsibilities, in its own part of `scratch`, which stays in the cache.
KERNEL __launch_bounds__(PANEL, RESIDENT_BLOCKS) add_expected_moments(
    const REAL* __restrict__ values, i32 n_columns, const REAL* __restrict__ means,
    const REAL* __restrict__ whiteners, const REAL* __restrict__ offsets, i32 n_components,
    REAL farthest, REAL negligible, const REAL* __restrict__ rows, const REAL* __restrict__ weights,
    i64 n_rows, const f64* centre, const f64* scale, i32 slab_rows, REAL* scratch, f64* partials) {
    const Components components = {means, whiteners, offsets, n_components, n_columns, farthest};
    const Source source = {rows, means, centre, scale, n_components, n_columns};
    const Sums sums(partials, n_components, n_columns);
    REAL* shares = scratch + (i64)blockIdx.x * n_components * slab_rows;
    for (i64 first = (i64)blockIdx.x * slab_rows; first < n_rows;
         first += (i64)gridDim.x * slab_rows) {
        const int n_here = min((i64)slab_rows, n_rows - first);
        log_joints(values + first * n_columns, (n_here + PANEL - 1) / PANEL, components, shares,
            slab_rows);
        f64 log_likelihood = 0;
        for (int row = threadIdx.x; row < n_here; row += PANEL) {
            const Density density = density_of(shares + row, slab_rows, n_components);
            const REAL weight = weights[first + row];
            log_likelihood += weight * ((f64)density.peak + density.log_total);
            for (int at = row; at < n_components * slab_rows; at += slab_rows) {
                const REAL share = exp((shares[at] - density.peak) - density.log_total);
                shares[at] = share < negligible ? 0 : share * weight;
            }
        }
        log_likelihood = block_reduce(log_likelihood, Sum());  // Its barrier serves the shares too.
        if (threadIdx.x == 0) *sums.log_likelihood += log_likelihood;
        add_slab(source, first, n_here,
                 [=](i64 component, int row) { return shares[component * slab_rows + row]; }, sums);
        __syncthreads();
    }
}

// The sums for given labels or responsibilities. Blocks stride over slabs (x) and over items (y).
KERNEL __launch_bounds__(PANEL, RESIDENT_BLOCKS) add_given_moments(
    const REAL* __restrict__ rows, const REAL* __restrict__ weights, i64 n_rows, i32 n_columns,
    const f64* centre, const f64* scale, const REAL* __restrict__ anchors, i32 n_components,
    i32 has_labels, const i32* __restrict__ labels, const REAL* __restrict__ shares, i32 slab_rows,
    f64* partials) {
    const Source source = {rows, anchors, centre, scale, n_components, n_columns};
    const Sums sums(partials, n_components, n_columns);
    for (i64 first = (i64)blockIdx.x * slab_rows; first < n_rows;
         first += (i64)gridDim.x * slab_rows) {
        const auto weight_of = [=](i64 component, int offset) {
            const i64 row = first + offset;
            return weights[row] *
                   (has_labels ? labels[row] == component : shares[component * n_rows + row]);
        };
        add_slab(source, first, min((i64)slab_rows, n_rows - first), weight_of, sums);
    }
}
