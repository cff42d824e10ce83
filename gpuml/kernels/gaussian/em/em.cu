#include "moments.cuh"

constexpr int RESIDENT_BLOCKS = sizeof(REAL) == 4 ? 4 : 2;  // on one multiprocessor

// A block takes a panel, from row `start` on. Its warps share the components, which keeps the panel
// in L1. The responsibilities are logarithms, unless some are `negligible` and become zero.
KERNEL __launch_bounds__(PANEL) posterior(
    const REAL* __restrict__ values, i64 start, const Components components, REAL negligible,
    REAL* responsibilities, i64 stride, REAL* log_densities, i32* best) {
    const i64 first = start + (i64)blockIdx.x * PANEL, row = first + threadIdx.x;
    const int own = lane_id() * RUN;
    for (i64 component = warp_id(); component < components.count; component += WARPS) {
        const auto squares =
            squared_distances(values + first * components.n_columns + own, components, component);
        store_run(responsibilities + component * stride + first + own,
                  log_joints_of(squares, components, component));
    }
    __syncthreads();
    const Density density = density_of(responsibilities + row, stride, components.count);
    for (i64 at = row; at < components.count * stride; at += stride) {
        REAL value = (responsibilities[at] - density.peak) - density.log_total;
        if (negligible > 0) value = exp(value) < negligible ? 0 : exp(value);
        responsibilities[at] = value;
    }
    log_densities[row] = density.peak + density.log_total, best[row] = density.best;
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
