#include "moments.cuh"

constexpr int RESIDENT_BLOCKS = sizeof(REAL) == 4 ? 4 : 2;  // on one multiprocessor

// A block takes a panel, from row `start` on.
KERNEL __launch_bounds__(PANEL) posterior(
    const REAL* __restrict__ values, i64 start, const Components components,
    REAL* log_responsibilities, i64 stride, REAL* log_densities, i32* best) {
    const i64 first = start + (i64)blockIdx.x * PANEL, row = first + threadIdx.x;
    REAL* logs = log_responsibilities;
    log_joints(values + first * components.n_columns, 1, components, logs + first, stride);
    const Density density = density_of(logs + row, stride, components.count);
    for (i64 at = row; at < components.count * stride; at += stride)
        logs[at] = (logs[at] - density.peak) - density.log_total;
    log_densities[row] = density.peak + density.log_total, best[row] = density.best;
}

// One whole pass of EM. A block strides over slabs of rows, and keeps only one slab's
// responsibilities, in its own part of `scratch`, which stays in the cache.
KERNEL __launch_bounds__(PANEL, RESIDENT_BLOCKS) add_expected_moments(
    const Source source, const REAL* __restrict__ values, const Components components,
    REAL negligible, REAL* scratch, f64* partials) {
    const Sums sums(partials, source);
    const int slab_rows = source.slab_rows;
    REAL* own = scratch + (i64)blockIdx.x * components.count * slab_rows;
    for (i64 first = source.start + (i64)blockIdx.x * slab_rows; first < source.stop;
         first += (i64)gridDim.x * slab_rows) {
        const int n_here = min((i64)slab_rows, source.stop - first);
        log_joints(values + first * components.n_columns, (n_here + PANEL - 1) / PANEL, components,
                   own, slab_rows);
        f64 log_likelihood = 0;
        for (int row = threadIdx.x; row < n_here; row += PANEL) {
            const Density density = density_of(own + row, slab_rows, components.count);
            const REAL weight = source.weights[first + row];
            log_likelihood += weight * ((f64)density.peak + density.log_total);
            for (int at = row; at < components.count * slab_rows; at += slab_rows) {
                const REAL responsibility = exp((own[at] - density.peak) - density.log_total);
                own[at] = responsibility < negligible ? 0 : responsibility * weight;
            }
        }
        log_likelihood = block_reduce(log_likelihood, Sum());  // Its barrier serves `own` too.
        if (threadIdx.x == 0) *sums.log_likelihood += log_likelihood;
        add_slab(source, first, n_here,
                 [=](i64 component, int row) { return own[component * slab_rows + row]; }, sums);
        __syncthreads();
    }
}

// The sums for given labels or responsibilities. Blocks stride over slabs (x) and over items (y).
KERNEL __launch_bounds__(PANEL, RESIDENT_BLOCKS) add_given_moments(
    const Source source, bool has_labels, const i32* __restrict__ labels,
    const REAL* __restrict__ responsibilities, i64 stride, f64* partials) {
    const Sums sums(partials, source);
    for (i64 first = source.start + (i64)blockIdx.x * source.slab_rows; first < source.stop;
         first += (i64)gridDim.x * source.slab_rows) {
        const auto weight_of = [&](i64 component, int offset) {
            const i64 row = first + offset;
            return source.weights[row] * (has_labels ? labels[row] == component
                                                     : responsibilities[component * stride + row]);
        };
        add_slab(source, first, min((i64)source.slab_rows, source.stop - first), weight_of, sums);
    }
}
