#include "../../_cuda/common.cuh"

// Each query's list of the places that have passed the filter. A count goes on past the capacity.
struct Candidates {
    f32* thresholds;  // the largest F that a neighbour can have: minus infinity past the last query
    i32 *counts, *places;
    i32 capacity;

    DEVICE void append(int query, int place) const {
        const int slot = atomicAdd(counts + query, 1);
        if (slot < capacity) places[(i64)query * capacity + slot] = place;
    }
};
