// The recursion for many coordinates, as in cpu.py. cuBLAS takes the inner products, and every block
// solves the small triangular systems for itself, so nothing comes to the host.
#include "../../_cuda/common.cuh"

constexpr int THREADS = 256;

// By slot, less one. `products` are of each step with each change that is no older.
struct Ring {
    f64 *products, *first_factors;
    const f64* projections;  // of each step on the subgradient
    i32 stride, oldest, count;
    i64 size;

    DEVICE int slot(int age) const { return oldest + age - (oldest + age < count ? 0 : count); }
};

// By age. Pairs without positive curvature get a factor of zero.
struct Triangle {
    f64 cells[WARP][WARP + 1], factors[WARP];
    i32 newest;  // that counts, or -1

    template <typename Product> DEVICE void load(const Ring& ring, Product product) {
        for (int row = warp_id(); row < ring.count; row += warp_count())
            if (row <= lane_id() && lane_id() < ring.count) cells[row][lane_id()] = product(row, lane_id());
        __syncthreads();
    }
    DEVICE bool counts(const Ring& ring, int age) const { return age < ring.count && cells[age][age] > 0; }
    DEVICE int newest_counting(const Ring& ring) const {
        return 31 - __clz(__ballot_sync(ALL_LANES, counts(ring, lane_id())));
    }
    // By a warp, whose lanes have the right side.
    template <bool IS_TRANSPOSED> DEVICE f64 solve(const Ring& ring, f64 rest) {
        const int age = lane_id();
        const f64 inverse = counts(ring, age) ? 1 / cells[age][age] : 0;
        for (int turn = 0; turn < ring.count; ++turn) {
            const int other = IS_TRANSPOSED ? turn : ring.count - 1 - turn;
            const f64 known = __shfl_sync(ALL_LANES, rest * inverse, other);
            if (IS_TRANSPOSED ? other < age && age < ring.count : age < other)
                rest = fma(-known, IS_TRANSPOSED ? cells[other][age] : cells[age][other], rest);
        }
        return factors[age] = rest * inverse;
    }
    DEVICE f64 subtracted(const Ring& ring, f64 value, const f64* vectors) const {
#pragma unroll 4
        for (int age = 0; age < ring.count; ++age) value = fma(-factors[age], vectors[ring.slot(age) * ring.size], value);
        return value;
    }
};

// `vectors` gets what is left of the subgradient, and the newest change that counts, or zeros. Slot 0 of
// `changes` gets the subgradient. With `earlier` projections, it adds the newest change to the products.
KERNEL __launch_bounds__(THREADS) subtract_changes(const Ring ring, const f64* earlier, bool has_earlier,
                                                   f64 curvature, const f64* subgradient, f64* changes, f64* vectors) {
    __shared__ Triangle triangle;
    triangle.load(ring, [&](int row, int column) {
        f64& kept = ring.products[ring.slot(row) * ring.stride + ring.slot(column)];
        if (!has_earlier || column + 1 < ring.count) return kept;
        const f64 fresh = row == column ? curvature : ring.projections[ring.slot(row)] - earlier[ring.slot(row)];
        if (blockIdx.x == 0) kept = fresh;
        return fresh;
    });
    if (warp_id() == 0) {
        const f64 factor = triangle.solve<false>(ring, lane_id() < ring.count ? ring.projections[ring.slot(lane_id())] : 0);
        const int newest = triangle.newest_counting(ring);
        if (blockIdx.x == 0) ring.first_factors[lane_id()] = factor;
        if (lane_id() == 0) triangle.newest = newest;
    }
    __syncthreads();
    for (i64 at = global_thread(); at < ring.size; at += grid_threads()) {
        const f64* own = changes + ring.size + at;
        vectors[at] = triangle.subtracted(ring, changes[at] = subgradient[at], own);
        vectors[ring.size + at] = triangle.newest < 0 ? 0 : own[ring.slot(triangle.newest) * ring.size];
    }
}

// `vectors` have been preconditioned, and `along` has their products with the changes from slot 0 on.
// `results` gets the direction, and then the decrement.
KERNEL __launch_bounds__(THREADS) subtract_steps(const Ring ring, const f64* vectors, const f64* along,
                                                 const f64* steps, f64* results) {
    __shared__ Triangle triangle;
    __shared__ f64 shared_scale;
    triangle.load(ring, [&](int row, int column) { return ring.products[ring.slot(row) * ring.stride + ring.slot(column)]; });
    if (warp_id() == 0) {
        const int age = lane_id(), newest = triangle.newest_counting(ring);
        const f64 scale = newest < 0 ? 1 : triangle.cells[newest][newest] / along[2 + ring.count + ring.slot(newest)];
        const bool counts = triangle.counts(ring, age);
        const f64 factor = triangle.solve<true>(
            ring, counts ? triangle.cells[age][age] * ring.first_factors[age] - scale * along[1 + ring.slot(age)] : 0);
        const f64 slope = warp_reduce(counts ? factor * ring.projections[ring.slot(age)] : 0, Sum());
        if (age == 0) shared_scale = scale;
        if (global_thread() == 0) results[ring.size] = scale * along[0] + slope;
    }
    __syncthreads();
    for (i64 at = global_thread(); at < ring.size; at += grid_threads())
        results[at] = triangle.subtracted(ring, -shared_scale * vectors[at], steps + ring.size + at);
}
