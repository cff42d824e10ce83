#include "../../_cuda/common.cuh"

// The offset of a row or a query that has no bound, and must always be measured.
constexpr f32 UNBOUNDED = -0x1p126f;

// Each query's list of the places that have passed the filter. A count goes on past the capacity.
struct Candidates {
    f32* thresholds;  // the largest F that a neighbour can have: minus infinity past the last query
    i32 *counts, *places;
    i32 n_queries, capacity;

    DEVICE void append(int query, int place) const {
        if (query >= n_queries) return;
        const int slot = atomicAdd(counts + query, 1);
        if (slot < capacity) places[(i64)query * capacity + slot] = place;
    }
};
